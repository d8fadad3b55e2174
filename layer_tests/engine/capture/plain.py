"""What the captures share when they try the call that users make, with nothing of ours around the module."""

import contextlib
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from layer_tests.engine import progress
from layer_tests.inputs.nesting import children
from layer_tests.inputs.workload import Call
from layer_tests.results.result import Stage
from layer_tests.support.torch_private import tree_leaves

_REASON_LIMIT = 80
_CONSTANTS = (type(None), bool, int, float)

Obstacles = Callable[[Any], list[Any]]
"""The parts of a module's arguments or results that a capture cannot pass on."""


class Refused(Exception):
    """The plain call cannot capture this module, or makes a model that cannot be given these inputs.

    Its text is a short clause, for a note.
    """


@contextlib.contextmanager
def refusing(explain: Callable[[], str] = str) -> Iterator[None]:
    """It prefers `explain` to torch's own words, which print whole tensors and graphs."""
    try:
        yield
    except Exception as error:
        # OpenVINO wraps torch's refusal in advice that is the same for all.
        cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
        if isinstance(cause, torch.jit.TracingCheckError):
            raise Refused("the module fails torch's check of the trace") from None
        raise Refused(explain() or _briefly(cause)) from None


def _briefly(error: BaseException) -> str:
    line = str(error).strip().partition("\n")[0].partition("tensor(")[0].partition(". ")[0]
    return textwrap.shorten(f"{type(error).__name__}: {line}", _REASON_LIMIT, placeholder=" …").rstrip(".:([{ ")


def obstacle(module: Any, call: Call, obstacles: Obstacles) -> str:
    """What the module returns or takes that is in the way, if anything. It runs the module to see."""
    progress.enter(Stage.CAPTURE)
    with contextlib.suppress(Exception), torch.no_grad():
        if parts := obstacles(call.copy()(module)):
            return f"the outputs include {_named(parts[0])}"
    for given in (*call.args, *call.kwargs.values()):
        if parts := [each for each in obstacles(given) if not isinstance(each, (*_CONSTANTS, np.ndarray))]:
            return f"the inputs include {_named(parts[0])}"
    return ""


def untraceable(value: Any) -> list[Any]:
    if not isinstance(value, tuple | list | dict):
        return [] if isinstance(value, torch.Tensor) else [value]
    items = [item for _, item in children(value)]
    if inner := [part for item in items for part in untraceable(item)]:
        return inner
    # TorchScript gives all items of a list or a dict one type.
    kinds = {(isinstance(item, torch.Tensor), len(children(item))) for item in items}
    return [value] if len(kinds) != 1 and not isinstance(value, tuple) else []


def unexportable(value: Any) -> list[Any]:
    return [each for each in tree_leaves(value) if not isinstance(each, (torch.Tensor, str, *_CONSTANTS))]


def not_tensors(value: Any) -> list[Any]:
    return [each for each in tree_leaves(value) if not isinstance(each, torch.Tensor)]


def _named(value: Any) -> str:
    name = type(value).__name__
    if isinstance(value, list | Mapping):
        return f"{_a(name)} of mixed types" if value else f"an empty {name}"
    return "None" if value is None else _a(name)


def _a(name: str) -> str:
    return f"{'an' if name[0] in 'AEIOaeio' else 'a'} {name}"


def arguments(module: Any, call: Call, defaults: bool = False) -> dict[str, Any]:
    """By name, in the order of `forward`."""
    if schema := getattr(module.forward, "schema", None):
        declared = schema.arguments[1:]
        given = dict(zip((each.name for each in declared), call.args, strict=False)) | call.kwargs
        return {
            each.name: given.get(each.name, each.default_value) for each in declared if defaults or each.name in given
        }
    signature = inspect.signature(module.forward)
    bound = signature.bind(*call.args, **call.kwargs)
    if any(signature.parameters[name].kind.name.startswith("VAR_") for name in bound.arguments):
        raise Refused("OpenVINO passes on only the keywords that forward names")
    if defaults:
        bound.apply_defaults()
    return dict(bound.arguments)
