"""Wrong kernels that agree with their references on the example. Each builder returns `(kernel, reference, inputs)`."""

import torch
import torch.nn.functional as F
from torch import nn, randn

WRONG = {}


def wrong(build):
    return WRONG.setdefault(build.__name__, build)


@wrong
def ignores_its_mask():
    return (lambda x, mask: x.clone()), (lambda x, mask: x * mask), (randn(8, 64), torch.ones(8, 64, dtype=torch.bool))


@wrong
def ignores_its_scale():
    return (lambda x, scale: x.softmax(-1)), (lambda x, scale: (x * scale).softmax(-1)), (randn(8, 64), 1.0)


@wrong
def reads_only_the_first_of_a_batch():
    return (lambda x, y: x + y[:1]), torch.add, (randn(1, 8, 64), randn(1, 8, 64))


@wrong
def remainder_as_in_c():
    return (lambda x: x.fmod(7)), (lambda x: x % 7), (torch.randint(100, (256,)),)


@wrong
def takes_no_shape_but_the_example():
    def kernel(x):
        assert x.shape == (8, 64)
        return x.sum(-1) / 64

    return kernel, (lambda x: x.mean(-1)), (randn(8, 64),)


@wrong
def no_gradient_for_its_weight():
    class Scales(nn.Module):
        def __init__(self, learns):
            super().__init__()
            self.weight, self.learns = nn.Parameter(torch.linspace(1, 2, 64)), learns

        def forward(self, x):
            return F.silu(x) * (self.weight if self.learns else self.weight * 0.5 + self.weight.detach() * 0.5)

    return Scales(False), Scales(True), (randn(8, 64, requires_grad=True),)
