"""What a feature hands to `session.run`.

def cases(folder):
    for path in sorted(folder.glob("*.py")):
        yield NamedCase(path.name, lambda path=path: [CaseResult(each) for each in checked(path).results])

Campaign(functools.partial(cases, folder))
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from layer_tests.results.known_failures import Entry
from layer_tests.results.result import Result


@dataclass(frozen=True)
class CaseResult:
    result: Result
    fields: Mapping[str, Any] = field(default_factory=dict)
    """More for its record, such as `op`, `call` and `reproducer`. Without an `op` it is the name of the case."""
    aliases: Sequence[str] = ()
    """What a known failure may call it, besides the name of the case."""


@dataclass(frozen=True, slots=True)
class NamedCase:
    name: str
    """It is the same in every run and on every machine, and no other case has it."""
    run: Callable[[], Iterable[CaseResult]]
    """It gives at least one result. If it raises, that is reported, and a resumed run tries the case again."""
    number: int | None = None
    """Shards take numbered cases in turn, and others by a hash of the name."""


@dataclass(frozen=True)
class Campaign:
    """It is pickled for each process. The cases are not, so they may be closures."""

    cases: Callable[[], Iterable[NamedCase]]
    """Each process calls this, and must get the same cases. A `ValueError` refuses the run."""
    known: Sequence[Entry] = ()
    seconds: float = math.inf
    """No case is begun later than this after the first."""
    endless: bool = False
    """There may be too many cases to list. They are then begun in order, and not in runs of neighbours."""
    worker_gib: float = math.inf
    """The most memory that a case may use, unless the user has set a limit or the machine has less."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables for each process, unless the user has set them."""
