"""The torch calls that a function makes, written down as they happen. For the worker only."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, resolve_name

from layer_tests.inputs.outputs import flatten
from layer_tests.reproducer.literals import Unwritable, arguments_source, value_source
from layer_tests.support.torch_private import is_operator

_REFLECTED = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "mod": "%", "matmul": "@", "floordiv": "//"}
_REFLECTED |= {"and": "&", "or": "|", "xor": "^"}
_SCOPES = ("torch", "torch.nn.functional", "torch.linalg", "torch.special", "torch.fft")


class Recording(TorchFunctionMode):
    """Sizes and other numbers that were read from a tensor are written as the constants that they were."""

    def __init__(self, names: Sequence[tuple[torch.Tensor, str]], owner: str = "") -> None:
        super().__init__()
        self.constants: list[torch.Tensor] = []
        """The other tensors that were used. They are called c0, c1 and so on, after `owner`."""
        self._owner = owner
        # Each tensor is kept, or a later one could take its id.
        self._names = {id(tensor): (tensor, name) for tensor, name in names}
        self._lines: list[tuple[str, str]] = []
        self._last: tuple[Any, str] | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        source = self._call(function, args, kwargs)
        result = function(*args, **kwargs)
        self._last = result, source
        if tensors := [output for output in flatten(result) if not output.number]:
            name = f"t{len(self._lines)}"
            self._lines.append((f"{name} = ", source))
            for output in tensors:
                self._names[id(output.tensor)] = output.tensor, name + "".join(f"[{s!r}]" for s in output.place)
        elif result is None:
            self._lines.append(("", source))
        return result

    def body(self, result: Any, scripted: bool = False) -> list[str]:
        """The statements, up to the one that returns `result`. Only TorchScript returns more than flat tensors."""
        lines, outputs = [target + source for target, source in self._lines], flatten(result)
        if self._last is not None and self._last[0] is result and outputs:
            source, numbers = self._last[1], [output.number for output in outputs]
            earlier = lines if all(numbers) else lines[:-1]
            if scripted or isinstance(result, torch.Tensor):
                return [*earlier, f"return {source}"]
            if not isinstance(result, tuple | list):
                return [*earlier, f"return torch.full((), {source}, dtype={outputs[0].tensor.dtype})"]
            if all(isinstance(item, torch.Tensor) for item in result):
                return [*earlier, f"return tuple({source})"]
        tensors = tuple(output.tensor for output in outputs)
        return [*lines, f"return {value_source(tensors[0] if len(tensors) == 1 else tensors, self._name)}"]

    def _name(self, tensor: torch.Tensor) -> str:
        if id(tensor) not in self._names:
            self._names[id(tensor)] = tensor, f"{self._owner}c{len(self.constants)}"
            self.constants.append(tensor.detach().clone())
        return self._names[id(tensor)][1]

    def _call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> str:
        name, kwargs = _public_name(function), _without_defaults(function, kwargs)
        if not (name.startswith("torch.Tensor.") and args and isinstance(args[0], torch.Tensor)):
            return f"{name}({arguments_source(args, kwargs, self._name)})"
        tensor, method = self._name(args[0]), name.removeprefix("torch.Tensor.")
        if method.endswith(".__get__"):
            return f"{tensor}.{method.removesuffix('.__get__')}"
        if method in ("__getitem__", "__setitem__"):
            assigned = "".join(f" = {value_source(value, self._name)}" for value in args[2:])
            return f"{tensor}[{self._index(args[1])}]{assigned}"
        if method.startswith("__r") and method[3:-2] in _REFLECTED:
            return f"({value_source(args[1], self._name)}) {_REFLECTED[method[3:-2]]} {tensor}"
        return f"{tensor}.{method}({arguments_source(args[1:], kwargs, self._name)})"

    def _index(self, index: Any) -> str:
        if type(index) is tuple and index:
            parts = (value_source(p, self._name) if isinstance(p, tuple) else self._index(p) for p in index)
            return ", ".join(parts) + ("," if len(index) == 1 else "")
        if isinstance(index, slice):
            bounds = ("" if b is None else value_source(b, self._name) for b in (index.start, index.stop, index.step))
            return ":".join(bounds).removesuffix(":")
        return value_source(index, self._name)


def _public_name(function: Any) -> str:
    if is_operator(function):
        return f"torch.ops.{function}"
    short = getattr(function, "__name__", "")
    # Aliases such as torch.mm and torch.spmm compare equal, so the function's own name comes first.
    for scope in (*_SCOPES, "torch.Tensor"):
        owner: Any = torch
        for step in scope.split(".")[1:]:
            owner = getattr(owner, step)
        if vars(owner).get(short) is function or (owner is torch.Tensor and getattr(owner, short, None) is function):
            return f"{scope}.{short}"
    if name := resolve_name(function):
        return str(name)
    if inspect.isbuiltin(function) and hasattr(torch.ops.aten, short):
        return f"torch.ops.aten.{short}"
    raise Unwritable(f"the function {short}")


def _without_defaults(function: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Python functions of torch hand on every keyword that they have."""
    parameters = inspect.signature(function).parameters if inspect.isfunction(function) else {}

    def is_default(name: str, value: Any) -> bool:
        default = parameters[name].default if name in parameters else inspect.Parameter.empty
        return isinstance(value, int | float | str | None) and type(value) is type(default) and value == default

    return {name: value for name, value in kwargs.items() if not is_default(name, value)}
