"""One case, through the pipeline, with a reproducer if it fails."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests import pipeline
from layer_tests.devices import backend_of
from layer_tests.judge.message import describe
from layer_tests.options import Options
from layer_tests.reports.cause import cause
from layer_tests.reproducer import recorded_module, script_for
from layer_tests.result import Result, Stage, Status
from layer_tests.subject import Call, Subject
from layer_tests.sweep import variations
from layer_tests.sweep.cases import Case
from layer_tests.sweep.rules import rule_for
from layer_tests.torch_private.samples import Operator, Sample

_CALL_LIMIT = 400
_CAUSES_KEPT = 64
# For an operator's first failure of a cause, and for the others, of which there can be hundreds.
_SHRINK_SECONDS, _SHRINK_AGAIN_SECONDS = 10.0, 0.3
# What capturing puts around any operator. A Python number is returned by way of `full`.
_SCAFFOLD = {f"aten::{name}" for name in ("full", "size", "Int", "sym_size", "detach", "detach_", "lift_fresh_copy")}
_scripts: OrderedDict[tuple[Case, Status, str], str] = OrderedDict()


@dataclass(frozen=True)
class Finding:
    result: Result
    call: str = ""
    reproducer: str = ""


class _Skip(Exception):
    """Comparing would prove nothing."""


def run_case(case: Case, timeout: float = 60) -> Finding:
    options = Options((case.mode,), (case.device,), case.precision, case.shapes, timeout=timeout)
    sample = _samples(case.operator, case.dtype)[case.sample]()
    call = _described(case, sample)
    try:
        subject, notes = _subject(case, sample, options)
    except _Skip as skip:
        return Finding(Result(Status.SKIPPED, Stage.REFERENCE, case.mode, case.device, case.precision, str(skip)), call)
    (result,) = pipeline.run(subject, options).results
    result = replace(result, notes=(*result.notes, *notes))
    if reason := _proves_nothing(case, result):
        return Finding(replace(result, status=Status.SKIPPED, message=reason, max_error=None), call)
    if not result.status.failed:
        return Finding(result, call)
    try:
        return Finding(result, call, _script(case, subject, options, result))
    except ValueError as error:
        return Finding(replace(result, notes=(*result.notes, f"There is no reproducer: {error}.")), call)


@functools.lru_cache(maxsize=2)
def _samples(operator: Operator, dtype: str) -> list[Callable[[], Sample]]:
    return operator.samples(getattr(torch, dtype))


def _subject(case: Case, sample: Sample, options: Options) -> tuple[Subject, tuple[str, ...]]:
    call: Call | None = Call(sample.args, sample.kwargs)
    if case.inputs == "special":
        call = variations.with_special_values(Call(sample.args, sample.kwargs), getattr(torch, case.dtype))
    if call is None:
        raise _Skip("The sample has no tensor to put special values in.")
    rule = rule_for(case, call)
    if rule and not (rule.invariants or rule.weights):
        raise _Skip(rule.reason)
    if any(tensor.layout != torch.strided for tensor in call.tensors):
        raise _Skip("A converted model takes no sparse inputs.")
    subject = Subject(sample.function, (call,), invariants=rule.invariants if rule else None)
    if rule and rule.weights:
        module, call = _Weighted(sample.function, call), Call(call.args[:1], {})
        subject = Subject(module, (call,))
    if case.inputs == "second-shape":
        if not (second := variations.second_shape(subject, options.timeout)):
            raise _Skip("Eager accepts no second shape with these arguments.")
        subject = replace(subject, calls=(call, second))
    is_scripted = "script" in backend_of(case.device).modes(subject, options)
    if is_scripted and not isinstance(sample.function, torch.nn.Module):
        subject = _with_source(subject, options)
    return subject, (rule.reason + " What all right results share was judged." * bool(rule.invariants),) if rule else ()


class _Weighted(torch.nn.Module):
    """A function whose second and third arguments are its weight and its bias."""

    def __init__(self, function: Any, call: Call) -> None:
        super().__init__()
        self.function, self.rest, self.keywords = function, call.args[3:], call.kwargs
        self.register_buffer("weight", call.args[1])
        self.register_buffer("bias", call.args[2] if len(call.args) > 2 else None)

    def forward(self, x: torch.Tensor) -> Any:
        return self.function(x, self.weight, self.bias, *self.rest, **self.keywords)


def _with_source(subject: Subject, options: Options) -> Subject:
    """TorchScript compiles source, which a built-in operator has none of."""
    module, first, invariants = recorded_module(subject, options), subject.calls[0], subject.invariants
    if module is None:
        raise _Skip("The call cannot be written as source, or eager refuses it.")
    return Subject(
        module,
        tuple(Call(tuple(call.tensors), {}) for call in subject.calls),
        invariants=(lambda call, outputs: invariants(first.with_tensors(call.args), outputs)) if invariants else None,
    )


def _proves_nothing(case: Case, result: Result) -> str:
    """Why a result says nothing of the operator on the device, if that is so."""
    if result.stage is Stage.REFERENCE:
        return result.message
    if any(note.startswith("The graph that") for note in result.notes):
        return f"The graph that {case.mode} captured already differs from eager in PyTorch."
    if result.stage is not Stage.CAPTURE and "openvino" in result.versions:
        # Tracing writes a constant tensor as `to` and `detach`. By itself, `to` is a cast.
        scaffold = _SCAFFOLD - {f"aten::{case.operator.name}"} | (
            {"aten::to"} if "aten::detach" in result.ops else set()
        )
        if all(op in scaffold or (op.startswith("prim::") and op != "prim::PythonOp") for op in result.ops):
            return "The operator is not in the captured graph: it was folded into a constant, or does nothing here."
    return ""


def _script(case: Case, subject: Subject, options: Options, result: Result) -> str:
    """Samples of one operator that are refused for one cause share a script. Every wrong result has its own."""
    key = (replace(case, sample=0), result.status, cause(result.status, result.message))
    if key in _scripts and result.status in (Status.UNSUPPORTED, Status.ERROR):
        return _scripts[key]
    _scripts[key] = script_for(subject, options, result, _SHRINK_AGAIN_SECONDS if key in _scripts else _SHRINK_SECONDS)
    if len(_scripts) > _CAUSES_KEPT:
        _scripts.popitem(last=False)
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
