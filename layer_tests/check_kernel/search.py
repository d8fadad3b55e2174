"""Which cases are run. The later ones build on sizes that the kernel has been seen to take."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from layer_tests.check_kernel import probes
from layer_tests.check_kernel.cases import KernelCase
from layer_tests.check_kernel.examiner import Examiner
from layer_tests.check_kernel.grades import CHEATS
from layer_tests.check_kernel.report import Property
from layer_tests.check_kernel.sizes import (
    FOR_TRITON,
    LONG,
    LONGEST_GPU_ROW,
    MAIN,
    MANY_ODD,
    MIDDLE,
    MODERATE,
    MOST_ELEMENTS,
    MOST_WORK,
    ODD,
    SHORT,
    SMALL,
    Sizes,
    resized,
)
from layer_tests.check_kernel.smallest import shrunk
from layer_tests.check_kernel.variants import Allowed
from layer_tests.check_kernel.verdicts import CaseVerdict
from layer_tests.engine import worker
from layer_tests.inputs.discrete import Discrete
from layer_tests.inputs.layouts import Layout
from layer_tests.inputs.values import Values
from layer_tests.results.result import Stage, Status

FAMILIES: tuple[str, ...] = ("sizes", "empty", "strided", "misaligned", "signs", "zeros", "large", "tiny", "nan", "inf")
FAMILIES += ("masks", "integers", "numbers", "overflow")
_PATIENCE = 3
"""A series of cases ends at this many failures."""
_SINGLED_OUT = 5
_SHRINK_SECONDS = 8.0
_LIKELY = (Layout.TRANSPOSED, Values.FAR_ABOVE, Values.LARGE, Values.NAN)


class Search:
    def __init__(self, examiner: Examiner, skip: Iterable[str], gradients: bool, deadline: float) -> None:
        self._deadline = deadline
        self._examiner, self._skip, self._gradients = examiner, set(skip), gradients
        self._cases, self._dimensions = examiner.cases, examiner.cases.dimensions
        self._device = self._cases.example.device.type
        self.findings: dict[KernelCase, CaseVerdict] = {}
        self.notes: list[str] = []
        self.untried: list[str] = []
        """The families that the deadline cut short."""
        self.anchors: list[Sizes] = []
        self._left_out: set[KernelCase] = set()
        self._examine: Callable[[KernelCase, bool, Allowed, bool], CaseVerdict] = examiner.examine

    def example(self) -> CaseVerdict:
        found = self._try(case := KernelCase(self._dimensions.sizes, given=True))
        backward = self.findings.get(replace(case, backward=True))
        if backward and (backward.refused or backward.dropped) and self._examiner.reference.observer.only_parameters:
            self.notes.append(f"The gradients of its parameters were not checked. {backward.result.message}")
            self._gradients = False
            del self.findings[backward.case]
        return found

    def vary(self) -> None:
        """What fails most often, and is worst, comes first."""
        if time.monotonic() > self._deadline:
            self.untried += [family for family in FAMILIES if family not in self._skip]
            return
        hoped = self._rehearse()
        if (base := self._base()) != hoped:
            self._rehearse()
        self._all_series(base)
        self._demand_another_shape()
        self._finish_left_out()

    def _all_series(self, base: Sizes) -> None:
        self.anchors = anchors = self._anchors(base)
        if not anchors:
            self.notes.append("Other layouts and values are tried once the kernel passes on ordinary inputs.")
        self._each_kind((Values.SIGNED,), anchors)
        self._other_numbers(anchors)
        self._other_integers(anchors)
        self._each_kind(_LIKELY, anchors)
        self._series(KernelCase((size,) * len(base)) for size in (1, 2, 3))
        self._series(KernelCase(resized(base, group, 0)) for group in range(len(base)))
        self._each_kind((*filter(None, Layout), *filter(None, Values)), anchors)
        for group in range(len(base)):
            self._series((KernelCase(resized(base, group, size)) for size in SHORT), group)
        for group in range(len(base)):
            if self._series(self._growing(base, group, SHORT[-1], MIDDLE), group):
                self._series(self._growing(base, group, MIDDLE[-1], LONG), group)
        if anchors:
            self._series(self._large(anchors[0]))

    def _rehearse(self) -> Sizes | None:
        """With the sizes and layouts for which Triton would compile, should the kernel pass them all.

        It gives the base that they have. No call of it is judged, so none may be the kernel's very first.
        """
        example = self.findings[KernelCase(self._dimensions.sizes, given=True)]
        if not (example.passed and self._examiner.learnt.variants) or time.monotonic() > self._deadline:
            return None
        hopeful, cases = copy.copy(self), list[KernelCase]()

        def assume(case: KernelCase, streams: bool, allowed: Allowed, is_minor: bool) -> CaseVerdict:
            cases.extend([case] * (allowed is not Allowed.NONE))
            return CaseVerdict(case, example.result)

        hopeful._examine, hopeful.findings, hopeful.notes, hopeful.untried = assume, dict(self.findings), [], []
        hopeful._left_out = set()
        hopeful._skip = self._skip | set(FAMILIES) - {"sizes", "strided", "misaligned"}
        hopeful._all_series(base := hopeful._base())
        self._examiner.rehearse(cases)
        return base

    def _finish_left_out(self) -> None:
        """A budget gives the time for them."""
        for case in sorted(self._left_out, key=self._cases.describe) if self._deadline < math.inf else ():
            if self.is_due(case.family):
                self._try(case)
        if count := len(self._left_out):
            more = "longer " * (self._deadline < math.inf)
            self.notes.append(
                f"{count} of the cases were left out, so that Triton compiles less. A {more}`budget` lets them run."
            )

    def failures(self, shrinks: bool) -> Iterator[tuple[CaseVerdict, list[CaseVerdict]]]:
        """For each kind: the smallest case that can be found, and the others."""
        kinds: dict[tuple[str, str], list[CaseVerdict]] = {}
        for finding in self.findings.values():
            if finding.failed:
                case = finding.case
                family = "layout" if case.layout else case.family if case.values or case.number else ""
                kinds.setdefault((finding.result.cause, family), []).append(finding)
        for number, found in enumerate(kinds.values()):
            first = min(found, key=lambda each: (0 in each.case.sizes, self._dimensions.elements(each.case.sizes)))
            seconds = min(_SHRINK_SECONDS / (len(kinds) if number else 1), self._deadline - time.monotonic())
            # These have nothing to do with a size.
            is_sized = first.result.cause not in (*CHEATS, Property.FIXED_SHAPE) and "sizes" not in self._skip
            smallest = shrunk(self._examiner, first, self.findings, seconds) if shrinks and is_sized else first
            yield smallest, [each for each in found if each.case != smallest.case]

    def _each_kind(self, kinds: Iterable[Layout | Values | Discrete], anchors: list[Sizes]) -> None:
        for kind in kinds if anchors else ():
            case = KernelCase(anchors[0], kind) if isinstance(kind, Layout) else KernelCase(anchors[0], values=kind)
            self._series(self._variants(case, anchors))

    def _other_numbers(self, anchors: list[Sizes]) -> None:
        if not (anchors and self._cases.numbers() and self.is_due("numbers")):
            return
        case, examiner = KernelCase(anchors[0]), self._examiner
        outcome = worker.run(
            probes.numbers_that_matter, examiner.reference, self._cases, case, timeout=examiner.timeout
        )
        if outcome.failure:
            self.notes.append(f"No other numbers were tried, because the reference failed on one. {outcome.message}")
            return
        for name in dict.fromkeys(number.name for number in outcome.value):
            self._series(replace(case, number=number) for number in outcome.value if number.name == name)

    def _other_integers(self, anchors: list[Sizes]) -> None:
        # A GPU does not refuse a division by zero, and its result is then a matter of chance.
        left_out = (Discrete.WIDE, Discrete.HUGE, *[Discrete.ZEROS] * (self._device != "cpu"))
        self._each_kind([kind for kind in Discrete if kind not in left_out], anchors)
        for number in self._cases.touched(KernelCase(anchors[0], values=Discrete.WIDE)) if anchors else ():
            self._series([wide := KernelCase(anchors[0], values=Discrete.WIDE, only=number)])
            huge, examiner = replace(wide, values=Discrete.HUGE), self._examiner
            if self._passed(wide) and self._cases.touched(huge):
                asked = (examiner.reference, self._cases, wide)
                if (outcome := worker.run(probes.is_sized_by_values, *asked, timeout=examiner.timeout)).failure:
                    self.notes.append(f"No huge integers were tried, because the reference failed. {outcome.message}")
                elif not outcome.value:
                    self._series([huge])

    def _demand_another_shape(self) -> None:
        """A kernel that refuses them all has shown nothing but that it fits its example."""
        sizes = self._dimensions.sizes

        def refusals() -> list[CaseVerdict]:
            others = [each for each in self.findings.values() if each.case.sizes != sizes and 0 not in each.case.sizes]
            return [] if any(each.passed or each.failed for each in others) else [x for x in others if x.refused]

        if refusals():
            # It may want multiples of a large block.
            steps = [(group, new) for group, size in enumerate(sizes) for new in (size // 2, 2 * size) if new]
            self._series(KernelCase(resized(sizes, group, size)) for group, size in steps)
        if (refused := refusals()) and "sizes" not in self.untried:
            first = refused[0]
            message = f"It takes no shape but the example's. If that is meant, skip 'sizes'.\n{first.result.message}"
            result = first.result.ending(Status.ERROR, Stage.INFER, message, Property.FIXED_SHAPE)
            self.findings[first.case] = replace(first, result=result)

    def is_due(self, family: str) -> bool:
        if family not in self._skip and time.monotonic() > self._deadline:
            self.untried += [family] * (family not in self.untried)
        return family not in self._skip and family not in self.untried

    def _try(
        self, case: KernelCase, streams: bool = False, allowed: Allowed = Allowed.ANY, is_minor: bool = False
    ) -> CaseVerdict:
        """Its forward pass, and then its backward pass, if the first was right."""

        def verdict(each: KernelCase) -> CaseVerdict:
            finding = self.findings.get(each) or self._examine(each, streams, allowed, is_minor or self._repeats(each))
            if finding.left_out:
                self._left_out.add(case)
            else:
                self.findings[each] = finding
                self._left_out.discard(case)
            return finding

        both = replace(case, backward=True)
        if case.backward or not (case.values.differentiable and self._has_backward(case)):
            return verdict(case)
        # That judges the result too, though not that of a call without gradients.
        if is_minor and self._device == "cuda" and case not in self.findings:
            if (backward := verdict(both)).passed or backward.left_out:
                return backward
            # The forward pass decides which of the two is at fault, so it must not be left out.
            allowed = Allowed.ANY if backward.failed else allowed
            if not verdict(case).passed:
                del self.findings[both]
        if not (forward := verdict(case)).passed:
            return forward
        return backward if (backward := verdict(both)).failed else forward

    def _repeats(self, case: KernelCase) -> bool:
        """Whether what sets it apart has had every trial, on the first anchor or in the forward pass."""
        if case.layout or case.values:
            return case.backward or case.sizes in self.anchors[1:]
        return case.backward and bool(self.anchors)

    def _has_backward(self, case: KernelCase) -> bool:
        """What is already wrong on ordinary inputs must not be blamed on a layout or on values."""
        ordinary = self.findings.get(KernelCase(case.sizes, backward=True))
        return self._gradients and (ordinary is None or ordinary.passed)

    def _series(self, cases: Iterable[KernelCase], group: int | None = None) -> bool:
        """Whether none failed. `group` is the one whose size changes."""
        failures = 0
        for case in cases:
            size = 1 if group is None else case.sizes[group]
            if not (self._affordable(case.sizes) and (case in self.findings or self.is_due(case.family))):
                continue
            if self._examiner.learnt.variants and size not in FOR_TRITON and case not in self.findings:
                self._left_out.add(case)
            else:
                large = self._dimensions.elements(case.sizes) > 1 << 19
                # A tensor whose layout a kernel overlooks needs no other variant.
                is_minor = case.only is not None or size not in MAIN
                allowed = Allowed.NONE if is_minor and not case.values else Allowed.QUICK
                failures += self._try(case, large, allowed, is_minor).failed
            if failures >= _PATIENCE:
                break
        return not failures

    def _takes(self, sizes: Sizes) -> bool:
        if not self._affordable(sizes) or ("sizes" in self._skip and sizes != self._dimensions.sizes):
            return False
        self._try(KernelCase(sizes))
        return self.findings[KernelCase(sizes)].passed

    def _affordable(self, sizes: Sizes) -> bool:
        elements = self._dimensions.elements
        return elements(sizes) <= max(MOST_ELEMENTS[self._device], elements(self._dimensions.sizes))

    def _base(self) -> Sizes:
        """The example's sizes, made small as far as the kernel allows."""
        sizes = self._dimensions.sizes
        hopeless = not self._example_passed()
        for group in sorted(range(len(sizes)), key=lambda group: -sizes[group]):
            if self._dimensions.elements(sizes) > SMALL or math.prod(sizes) > MODERATE:
                smaller = (resized(sizes, group, size) for size in (16, 64, 256) if size < sizes[group])
                sizes = next((each for each in smaller if hopeless or self._takes(each)), sizes)
        return sizes

    def _fitted(self, base: Sizes, group: int, size: int) -> Sizes:
        """With one group at this size, and the others smaller where that saves time."""
        sizes = resized(base, group, size)
        for other in sorted(set(range(len(base))) - {group}, key=lambda each: -base[each]):
            if self._dimensions.elements(sizes) > MODERATE or math.prod(sizes) > 16 * MODERATE:
                passed = (each for each in SHORT[1:] if self._passed(KernelCase(resized(base, other, each))))
                sizes = resized(sizes, other, min(next(passed, base[other]), base[other]))
        return sizes

    def _example_passed(self) -> bool:
        return self.findings[KernelCase(self._dimensions.sizes, given=True)].passed

    def _passed(self, case: KernelCase) -> bool:
        return bool((finding := self._finding(case)) and finding.passed)

    def _finding(self, case: KernelCase) -> CaseVerdict | None:
        """A minor case may have had only its backward pass."""
        return self.findings.get(case) or self.findings.get(replace(case, backward=True))

    def _growing(self, base: Sizes, group: int, known: int, series: Sizes) -> Iterator[KernelCase]:
        shapes, last = self._dimensions.example, self._fitted(base, group, known)
        is_row = any(0 < dim == len(shapes[tensor]) - 1 for tensor, dim in self._dimensions.groups[group].axes)
        if series is LONG and not (self._finding(KernelCase(last)) or KernelCase(last) in self._left_out):
            return
        for size in series:
            sizes = self._fitted(base, group, size)
            if (is_row and self._device == "cuda" and size > LONGEST_GPU_ROW) or not self._affordable(sizes):
                return
            # A million rows, or columns, show nothing that 70,001 and one large case do not.
            if (size > 1 << 20 and len(base) > 1) or self._too_slow(last, sizes):
                return
            yield KernelCase(last := sizes)

    def _large(self, anchor: Sizes) -> Iterator[KernelCase]:
        """With all its dimensions large at once."""
        last = anchor
        for budget in (1 << 16, 1 << 20, MOST_ELEMENTS[self._device] * 5 // 8) if len(anchor) > 1 else ():
            sizes, grown = last, True
            while grown:
                grown = False
                for group in range(len(sizes)):
                    more = resized(sizes, group, 2 * sizes[group] + sizes[group] % 2)
                    fits = self._dimensions.elements(more) <= budget and math.prod(more) <= MOST_WORK[self._device]
                    if fits and sizes[group] and self._grows(group, more[group]):
                        sizes, grown = more, True
            if self._too_slow(last, sizes):
                return
            yield KernelCase(last := sizes)

    def _grows(self, group: int, size: int) -> bool:
        """Whether the kernel has passed with this group at least so large."""
        return any(each.passed and each.case.sizes[group] >= size for each in self.findings.values())

    def _too_slow(self, known: Sizes, sizes: Sizes) -> bool:
        """A slow kernel must not be taken for one that hangs."""
        seconds = finding.seconds if (finding := self._finding(KernelCase(known))) else 0
        growth = max(math.prod(sizes) / max(math.prod(known), 1), 1)
        # The shortest times are those of the harness, which do not grow.
        slow = seconds > 0.1 and seconds * growth > self._examiner.timeout / 4
        if slow:
            case = self._cases.describe(KernelCase(sizes))
            self.notes.append(f"{case} and larger cases were left out as too slow. A longer `timeout` includes them.")
        return slow

    def _anchors(self, base: Sizes) -> list[Sizes]:
        """Sizes that pass with ordinary inputs: odd ones, which have tails, and round ones, which have fast paths."""
        odd = ODD.get(len(base), ())
        if not odd or (len(odd) > 2 and self._dimensions.elements(odd) > 2 * MODERATE):
            odd = tuple(MANY_ODD[at % len(MANY_ODD)] for at in range(len(base)))
        if not self._takes(odd):
            # It may take odd sizes only in some groups.
            odd = tuple(size if self._takes(resized(base, at, 7)) else base[at] for at, size in enumerate(odd))
        rounded = tuple(size if size % 16 == 0 or size < 4 else size + -size % 16 for size in base)
        firsts = (next(filter(self._takes, choices), None) for choices in ((odd,), (rounded, base)))
        anchors = list(dict.fromkeys(sizes for sizes in firsts if sizes is not None))
        if not self._example_passed():
            # A few elements can be right by luck.
            return anchors
        passed = [each.case.sizes for each in self.findings.values() if each.passed and 0 not in each.case.sizes]
        return anchors or sorted(passed, key=lambda sizes: abs(math.log(math.prod(sizes) / 1024)))[:1]

    def _variants(self, case: KernelCase, anchors: list[Sizes]) -> Iterator[KernelCase]:
        """With each tensor alone, since a kernel may check only one, and then with all."""
        touched = self._cases.touched(case)
        if len(touched) > 1:
            yield from (replace(case, only=number) for number in touched[:_SINGLED_OUT])
        if case.layout and self._has_backward(case):
            yield replace(case, only=len(self._cases.example.roles), backward=True)
        # A product of several huge inputs is past any dtype.
        if len(touched) == 1 or (touched and case.values is not Values.HUGE):
            yield from (replace(case, sizes=sizes) for sizes in anchors)
