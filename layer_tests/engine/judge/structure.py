"""Nesting, keys, dtypes and shapes, which must be exact."""

from collections.abc import Sequence

import torch

from layer_tests.engine.judge.criteria import Expected, Verdict
from layer_tests.engine.judge.message import describe
from layer_tests.inputs.outputs import Output, Outputs
from layer_tests.results.result import Status

_LISTED = 6


def compare_structure(expected: Sequence[Expected], got: Outputs, names: tuple[str, str]) -> Verdict | None:
    wanted = tuple(each.output for each in expected)
    if [output.place for output in wanted] != [output.place for output in got]:
        sides = (f"{name} gives {_listing(outputs)}" for name, outputs in zip(names, (wanted, got), strict=True))
        return Verdict(Status.WRONG_STRUCTURE, "; ".join(sides), cause="Other outputs")
    pairs = [(each, conform(each.output, output)) for each, output in zip(expected, got, strict=True)]
    for status in (Status.WRONG_DTYPE, Status.WRONG_SHAPE):
        for each, tensor in pairs:
            eager = each.output.tensor
            wrong_shape = each.shape_known and eager.shape != tensor.shape
            if eager.dtype != tensor.dtype if status is Status.WRONG_DTYPE else wrong_shape:
                sides = (f"{name} {describe(side, True)}" for name, side in zip(names, (eager, tensor), strict=True))
                dtypes = f"{tensor.dtype} in place of {eager.dtype}".replace("torch.", "")
                cause = dtypes if status is Status.WRONG_DTYPE else "Another shape"
                return Verdict(status, f"{each.output.name}: {'; '.join(sides)}", cause=cause)
    return None


def conform(wanted: Output, got: Output) -> torch.Tensor:
    """Undoes what is convention and no disagreement."""
    eager, tensor = wanted.tensor, got.tensor
    if wanted.number and _kind(eager) == _kind(tensor):
        # A Python number has no width.
        return tensor.to(eager.dtype)
    if eager.is_complex() and tensor.dtype == eager.dtype.to_real() and tensor.shape == (*eager.shape, 2):
        # OpenVINO has no complex type, and gives the two parts as a last dimension.
        return torch.view_as_complex(tensor.contiguous())
    return tensor


def _kind(tensor: torch.Tensor) -> tuple[bool, ...]:
    return tensor.dtype == torch.bool, tensor.is_floating_point(), tensor.is_complex()


def _listing(outputs: Outputs) -> str:
    shown = [f"{output.name.removeprefix('output ')}: {describe(output.tensor)}" for output in outputs[:_LISTED]]
    more = ", …" if len(outputs) > _LISTED else ""
    return f"{len(outputs)} output{'' if len(outputs) == 1 else 's'} ({', '.join(shown)}{more})"
