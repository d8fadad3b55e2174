"""The kernel or the reference, as a function whose outputs are all that is judged."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.check_kernel.example import Role
from layer_tests.check_kernel.gpu import IndicesVetted, exact_floats, settle
from layer_tests.check_kernel.parameters import holding_copies, trainable
from layer_tests.check_kernel.repetition import Shape, tiled
from layer_tests.check_kernel.shipping import Shipped
from layer_tests.inputs import layouts
from layer_tests.inputs.gradients import gradient_for
from layer_tests.inputs.home import home
from layer_tests.inputs.layouts import Layout
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Call
from layer_tests.support.torch_private import unobserved

RESULT = "result"
Placer = Callable[[torch.Tensor, torch.device], torch.Tensor]
"""Puts an output's gradient on its device."""


class NoBackward(Exception):
    """The outputs are not connected to what requires gradients."""


@dataclass(frozen=True)
class Observer:
    """What is observed of a call. It is the same for the kernel and for the reference."""

    roles: tuple[Role, ...]
    changed: tuple[int, ...] = ()
    """The tensors that the reference writes to. What they hold afterwards is a result."""
    parameters: tuple[tuple[str, str], ...] = ()
    """Those whose gradients are checked, by their names in the reference and in the kernel."""
    reuses_gradient: bool = False
    subclasses: frozenset[str] = frozenset()
    """Those of Tensor that the reference returns, and that the kernel may then return too."""
    backward: bool = False
    incoming: Layout = Layout.DENSE
    """That of the outputs' gradients."""
    packed: bool = False
    """They have the values that this layout gives, in dense tensors."""
    small_outputs: tuple[Shape, ...] = ()
    """If the call is made of copies of a small one, the shapes of that one's outputs. Their gradients repeat too."""

    def observe(self, function: Callable[..., Any], call: Call, place: Placer, is_kernel: bool = True) -> Any:
        if not self.backward:
            with torch.no_grad():
                return self._results(function, call)
        result, found = self.gradients(function, call, place, is_kernel)
        missing = [gradient is None for _, gradient in found.values()]
        if all(missing) or (any(missing) and self.only_parameters):
            raise NoBackward
        named = {f"gradient of {name}": torch.zeros_like(x) if g is None else g for name, (x, g) in found.items()}
        return (result if self.changed else {RESULT: result}) | named

    def gradients(
        self, function: Callable[..., Any], call: Call, place: Placer, is_kernel: bool
    ) -> tuple[Any, dict[str, tuple[torch.Tensor, torch.Tensor | None]]]:
        """The result, and by its name each input and parameter that requires a gradient, with that gradient."""
        own = trainable(function) if self.parameters else {}
        learnt = {parameter_name(name): own[twin if is_kernel else name] for name, twin in self.parameters}
        with torch.enable_grad(), holding_copies(() if is_kernel else learnt.values()):
            given = zip(call.tensors, self.roles, strict=True)
            leaves = [tensor.detach().requires_grad_(role.gradient) for tensor, role in given]
            # Autograd refuses a write to a leaf.
            tensors = [x.clone() if role.writable else x for x, role in zip(leaves, self.roles, strict=True)]
            result = self._results(function, call.with_tensors(tensors))
            outputs = {at: each.tensor for at, each in enumerate(flatten(result)) if each.tensor.requires_grad}
            wanted = {role.name: leaf for leaf, role in zip(leaves, self.roles, strict=True) if role.gradient} | learnt
            found: Sequence[torch.Tensor | None] = [None] * len(wanted)
            if outputs:
                with unobserved():
                    incoming = [place(self._incoming(output, at), output.device) for at, output in outputs.items()]
                found = torch.autograd.grad(list(outputs.values()), list(wanted.values()), incoming, allow_unused=True)
        return result, dict(zip(wanted, zip(wanted.values(), found, strict=True), strict=True))

    @property
    def only_parameters(self) -> bool:
        """No input requires a gradient, so the kernel need not be meant for training."""
        return not any(role.gradient for role in self.roles)

    def returning(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with what it writes to its inputs among its outputs."""
        return lambda *args, **kwargs: self._results(function, Call(args, kwargs))

    def results(self, result: Any, tensors: Sequence[torch.Tensor]) -> Any:
        """Of a call that was given these tensors, and returned this."""
        if not flatten(result):
            written = [tensor for tensor, role in zip(tensors, self.roles, strict=True) if role.writable]
            result = written[0] if len(written) == 1 else tuple(written)
        if not self.changed:
            return result
        return {RESULT: result, **{f"{self.roles[at].name} afterwards": tensors[at] for at in self.changed}}

    def _results(self, function: Callable[..., Any], call: Call) -> Any:
        tensors = call.tensors
        return self.results(call(function), tensors)

    def _incoming(self, output: torch.Tensor, seed: int) -> torch.Tensor:
        if self.small_outputs:
            small = gradient_for(output.new_zeros(()).expand(self.small_outputs[seed]), seed)
            return tiled(small.to(output.device), output.shape)
        layout = self.incoming if self.incoming.suits(output.dim(), self.reuses_gradient) else Layout.DENSE
        values = layouts.laid_out(gradient_for(output, seed), layout, list(range(output.dim())))
        return values.contiguous() if self.packed else values


@dataclass(frozen=True)
class ObservedReference:
    """The module of a workload. It computes where the kernel does, wherever its tensors come from."""

    shipped: Shipped
    observer: Observer

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Now, and not at the first call, which may be made under a mode that turns all into float64.
        vars(self).update(state)
        self.shipped.open()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        exact_floats(self.observer.roles)
        call = moved(Call(args, kwargs), self.observer.roles)
        has_indices = any(x.is_cuda and x.dtype in (torch.int32, torch.int64) for x in call.tensors)
        try:
            with IndicesVetted() if has_indices else contextlib.nullcontext():
                result = self.observer.observe(self.shipped.open().reference, call, torch.Tensor.to, is_kernel=False)
        finally:
            settle()
        return result if not isinstance(result, torch.Tensor) else result.to(home())


def parameter_name(name: str) -> str:
    return f"parameter {name!r}"


def moved(call: Call, roles: Sequence[Role]) -> Call:
    return call.with_tensors(tensor.to(role.device) for tensor, role in zip(call.tensors, roles, strict=True))
