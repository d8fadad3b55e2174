"""Each tensor that eager computes, with its line and a sketch by which a converted model's tensors are recognised."""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from layer_tests.engine.reference.evaluation import evaluating
from layer_tests.graph import Graph, Node, Ref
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
class Observation:
    """Of one tensor."""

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


@dataclass
class ObservedRun:
    """What one side has computed, in order. Each node has one value, whose number is the node's position."""

    nodes: list[Node] = field(default_factory=list)
    values: list[Observation] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    def add(self, op: str, taken: Iterable[int], value: Observation) -> int:
        self.nodes.append(Node(op, tuple(map(Ref, taken)), {}, (len(self.values),)))
        self.values.append(value)
        return len(self.values) - 1

    @property
    def graph(self) -> Graph:
        return Graph(tuple(self.nodes), (), tuple(self.outputs), {}, {})


class _Observer(TorchFunctionMode):
    def __init__(self, sketch: Sketch) -> None:
        super().__init__()
        self._sketch = sketch
        self.run = ObservedRun()
        self.paths = [""]
        self._latest: dict[int, tuple[Any, int]] = {}

    def number(self, tensor: Any) -> int | None:
        known = self._latest.get(id(tensor))
        return known[1] if known and known[0]() is tensor else None

    def add(self, tensor: torch.Tensor, op: str, taken: Iterable[int], value: Observation) -> None:
        number = self.run.add(op, taken, replace(value, size=tensor.numel(), sketch=self._sketch(tensor)))
        self._latest[id(tensor)] = weakref.ref(tensor), number

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = [at for leaf in tree_leaves((args, kwargs)) if (at := self.number(leaf)) is not None]
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "call")
        made = [each for each in tree_leaves(args[0] if name == "__setitem__" else result) if torch.is_tensor(each)]
        if made:
            line = users_line()
            source, name = Source("" if line.startswith("<") else line), name.strip("_")
            call = calls.of_function(name, args, kwargs or {})
            operation = Invocation(self.paths[-1], f"aten.{name}", source, call=call)
            varies = any(self.run.values[at].varies for at in inputs)
            for tensor in made:
                self.add(tensor, operation.op, inputs, Observation(operation, varies=varies))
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


def observed_in_eager(workload: Workload, step: int | None, sketch: Sketch) -> ObservedRun:
    """The last call, at this `step` of decoding."""
    observer, call = _Observer(sketch), workload.calls[-1].copy()
    with evaluating():
        if step is None:
            for earlier in workload.calls[:-1]:
                earlier.copy()(workload.module)
            last = functools.partial(call, workload.module)
        else:
            steps = call(workload.module.each)
            for _ in range(step):
                next(steps)
            last = steps.__next__
        for tensor in call.tensors:
            observer.add(tensor, "input", (), Observation())
        with _following(unwrapped(workload.module), observer.paths), observer:
            result = last()
    outputs = (observer.number(each.tensor) for each in flatten(result))
    return replace(observer.run, outputs=[at for at in outputs if at is not None])
