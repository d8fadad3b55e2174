"""What all right results of an operator have in common. Each takes a call and its flat outputs."""

from typing import Any

import torch
from torch import Tensor

from layer_tests.inputs.workload import Call


def finite(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    return [output.isfinite() for output in outputs]


def binary(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    return [output * output == output for output in outputs]


def masked_reduction(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    x, (output,) = call.args[0], outputs
    counts = call.kwargs["mask"].expand(x.shape).sum(_argument(call, 1, "dim", None))
    return [torch.where(counts.reshape(output.shape) > 0, output, torch.zeros_like(output))]


def masked_norm(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    return masked_reduction(Call(call.args[:1] + call.args[2:], call.kwargs), outputs)


def masked_elements(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    return [torch.where(call.kwargs["mask"], output, torch.zeros_like(output)) for output in outputs]


def svd(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    u, s, v = outputs
    if call.kwargs.get("compute_uv") is False:
        return outputs
    # torch.svd, which has `some`, gives V. torch.linalg.svd gives its transpose.
    vh, rank = (v.mT if "some" in call.kwargs else v), s.shape[-1]
    return [s, (u[..., :rank] * s.unsqueeze(-2)) @ vh[..., :rank, :], _gram(u), _gram(vh.mT)]


def eigh(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    values, vectors = outputs
    return [values, (vectors * values.unsqueeze(-2)) @ vectors.mT, _gram(vectors)]


def eig(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    values, *vectors = (x if x.is_complex() else torch.view_as_complex(x.contiguous()) for x in outputs)
    rebuilt = [((v * values.unsqueeze(-2)) @ torch.linalg.inv(v)).real for v in vectors]
    return [values.real.sort().values, values.imag.sort().values, values.abs().sort().values, *rebuilt]


def qr(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    q, r = outputs
    return [r.abs(), q @ r, _gram(q)] if q.numel() else [r.abs()]


def sort(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    *values, indices = outputs
    dim = _argument(call, 1, "dim", -1)
    return [*values, call.args[0].gather(dim, indices), indices.sort(dim).values]


def topk(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    values, indices = outputs
    dim = _argument(call, 2, "dim", -1)
    chosen = call.args[0].gather(dim, indices)
    repeats = torch.atleast_1d(indices.sort(dim).values).diff(dim=dim) == 0
    if _argument(call, 4, "sorted", True):
        return [values, chosen, repeats]
    # Both in the order of the values, so that each index must still belong to its value.
    ordered, order = values.sort(dim)
    return [ordered, chosen.gather(dim, order), repeats]


def selection(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    """Values, and their indices along one dimension."""
    if len(outputs) == 1 or not outputs[1].numel():
        return outputs
    x, (values, indices) = call.args[0], outputs
    numbers = [value for value in call.args[1:] if type(value) is int]
    dim = call.kwargs.get("dim", numbers[-1] if numbers else -1)
    return [values, x.gather(dim, indices if indices.dim() == x.dim() else indices.unsqueeze(dim))]


def kthvalue(call: Call, outputs: list[Tensor]) -> list[Tensor]:
    return selection(Call((call.args[0], _argument(call, 2, "dim", -1)), {}), outputs)


def pooling(dimensions: int, call: Call, outputs: list[Tensor]) -> list[Tensor]:
    """Maxima, and perhaps their indices within each plane."""
    if len(outputs) == 1:
        return outputs
    values, indices = outputs
    return [values, call.args[0].flatten(-dimensions).gather(-1, indices.flatten(-dimensions))]


def _gram(matrix: Tensor) -> Tensor:
    """Ones, for orthonormal columns. Zeros would leave rounding nothing to be measured against."""
    return matrix.mT @ matrix + (1 - torch.eye(matrix.shape[-1], dtype=matrix.dtype))


def _argument(call: Call, position: int, name: str, default: Any) -> Any:
    return call.args[position] if position < len(call.args) else call.kwargs.get(name, default)
