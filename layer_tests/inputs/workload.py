"""What is tested: a module, and the calls to make of it."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.nn.modules.lazy import LazyModuleMixin

from layer_tests.inputs.nesting import Place, is_array, leaves, mapped
from layer_tests.inputs.outputs import Outputs, snapshot
from layer_tests.support.seeding import seeded


@dataclass(frozen=True)
class Call:
    """One set of arguments. Its tensors are the model's inputs; all else in it is a constant."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    texts: tuple[str, ...] = ()
    """What it was made from, if that is text. The module is not given these."""

    @classmethod
    def of(cls, inputs: Any) -> "Call":
        if isinstance(inputs, Call):
            return inputs
        if isinstance(inputs, torch.Tensor | np.ndarray):
            inputs = (inputs,)
        if not isinstance(inputs, Mapping | tuple | list):
            raise TypeError(f"inputs must be a tuple or a dict of keyword arguments, not {type(inputs).__name__}")
        if isinstance(inputs, Mapping) and not all(isinstance(key, str) for key in inputs):
            raise TypeError("a dict of inputs holds keyword arguments, so its keys must be strings")
        call = cls((), dict(inputs)) if isinstance(inputs, Mapping) else cls(tuple(inputs), {})
        # Listing them refuses what is nested too deeply.
        has_arrays = any(is_array(leaf) and not isinstance(leaf, torch.Tensor) for _, leaf in call.leaves)
        return cls(*mapped(_as_tensor, (call.args, call.kwargs))) if has_arrays else call

    @property
    def leaves(self) -> list[tuple[Place, Any]]:
        return [leaf for part in (self.args, self.kwargs) for leaf in leaves(part)]

    @property
    def tensors(self) -> list[torch.Tensor]:
        """With those inside dataclasses and other objects, such as a key-value cache."""
        return [leaf for _, leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def with_tensors(self, tensors: Iterable[Any]) -> "Call":
        """The same call, with these in the places of its tensors."""
        given = iter(tensors)
        args, kwargs = mapped(lambda x: next(given) if isinstance(x, torch.Tensor) else x, (self.args, self.kwargs))
        return Call(args, kwargs, self.texts)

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
    has_plain_call: bool = True
    """Users would give this module to OpenVINO as it is. They would not give it a part that was cut out."""
    exported: Any = None
    """After `ready`: the ExportedProgram that the module came from."""
    names: Mapping[int, str] = field(default_factory=dict)
    """For messages, by the number of a call: its file, or what is new in it. `name_of` gives them."""
    same_draws: bool = False
    """The module draws random numbers, and every run of it gets the same fixed ones."""
    dtypes_read: Mapping[str, Sequence[torch.dtype]] = field(default_factory=dict)
    """What its lines were told in eager when they asked for a dtype. A run in float64 tells them the same."""

    @classmethod
    def of(cls, module: Any, inputs: Any, more_inputs: Sequence[Any] = (), names: Sequence[str] = ()) -> "Workload":
        if isinstance(module, type):
            raise TypeError(f"module is the class {module.__name__}; pass an instance of it")
        if not callable(module) and not isinstance(module, torch.export.ExportedProgram):
            kinds = "an nn.Module, a ScriptModule, an ExportedProgram or a function"
            raise TypeError(f"module must be {kinds}, not {type(module).__name__}")
        named = cls(module, (first := Call.of(inputs),), names=dict(enumerate(names)))
        later = (
            _like(first, Call.of(more), named.name_of(0), named.name_of(n)) for n, more in enumerate(more_inputs, 1)
        )
        return replace(named, calls=(first, *later))

    def name_of(self, call: int) -> str:
        return self.names.get(call, f"more_inputs[{call - 1}]" if call else "inputs")

    def lead(self, call: int) -> str:
        """Begins a message about this call. One about `inputs` needs nothing."""
        return f"With {self.name_of(call)}, " if call or call in self.names else ""

    def with_call(self, call: Call, name: str) -> "Workload":
        return replace(self, calls=(*self.calls, call), names={**self.names, len(self.calls): name})

    def joined(self, named: Iterable[tuple[str, Call]]) -> "Workload":
        """With these calls too, which must be of the first one's kind."""
        calls, names = list(self.calls), dict(self.names)
        for name, call in named:
            names[len(calls)] = name
            calls.append(_like(calls[0], call, self.name_of(0), name))
        return replace(self, calls=tuple(calls), names=names)

    def only(self, calls: Sequence[int]) -> "Workload":
        """These calls keep their names."""
        names = {at: self.name_of(call) for at, call in enumerate(calls) if self.lead(call)}
        return replace(self, calls=tuple(self.calls[call] for call in calls), names=names)

    @property
    def one_shape(self) -> bool:
        return len({tuple(tensor.shape for tensor in call.tensors) for call in self.calls}) == 1

    @property
    def modules(self) -> list[torch.nn.Module]:
        """The module, or the one whose method it is, and all inside that."""
        owner = getattr(self.module, "__self__", self.module)
        return list(owner.modules()) if isinstance(owner, torch.nn.Module) else []

    @property
    def weight_bytes(self) -> int:
        weights = (each for owner in self.modules[:1] for each in owner.parameters())
        return sum(each.numel() * each.element_size() for each in weights if not torch.nn.parameter.is_lazy(each))

    @property
    def input_names(self) -> list[str]:
        """For messages: a name for each tensor of a call, such as "mask" or "cache[0]"."""
        declared, names = parameters_of(self.module), []
        for (first, *rest), leaf in self.calls[0].leaves:
            if isinstance(leaf, torch.Tensor):
                name = first if isinstance(first, str) else next(iter(declared[first:]), f"inputs[{first}]")
                names.append(name + "".join(f"[{step!r}]" for step in rest))
        return names

    @property
    def is_lazy(self) -> bool:
        return any(isinstance(each, LazyModuleMixin) and each.has_uninitialized_params() for each in self.modules)

    def ready(self, evaluate: bool = True) -> "Workload":
        """For the worker's own copy: a callable module in evaluation mode, and inputs that share no memory."""
        if isinstance(self.module, torch.export.ExportedProgram):
            return replace(self, module=self.module.module(), exported=self.module, has_plain_call=False).ready(False)
        if evaluate and self.modules:
            _evaluate(self.modules[0])
        if self.is_lazy:
            # Every copy must draw the same weights.
            with seeded(0), torch.no_grad():
                self.calls[0].copy()(self.module)
        seen: set[int] = set()

        def alone(tensor: torch.Tensor) -> torch.Tensor:
            address = tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0
            shared = address in seen
            seen.add(address)
            return _copy_with_strides(tensor) if shared else tensor.detach()

        return replace(self, calls=tuple(c.with_tensors(map(alone, c.tensors)) for c in self.calls))

    def derived(self, call: Call, outputs: Outputs) -> Outputs:
        """The invariants of these outputs."""
        if self.invariants is None:
            return ()
        return snapshot({"invariant": self.invariants(call, [output.tensor for output in outputs])})


def parameters_of(module: Any) -> list[str]:
    """The names that it takes, in order."""
    with contextlib.suppress(ValueError, TypeError):
        listed = inspect.signature(getattr(module, "forward", module)).parameters.values()
        return [each.name for each in listed if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return []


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
    if isinstance(leaf, torch.Tensor):
        return leaf
    return torch.from_numpy(np.array(leaf, dtype=leaf.dtype.newbyteorder("=")))


def _copy_with_strides(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_contiguous() or tensor.is_conj():
        return tensor.clone()
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def _like(first: Call, call: Call, of_first: str, name: str) -> Call:
    """`call`, in the order of `first`. One compiled model can take only inputs of one kind."""
    if call.kwargs.keys() == first.kwargs.keys():
        call = replace(call, kwargs={key: call.kwargs[key] for key in first.kwargs})
    wanted, given = (_signature(each) for each in (first, call))
    if list(wanted) != list(given):
        raise ValueError(f"{name} holds {', '.join(given)}, but {of_first} holds {', '.join(wanted)}")
    for place, kind in wanted.items():
        if given[place] != kind:
            raise ValueError(
                f"{name}{place} is {given[place]}, but {of_first}{place} is {kind}. "
                "Only the sizes and values of tensors may change."
            )
    return call


def _signature(call: Call) -> dict[str, str]:
    return {
        "".join(f"[{step!r}]" for step in place): (
            f"a {leaf.dim()}-d {leaf.dtype} tensor" if isinstance(leaf, torch.Tensor) else repr(leaf)
        )
        for place, leaf in call.leaves
    }
