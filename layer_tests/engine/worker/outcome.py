"""How a job ended."""

import pickle
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

import cloudpickle
from tblib import pickling_support

from layer_tests.results.result import Stage, Status
from layer_tests.support.errors import WorkerFailed

T = TypeVar("T")
Record = TypeVar("Record")


@dataclass(frozen=True)
class _PytestOutcome:
    """pytest's skip, fail and xfail claim to be built in, so pickle would send copies of their classes."""

    name: str
    message: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _pytest_outcome, (self.name, self.message)


def _pytest_outcome(name: str, message: str) -> BaseException:
    from _pytest import outcomes

    error: BaseException = getattr(outcomes, name)(message)
    return error


@dataclass(frozen=True)
class Raised:
    """An exception on its way out of the worker, with its traceback."""

    summary: str
    pickled: bytes

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        summary = f"{type(error).__name__}: {error}".strip()
        try:
            pickling_support.install(error)
            is_pytests = any(kind.__name__ == "OutcomeException" for kind in type(error).__mro__)
            pickled = cloudpickle.dumps(_PytestOutcome(type(error).__name__, str(error)) if is_pytests else error)
            pickle.loads(pickled)
        except Exception:
            # Its class cannot be rebuilt; the nearest built-in one still suits `pytest.raises`.
            base: Any = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            pickled = pickle.dumps((RuntimeError if issubclass(base, UnicodeError) else base)(summary))
        return cls(summary, pickled)

    def exception(self) -> BaseException:
        error: BaseException = pickle.loads(self.pickled)
        return error


@dataclass
class Outcome(Generic[T]):
    stage: Stage
    """The last one entered."""
    failure: Status | None = None
    """None, `ERROR`, `CRASH` or `HANG`."""
    message: str = ""
    returned: T | None = None
    raised: Raised | None = None
    signal: str | None = None
    times: dict[str, float] = field(default_factory=dict)
    tracked: list[object] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    deadlocked: bool = False
    """It hung waiting for a lock, with no thread at work."""
    killed: bool = False
    """It died of a signal that was sent to it, which need not be the job's doing."""
    too_big: bool = False
    """It outgrew its memory."""
    call: int | None = None
    """The input that it was last at."""

    @property
    def value(self) -> T:
        """What the function returned. It raises after a failure, so that a crash cannot pass for an answer."""
        if self.failure:
            raise WorkerFailed(self.message)
        return cast(T, self.returned)

    def latest(self, kind: type[Record]) -> Record | None:
        """What the function gave to `progress.track`, as it was when last heard of."""
        return next((record for record in self.tracked if isinstance(record, kind)), None)
