"""The kernel or the reference, as a function whose outputs are all that is judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.check_kernel.example import Role
from layer_tests.check_kernel.gpu import exact_floats, settle
from layer_tests.check_kernel.shipping import Shipped
from layer_tests.inputs import layouts
from layer_tests.inputs.gradients import gradient_for
from layer_tests.inputs.layouts import Layout
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Call

RESULT = "result"


class NoBackward(Exception):
    """No output is connected to the inputs that require gradients."""


@dataclass(frozen=True)
class Observer:
    """What is observed of a call. It is the same for the kernel and for the reference."""

    roles: tuple[Role, ...]
    changed: tuple[int, ...] = ()
    """The tensors that the reference writes to. What they hold afterwards is a result."""
    backward: bool = False
    incoming: Layout = Layout.DENSE
    """That of the outputs' gradients."""
    packed: bool = False
    """They have the values that this layout gives, in dense tensors."""

    def observe(
        self, function: Callable[..., Any], call: Call, place: Callable[[torch.Tensor, torch.device], torch.Tensor]
    ) -> Any:
        """`place` puts an output's gradient on its device."""
        if not self.backward:
            with torch.no_grad():
                return self._results(function, call)
        with torch.enable_grad():
            given = zip(call.tensors, self.roles, strict=True)
            leaves = [tensor.detach().requires_grad_(role.gradient) for tensor, role in given]
            # Autograd refuses a write to a leaf.
            tensors = [x.clone() if role.writable else x for x, role in zip(leaves, self.roles, strict=True)]
            result = self._results(function, call.with_tensors(tensors))
            outputs = {at: each.tensor for at, each in enumerate(flatten(result)) if each.tensor.requires_grad}
            if not outputs:
                raise NoBackward
            wanted = {role.name: leaf for leaf, role in zip(leaves, self.roles, strict=True) if role.gradient}
            incoming = [place(self._incoming(output, at), output.device) for at, output in outputs.items()]
            found = torch.autograd.grad(list(outputs.values()), list(wanted.values()), incoming, materialize_grads=True)
        observed = result if self.changed else {RESULT: result}
        return observed | {f"gradient of {name}": each for name, each in zip(wanted, found, strict=True)}

    def returning(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with what it writes to its inputs among its outputs."""
        return lambda *args, **kwargs: self._results(function, Call(args, kwargs))

    def _results(self, function: Callable[..., Any], call: Call) -> Any:
        tensors = call.tensors
        result = call(function)
        if not flatten(result):
            written = [tensor for tensor, role in zip(tensors, self.roles, strict=True) if role.writable]
            result = written[0] if len(written) == 1 else tuple(written)
        if not self.changed:
            return result
        return {RESULT: result, **{f"{self.roles[at].name} afterwards": tensors[at] for at in self.changed}}

    def _incoming(self, output: torch.Tensor, seed: int) -> torch.Tensor:
        layout = self.incoming if self.incoming.suits(output.dim(), writable=False) else Layout.DENSE
        values = layouts.laid_out(gradient_for(output, seed), layout, list(range(output.dim())))
        return values.contiguous() if self.packed else values


@dataclass(frozen=True)
class ObservedReference:
    """The module of a workload. It takes and gives tensors on the CPU, and computes where the kernel does."""

    shipped: Shipped
    observer: Observer

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Now, and not at the first call, which may be made under a mode that turns all into float64.
        vars(self).update(state)
        self.shipped.open()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        exact_floats(self.observer.roles)
        call = Call(args, kwargs)
        try:
            result = self.observer.observe(self.shipped.open().reference, moved(call, self.observer.roles), _to)
        finally:
            settle()
        return result if not isinstance(result, torch.Tensor) else result.cpu()


def moved(call: Call, roles: Sequence[Role]) -> Call:
    return call.with_tensors(_to(tensor, role.device) for tensor, role in zip(call.tensors, roles, strict=True))


def _to(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    return tensor.to(device)
