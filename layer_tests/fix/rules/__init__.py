"""Other ways to compute an operation. None is trusted: each use is proved against eager."""

from layer_tests.fix.rules import arithmetic, general, indexing, layers
from layer_tests.fix.rules.base import OWN, NotApplicable, Rule
from layer_tests.fix.rules.general import BARRIER

__all__ = ["BARRIER", "NotApplicable", "Rule", "arithmetic", "indexing", "layers", "rules_for"]


def rules_for(family: str) -> list[Rule]:
    """In the order in which they are tried. Our own formulas are for where PyTorch's are absent or of no use."""
    return [*general.FIRST, *OWN.get(family, ()), *general.LAST]
