"""Finds out what a layer or a function computes, by running it on samples beside the formula of each kernel.

That happens on the CPU, on a twin of the layer with random parameters, so neither its weights nor its device matter.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from custom_ops import _native
from custom_ops._accelerate.kernels import MODULES_OWN, Activation, Gate, Keywords, Layer, Norm, Rope
from custom_ops._table import ACTIVATIONS

Function = Callable[..., Any]

# Of an element's own size, and of the largest in its row. gelu's two forms differ by ten times as much.
_TOLERANCE = {torch.float32: 2e-5, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_SCALES = (1e-7, 1e-4, 1e-2, 1.0, 100.0, 1e6)
"""Small ones show where eps goes, and large ones a clamp."""

_random = partial(torch.randn, dtype=torch.float32)


def kind_of(module: nn.Module) -> Hashable:
    """Equal for layers of one class that differ in nothing but the values of their parameters."""
    settings = [
        (name, repr(each) if _is_plain(each) else id(each))
        for name, each in vars(module).items()
        if name not in MODULES_OWN
    ]
    tensors = [(name, _attempt(Tensor.size, each)) for name, each in module.named_parameters()]
    return type(module), *settings, *tensors, *(name for name, _ in module.named_buffers())


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, (int, float, str))


def recognise_layer(module: nn.Module) -> Layer | None:
    if next(module.buffers(), None) is not None or any(isinstance(each, Tensor) for each in vars(module).values()):
        return None
    with _apart():
        names = tuple(name for name, _ in module.named_parameters())
        activation = None if names else _activation(*(_as_function(module, (), mode) for mode in (False, True)))
        return activation or _attempt(_norm, module, names)


def recognise_gate(function: Function, keywords: Keywords) -> Gate | None:
    with _apart():
        activation = _activation(partial(function, **dict(keywords)))
    return Gate(activation, function, keywords) if activation else None


def recognise_rope(function: Function, keywords: Keywords) -> Rope | None:
    def formula(heads: int, query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
        turned = [torch.cat([-x.chunk(2, -1)[1], x.chunk(2, -1)[0]], -1) for x in (query, key)]
        cos, sin = cos.unsqueeze(heads), sin.unsqueeze(heads)
        return query * cos + turned[0] * sin, key * cos + turned[1] * sin

    def samples(heads: int) -> Iterator[list[Tensor]]:
        widths = [(6, 1.0, torch.float32), (512, 1e6, torch.float32), *((64, 1.0, dtype) for dtype in _TOLERANCE)]
        for width, scale, dtype in widths:
            pair = [scale * _random(2, count, 5, width).transpose(1, heads) for count in (4, 3)]
            yield [each.to(dtype) for each in (*pair, *_random(2, 2, 5, width))]

    with _apart():
        for heads in (1, 2):
            theirs, ours = partial(function, **dict(keywords)), partial(formula, heads)
            if all(_attempt(_agree, theirs, ours, each) for each in samples(heads)):
                return Rope(function, keywords, heads)
    return None


@contextmanager
def _apart() -> Iterator[None]:
    """From the caller's random numbers and modes, and the same in every run."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.default_generator.manual_seed(0)
        yield


def _attempt(function: Function, *arguments: Any) -> Any:
    """A model's code may raise anything on a sample that is not meant for it."""
    try:
        return function(*arguments)
    except Exception:
        return None


def _as_function(module: nn.Module, names: Sequence[str], training: bool) -> Function:
    """Of the input and these parameters. It raises if the module keeps anything from a call."""

    def call(x: Tensor, *parameters: Tensor) -> Any:
        twin = _native.twin_of(module, dict(zip(names, parameters, strict=True)))
        twin.training = training
        before = _state(twin)
        result = type(module).forward(twin, x)
        if _state(twin) != before:
            raise RuntimeError("the layer has state")
        return result

    return call


def _state(module: nn.Module) -> list[tuple[str, int, int]]:
    return [
        (name, id(each), len(each) if isinstance(each, (list, dict, set)) else 0) for name, each in vars(module).items()
    ]


def _agree(theirs: Function, formula: Function, inputs: Sequence[Tensor], by_row: bool = True) -> bool:
    """In results, their dtypes and, in float32, gradients. `theirs` must leave its inputs as they are."""
    dtype, found = inputs[0].dtype, []
    for function, wide in ((theirs, dtype), (formula, torch.float64)):
        leaves = [each.detach().to(wide).requires_grad_() for each in inputs]
        given = [each.clone() for each in leaves]
        results = function(*given)
        results = [results] if type(results) is Tensor else list(results)
        if any(each.dtype != wide for each in results) or not all(map(torch.equal, given, leaves)):
            return False
        if dtype == torch.float32:
            grads = [torch.arange(each.numel()).sin().view(each.shape).to(wide) for each in results]
            results += torch.autograd.grad(results, leaves, grads)
        found.append([each.detach().double() for each in results])
    for got, expected in zip(*found, strict=True):
        floor = expected.abs().amax(-1, keepdim=True) if by_row else 1
        if (
            got.shape != expected.shape
            or not ((got - expected).abs() <= _TOLERANCE[dtype] * (expected.abs() + floor)).all()
        ):
            return False
    return True


