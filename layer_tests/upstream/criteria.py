"""Upstream's tolerance, as criteria for our judge."""

from dataclasses import dataclass, replace

import torch

from layer_tests.engine.judge import Criteria, Expected
from layer_tests.engine.judge.structure import conform
from layer_tests.inputs.outputs import Output


@dataclass(frozen=True)
class UpstreamCriteria(Criteria):
    exact_integers: bool = False
    broadcasts: bool = False
    """Every output may broadcast. Python numbers always do."""
    nan_passes: bool = False
    ignored: frozenset[int] = frozenset()

    @classmethod
    def of(cls, mode: str, precision: str, custom_eps: float | None, quantum: float | None) -> "UpstreamCriteria":
        compiled = mode == "compile"
        # Its torch.compile tests take no notice of the precision.
        eps = 5e-2 if precision != "FP32" and not compiled else 1e-4 if custom_eps is None else custom_eps
        if quantum is None:
            return cls(rtol=eps, atol=eps, broadcasts=compiled)
        # Between quantised values it tests only the largest difference, and one NaN makes that test pass.
        return cls(rtol=eps if compiled else 0, atol=quantum + eps, broadcasts=compiled, nan_passes=not compiled)

    def aligned(self, wanted: Expected, got: Output, position: int) -> tuple[Expected, Output]:
        one, other = wanted.output.tensor, conform(wanted.output, got)
        if one.shape != other.shape and (wanted.output.number or self.broadcasts):
            sizes = zip(reversed(one.shape), reversed(other.shape), strict=False)
            if other.numel() and all(left == right or 1 in (left, right) for left, right in sizes):
                one, other = (each.contiguous() for each in torch.broadcast_tensors(one, other))
        has_nan = self.nan_passes and one.shape == other.shape and bool((other.float() - one.float()).isnan().any())
        judged = position not in self.ignored and not has_nan
        return Expected(replace(wanted.output, tensor=one), values_known=judged), replace(wanted.output, tensor=other)
