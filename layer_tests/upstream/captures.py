"""Upstream's routes as captures. A test may override how it converts, so they give an OpenVINO model already."""

import contextlib
import copy
import functools
import importlib
import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.openvino import to_model
from layer_tests.engine.capture import Capture, Captured
from layer_tests.engine.capture.trace import script_ops
from layer_tests.inputs.outputs import snapshot
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Stage
from layer_tests.support.seeding import seed_all
from layer_tests.support.torch_private import forget_scripted_classes
from layer_tests.upstream.conversion import as_array
from layer_tests.upstream.nesting import flattenize_inputs

_LOADED_AHEAD_BYTES = 1 << 20


@dataclass
class CaptureEffects:
    traced: bool = False
    inputs_changed: bool = False
    """Tracing an in-place operation overwrites the inputs, and upstream goes on with those."""
    attributes: dict[str, bytes] = field(default_factory=dict)
    """What a test's own conversion set on `self`, pickled. The test may read it afterwards."""


@dataclass(frozen=True)
class UpstreamCapture(Capture):
    owner: Any = None
    """The test, or a plain `PytorchLayerTest` where the test overrides no conversion."""
    overridden: bool = False
    seed: int = 0
    freeze: bool = True
    use_convert_model: bool = False
    export_shapes: Any = field(default=None, compare=False)

    def prepare(self, workload: Workload) -> Workload:
        if self.mode in ("export", "compile"):
            importlib.import_module("torch._dynamo")
        seed_all(self.seed)
        return workload

    def __call__(self, workload: Workload) -> Captured:
        forget_scripted_classes()
        route = {"export": self._exported, "compile": self._uncaptured}.get(self.mode, self._scripted)
        return route(workload.module, workload.calls[0])

    def _scripted(self, module: Any, call: Call) -> Captured:
        effects, arrays = progress.track(CaptureEffects()), _arrays(call)
        before, attributes = _contents(call), self._attributes()
        convert = self.owner.convert_via_mo if self.use_convert_model else self.owner.convert_directly_via_frontend
        with torch.no_grad():
            program, model = convert(module, list(call.args), self.mode == "trace", self.dynamic, arrays, self.freeze)
        effects.traced = self.mode == "trace" or isinstance(program, torch.jit.TopLevelTracedModule)
        effects.inputs_changed = before != _contents(call)
        effects.attributes = dict(self._attributes().items() - attributes.items())
        fresh = _copying(program) if self.mode == "script" and not self.overridden else lambda: program
        return Captured(
            model,
            # A test's own conversion may hand back a plain module.
            ops=script_ops(program.inlined_graph) if hasattr(program, "inlined_graph") else (),
            replay=lambda given: snapshot(given(fresh())),
            # It may also have replaced the arrays.
            feed=lambda given: _cast(arrays if given is call else _arrays(given), model),
            cacheable=not self.overridden,
        )

    def _exported(self, module: Any, call: Call) -> Captured:
        from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder

        program = torch.export.export(module, call.args, dynamic_shapes=self.export_shapes or None)
        progress.enter(Stage.CONVERT)
        decoder = TorchFXPythonDecoder.from_exported_program(program)
        model, arrays = to_model(decoder, example_input=list(call.args)), _arrays(call)
        graphs = [each.graph for each in decoder.fx_gm.modules() if isinstance(each, torch.fx.GraphModule)]
        targets = (str(node.target) for graph in graphs for node in graph.nodes if node.op == "call_function")
        names = [node.name for node in decoder.fx_gm.graph.find_nodes(op="placeholder")]
        if len(model.inputs) < len(arrays) == len(names):
            # Conversion drops an input of which the exported graph kept only the size or the dtype.
            kept = {name for port in model.inputs for name in port.names}
            arrays = [array for name, array in zip(names, arrays, strict=True) if name in kept]
        self.owner._resolve_input_shape_dtype(model, arrays, bool(self.export_shapes))
        return Captured(
            model,
            ops=tuple(dict.fromkeys(targets)),
            replay=lambda given: snapshot(given(module)),
            feed=lambda given: _cast(arrays, model),
            owner=decoder,
            # It shares the module's buffers, which the reference then changes.
            cacheable=False,
        )

    def _uncaptured(self, module: Any, call: Call) -> Captured:
        # A frozen module has no mode.
        reference = module = module.eval() if getattr(module, "training", False) else module
        with contextlib.suppress(Exception):
            reference = copy.deepcopy(module)
        return Captured(module, replay=torch.no_grad()(lambda given: snapshot(given(reference))))

    def _attributes(self) -> dict[str, bytes]:
        pickled = {}
        for name, value in vars(self.owner).items():
            with contextlib.suppress(Exception):
                pickled[name] = pickle.dumps(value)
        return pickled


def _arrays(call: Call) -> list[Any]:
    """They share the tensors' memory, as upstream's do."""
    return [as_array(each) if isinstance(each, torch.Tensor) else each for each in flattenize_inputs(call.args)]


def _contents(call: Call) -> list[bytes]:
    return [as_array(each).tobytes() for each in flattenize_inputs(call.args)]


def _cast(values: Sequence[Any], model: Any) -> list[torch.Tensor]:
    """A parameter whose type the frontend has fixed takes any array, as in OpenVINO's own Python calls."""
    pairs = zip(values, model.inputs, strict=False)
    return [torch.from_numpy(np.array(as_array(value), dtype=port.element_type.to_dtype())) for value, port in pairs]


def _copying(program: Any) -> Callable[[], Any]:
    """A call changes a scripted module's buffers, and how it runs the next, so each later test gets a new one."""
    try:
        saved, unused = bytes(program.save_to_buffer()), [program]
    except RuntimeError:
        # It calls back into Python, or holds what a file cannot.
        return functools.partial(copy.deepcopy, program)

    def load() -> Any:
        return torch.jit.load(io.BytesIO(saved))

    def take() -> Any:
        if len(saved) < _LOADED_AHEAD_BYTES:
            progress.after_reply(lambda: unused.append(load()))
        return unused.pop() if unused else load()

    return take
