"""Our own formulas against PyTorch's operators, in eager."""

import math

import pytest
import torch

from layer_tests.fix.rules import NotApplicable
from layer_tests.fix.rules.base import OWN
from layer_tests.support.torch_private import tree_leaves, tree_map

_generator = torch.Generator().manual_seed(0)


def rand(*shape):
    return torch.randn(shape, generator=_generator)


X, IMAGE, VOLUME, INDEX = rand(3, 4, 5), rand(2, 3, 6, 7), rand(1, 2, 4, 5, 6), torch.tensor([2, 0])
EDGES = torch.tensor([0.0, -0.0, 1e-9, -1e-9, 0.3, -0.45, 2.5, -7.25, 88.5, math.inf, -math.inf, math.nan])
ROWS = torch.tensor([[1.0, 3.0, 3.0], [-math.inf] * 3, [math.inf] * 3, [2.0, math.nan, math.nan]])
TRUTHS = torch.tensor([True, False, False, True])

# The operators, and the arguments of each call.
CALLS = {
    "exp exp2 expm1 log1p lgamma digamma trunc signbit conj": [(EDGES,)],
    "_conj conj_physical _conj_physical": [(torch.complex(X, X + 1),)],
    "fmax fmin copysign logaddexp": [(EDGES[:, None], EDGES)],
    "gt ge": [(EDGES[:, None], EDGES), (EDGES, 0)],
    "_unique2": [(X.round(),), (torch.ones(3),), (X[:0],)],
    "div": [(X, -3.0)],
    "softplus": [(EDGES, 3), (X * 20, 0.5, 2)],
    "add": [(TRUTHS, TRUTHS.roll(1), {"alpha": 0}), (TRUTHS, TRUTHS.roll(1))],
    "round": [(X, {"decimals": 2}), (X * 1000, {"decimals": -2})],
    "amax amin": [(ROWS, [1]), (X, [0, 2], True)],
    "max min median nanmedian": [(X,), (ROWS[3],)],
    "max min amax amin cummax cummin": [(X > 1, 1), (X > -1, -1)],
    "max min aminmax": [(TRUTHS,), (TRUTHS[1],)],
    "max min maximum minimum": [(TRUTHS[:, None], TRUTHS)],
    "argmax argmin": [(ROWS, 1), (X,), (X, -2, True), (X.long(), 0)],
    "any all": [(X > 1, [0, 1]), (X > -1, 2, True)],
    "var std var_mean std_mean": [(X, False), (X, [1], True, True), (X, [0, 2], {"correction": 0.5})],
    "cdist": [(X, rand(2, 1, 6, 5), p) for p in (0, 1, 2.5, math.inf)],
    "_cdist_forward": [(X, X + 1, 2.0, None)],
    "pdist _pdist_forward": [(X[0], 3)],
    "addbmm": [(rand(4, 2), X, rand(3, 5, 2), {"beta": 0.5, "alpha": 2})],
    "vdot": [(rand(5), rand(5))],
    "linalg_solve": [(rand(2, 3, 3) + 4 * torch.eye(3), other) for other in (rand(3), rand(2, 3), rand(2, 3, 4))],
    "linalg_solve_triangular": [
        (rand(2, 7, 7) / 4 + torch.eye(7), rand(7, 7), {"upper": upper, "left": left, "unitriangular": upper == left})
        for upper in (True, False)
        for left in (True, False)
    ],
    "cumprod logcumsumexp cummax cummin median nanmedian": [(X, 1), (X, -1), (rand(), 0)],
    "diagonal diagonal_copy": [(X, 1, 0, 2), (X, -2, -1, 1)],
    "diagonal_scatter": [(X, rand(4, 3), 1, 0, 2), (X, rand(5, 2), -1)],
    "unfold unfold_copy": [(X, 1, 2, 1), (X, -1, 2, 3)],
    "expand expand_copy broadcast_to repeat tile": [(rand(), [])],
    "expand_as": [(rand(), rand())],
    "squeeze squeeze_copy": [(X[:1], [0, 1])],
    "put": [(X, torch.tensor([3, -1, 3]), rand(3), True)],
    "index_reduce": [(X, 1, INDEX, rand(3, 2, 5), "amax")],
    "index_fill": [(X, -1, INDEX - 1, 7.0)],
    "masked_select": [(X, X[0, 0] > 0)],
    "repeat_interleave": [(torch.tensor([2, 0, 3]),)],
    "kron": [(X, rand(2, 3))],
    "arange": [(7,), (9, -4, -3)],
    "avg_pool1d": [(X, [3], [2], [1], True)],
    "avg_pool2d": [(IMAGE, [3, 2], [2], [1], True, False), (IMAGE.mul(9).long(), [2])],
    "avg_pool3d": [(VOLUME, [2], [1, 2, 3], [1], True, True, 5)],
    "max_pool1d": [(X, [2], [2], [1], [2], True)],
    "max_pool2d": [(IMAGE[..., :1, :1], [2], [], [0], [1], True)],
    "max_pool3d": [(VOLUME, [2, 3, 2])],
    "max_unpool2d": [(*torch.nn.functional.max_pool2d(IMAGE, 2, return_indices=True), [6, 7])],
    "max_unpool3d": [(*torch.nn.functional.max_pool3d(VOLUME, 2, return_indices=True), [4, 5, 6], [2] * 3, [0] * 3)],
    "bilinear": [(X, rand(3, 4, 2), rand(6, 5, 2), rand(6))],
    "pad": [(IMAGE, [1, 2, 3, 0], "circular")],
    "grid_sampler grid_sampler_2d": [(IMAGE, rand(2, 4, 3, 2), m, p, p == 1) for m in (0, 1) for p in (0, 1, 2)],
    "grid_sampler_3d": [(VOLUME, rand(1, 2, 3, 2, 3), 0, 2, True)],
    "embedding_renorm_": [(X[0], INDEX, 1.0, 2.0)],
    "embedding_bag": [(X[0], torch.tensor([1, 3, 0, 1, 2]), torch.tensor([0, 2, 2]), False, m) for m in (0, 1, 2)],
}


def test_every_operator_with_a_formula_has_a_call():
    assert {f"aten.{name}" for names in CALLS for name in names.split()} == OWN.keys()


@pytest.mark.parametrize(("name", "calls"), [(n, calls) for names, calls in CALLS.items() for n in names.split()])
def test_a_formula_equals_its_operator(name, calls):
    operator = getattr(torch.ops.aten, name)
    for call in calls:
        args, kwargs = (call[:-1], call[-1]) if isinstance(call[-1], dict) else (call, {})

        def results(function, *first, args=args, kwargs=kwargs):
            copies = tree_map(lambda x: x.clone() if isinstance(x, torch.Tensor) else x, args)
            # The further results of embedding_bag serve only the gradient.
            return tree_leaves(function(*first, *copies, **kwargs))[: 1 if name == "embedding_bag" else None]

        applied = 0
        for rule in OWN[f"aten.{name}"]:
            try:
                got = results(rule, operator)
            except NotApplicable:
                continue
            applied += 1
            atol = 0 if name in ("expm1", "log1p") else 2e-6
            torch.testing.assert_close(got, results(operator), rtol=1e-5, atol=atol, equal_nan=True)
        assert applied
