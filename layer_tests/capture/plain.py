"""What the captures share when they try the call that users make, with nothing of ours around the module."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from layer_tests.core.workload import Call

_REASON_LIMIT = 200


class Refused(Exception):
    """The plain call cannot capture this module, or makes a model that cannot be given these inputs."""


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # OpenVINO wraps torch's refusal in advice that is the same for all.
        cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
        raise Refused(f"{type(cause).__name__}: {' '.join(str(cause).split())[:_REASON_LIMIT]}") from None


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
