"""What the judge is given, and what it gives."""

from dataclasses import dataclass, replace

import torch

from layer_tests.inputs.outputs import Output
from layer_tests.results.result import OutputResult, Status

PRECISION_DTYPES = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}


@dataclass(frozen=True)
class Expected:
    """One of eager's outputs, with what is known of its rounding."""

    output: Output
    error: torch.Tensor | None = None
    """The float64 run minus eager, for each element."""
    exact: torch.Tensor | None = None
    """The float64 run's result, kept only where eager has a NaN that it has not. Either is then right."""
    spread: torch.Tensor | None = None
    """How far from the float64 run each element strays when every rounding goes a random way."""
    signal: torch.Tensor | None = None
    """The size of each element without any constant offset. Until that is known, all of its size counts."""
    recast: torch.Tensor | None = None
    """How far each element moves if the module's casts to 16 bits round another way."""
    longest_sum: int = 0
    """The most terms that the module adds into one number."""
    by_parts: bool = False
    """Each part has its own scale. That takes a measure of rounding, at least once a device disagrees."""
    has_steps: bool = False
    """The module rounds or compares floats, so the error of some elements is a jump that tells nothing of others."""
    bounds: tuple[torch.Tensor, torch.Tensor] | None = None
    """The lowest and the highest value that each element takes when rounding pushes it over a step."""
    unspecified: torch.Tensor | None = None
    """The elements that depend on how ties are broken."""
    values_known: bool = True
    """False where eager disagrees with itself, or other results are just as right."""
    shape_known: bool = True
    derived: bool = False
    """It is no output, but an invariant of the outputs."""
    slack: float = 1.0
    """As in `Criteria`, for this output alone."""

    def all_offset(self) -> "Expected":
        """What agrees even so is right whatever its signal, which then need not be measured."""
        tensor = self.output.tensor
        nothing = torch.zeros((), device=tensor.device).expand(tensor.numel() * (1 + tensor.is_complex()))
        return replace(self, signal=nothing) if self.by_parts else self


@dataclass(frozen=True)
class Criteria:
    precision: str = "FP32"
    strict: bool = False
    rtol: float | None = None
    atol: float | None = None
    slack: float = 1.0
    """Scales what is allowed. Two devices that each agree with eager can be twice as far from each other."""
    of_largest: float = 0.0
    """This share of an output's largest element is allowed on top, for a quick look that seeks large errors."""
    exact_integers: bool = True
    """If not, `rtol` and `atol` hold for integers too."""
    values: bool = True
    """If not, only structure, dtypes and shapes are judged."""
    float64: bool = False
    """The device computes float64 as such."""

    def aligned(self, wanted: Expected, got: Output, position: int) -> tuple[Expected, Output]:
        """Two outputs as they are compared. Criteria of another harness may undo differences that it ignores."""
        return wanted, got

    @property
    def explicit(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def working_dtype(self, dtype: torch.dtype) -> torch.dtype:
        """The coarser of an output's own dtype and the device's."""
        if self.float64 and dtype == torch.float64:
            return dtype
        return max(PRECISION_DTYPES[self.precision], dtype, key=lambda each: torch.finfo(each).eps)


@dataclass(frozen=True)
class Verdict:
    status: Status
    message: str = ""
    max_error: float | None = None
    roundable: bool = False
    """Knowing more of eager's rounding could turn this failure into a pass."""
    cause: str = ""
    outputs: tuple[OutputResult, ...] = ()
    notes: tuple[str, ...] = ()
