"""The worker's side of one `_test`: convert, infer, give upstream's verdict, then let our judge look."""

import contextlib
import copy
import importlib
import io
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from layer_tests import worker
from layer_tests.capture import arrange, layout_of, script_ops
from layer_tests.devices import openvino as backend
from layer_tests.judge import Verdict
from layer_tests.outputs import Outputs, snapshot
from layer_tests.result import CheckFailed, Stage, Status
from layer_tests.subject import Call
from layer_tests.torch_private import forget_scripted_classes
from layer_tests.upstream import cache, conversion, suspicion
from layer_tests.upstream.case import Case, Doubt, Setup, call_of
from layer_tests.upstream.nesting import flattenize_inputs
from layer_tests.upstream.seeding import seeded
from layer_tests.upstream.tolerance import upstream_verdict
from layer_tests.worker.parcel import Parcel

_SLOW_IMPORTS = {"export": "torch._dynamo", "compile": "layer_tests.torch_private.compile"}
_NOT_COMPARED = Verdict(Status.SKIPPED, "skip_framework is set, so nothing was compared.")

_kept = cache.Cache()


def run(parcel: Parcel[Case], inputs: Parcel[tuple[Any, ...]], source: cache.Key, setup: Setup) -> list[Doubt]:
    """The verdict is recorded as a fact, so that it stands whatever happens while our judge looks.

    The inputs come apart from the case, so that `source` tells the module alone.
    """
    if (module := _SLOW_IMPORTS.get(setup.mode)) and module not in sys.modules:
        with worker.loading(Stage.CAPTURE):
            importlib.import_module(module)
    forget_scripted_classes()
    # `check` turns this off in the same worker, and upstream's tests look for the fused operations.
    torch.backends.mha.set_fastpath_enabled(True)
    case = replace(parcel.open(), inputs=inputs.open())
    return run_here(case, setup, worker.record, lambda: parcel.open().model, None if setup.overridden else source)


def run_here(
    case: Case,
    setup: Setup,
    record: Callable[..., None],
    fresh: Callable[[], Any] | None = None,
    source: cache.Key | None = None,
) -> list[Doubt]:
    """`fresh` gives another copy of the module, untouched by tracing. Without `source`, nothing is cached."""
    precision = backend.precision_on(setup.device, setup.precision)
    record(arrived=True, precision=precision, versions=backend.versions(setup.device))
    job = _Job(case, setup, precision, record, fresh, source, copy.deepcopy(case.inputs))
    with seeded(setup.seed):
        return list({"export": job.exported, "compile": job.compiled}.get(setup.mode, job.scripted)())


@dataclass(frozen=True)
class _Converted:
    model: Any
    ops: tuple[str, ...]
    key: cache.Key | None
    saved: bytes
    """The TorchScript module before its first call: a call changes its buffers, and how it runs the next."""


