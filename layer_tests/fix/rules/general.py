"""Rules for any operator."""

import functools
from typing import Any

import torch

from layer_tests.fix.outcome import Action
from layer_tests.fix.rules.base import RewriteRule, require
from layer_tests.graph import family
from layer_tests.support.torch_private import tree_leaves, tree_map
from layer_tests.support.torch_private.decompositions import decomposition, is_composite, overloads
from layer_tests.support.torch_private.graphs import schema_of

_NARROW = (torch.int8, torch.uint8, torch.int16)


def _tensors(*arguments: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)]


def _changed(change: Any, operator: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map(lambda x: change(x) if isinstance(x, torch.Tensor) else x, (args, kwargs))
    return operator(*args, **kwargs)


def _functional(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    schema = schema_of(operator)
    (written,) = (schema.arguments[position] for position in schema.written)
    target = kwargs.pop(written) if written in kwargs else args[0]
    names = [name for name in schema.arguments if name != written or target is args[0]]
    alike = [
        each
        for each in overloads(family(schema.name).removesuffix("_"))
        if list(schema_of(each).arguments[: len(names)]) == names
    ]
    pure = [each for each in alike if not schema_of(each).written]
    require(pure)
    result = pure[0](*args, **kwargs)
    return target.copy_(result if written == "self" else result.reshape(target.shape))


def _without_scalars(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    expected = operator(*args, **kwargs)
    results = _changed(lambda x: x if x.dim() else x.reshape(1), operator, args, kwargs)
    return tree_map(lambda result, like: result.reshape(like.shape).to(like.dtype), results, expected)


def _wrapping(operator: Any, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    dtype = operator(*args, **kwargs).dtype
    require(dtype in _NARROW)
    wide = _changed(lambda x: x.int() if x.dtype in _NARROW else x, operator, args, kwargs)
    lowest, count = torch.iinfo(dtype).min, 2 ** torch.iinfo(dtype).bits
    return (((wide - lowest) & (count - 1)) + lowest).to(dtype)


def _keeping_nan(operator: Any, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    is_nan = functools.reduce(torch.logical_or, (x.isnan() for x in _tensors(args) if x.is_floating_point()))
    result = operator(*args, **kwargs)
    require(result.is_floating_point())
    return result.masked_fill(is_nan, torch.nan)


def _keeps_nan(operator: Any, args: Any, kwargs: Any) -> bool:
    """Whether eager gives NaN for each NaN, which `where` and `fmax`, say, do not."""
    floats = [x for x in _tensors(args) if x.is_floating_point()]
    return len(floats) == 1 and torch.Tag.pointwise in operator.tags and len(_tensors(args, kwargs)) == 1


def _broadcast(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    first, second = torch.broadcast_tensors(*args[:2])
    return operator(first, second, *args[2:], **kwargs)


def _empty(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    results = operator(*args, **kwargs)
    require(not any(x.numel() for x in _tensors(results)))
    return tree_map(lambda x: torch.zeros(x.shape, dtype=x.dtype), results)


def _is_mutating(operator: Any, args: Any, kwargs: Any) -> bool:
    return len(schema_of(operator).written) == 1


FIRST = (
    RewriteRule(Action.CONSTANT, "computed beforehand, since it depends on no input", lambda operator: None),
    RewriteRule(Action.FORMULA, "computed out of place, and then copied", _functional, _is_mutating),
)
LAST = (
    RewriteRule(
        Action.DECOMPOSITION,
        "replaced by PyTorch's decomposition",
        lambda operator, /, *args, **kwargs: decomposition(operator)(*args, **kwargs),
        lambda operator, args, kwargs: decomposition(operator) is not None,
    ),
    RewriteRule(
        Action.DECOMPOSITION,
        "replaced by the operations that PyTorch makes it of",
        lambda operator, /, *args, **kwargs: operator(*args, **kwargs),
        lambda operator, args, kwargs: is_composite(operator),
    ),
    RewriteRule(
        Action.FORMULA,
        "computed on vectors in place of 0-d tensors",
        _without_scalars,
        lambda operator, args, kwargs: any(not x.dim() for x in _tensors(args, kwargs)),
        wraps=True,
    ),
    RewriteRule(
        Action.FORMULA,
        "computed in int32, and then wrapped around",
        _wrapping,
        lambda operator, args, kwargs: any(x.dtype in _NARROW for x in _tensors(args, kwargs)),
        wraps=True,
    ),
    RewriteRule(Action.FORMULA, "NaN is passed on apart", _keeping_nan, _keeps_nan, only_nan=True, wraps=True),
    RewriteRule(
        Action.FORMULA,
        "its operands are broadcast first",
        _broadcast,
        lambda operator, args, kwargs: (
            len(_tensors(args)) == 2 and (torch.Tag.pointwise in operator.tags or "masked_select" in str(operator))
        ),
        wraps=True,
    ),
    RewriteRule(
        Action.FORMULA,
        "replaced by its empty result",
        _empty,
        lambda operator, args, kwargs: any(not x.numel() for x in _tensors(args, kwargs)),
        only_static=True,
    ),
)


def _barrier(_: Any, x: torch.Tensor, **unused: Any) -> torch.Tensor:
    # OpenVINO removes or fuses every cheaper way of doing nothing.
    return x.roll(0, 0) if x.dim() else x.reshape(1).roll(0, 0).reshape(())


BARRIER = RewriteRule(Action.BARRIER, "a barrier before it keeps it from being fused", _barrier)
