"""One case, through the engine, with a reproducer if it fails."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import cachetools
import torch

from layer_tests.campaign.definition import CaseResult, NamedCase
from layer_tests.check import checking
from layer_tests.engine import devices
from layer_tests.engine.backends.registry import backend_of
from layer_tests.engine.capture import capture_for
from layer_tests.engine.judge.message import describe
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.sizes import Dimension, axes_by_size
from layer_tests.inputs.special import with_special_values
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import MODES, Options
from layer_tests.reproducer import recorded_module, script_for
from layer_tests.results.result import Result, Stage, Status
from layer_tests.support.torch_private.samples import Operator, Sample
from layer_tests.sweep import architectures
from layer_tests.sweep.axes import Axes
from layer_tests.sweep.cases import Case, cases
from layer_tests.sweep.rules import rule_for

_CALL_LIMIT = 400
# For an operator's first failure of a cause, and for the others, of which there can be hundreds.
_SHRINK_SECONDS, _SHRINK_AGAIN_SECONDS = 10.0, 0.3
# What capturing puts around any operator. A Python number is returned by way of `full`.
_SCAFFOLD = {f"aten::{name}" for name in ("full", "size", "Int", "sym_size", "detach", "detach_", "lift_fresh_copy")}
_scripts = cachetools.LRUCache[tuple[Case, Status, str], str](64)


class _Skip(Exception):
    """Comparing would prove nothing."""


def named_cases(axes: Axes, timeout: float) -> Iterator[NamedCase]:
    """A `ValueError` names what is misspelt, or a device or an extra that is missing."""
    devices.resolve(axes.devices)
    for mode in axes.modes:
        capture_for(mode, "dynamic")
    models = () if axes.models is None else architectures.named_cases(axes, timeout)
    samples = cases(axes) if axes.models is None or axes.ops else ()
    return itertools.chain(
        (NamedCase(case.name, functools.partial(run_case, case, timeout)) for case in samples), models
    )


def run_case(case: Case, timeout: float = 60) -> list[CaseResult]:
    """It gives one result."""
    sample = _samples(case.operator, case.dtype)[case.sample]()
    fields = {name: getattr(case, name) for name in ("sample", "dtype", "inputs", "shapes")}
    fields |= {"op": case.operator.name, "variant": case.operator.variant, "call": _described(case, sample)}
    options = Options((case.mode,), (case.device,), case.precision, case.shapes, timeout=timeout)
    result, script = _checked(case, sample, options)
    # Those by which pytest would know it.
    test = case.name.partition("::")[2]
    aliases = [test, test.partition("[")[0], case.name.partition("[")[0]]
    return [CaseResult(result, fields | {"reproducer": script}, aliases)]


def _checked(case: Case, sample: Sample, options: Options) -> tuple[Result, str]:
    try:
        workload, notes = _workload(case, sample, options)
    except _Skip as skip:
        return Result(Status.SKIPPED, Stage.REFERENCE, case.mode, case.device, case.precision, str(skip)), ""
    (result,) = checking.run(workload, options).results
    result = result.noting(*notes)
    if reason := _proves_nothing(case, result):
        return result.ending(Status.SKIPPED, result.stage, reason), ""
    try:
        return result, _script(case, workload, options, result) if result.status.failed else ""
    except ValueError as error:
        return result.noting(f"There is no reproducer: {error}."), ""


@functools.lru_cache(maxsize=2)
def _samples(operator: Operator, dtype: str) -> list[Callable[[], Sample]]:
    return operator.samples(getattr(torch, dtype))


def _workload(case: Case, sample: Sample, options: Options) -> tuple[Workload, tuple[str, ...]]:
    call: Call | None = Call(sample.args, sample.kwargs)
    if case.inputs == "special":
        call = with_special_values(Call(sample.args, sample.kwargs), getattr(torch, case.dtype))
    if call is None:
        raise _Skip("The sample has no tensor to put special values in.")
    rule = rule_for(case, call)
    if rule and not (rule.invariants or rule.weights):
        raise _Skip(rule.reason)
    if any(tensor.layout != torch.strided for tensor in call.tensors):
        raise _Skip("A converted model takes no sparse inputs.")
    workload = Workload(sample.function, (call,), invariants=rule.invariants if rule else None)
    if rule and rule.weights:
        module, call = _Weighted(sample.function, call), Call(call.args[:1], {})
        workload = Workload(module, (call,))
    if case.inputs == "second-shape":
        if not (second := _second_shape(workload, options.timeout)):
            raise _Skip("Eager accepts no second shape with these arguments.")
        workload = replace(workload, calls=(call, second))
    captures = backend_of(case.device)(case.device).captures(options)
    if captures[0].needs_source and not isinstance(sample.function, torch.nn.Module):
        workload = _with_source(workload, options)
    return workload, (
        rule.reason + " What all right results share was judged." * bool(rule.invariants),
    ) if rule else ()


def _second_shape(workload: Workload, timeout: float) -> Call | None:
    """The sample with one of its sizes smaller by one, wherever that size occurs, if eager accepts any such."""
    call = workload.calls[0]
    if any(tensor.layout != torch.strided for tensor in call.tensors):
        return None
    # Growing would repeat values, which makes ties and singular matrices. A size of 1 would broadcast.
    for axes in (axes for size, axes in axes_by_size(call).items() if size > 2):
        smaller = Dimension.of(call, axes).resized(call, -1)
        if not EagerReference(Workload(workload.module, (smaller,)), timeout, "later").refusal:
            return smaller
    return None


class _Weighted(torch.nn.Module):
    """A function whose second and third arguments are its weight and its bias."""

    def __init__(self, function: Any, call: Call) -> None:
        super().__init__()
        self.function, self.rest, self.keywords = function, call.args[3:], call.kwargs
        self.register_buffer("weight", call.args[1])
        self.register_buffer("bias", call.args[2] if len(call.args) > 2 else None)

    def forward(self, x: torch.Tensor) -> Any:
        return self.function(x, self.weight, self.bias, *self.rest, **self.keywords)


def _with_source(workload: Workload, options: Options) -> Workload:
    """TorchScript compiles source, which a built-in operator has none of."""
    module, first, invariants = recorded_module(workload, options), workload.calls[0], workload.invariants
    if module is None:
        raise _Skip("The call cannot be written as source, or eager refuses it.")
    return Workload(
        module,
        tuple(Call(tuple(call.tensors), {}) for call in workload.calls),
        invariants=(lambda call, outputs: invariants(first.with_tensors(call.args), outputs)) if invariants else None,
    )


def _proves_nothing(case: Case, result: Result) -> str:
    """Why a result says nothing of the operator on the device, if that is so."""
    if result.stage is Stage.REFERENCE:
        return result.message
    if result.capture_differs:
        return f"The graph that {case.mode} captured already differs from eager in PyTorch."
    if result.stage is not Stage.CAPTURE and result.mode in MODES:
        # Tracing writes a constant tensor as `to` and `detach`. By itself, `to` is a cast.
        scaffold = _SCAFFOLD - {f"aten::{case.operator.name}"} | (
            {"aten::to"} if "aten::detach" in result.ops else set()
        )
        if all(op in scaffold or (op.startswith("prim::") and op != "prim::PythonOp") for op in result.ops):
            return "The operator is not in the captured graph: it was folded into a constant, or does nothing here."
    return ""


def _script(case: Case, workload: Workload, options: Options, result: Result) -> str:
    """Samples of one operator that are refused for one cause share a script. Every wrong result has its own."""
    key = (replace(case, sample=0), result.status, result.cause)
    if key in _scripts and result.status in (Status.UNSUPPORTED, Status.ERROR):
        return _scripts[key]
    _scripts[key] = script_for(workload, options, result, _SHRINK_AGAIN_SECONDS if key in _scripts else _SHRINK_SECONDS)
    return _scripts[key]


def _described(case: Case, sample: Sample) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return describe(value)
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(shown, value))}]"
        return getattr(value, "__name__", None) or repr(value)

    name = case.operator.name
    if isinstance(sample.function, torch.nn.Module):
        name += f"({sample.function.extra_repr()})"
    arguments = [*map(shown, sample.args), *(f"{key}={shown(value)}" for key, value in sample.kwargs.items())]
    return f"{name}({', '.join(arguments)})"[:_CALL_LIMIT]
