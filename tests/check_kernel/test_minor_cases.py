"""On a GPU, a minor case begins with its backward pass. Here the search is told that it is on one."""

from dataclasses import replace

import pytest
import torch

from layer_tests import check_kernel
from layer_tests.check_kernel.backend import LEFT_OUT
from layer_tests.check_kernel.examiner import Examiner
from layer_tests.check_kernel.report import Property
from layer_tests.check_kernel.search import Search
from layer_tests.check_kernel.variants import Allowed
from layer_tests.results.result import Status
from tests.check_kernel.helpers import broken, only


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    init = Search.__init__

    def on_a_gpu(self, *arguments):
        init(self, *arguments)
        self._device = "cuda"

    monkeypatch.setattr(Search, "__init__", on_a_gpu)


def test_huge_integers_follow_the_larger_ones():
    inputs = torch.randn(64, requires_grad=True), torch.randint(2, 9, (64,))
    report = check_kernel(lambda x, n: x * n.int(), lambda x, n: x * n, inputs, **only("integers"))
    assert ["huge integers" in each.case for each in report.failures] == [True]


def test_a_failure_stands_if_the_call_without_gradients_needs_another_variant(monkeypatch):
    examine = Examiner.examine

    def with_its_own_variant(self, case, streams, allowed, is_minor):
        verdict = examine(self, case, streams, allowed, is_minor)
        if allowed is Allowed.NONE and not case.backward:
            return replace(verdict, result=replace(verdict.result, status=Status.UNSUPPORTED, cause=LEFT_OUT))
        return verdict

    def kernel(x, y):
        return x * y + (y.is_contiguous() and not x.is_contiguous())

    monkeypatch.setattr(Examiner, "examine", with_its_own_variant)
    inputs = [torch.randn(64, requires_grad=True) for _ in range(2)]
    assert broken(check_kernel(kernel, torch.mul, inputs, **only("strided"))) == [Property.VALUES]


@pytest.mark.parametrize("multiple", [1, 512])
def test_what_triton_would_compile_is_rehearsed_before_it_is_needed(monkeypatch, multiple):
    """The first rehearsal hopes for small sizes. A kernel that refuses those gets another."""
    examine, events = Examiner.examine, []

    def compiling(self, case, streams, allowed, is_minor):
        self.learnt.variants = frozenset({1})
        events.append(case)
        return examine(self, case, streams, allowed, is_minor)

    def kernel(x):
        assert len(x) % multiple == 0
        return x * x

    monkeypatch.setattr(Examiner, "examine", compiling)
    monkeypatch.setattr(Examiner, "rehearse", lambda self, cases: events.append(list(cases)))
    assert check_kernel(kernel, torch.square, torch.randn(8192, requires_grad=True), **only("misaligned", "sizes")).ok
    rehearsals = [each for each in events if isinstance(each, list)]
    example, backward, first = events[:3]
    assert example.given and (backward, first) == (replace(example, backward=True), rehearsals[0])
    assert len(rehearsals) == 1 + (multiple > 1)
    assert multiple > 1 or {each for each in events[3:] if each.layout and each.only is None} <= set(first)
