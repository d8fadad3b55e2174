"""Defines operators in `torch.ops.custom_ops`, where autograd, torch.compile and torch.export see them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from custom_ops import _native

library = torch.library.Library("custom_ops", "DEF")


def operator(name: str) -> Any:
    return getattr(torch.ops.custom_ops, name).default


def _kernel(name: str, *arguments: Any) -> Any:
    result = _native.call(name, _native.Caller.DISPATCHER, *_native.with_defaults(operator(name), arguments))
    if result is None:
        raise RuntimeError(f"torch.ops.custom_ops.{name} takes only real numbers, and has no derivative when it writes")
    return None if name.endswith("_") else result


def define(name: str, schema: str, fake: Callable[..., Any]) -> None:
    library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    # For every device, so that a CPU tensor gets our error and not the dispatcher's.
    library.impl(name, partial(_kernel, name), "CompositeExplicitAutograd")
    torch.library.register_fake(f"custom_ops::{name}", fake, lib=library)


def _write_negated(name: str, out: Tensor, *arguments: Any) -> None:
    """For views such as `z.conj().imag`. torch's own fallback for them expects a writing operator to return `out`."""
    sources = [each.resolve_neg() if isinstance(each, Tensor) else each for each in arguments]
    resolved = out.resolve_neg()
    operator(name)(resolved, *sources)
    if resolved is not out:
        out.copy_(resolved)


def define_forms(name: str, parameters: str, fake: Callable[..., Tensor], after_out: str | None = None) -> None:
    """Defines an allocating operator, and its form that writes into `out`."""
    define(name, f"({parameters}) -> Tensor", fake)
    define(f"{name}_", f"(Tensor(a!) out, {after_out or parameters}) -> ()", lambda *arguments: None)
    library.impl(f"{name}_", partial(_write_negated, f"{name}_"), "Negative")


def derive(name: str, backward: Callable[..., Any], setup: Callable[..., None] = lambda *arguments: None) -> None:
    _native.register_derivative(library, operator(name), backward, setup)


def derive_through(name: str, steps: Callable[..., Any]) -> None:
    """Where a derivative of the operator is wanted, `steps` computes the same from operators that have theirs."""
    _native.register_steps(library, operator(name), steps)
