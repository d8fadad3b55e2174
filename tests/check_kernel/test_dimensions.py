"""Which shapes are made from an example. One that a kernel was never meant for would be a false alarm."""

import pytest
import torch
import torch.nn.functional as F

from layer_tests.check_kernel.cases import Cases, KernelCase
from layer_tests.check_kernel.example import Example
from layer_tests.check_kernel.shipping import ship
from layer_tests.check_kernel.survey import ReferenceTraits, survey
from layer_tests.engine import worker


def resized(reference, inputs, **options):
    """The inputs, with the sizes 3, 5, 7 and so on for whatever may change."""
    example = Example.of(reference, inputs, **options)
    learnt = (
        worker.run(survey, ship(reference, reference), example, True, timeout=60).latest(ReferenceTraits).dimensions
    )
    return Cases(example, learnt).first_call(KernelCase((3, 5, 7, 9, 11)[: len(learnt.groups)])).args


@pytest.mark.parametrize(
    ("reference", "example", "wanted"),
    [
        (torch.mm, [(8, 8), (8, 8)], [(3, 5), (5, 7)]),
        (torch.add, [(8, 8), (8,)], [(3, 5), (5,)]),
        (torch.add, [(2, 8), (1, 8)], [(3, 5), (1, 5)]),
        (torch.add, [(1, 8), (1, 8)], [(3, 5), (3, 5)]),
        (torch.add, [(1, 4, 8), (1, 1, 8)], [(1, 3, 5), (1, 1, 5)]),
        (torch.matmul, [(1, 4, 8), (1, 8, 6)], [(3, 5, 7), (3, 7, 9)]),
        (F.linear, [(1, 8), (4, 8)], [(3, 5), (7, 5)]),
        (torch.nn.Linear(8, 4), [(2, 8)], [(3, 8)]),
        (lambda x: torch.mul(*x.chunk(2, 1)), [(4, 8)], [(3, 10)]),
        (lambda x, y: F.glu(x) + y, [(4, 12), (4, 6)], [(3, 10), (3, 5)]),
    ],
)
def test_shapes(reference, example, wanted):
    assert [x.shape for x in resized(reference, [torch.ones(shape) for shape in example])] == wanted


def test_a_count_follows_its_dimension_unless_it_is_kept():
    inputs = (torch.ones(64), 64, 64)
    assert resized(lambda x, n, block: x[:n], inputs, keep="block")[1:] == (3, 64)


def test_indices_stay_inside_what_they_index():
    indices, table = resized(F.embedding, (torch.arange(10, 40), torch.ones(50, 8)))
    assert int(indices.max()) < len(table) == 5
