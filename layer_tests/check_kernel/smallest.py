"""The smallest sizes at which a kernel fails as it did in some case."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from layer_tests.check_kernel.cases import KernelCase
from layer_tests.check_kernel.examiner import Examiner
from layer_tests.check_kernel.report import Property
from layer_tests.check_kernel.sizes import LONG, Sizes, resized
from layer_tests.check_kernel.variants import Allowed
from layer_tests.check_kernel.verdicts import CaseVerdict
from layer_tests.engine.shrinking import Candidates, shrink
from layer_tests.results.result import Result

_SIZES = (1, 2, 3, 4, 5, 8, 9, 17, 33, 65, 129, 257, 513, 1025)


def shrunk(
    examiner: Examiner, finding: CaseVerdict, known: Mapping[KernelCase, CaseVerdict], seconds: float
) -> CaseVerdict:
    streams, found = finding.result.cause == Property.STREAM, {finding.case: finding}

    def run(case: KernelCase) -> Result:
        is_worthwhile = case.family == "sizes" and set(case.sizes) <= {1, *finding.case.sizes}
        allowed = Allowed.QUICK if is_worthwhile else Allowed.NONE
        found[case] = (None if streams else known.get(case)) or examiner.examine(case, streams, allowed, False)
        # The shrinker would expect each attempt to take as long as the first hang did.
        return replace(found[case].result, times={})

    smaller = partial(_smaller, _failing_only_when_long(finding.case, known))
    case, _ = shrink(finding.case, replace(finding.result, times={}), smaller, run, seconds)
    return found[case]


def _failing_only_when_long(case: KernelCase, known: Mapping[KernelCase, CaseVerdict]) -> set[int]:
    """The groups for which the search has passed the shorter sizes on its way to this case."""
    alike = [each.sizes for each, found in known.items() if found.passed and each.backward == case.backward]
    long = (group for group, size in enumerate(case.sizes) if size in LONG and case.family == "sizes")
    return {group for group in long if any(sizes[group] == _SIZES[-1] for sizes in alike)}


def _smaller(kept: set[int], case: KernelCase, result: Result) -> Candidates[KernelCase]:
    def changed(sizes: Sizes) -> KernelCase:
        return replace(case, sizes=sizes, given=False, swapped=case.swapped and not case.given)

    for group in sorted(range(len(case.sizes)), key=lambda each: case.sizes[each]):
        for size in _SIZES:
            if size < case.sizes[group] and group not in kept:
                yield (group, size), partial(changed, resized(case.sizes, group, size))
