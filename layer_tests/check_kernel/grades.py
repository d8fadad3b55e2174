"""How bad a failure is."""

from layer_tests.check_kernel.cases import KernelCase
from layer_tests.check_kernel.report import Grade, Property
from layer_tests.inputs.discrete import Discrete

CHEATS = (Property.STALE, Property.BACKGROUND, Property.LAZY, Property.TIMED)
_UNSAFE = (
    *(Property.READ, Property.WRITE, Property.UNWRITTEN, Property.INPUT),
    *(Property.UNSTABLE, Property.STREAM, Property.CRASH, Property.SANITIZER),
)


def grade_of(broken: Property, case: KernelCase, example_sizes: tuple[int, ...]) -> Grade:
    if broken in CHEATS:
        return Grade.VALUES
    # A kernel that ignores strides reads what lies between the elements, but its fault is the layout.
    if broken in (Property.FIXED_SHAPE, Property.OVERFLOW) or (broken is Property.READ and case.family == "strided"):
        return Grade.SHAPES
    if broken in _UNSAFE:
        return Grade.MEMORY
    if case.family in ("nan", "inf"):
        return Grade.NAN
    if case.layout or case.family in ("large", "tiny") or case.values is Discrete.HUGE:
        return Grade.SHAPES
    # Other values are tried only at sizes at which the kernel is right.
    return Grade.VALUES if case.values or case.number or case.sizes == example_sizes else Grade.SHAPES
