"""The smallest sizes at which a kernel fails as it did in some case."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from layer_tests.check_kernel.cases import KernelCase
from layer_tests.check_kernel.examiner import Examiner
from layer_tests.check_kernel.report import Property
from layer_tests.check_kernel.sizes import Sizes, resized
from layer_tests.check_kernel.variants import Allowed
from layer_tests.check_kernel.verdicts import CaseVerdict
from layer_tests.engine.shrinking import Candidates, shrink
from layer_tests.results.result import Result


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

    case, _ = shrink(finding.case, replace(finding.result, times={}), _smaller, run, seconds)
    return found[case]


def _smaller(case: KernelCase, result: Result) -> Candidates[KernelCase]:
    def changed(sizes: Sizes) -> KernelCase:
        return replace(case, sizes=sizes, given=False, swapped=case.swapped and not case.given)

    for group in sorted(range(len(case.sizes)), key=lambda each: case.sizes[each]):
        for size in (1, 2, 3, 4, 5, 8, 9, 17, 33, 65, 129, 257, 513, 1025):
            if size < case.sizes[group]:
                yield (group, size), partial(changed, resized(case.sizes, group, size))
