"""Where a stored constant may have come from: a tensor of the module, or a constant of a new conversion."""

import functools
import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.engine.judge.constants import are_multiples, resembling, same_in_16_bits
from layer_tests.saved_model import storage
from layer_tests.saved_model.names import Paths, step_of
from layer_tests.saved_model.storage import kind

_SAMPLE = 256
# What two constants can have in common beside their values, and how much each says.
_CLUES = {"name": 4.0, "reader": 4.0, "upstream": 2.0, "module": 1.0, "kind": 0.5}

Clues = frozenset[tuple[Any, ...]]


@dataclass(frozen=True)
class TensorName:
    """One of the module's tensors. It stands in for that tensor on the way between processes."""

    name: str
    transposed: bool = False

    def within(self, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
        return tensors[self.name].T if self.transposed else tensors[self.name]


@dataclass(frozen=True)
class Candidate:
    tensor: torch.Tensor
    sample: torch.Tensor
    clues: Clues
    origin: TensorName | None = None
    is_parameter: bool = False

    def score(self, clues: Clues) -> float:
        return sum(_CLUES[name] for name in {clue[0] for clue in self.clues & clues})


def tensors_of(module: Any) -> dict[str, torch.Tensor]:
    if not isinstance(module, torch.nn.Module):
        return {}
    named = (*module.named_parameters(), *module.named_buffers())
    return {name: each for name, each in named if each.is_floating_point() and each.layout == torch.strided}


def sample_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().take(_positions(tensor.numel())).float()


@functools.lru_cache(maxsize=256)
def _positions(count: int) -> torch.Tensor:
    if count <= _SAMPLE:
        return torch.arange(count)
    return torch.randint(count, (_SAMPLE,), generator=torch.Generator().manual_seed(0))


class Pool:
    def __init__(self, module: Any, paths: Paths) -> None:
        self._paths = paths
        self._by_size: dict[int, list[Candidate]] = defaultdict(list)
        self.tensors = tensors = tensors_of(module)
        for name, tensor in tensors.items():
            clues = frozenset({("name", f"self.{name}"), ("module", name.rpartition(".")[0])})
            for origin in [TensorName(name), *[TensorName(name, True)] * (tensor.dim() == 2)]:
                view, learnt = origin.within(tensors), isinstance(tensor, torch.nn.Parameter)
                self._by_size[view.numel()].append(Candidate(view.detach(), sample_of(view), clues, origin, learnt))

    def sized(self, count: int) -> list[Candidate]:
        return self._by_size.get(count, [])

    def vectors(self, count: int) -> list[torch.Tensor]:
        return [each.tensor.flatten().float() for each in self.sized(count)]

    def like(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """Those that resemble it, in its shape."""
        candidates = self.sized(tensor.numel())
        alike = resembling(torch.stack([each.sample for each in candidates]), sample_of(tensor)) if candidates else []
        return [each.tensor.reshape(tensor.shape).float() for each in itertools.compress(candidates, alike)]

    def holds(self, tensor: torch.Tensor) -> bool:
        return any(same_in_16_bits(each, tensor.flatten()) for each in self.vectors(tensor.numel()))

    def add_conversion(self, model: Any) -> None:
        """Conversion folds batch norms, sums biases and makes constants of numbers."""
        context = Surroundings(model, self._paths)
        outputs = [(each.output, each.name) for each in storage.stored_in(model) if each.quantised]
        for node in storage.nodes(model):
            if kind(node) in ("Constant", "Convert") and node.get_output_element_type(0).to_string() == "f32":
                outputs.append((node.output(0), node.get_friendly_name()))
        for output, name in outputs:
            if (tensor := storage.evaluated(output.get_node())) is None:
                continue
            found = Candidate(tensor, sample_of(tensor), context.clues(output, name))
            same = [c for c in self.sized(tensor.numel()) if c.origin and torch.equal(c.sample, found.sample)]
            own = max(same, key=lambda each: each.score(found.clues), default=None)
            if own and torch.equal(own.tensor.reshape(tensor.shape).float(), tensor):
                found = replace(own, clues=found.clues | own.clues)
            else:
                # The conversion's memory goes with it.
                found = replace(found, tensor=tensor.clone())
            self._by_size[tensor.numel()].append(found)

    def folded_from(self, tensor: torch.Tensor) -> str | None:
        """The parameter of which each row of this is a multiple, as after a batch norm is folded in."""
        for each in self.sized(tensor.numel()):
            if each.origin and not each.origin.transposed and each.tensor.dim() > 1 and each.tensor[0].numel() > 1:
                ours, theirs = (one.reshape(len(each.tensor), -1)[:8].float() for one in (each.tensor, tensor))
                if are_multiples(ours, theirs):
                    return each.origin.name
        return None


class Surroundings:
    """What surrounds a constant, in terms that survive compression and a second conversion."""

    def __init__(self, model: Any, paths: Paths) -> None:
        self._paths = paths
        self._upstream: dict[str, int] = {}
        passed_on: dict[str, int] = {}
        constant: set[str] = set()
        for node in storage.nodes(model):
            name, inputs = node.get_name(), [value.get_node().get_name() for value in node.input_values()]
            if kind(node) == "Constant" or (inputs and constant.issuperset(inputs)):
                constant.add(name)
                passed_on[name] = self._upstream[name] = 0
                continue
            passed_on[name] = self._upstream[name] = hash((kind(node), *map(passed_on.get, inputs)))
            # Compression may have added any of these, so what follows them must not depend on them.
            if branch := storage.side_branch(node):
                passed_on[name] = passed_on[branch[0].get_name()]
            elif kind(node) in storage.QUANTISERS or (kind(node) in ("Multiply", "Add") and inputs[1] in constant):
                passed_on[name] = passed_on[inputs[0]]

    def clues(self, output: Any, name: str) -> Clues:
        found: set[tuple[Any, ...]] = {("name", name)} if name.startswith("self.") else set()
        for node, port in storage.users(output):
            title = node.get_friendly_name()
            found |= {("kind", kind(node)), ("upstream", self._upstream.get(node.get_name()) or title, port)}
            if (path := self._paths.of(title)) is not None:
                found |= {("reader", path, step_of(title), port), ("module", path)}
        return frozenset(found)