@dataclass(frozen=True)
class _Job:
    case: Case
    setup: Setup
    precision: str
    record: Callable[..., None]
    fresh: Callable[[], Any] | None
    source: cache.Key | None
    untouched: tuple[Any, ...]
    """The inputs as the test made them. Tracing an in-place operation overwrites the case's own."""

    def scripted(self) -> Iterator[Doubt]:
        case, setup = self.case, self.setup
        call, arrays = call_of(case.inputs), flattenize_inputs(case.inputs)
        # A trace depends on the values of its inputs.
        key = cache.module_key(self.source, case.inputs, setup) if self.source and setup.mode == "script" else None
        if converted := self._take(key):
            program = torch.jit.load(io.BytesIO(converted.saved))
        else:
            program, converted = self._convert(call, arrays, save=key is not None)
        self._require([kind for kind in setup.kinds if kind not in converted.ops], converted.ops)
        with self._running(converted.model, converted.key) as infer:
            tensors = infer(arrays)
            if not setup.compare:
                self.record(verdict=_NOT_COMPARED)
                return
            worker.enter(Stage.REFERENCE)
            reference = snapshot(call.copy()(program))
            got = arrange(tensors, layout_of(reference))
            if not self._passes(reference, got):
                return
            overwritten = _differ(case.inputs, self.untouched)
            if overwritten:
                got = arrange(infer(flattenize_inputs(self.untouched)), layout_of(reference))
        yield from suspicion.of_keys(got, [port.names for port in converted.model.outputs])
        yield from self._against_eager(program, None if overwritten else reference, got)
        if key and converted.key and converted.saved:
            _kept.put(replace(key, size=key.size + converted.key.size), converted)

    def _convert(self, call: Call, arrays: list[Any], save: bool) -> tuple[Any, _Converted]:
        case, setup = self.case, self.setup
        arguments = (list(call.args), setup.mode == "trace", setup.dynamic_shapes, arrays, setup.freeze)
        with torch.no_grad(), self._reporting_attributes():
            program, model = case.convert(case.model, *arguments)
        # A test's own conversion may hand back a plain module.
        ops = script_ops(program.inlined_graph) if setup.kinds or hasattr(program, "inlined_graph") else ()
        key = cache.graph_key(model, arrays, setup) if self.source else None
        return program, _Converted(model, ops, key, _saved(program) if save and key else b"")

    def exported(self) -> Iterator[Doubt]:
        case, setup = self.case, self.setup
        call, arrays = call_of(case.inputs), flattenize_inputs(case.inputs)
        targets, model, decoder = conversion.by_export(case.model, call.args, case.export_shapes)
        wanted = setup.fx_kinds or [kind.replace("::", ".") for kind in self._kinds_for_export(targets)]
        self._require([name for name in wanted if not _among(name, targets)], targets)
        arrays = conversion.still_read(model, decoder, arrays)
        case.resolve(model, arrays, bool(case.export_shapes))
        with self._running(model, None) as infer:
            tensors = infer(arrays)
        if not setup.compare:
            self.record(verdict=_NOT_COMPARED)
            return
        worker.enter(Stage.REFERENCE)
        reference = snapshot(call.copy()(case.model))
        got = arrange(tensors, layout_of(reference))
        if self._passes(reference, got):
            yield from suspicion.of_outputs(reference, got, setup.our_rule(self.precision), call)

    def compiled(self) -> Iterator[Doubt]:
        from layer_tests.torch_private.compile import compiled_for_openvino

        case, setup = self.case, self.setup
        call = call_of(case.inputs)
        options = {
            # Without it, a graph of one operation is left to PyTorch.
            "testing": True,
            "device": setup.device,
            "aot_autograd": setup.aot_autograd,
            "config": backend.settings(setup.device, self.precision) | dict(setup.config),
        }
        module = _evaluating(case.model)
        with torch.no_grad(), compiled_for_openvino(module, options, setup.dynamic_compile, self._compiling) as run:
            worker.enter(Stage.REFERENCE)
            reference = snapshot(call.copy()(_evaluating(self.fresh()) if self.fresh else module))
            worker.enter(Stage.CAPTURE)
            got = snapshot(call.copy()(run.module))
            fallback = run.fallback()
            if not setup.compare:
                self.record(verdict=_NOT_COMPARED)
                return
            verdict = upstream_verdict(reference, got, setup)
            if verdict.status.failed:
                # Upstream gives both sides the same tensors, so an output that is an input always passes there.
                shared = call.copy()
                first, second = shared(module), shared(run.module)
                if not upstream_verdict(snapshot(first), snapshot(second), setup).status.failed:
                    verdict = Verdict(Status.PASS)
        worker.enter(Stage.COMPARE)
        self.record(verdict=verdict)
        if fallback:
            yield Doubt(Verdict(Status.UNSUPPORTED, f"torch.compile fell back to eager PyTorch: {fallback}"))
        if not verdict.status.failed:
            yield from suspicion.of_outputs(reference, got, setup.our_rule(self.precision), call)

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        worker.enter(Stage.COMPILE)
        yield
        worker.enter(Stage.INFER, self.setup.infer_timeout)

    def _take(self, key: cache.Key | None) -> Any:
        if (kept := _kept.take(key)) is None or not self.setup.reuse:
            return None
        self.record(reused=True)
        return kept

    @contextlib.contextmanager
    def _running(self, model: Any, key: cache.Key | None) -> Iterator[Callable[[Sequence[Any]], list[torch.Tensor]]]:
        """Only a model that owns its constants may have a key."""
        setup = self.setup
        if (compiled := self._take(key)) is None:
            worker.enter(Stage.COMPILE)
            compiled = backend.compile_model(model, setup.device, self.precision, setup.config)
        dtypes = [port.element_type.to_dtype() for port in model.inputs]

        def infer(values: Sequence[Any]) -> list[torch.Tensor]:
            worker.enter(Stage.INFER, setup.infer_timeout)
            # A parameter whose type the frontend has fixed takes any array, as in OpenVINO's own Python calls.
            cast = (np.array(conversion.as_array(v), dtype=t) for v, t in zip(values, dtypes, strict=False))
            return backend.Request(compiled).infer([torch.from_numpy(array) for array in cast])

        yield infer
        if key:
            # Intermediate values can be far larger than what the key counts.
            compiled.release_memory()
            _kept.put(key, compiled)

    def _passes(self, reference: Outputs, got: Outputs) -> bool:
        worker.enter(Stage.COMPARE)
        verdict = upstream_verdict(reference, got, self.setup)
        self.record(verdict=verdict)
        return not verdict.status.failed

    def _against_eager(self, program: Any, reference: Outputs | None, got: Outputs) -> Iterator[Doubt]:
        worker.enter(Stage.COMPARE)
        rule, call = self.setup.our_rule(self.precision), call_of(self.untouched)
        module = _evaluating(self.fresh()) if self.fresh else None
        if module is None or (eager := suspicion.evaluate(module, call)) is None:
            reference = reference or suspicion.evaluate(program, call)
            if reference is not None and not suspicion.keeps_state(program, call, reference):
                yield from suspicion.of_outputs(reference, got, rule, None, "TorchScript")
            return
        doubts = list(suspicion.of_outputs(eager, got, rule, call))
        traced = self.setup.mode == "trace" or isinstance(program, torch.jit.TopLevelTracedModule)
        if traced and self.setup.dynamic_shapes and not doubts:
            doubts += suspicion.of_baked_shapes(module, program, call)
        if doubts and traced and suspicion.keeps_state(module, call, eager):
            return
        yield from doubts

    def _kinds_for_export(self, targets: Sequence[str]) -> list[str]:
        """Files from before `fx_kind` name TorchScript's operations, which export may spell otherwise or drop."""
        kinds = [kind for kind in self.setup.kinds if not kind.startswith("prim::")]
        missing = [kind for kind in kinds if not _among(kind.replace("::", "."), targets)]
        if missing and self.setup.old_signature and self.fresh:
            inputs = call_of(self.untouched).copy().args
            for capture in (torch.jit.script, lambda module: torch.jit.trace(module, inputs, check_trace=False)):
                with contextlib.suppress(Exception):
                    ops = script_ops(capture(self.fresh()).inlined_graph)
                    missing = [kind for kind in missing if kind not in ops]
        return missing

    def _require(self, missing: Sequence[str], ops: tuple[str, ...]) -> None:
        self.record(ops=ops)
        if missing:
            worker.enter(Stage.CAPTURE)
            raise CheckFailed(f"{', '.join(missing)} is not in the captured graph, which has: {', '.join(ops)}")

    @contextlib.contextmanager
    def _reporting_attributes(self) -> Iterator[None]:
        """What a test's own conversion sets on `self`, the test may read afterwards."""
        owner = getattr(self.case.convert, "__self__", None) if self.setup.overridden else None
        before = _pickled_attributes(owner)
        yield
        if changed := dict(_pickled_attributes(owner).items() - before.items()):
            self.record(attributes=changed)


def _saved(program: Any) -> bytes:
    """Nothing for a module that calls back into Python, or holds what a file cannot."""
    try:
        return bytes(program.save_to_buffer())
    except RuntimeError:
        return b""


def _pickled_attributes(owner: Any) -> dict[str, bytes]:
    pickled = {}
    for name, value in getattr(owner, "__dict__", {}).items():
        with contextlib.suppress(Exception):
            pickled[name] = pickle.dumps(value)
    return pickled


def _among(name: str, targets: Sequence[str]) -> bool:
    """aten.add stands for each of its overloads."""
    return any(f"{target}.".startswith(f"{name}.") for target in targets)


def _differ(inputs: tuple[Any, ...], others: tuple[Any, ...]) -> bool:
    pairs = zip(flattenize_inputs(inputs), flattenize_inputs(others), strict=True)
    return any(conversion.as_array(one).tobytes() != conversion.as_array(other).tobytes() for one, other in pairs)


def _evaluating(module: Any) -> Any:
    # A frozen module has no mode.
    return module.eval() if getattr(module, "training", False) else module
