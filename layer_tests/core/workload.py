"""What is tested: a module, and the calls to make of it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from layer_tests.core.outputs import MAX_NESTING, Outputs, snapshot
from layer_tests.core.torch_private import keystr, tree_flatten, tree_flatten_with_path, tree_map, tree_unflatten


@dataclass(frozen=True)
class Call:
    """One set of arguments. Its tensors are the model's inputs; all else in it is a constant."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, inputs: Any) -> "Call":
        if isinstance(inputs, Call):
            return inputs
        if isinstance(inputs, torch.Tensor | np.ndarray):
            inputs = (inputs,)
        _refuse_deep_nesting(inputs)
        if isinstance(inputs, Mapping):
            if not all(isinstance(key, str) for key in inputs):
                raise TypeError("a dict of inputs holds keyword arguments, so its keys must be strings")
            return cls((), tree_map(_as_tensor, dict(inputs)))
        if isinstance(inputs, tuple | list):
            return cls(tree_map(_as_tensor, tuple(inputs)), {})
        raise TypeError(f"inputs must be a tuple or a dict of keyword arguments, not {type(inputs).__name__}")

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in tree_flatten((self.args, self.kwargs))[0] if isinstance(leaf, torch.Tensor)]

    def with_tensors(self, tensors: Iterable[Any]) -> "Call":
        """The same call, with these in the places of its tensors."""
        leaves, nesting = tree_flatten((self.args, self.kwargs))
        given = iter(tensors)
        return Call(*tree_unflatten([next(given) if isinstance(x, torch.Tensor) else x for x in leaves], nesting))

    def copy(self) -> "Call":
        return self.with_tensors(map(_copy_with_strides, self.tensors))

    def __call__(self, module: Callable[..., Any]) -> Any:
        return module(*self.args, **self.kwargs)


@dataclass(frozen=True)
class Workload:
    module: Any
    calls: tuple[Call, ...]
    invariants: Callable[[Call, list[torch.Tensor]], Any] | None = None
    """For results that are not unique: from a call and its flat outputs, the tensors that are.

    These are judged in place of the outputs' values.
    """

    @classmethod
    def of(cls, module: Any, inputs: Any, more_inputs: Sequence[Any] = ()) -> "Workload":
        if isinstance(module, type):
            raise TypeError(f"module is the class {module.__name__}; pass an instance of it")
        if not callable(module) and not isinstance(module, torch.export.ExportedProgram):
            kinds = "an nn.Module, a ScriptModule, an ExportedProgram or a function"
            raise TypeError(f"module must be {kinds}, not {type(module).__name__}")
        if not isinstance(more_inputs, tuple | list):
            raise TypeError(f"more_inputs must be a list of inputs, not {type(more_inputs).__name__}")
        first = Call.of(inputs)
        return cls(module, (first, *(_like(first, Call.of(more), index) for index, more in enumerate(more_inputs))))

    @property
    def one_shape(self) -> bool:
        return len({tuple(tensor.shape for tensor in call.tensors) for call in self.calls}) == 1

    def ready(self) -> "Workload":
        """For the worker's own copy: a callable module in evaluation mode, and inputs that share no memory."""
        module = self.module
        if isinstance(module, torch.export.ExportedProgram):
            module = module.module()
        elif isinstance(owner := getattr(module, "__self__", module), torch.nn.Module):
            _evaluate(owner)
        seen: set[int] = set()

        def alone(tensor: torch.Tensor) -> torch.Tensor:
            address = tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0
            shared = address in seen
            seen.add(address)
            return _copy_with_strides(tensor) if shared else tensor.detach()

        return replace(self, module=module, calls=tuple(c.with_tensors(map(alone, c.tensors)) for c in self.calls))

    def derived(self, call: Call, outputs: Outputs) -> Outputs:
        """The invariants of these outputs."""
        if self.invariants is None:
            return ()
        return snapshot({"invariant": self.invariants(call, [output.tensor for output in outputs])})


@contextlib.contextmanager
def unfused_attention() -> Iterator[None]:
    """Without gradients, torch's attention layers would take a fused path that users' own conversions never see."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def _evaluate(module: torch.nn.Module) -> None:
    try:
        module.eval()
    except NotImplementedError:
        # An exported graph refuses: its mode was fixed when it was made.
        module.training = False
        for child in module.children():
            _evaluate(child)


def _as_tensor(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.generic) and not isinstance(leaf, str):
        return torch.from_numpy(np.array(leaf, dtype=leaf.dtype.newbyteorder("=")))
    return leaf


def _copy_with_strides(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_contiguous() or tensor.is_conj():
        return tensor.clone()
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def _refuse_deep_nesting(inputs: Any) -> None:
    level = [inputs]
    for _ in range(MAX_NESTING + 1):
        containers = {id(item): item for item in level if isinstance(item, Mapping | tuple | list)}.values()
        level = [child for item in containers for child in (item.values() if isinstance(item, Mapping) else item)]
        if not level:
            return
    raise ValueError(f"the inputs are nested more than {MAX_NESTING} deep")


def _like(first: Call, call: Call, index: int) -> Call:
    """`call`, in the order of `first`. One compiled model can take only inputs of one kind."""
    if call.kwargs.keys() == first.kwargs.keys():
        call = Call(call.args, {name: call.kwargs[name] for name in first.kwargs})
    wanted, given = (_signature(each) for each in (first, call))
    if list(wanted) != list(given):
        raise ValueError(f"more_inputs[{index}] holds {', '.join(given)}, but inputs holds {', '.join(wanted)}")
    for place, kind in wanted.items():
        if given[place] != kind:
            raise ValueError(
                f"more_inputs[{index}]{place} is {given[place]}, but inputs{place} is {kind}. "
                "Only the sizes and values of tensors may change."
            )
    return call


def _signature(call: Call) -> dict[str, str]:
    return {
        keystr(path): f"a {leaf.dim()}-d {leaf.dtype} tensor" if isinstance(leaf, torch.Tensor) else repr(leaf)
        for part in (call.args, call.kwargs)
        for path, leaf in tree_flatten_with_path(part)[0]
    }
