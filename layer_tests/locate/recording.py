"""Each tensor that eager computes, with its line and a sketch by which a converted model's tensors are recognised."""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from layer_tests.engine.reference.evaluation import evaluating
from layer_tests.graph.provenance import Source
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Workload
from layer_tests.locate import calls
from layer_tests.locate.findings import Invocation, Operation
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.support.frames import users_line
from layer_tests.support.torch_private import tree_leaves

Sketch = Callable[[torch.Tensor], torch.Tensor | None]


@dataclass
class Value:
    inputs: list[int]
    operation: Operation | None = None
    node: Any = None
    varies: bool = True
    """It depends on the model's inputs."""
    size: int = 0
    sketch: torch.Tensor | None = None
    distance: float = math.inf

    @property
    def telling(self) -> bool:
        return self.sketch is not None and self.varies


class _Recorder(TorchFunctionMode):
    def __init__(self, sketch: Sketch) -> None:
        super().__init__()
        self._sketch = sketch
        self.values: list[Value] = []
        self.paths = [""]
        self._latest: dict[int, tuple[Any, int]] = {}

    def number(self, tensor: Any) -> int | None:
        known = self._latest.get(id(tensor))
        return known[1] if known and known[0]() is tensor else None

    def add(self, tensor: torch.Tensor, value: Value) -> None:
        self._latest[id(tensor)] = weakref.ref(tensor), len(self.values)
        self.values.append(replace(value, size=tensor.numel(), sketch=self._sketch(tensor)))

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = [at for leaf in tree_leaves((args, kwargs)) if (at := self.number(leaf)) is not None]
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "call")
        made = [each for each in tree_leaves(args[0] if name == "__setitem__" else result) if torch.is_tensor(each)]
        if made:
            line = users_line()
            source, name = Source("" if line.startswith("<") else line), name.strip("_")
            call = calls.of_function(name, args, kwargs or {})
            operation = Invocation(self.paths[-1], f"aten.{name}", source, call=call)
            for tensor in made:
                self.add(tensor, Value(inputs, operation, varies=any(self.values[at].varies for at in inputs)))
        return result


@contextlib.contextmanager
def _following(module: Any, paths: list[str]) -> Iterator[None]:
    """The last of `paths` is that of the module that is running."""
    with contextlib.ExitStack() as hooks:
        for path, each in module.named_modules() if isinstance(module, torch.nn.Module) else ():
            if not isinstance(each, torch.jit.ScriptModule):
                hooks.enter_context(each.register_forward_pre_hook(lambda *_, path=path: paths.append(path)))
                hooks.enter_context(each.register_forward_hook(lambda *_: paths.__delitem__(-1), always_call=True))
        yield


def eager_values(workload: Workload, step: int | None, sketch: Sketch) -> tuple[list[Value], list[int]]:
    """Those of the last call, at this `step` of decoding, and which of them are its outputs."""
    recorder, call = _Recorder(sketch), workload.calls[-1].copy()
    with evaluating():
        if step is None:
            for earlier in workload.calls[:-1]:
                earlier.copy()(workload.module)
            last = functools.partial(call, workload.module)
        else:
            steps = workload.module.each(*call.tensors)
            for _ in range(step):
                next(steps)
            last = steps.__next__
        for tensor in call.tensors:
            recorder.add(tensor, Value([]))
        with _following(unwrapped(workload.module), recorder.paths), recorder:
            result = last()
    return recorder.values, [at for each in flatten(result) if (at := recorder.number(each.tensor)) is not None]
