"""What a run is asked to do. The process that directs it imports no torch."""

from dataclasses import dataclass

from layer_tests.results.results_file import FUZZ_OP


@dataclass(frozen=True)
class FuzzTarget:
    mode: str = "trace"
    device: str = "CPU"
    precision: str = "FP32"


@dataclass(frozen=True)
class FuzzPlan:
    seed: int = 0
    targets: tuple[FuzzTarget, ...] = (FuzzTarget(),)
    """Each program is run on all of them."""
    shapes: tuple[str, ...] = ("dynamic", "static")
    """Each program is run with one of them."""
    timeout: float = 60
    programs: int | None = None

    def shapes_of(self, number: int) -> str:
        # In turn, but shifted now and then, so that every shard gets both.
        return self.shapes[number.bit_count() % len(self.shapes)]

    def name_of(self, number: int, target: FuzzTarget) -> str:
        where = f"{target.mode}-{self.shapes_of(number)}-{target.device}-{target.precision}"
        return f"{FUZZ_OP}[{self.seed}-{number}-{where}]"
