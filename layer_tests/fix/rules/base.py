"""What a rule is, and the table of our own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from layer_tests.fix.outcome import Action

F = TypeVar("F", bound=Callable[..., Any])


class NotApplicable(Exception):
    """The rule is not for these arguments."""


@dataclass(frozen=True)
class RewriteRule:
    action: Action
    description: str
    function: Callable[..., Any]
    """Takes the operator, and then the operator's arguments."""
    fits: Callable[[Any, tuple[Any, ...], dict[str, Any]], bool] = lambda operator, args, kwargs: True
    only_static: bool = False
    """It rests on the sizes of the example."""
    only_nan: bool = False
    """It is of use only where there is a NaN."""
    wraps: bool = False
    """It still calls the operator, so it is of no use where the device lacks that."""

    @property
    def folds(self) -> bool:
        return self.action is Action.CONSTANT

    def __call__(self, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.fits(operator, args, kwargs):
            raise NotApplicable
        return self.function(operator, *args, **kwargs)


OWN: dict[str, list[RewriteRule]] = {}
"""By operator, such as aten.cumprod."""


def rewrites(names: str, description: str) -> Callable[[F], F]:
    """Enters a function that takes the arguments of these aten operators, and computes what they do."""

    def enter(function: F) -> F:
        rule = RewriteRule(Action.FORMULA, description, lambda _, *args, **kwargs: function(*args, **kwargs))
        for name in names.split():
            OWN.setdefault(f"aten.{name}", []).append(rule)
        return function

    return enter


def require(condition: object) -> None:
    if not condition:
        raise NotApplicable
