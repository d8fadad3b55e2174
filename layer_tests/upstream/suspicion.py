"""Our judge's first look at what upstream's verdict has passed. It runs in the worker."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from layer_tests.judge import Expected, Rule, Verdict, judge
from layer_tests.outputs import Outputs, snapshot
from layer_tests.result import Status
from layer_tests.subject import Call
from layer_tests.upstream.case import Doubt

_SIZES_TRIED = 6


def of_outputs(reference: Outputs, got: Outputs, rule: Rule, call: Call | None, name: str = "eager") -> Iterator[Doubt]:
    """The float64 run can only widen what is allowed, so outputs that pass without it need none."""
    verdict = judge([Expected(output) for output in reference], got, rule, (name, "OpenVINO"))
    if verdict.status.failed:
        yield Doubt(verdict, call, got if call else ())


def of_keys(got: Outputs, names: Sequence[set[str]]) -> Iterator[Doubt]:
    """OpenVINO's outputs are named after a dict's keys. Two keys of one tensor leave only one name."""
    for output, own in zip(got, names, strict=True) if len(got) == len(names) else ():
        keys = [step for step in output.place if isinstance(step, str)]
        if keys and tuple(keys) == output.place[-1:] and keys[0] not in own and not (own and names.count(own) > 1):
            called = " and ".join(map(repr, sorted(own))) or "nothing"
            yield Doubt(Verdict(Status.WRONG_STRUCTURE, f"{output.name}: OpenVINO calls it {called}"))
            return


def of_baked_shapes(module: Any, traced: Any, call: Call) -> Iterator[Doubt]:
    """A model with free dimensions claims to take other sizes. The trace is tried on some that eager takes."""
    sizes = sorted({size for tensor in call.tensors for size in tensor.shape} - {0})
    singly = [{size} for size in sizes[:_SIZES_TRIED]] if len(sizes) > 1 else []
    for chosen in [set(sizes), *singly] if sizes else ():
        other = call.with_tensors(_grown(tensor, chosen) for tensor in call.tensors)
        if (wanted := evaluate(module, other)) is None:
            continue
        shapes = ", ".join(str(list(tensor.shape)) for tensor in other.tensors)
        preface = f"Tracing baked a shape in. With inputs of {shapes}, "
        try:
            with torch.jit.optimized_execution(False):
                got = _outputs(traced, other)
        except Exception as error:
            cause = str(error).strip().rpartition("\n")[2]
            yield Doubt(
                Verdict(Status.ERROR, f"eager runs and the trace raises {cause}"), preface=preface, title="the trace"
            )
            return
        verdict = judge([Expected(output) for output in wanted], got, Rule(), ("eager", "the trace"))
        if verdict.status.failed:
            yield Doubt(verdict, other, got, "the trace", preface)
        if verdict.status.failed or len(chosen) == len(sizes):
            return


def keeps_state(module: Any, call: Call, first: Outputs) -> bool:
    """Whether a second call differs from the first. Tracing calls a module, so its graph starts from a later state."""
    second = evaluate(module, call)
    return second is None or judge([Expected(output) for output in first], second, Rule(), ("", "")).status.failed


def evaluate(module: Callable[..., Any], call: Call) -> Outputs | None:
    """`None` where eager raises: TorchScript takes some programs that Python does not."""
    with contextlib.suppress(Exception):
        return _outputs(module, call)
    return None


def _outputs(module: Callable[..., Any], call: Call) -> Outputs:
    torch.default_generator.manual_seed(0)
    with torch.no_grad():
        return snapshot(call.copy()(module))


def _grown(tensor: torch.Tensor, sizes: set[int]) -> torch.Tensor:
    """One longer wherever it has one of these sizes. Repeated values are valid ones, for indices too."""
    for dim, size in enumerate(tensor.shape):
        if size in sizes:
            tensor = torch.cat([tensor, tensor.narrow(dim, 0, 1)], dim)
    return tensor
