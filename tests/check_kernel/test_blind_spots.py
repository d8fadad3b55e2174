"""What the example alone hides: masks, numbers, dimensions of size 1, integers, refusals and parameters."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from layer_tests import check_kernel
from layer_tests.check_kernel.report import Grade, Property
from tests.check_kernel.helpers import broken, only
from tests.check_kernel.wrong_kernels import WRONG

X = torch.randn(8, 64, generator=torch.Generator().manual_seed(0))
COUNTS = torch.arange(200) * 7 % 100
ONES = torch.ones(8, 64, dtype=torch.int64)
# The family that shows each, and what is then said.
VERDICTS = {
    "ignores_its_mask": ("masks", Property.VALUES, Grade.VALUES),
    "ignores_its_scale": ("numbers", Property.VALUES, Grade.VALUES),
    "reads_only_the_first_of_a_batch": ("sizes", Property.VALUES, Grade.SHAPES),
    "remainder_as_in_c": ("integers", Property.VALUES, Grade.VALUES),
    "takes_no_shape_but_the_example": ("sizes", Property.FIXED_SHAPE, Grade.SHAPES),
    "no_gradient_for_its_weight": ("", Property.GRADIENT, Grade.VALUES),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_kernel_fails(name):
    torch.manual_seed(0)
    family, *wanted = VERDICTS[name]
    report = check_kernel(*WRONG[name](), **only(family))
    print(report)
    assert [[each.broken, each.grade] for each in report.failures] == [wanted]


def masked_softmax(x, mask):
    return x.masked_fill(~mask, -torch.inf).softmax(-1)


MORE_WRONG = {
    "a mask of integers": (lambda x, m: x.clone(), lambda x, m: x * m, (X, ONES), "masks"),
    "a mask of zeros": (lambda x, m: x.clone(), lambda x, m: x.masked_fill(m, 0), (X, ONES == 0), "masks"),
    "a bias of zero": (lambda x, bias: x * 2, lambda x, bias: x * 2 + bias, {"x": X, "bias": 0.0}, "numbers"),
    "a fixed epsilon": (lambda x, e: x / (x * x + 1e-5), lambda x, e: x / (x * x + e), (X + 9, 1e-5), "numbers"),
    "a flag": (lambda x, causal: x.clone(), lambda x, causal: x.tril() if causal else x + 0, (X, False), "numbers"),
    "a dimension": (lambda x, dim: x.softmax(-1), torch.softmax, (X, -1), "numbers"),
    "a number in a tuple": (lambda x, s: x * s[0], lambda x, s: x * s[0] * s[1], (X, (2, 1)), "numbers"),
    "one byte": (lambda x: x.to(torch.int8).long() + 1, lambda x: x + 1, (COUNTS,), "integers"),
    "32 bits": (lambda x: x.int().long() + 1, lambda x: x + 1, (COUNTS,), "integers"),
    "through floats": (lambda x: (x.float() + 1).int(), lambda x: x + 1, (COUNTS.int(),), "integers"),
}
RIGHT = {
    "a mask of integers": (lambda x, m: torch.where(m != 0, x, 0), lambda x, m: x * m, (X, ONES)),
    "a row that is all masked": (lambda x, m: masked_softmax(x, m).nan_to_num(), masked_softmax, (X, ONES == 1)),
    "bounds": (lambda x, low, high: x.clamp(max=high).clamp(min=low), torch.clamp, (X, -0.25, 0.25)),
    "a stride": (lambda x, step: x.as_strided(x.shape, (step,)) + 1, lambda x, step: x + 1, (X[0], 1)),
    "dropout": (lambda x, p: x * (torch.rand_like(x) >= p) / (1 - p), F.dropout, (X, 0.0)),
    "indices": (lambda at, table: table[at], F.embedding, (COUNTS % 8, X)),
    "counts": (lambda x: torch.bincount(x.flip(0)), torch.bincount, (COUNTS,)),
    "a remainder": (lambda x, y: x - x.div(y, rounding_mode="floor") * y, torch.remainder, (COUNTS, COUNTS + 2)),
}


@pytest.mark.parametrize("name", MORE_WRONG)
def test_each_kind_is_varied(name):
    *arguments, family = MORE_WRONG[name]
    report = check_kernel(*arguments, **only(family))
    print(report)
    assert broken(report) == [Property.VALUES]
    assert f"skip {family!r}" in str(report)


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_passes(name):
    check_kernel(*RIGHT[name], **only("masks", "numbers", "integers")).raise_for_status()


def test_a_kept_number_stays():
    assert check_kernel(*WRONG["ignores_its_scale"](), keep="scale", **only("numbers")).ok


def test_one_shape_is_enough_without_sizes():
    report = check_kernel(*WRONG["takes_no_shape_but_the_example"](), **only("empty"))
    assert report.ok
    assert "2 refused by the kernel (50%)" in str(report).splitlines()[0]


def test_multiples_of_a_large_block_are_other_shapes():
    report = check_kernel(
        lambda x: x.view(-1, 2048).relu().flatten(), torch.relu, (X.repeat(4, 1).flatten(),), **only("sizes")
    )
    assert report.ok
    assert "(float32[4096])" in report.passed


class Affine(nn.Module):
    """Its parameters have other names than those of a Linear, and one that it does not use."""

    def __init__(self, linear, bias=lambda bias: bias):
        super().__init__()
        self.unused, self.of_bias = nn.Parameter(torch.ones(3)), bias
        self.b, self.w = (nn.Parameter(each.detach().clone()) for each in (linear.bias, linear.weight))

    def forward(self, x):
        return x @ self.w.T + self.of_bias(self.b)


def doubled_gradient(bias):
    return 2 * bias - bias.detach()


@pytest.fixture
def linear():
    torch.manual_seed(0)
    return nn.Linear(64, 5)


@pytest.mark.parametrize("x", [X, X.clone().requires_grad_()])
def test_parameters_are_paired_by_their_values(linear, x):
    report = check_kernel(Affine(linear), linear, (x,), vary=False)
    assert (report.ok, len(report.passed), report.notes) == (True, 2, ())
    report = check_kernel(Affine(linear, doubled_gradient), linear, (x,), vary=False)
    assert report.failures[0].message.startswith("gradient of parameter 'bias', float32[5]")


def test_a_module_for_inference_needs_no_gradients(linear):
    report = check_kernel(Affine(linear, torch.detach), linear, (X,), vary=False)
    assert report.ok
    assert "The gradients of its parameters were not checked" in report.notes[0]
    assert check_kernel(Affine(linear, doubled_gradient).eval(), linear, (X,), vary=False).ok
    report = check_kernel(Affine(linear, torch.detach), linear, (X.clone().requires_grad_(),), vary=False)
    assert broken(report) == [Property.GRADIENT]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ignores_its_scale", "takes_no_shape_but_the_example", "no_gradient_for_its_weight"])
def test_the_script_shows_the_failure(name, tmp_path):
    (failure,) = check_kernel(*WRONG[name](), **only(VERDICTS[name][0])).failures
    (tmp_path / "script.py").write_text(failure.script)
    assert (
        failure.broken
        in subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True).stderr
    )


def test_a_backward_may_reuse_its_gradient_if_that_is_named():
    class Doubles(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, gradient: gradient.mul_(2))

    arguments = (Doubles.apply, lambda x: x * 2, (X.clone().requires_grad_(),))
    report = check_kernel(*arguments, vary=False)
    assert broken(report) == [Property.INPUT]
    assert "'grad_output' stands for this one" in str(report)
    check_kernel(*arguments, writes="grad_output", **only("strided")).raise_for_status()


@pytest.mark.parametrize(("offset", "ok"), [(0, True), (0.01, False)])
def test_a_norm_over_one_column_may_leave_its_rounding_in_the_gradient(offset, ok):
    class Norm(torch.autograd.Function):
        """With a fused multiply-add, as a GPU has it: one product is rounded, and the other is not."""

        @staticmethod
        def forward(context, x, weight):
            context.save_for_backward(weight)
            return x * 0

        @staticmethod
        def backward(context, gradient):
            (weight,) = context.saved_tensors
            return (gradient.double() * weight - gradient * weight).float() / 1e-5**0.5 + offset, None

    def reference(x, weight):
        centred = x - x.mean(-1, keepdim=True)
        return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight

    inputs = (X[:, :1].clone().requires_grad_(), torch.tensor([1.2345]))
    assert check_kernel(Norm.apply, reference, inputs, vary=False).ok == ok


@pytest.mark.parametrize(("factor", "ok"), [(1, True), (1.001, False)])
def test_a_gradient_has_the_rounding_of_two_passes(factor, ok):
    def kernel(x, labels):
        x = x.detach() + (x - x.detach()) * factor
        return (x.logsumexp(1) - x.gather(1, labels[:, None])[:, 0]).mean()

    x = torch.randn(37, 131, generator=torch.Generator().manual_seed(0)) + 1000
    assert check_kernel(kernel, F.cross_entropy, (x.requires_grad_(), COUNTS[:37]), vary=False).ok == ok


def test_a_dimension_that_may_be_broadcast_stays_and_is_named():
    report = check_kernel(lambda x, bias: x + bias[0], torch.add, (X[None], X[None, :1]), **only("empty"))
    assert report.ok
    assert "A dimension of size 1 was not varied" in report.notes[0]


def test_an_offset_hides_no_error_at_other_sizes():
    def kernel(x):
        return (x.sin() if len(x) != 33 else x.sin() * 0.99) + 3000

    report = check_kernel(kernel, lambda x: x.sin() + 3000, (torch.randn(256),), **only("sizes"))
    assert [each.case for each in report.failures] == ["(float32[33])"]