def _widens(function: Function, inputs: Sequence[Tensor]) -> bool:
    """Whether autocast changes the result's dtype. Where no GPU can show that it does not, it may."""
    if _native.DEVICE == "cuda" and not torch.cuda.is_available():
        return True
    with torch.no_grad(), torch.autocast(_native.DEVICE, torch.float16):
        result = _attempt(function, *(each.to(_native.DEVICE, torch.float16) for each in inputs))
    return result is None or result.dtype != torch.float16


def _activation(*modes: Function) -> Activation | None:
    far = torch.logspace(-6, 6, 120, dtype=torch.float32)
    values = torch.cat([torch.linspace(-12, 12, 240, dtype=torch.float32), far, -far])
    samples = [values.view(2, 5, -1), values.view(2, 3, 4, -1), values.view(4, -1)]
    samples += [values.clamp(-12, 12).view(2, 5, -1).to(dtype) for dtype in (torch.float16, torch.bfloat16)]
    for row in ACTIVATIONS:
        choices: list[tuple[Any, ...]] = [
            each if isinstance(each, tuple) else (each,) for each in row.parameters.values()
        ]
        for parameters in itertools.product(*choices):
            torchs = getattr(F, row.like or row.name, None)
            formula = torchs and partial(torchs, **dict(zip(row.parameters, parameters, strict=True)))
            if formula and all(_attempt(_agree, mode, formula, [x], False) for mode in modes for x in samples):
                return Activation(row.name, parameters, _widens(modes[0], samples[:1]))
    return None


def _norm(module: nn.Module, names: tuple[str, ...]) -> Norm | None:
    stated = getattr(module, "normalized_shape", None)
    shapes = {tuple(each.shape) for each in module.parameters()}
    if stated is not None:
        shapes.add((stated,) if isinstance(stated, int) else tuple(stated))
    # A matrix that the layer does not call its normalized shape is that of an embedding or a product.
    if len(names) > 2 or len(shapes) > 1 or (stated is None and any(len(each) != 1 for each in shapes)):
        return None
    shape = shapes.pop() if shapes else None
    for order in itertools.permutations(names):
        for name, offset in [("rms_norm", 0.0), ("layer_norm", 0.0), ("rms_norm", 1.0)]:
            if name == "rms_norm" and (len(names) == 2 or (offset and not names)):
                continue
            if norm := _attempt(_proved, module, Norm(name, shape, order, 0.0, offset)):
                return norm
    return None


def _proved(module: nn.Module, guess: Norm) -> Norm | None:
    shape = guess.shape or (48,)
    evaluating, training = (_as_function(module, guess.parameters, mode) for mode in (False, True))
    norm = replace(guess, eps=_eps(evaluating, guess, shape, module))

    def formula(x: Tensor, weight: Any = 1.0, bias: Any = 0.0) -> Tensor:
        dims = tuple(range(-len(shape), 0))
        if norm.name == "layer_norm":
            x = x - x.mean(dims, keepdim=True)
        return x * (x.square().mean(dims, keepdim=True) + norm.eps).rsqrt() * (weight + norm.weight_offset) + bias

    def sample(outer: tuple[int, ...], scale: float = 1.0, dtype: torch.dtype = torch.float32) -> list[Tensor]:
        x = _random(*outer, *(guess.shape or (16 * len(outer) + 24,))) + 0.5
        x.view(-1)[-1] = 10 * math.sqrt(math.prod(shape))  # an outlier, as models have them
        parameters = [_random(shape) * (1 if scale < 1e6 else 1e3) for _ in norm.parameters]
        return [each.to(dtype) for each in (x * scale, *parameters)]

    samples = [sample((2, 3), scale) for scale in _SCALES]
    samples += [sample((2, 3), 0.03, dtype) for dtype in (torch.float16, torch.bfloat16)]
    if not all(_agree(mode, formula, each) for mode in (evaluating, training) for each in samples):
        return None
    outers = [(), (3,), (2, 3), (2, 3, 2), (2, 1, 3, 2)]
    ranks = tuple(len(each) + len(shape) for each in outers if _attempt(_agree, evaluating, formula, sample(each)))
    x, *parameters = sample((2, 3))
    turned = _attempt(evaluating, x.transpose(0, 1), *parameters)
    keeps_layout = turned is None or not turned.is_contiguous()
    return replace(norm, ranks=ranks, keeps_layout=keeps_layout, widens=_widens(evaluating, [x, *parameters]))


def _eps(function: Function, norm: Norm, shape: tuple[int, ...], module: nn.Module) -> float:
    """An input far below its root comes out divided by that root. The layer's own number has all the digits."""
    x = 1e-12 * _random(2, 3, *shape)
    x -= x.mean(tuple(range(2, x.dim())), keepdim=True)
    neutral = [torch.full(shape, value, dtype=torch.float32) for value in (1 - norm.weight_offset, 0)]
    result = function(x, *neutral[: len(norm.parameters)])
    measured = float(x.double().norm() / result.double().norm()) ** 2
    if measured < 1e-22:
        return 0.0
    own = [each for each in vars(module).values() if isinstance(each, float)]
    return next((each for each in own if math.isclose(each, measured, rel_tol=1e-4)), float(f"{measured:.6g}"))
