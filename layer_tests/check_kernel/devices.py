"""The kernel, eager and other devices on the same inputs, and who agrees with whom."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from layer_tests.check.pairs import pairs
from layer_tests.check_kernel.backend import Conditions
from layer_tests.check_kernel.cases import KernelCase
from layer_tests.check_kernel.examiner import Examiner
from layer_tests.check_kernel.memory import Poison
from layer_tests.engine import planning
from layer_tests.engine.job import Execution, execute
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.results.result import Pair, Result, Status


@dataclass(frozen=True)
class ThreeWays:
    results: tuple[Result, ...]
    """Of the other devices."""
    pairs: tuple[Pair, ...]
    verdict: str


def compare(examiner: Examiner, function: Callable[..., Any], case: KernelCase, options: Options) -> ThreeWays:
    """`function` is the user's reference, which is converted as `check` would convert it."""
    own = examiner.job(case, (Conditions(Poison.NAN, Poison.NAN, watched=False),))
    kernel = execute(own)
    observer = examiner.reference.observer
    # What a reference leaves in its inputs is no output of a converted model, unless something returns it.
    module = observer.returning(function) if observer.changed else function
    jobs = planning.jobs(Workload(module, (examiner.cases.first_call(case),)), options)
    others = [execute(job) for job in jobs]
    assert isinstance(own.reference, EagerReference)
    compared = tuple(pairs([kernel, *others], own.reference))
    sentences = [_verdict(kernel, other, compared) for other in others]
    verdict = "\n".join(f"On {examiner.cases.describe(case)}, {sentence}" for sentence in sentences)
    return ThreeWays(tuple(other.result for other in others), compared, verdict)


def _verdict(kernel: Execution, other: Execution, compared: tuple[Pair, ...]) -> str:
    title, right = f"{other.job.backend.title} ({other.result.device})", kernel.result.status is Status.PASS
    if not other.run.outputs:
        return f"the kernel {'agrees with' if right else 'differs from'} eager, and {title} gives no result."
    if other.result.status is Status.PASS:
        return (
            f"the kernel, eager and {title} agree." if right else f"eager and {title} agree, so the kernel is at fault."
        )
    if right:
        return f"the kernel and eager agree, so {title} is at fault."
    labels = (kernel.result.label, other.result.label)
    alike = any((pair.first, pair.second) == labels and pair.status is Status.PASS for pair in compared)
    return f"the kernel and {title} both differ from eager, {'in the same way' if alike else 'and from each other'}."
