"""What the judge must know of an observed call."""

from dataclasses import dataclass, replace

from layer_tests.check_kernel.observer import RESULT
from layer_tests.engine.judge import Criteria, Expected
from layer_tests.inputs.outputs import Output, name_of


class _ObservedOutput(Output):
    """Its place begins with the key under which an observer returned it."""

    @property
    def name(self) -> str:
        return name_of(self.place[1:]) if self.place[0] == RESULT else str(self.place[0])


@dataclass(frozen=True)
class KernelCriteria(Criteria):
    keyed: bool = False
    """The observer returns more than the function did, in a dict."""

    def aligned(self, wanted: Expected, got: Output, position: int) -> tuple[Expected, Output]:
        if self.keyed:
            output = wanted.output
            wanted = replace(wanted, output=_ObservedOutput(output.place, output.tensor, output.number))
        return wanted, got
