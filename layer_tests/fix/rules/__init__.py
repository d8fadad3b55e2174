"""Other ways to compute an operation. None is trusted: each use is proved against eager."""

from dataclasses import dataclass

from layer_tests.fix.rules import arithmetic, functions, general, indexing, layers
from layer_tests.fix.rules.base import OWN, NotApplicable, RewriteRule
from layer_tests.fix.rules.general import BARRIER

__all__ = ["BARRIER", "NotApplicable", "RewriteRule", "RuleContext", "arithmetic", "functions", "indexing", "layers"]


@dataclass(frozen=True)
class RuleContext:
    """What decides which rules are worth a trial."""

    static: bool = False
    has_nan: bool = False
    missing: frozenset[str] = frozenset()
    """The operators that the device is known to lack."""

    def rules_for(self, family: str) -> list[RewriteRule]:
        """In the order of their trials. Our own formulas are for where PyTorch's are absent or of no use."""
        return [
            rule
            for rule in (*general.FIRST, *OWN.get(family, ()), *general.LAST)
            if (self.static or not rule.only_static)
            and (self.has_nan or not rule.only_nan)
            and not (rule.wraps and family in self.missing)
        ]
