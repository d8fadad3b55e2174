"""How often a device decides as eager does, in the terms of the model's task: classes, tokens, boxes and so on."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F

from layer_tests.engine.judge.boxes import Detector, matchings
from layer_tests.engine.judge.structure import conform
from layer_tests.inputs.outputs import Output, Outputs
from layer_tests.results.measures import TaskResult

_OF_SCORES, _OF_VECTORS = ("logit", "score", "prob", "mask", "seg"), ("embed", "pooler", "hidden", "feature")
_OF_STATE = ("past", "cache", "present", "attentions", "hidden_states")
_MOST_VECTORS, _NEIGHBOURS = 4096, 10
_ELEMENTS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class _Counts:
    """Of one output. Those of several inputs add up."""

    task: str
    sums: Mapping[object, float]
    vectors: tuple[torch.Tensor, ...] = ()
    """For embeddings: eager's and the device's of each example, stacked."""

    def __add__(self, other: "_Counts") -> "_Counts":
        sums = {key: self.sums.get(key, 0) + other.sums.get(key, 0) for key in {*self.sums, *other.sums}}
        return _Counts(self.task, sums, (*self.vectors, *other.vectors)[:_MOST_VECTORS])

    def result(self, output: str) -> TaskResult:
        count = self.sums["decisions"]
        measures = {name: self.sums[name] / count for name in _MEANS if name in self.sums}
        classes = [key[1] for key in self.sums if isinstance(key, tuple) and key[0] == "either"]
        if classes:
            measures["iou"] = sum(self.sums.get(("both", n), 0) / self.sums["either", n] for n in classes) / len(
                classes
            )
        if (kept := _kept_neighbours(self.vectors)) is not None:
            measures["neighbours"] = kept
        deciding = [measures[name] for name in _DECIDING if name in measures]
        finite = {name: value for name, value in measures.items() if math.isfinite(value)}
        return TaskResult(output, self.task, int(count), max(0.0, min(deciding)), finite)


_MEANS = ("top1", "top5", "kl", "cosine", "matched", "equal")
_DECIDING = ("top1", "cosine", "neighbours", "matched", "iou", "equal")


@dataclass(frozen=True)
class Agreement:
    """That of several inputs is the sum of theirs."""

    counts: Mapping[tuple[str, str], _Counts] = field(default_factory=dict)
    """By the output's name and its task."""

    def __add__(self, other: "Agreement") -> "Agreement":
        shared = {key: self.counts[key] + each for key, each in other.counts.items() if key in self.counts}
        return Agreement({**self.counts, **other.counts, **shared})

    @property
    def tasks(self) -> tuple[TaskResult, ...]:
        """The worst first."""
        found = (each.result(name) for (name, _), each in self.counts.items() if each.sums["decisions"])
        return tuple(sorted(found, key=lambda each: each.agreement))

    @property
    def share(self) -> float | None:
        """Of the worst output. None if no output holds a decision."""
        return next((each.agreement for each in self.tasks), None)


def agreement_of(wanted: Outputs, got: Outputs, together: bool = False) -> Agreement:
    """Of one input. The steps of a language model count `together`.

    An output of another shape agrees nowhere, and neither does a row with a NaN that eager has not.
    """
    if len(wanted) != len(got):
        return Agreement({("the outputs", "labels"): _Counts("labels", {"decisions": 1, "equal": 0})})
    total = Agreement()
    for places in _groups(wanted):
        ours, theirs = (tuple(side[at] for at in places) for side in (wanted, got))
        if detector := Detector.of(ours):
            total += Agreement({("the boxes", "boxes"): _of_boxes(detector, ours, theirs)})
    if total.counts:
        return total
    for at in _deciding(wanted):
        eager, tensor = wanted[at].tensor, conform(wanted[at], got[at])
        if tensor.shape != eager.shape:
            tensor = torch.full(eager.shape, math.nan)
        counts = _counter(wanted[at])(eager, tensor)
        total += Agreement({("the logits" if together else wanted[at].name, counts.task): counts})
    return total


def _groups(outputs: Outputs) -> list[list[int]]:
    """Neighbours in one tuple or dict. A detector may return one such for each image."""
    groups: dict[object, list[int]] = {}
    for at, each in enumerate(outputs):
        groups.setdefault(each.place[:-1], []).append(at)
    return list(groups.values())


def _deciding(outputs: Outputs) -> list[int]:
    """The outputs that an application acts on. Names tell which; without any, they are those like the first."""
    usable = [
        at
        for at, each in enumerate(outputs)
        if each.tensor.numel() and not (each.number or each.tensor.is_complex() or _is_named(each, _OF_STATE))
    ]
    for words in (_OF_SCORES, _OF_VECTORS):
        if named := [at for at in usable if _is_named(outputs[at], words)]:
            return named
    return [at for at in usable if len(outputs[at].place) == len(outputs[usable[0]].place)]


def _is_named(output: Output, words: tuple[str, ...]) -> bool:
    return any(word in str(output.place).lower() for word in words)


def _counter(output: Output) -> Callable[[torch.Tensor, torch.Tensor], _Counts]:
    tensor = output.tensor
    if not tensor.is_floating_point():
        return _of_masks if tensor.dim() > 2 else _of_labels
    if not _is_named(output, _OF_SCORES) and tensor.dim() > 0 and (_is_named(output, _OF_VECTORS) or _is_unit(tensor)):
        return _of_vectors
    if tensor.dim() > 3 or (tensor.dim() == 3 and _is_named(output, ("mask", "seg"))):
        return _of_masks
    return _of_scores if tensor.dim() and tensor.shape[-1] > 1 else _of_labels


def _is_unit(tensor: torch.Tensor) -> bool:
    """Rows of length 1 are embeddings, unless they are probabilities of which one is nearly 1."""
    return tensor.dim() == 2 and bool((tensor < 0).any() and ((tensor.float().norm(dim=-1) - 1).abs() < 1e-2).all())


def _is_probability(tensor: torch.Tensor) -> bool:
    return float(tensor.min()) >= 0 and float(tensor.max()) <= 1


def _of_scores(eager: torch.Tensor, got: torch.Tensor) -> _Counts:
    task, width = "tokens" if eager.dim() == 3 else "classes", eager.shape[-1]
    sums, step = defaultdict[object, float](float), max(1, _ELEMENTS_AT_ONCE // width)
    is_probability = _is_probability(eager)
    for left, right in zip(eager.reshape(-1, width).split(step), got.reshape(-1, width).split(step), strict=True):
        # A row of equal values, such as padding, decides nothing.
        counted = left.amax(1) > left.amin(1)
        left, right = left[counted].float(), right[counted].float()
        sound = ~right.isnan().any(1) & (right.amax(1) > right.amin(1))
        best = left == left.amax(1, keepdim=True)
        sums["decisions"] += len(left)
        sums["top1"] += int((best.gather(1, right.argmax(1, keepdim=True))[:, 0] & sound).sum())
        if width > 5:
            sums["top5"] += int((best.gather(1, right.topk(5).indices).any(1) & sound).sum())
        if task == "tokens":
            ours, theirs = ((x.clamp(min=1e-30).log() if is_probability else x).log_softmax(1) for x in (left, right))
            sums["kl"] += (ours.exp() * (ours - theirs)).where(ours > -math.inf, 0.0).sum().clamp(min=0).item()
    return _Counts(task, dict(sums))


def _decided(eager: torch.Tensor, got: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A lone score is a yes or a no. NaN is neither."""
    if not eager.is_floating_point():
        return eager.long(), got.nan_to_num(-1).long()
    middle = 0.5 if _is_probability(eager) else 0.0
    return (eager > middle).long(), (got > middle).long().masked_fill(got.isnan() & ~eager.isnan(), -1)


def _of_labels(eager: torch.Tensor, got: torch.Tensor) -> _Counts:
    left, right = _decided(eager, got)
    return _Counts("labels", {"decisions": left.numel(), "equal": int((left == right).sum())})


def _of_masks(eager: torch.Tensor, got: torch.Tensor) -> _Counts:
    """The mean IoU of the classes. Floats have those in dimension 1."""
    if eager.is_floating_point() and eager.dim() > 3 and eager.shape[1] > 1:
        left, right = eager.argmax(1), got.argmax(1).masked_fill(got.isnan().any(1), -1)
    else:
        left, right = _decided(eager, got)

    def pixels(classes: torch.Tensor) -> Counter[int]:
        return Counter(dict(zip(*(each.tolist() for each in classes.unique(return_counts=True)), strict=True)))

    both = pixels(left[left == right])
    either = pixels(left) + pixels(right[right >= 0]) - both
    sums: dict[object, float] = {("either", n): count for n, count in either.items()}
    return _Counts("masks", sums | {("both", n): count for n, count in both.items()} | {"decisions": left.numel()})


def _of_vectors(eager: torch.Tensor, got: torch.Tensor) -> _Counts:
    """One vector for each example: the mean over its tokens, or all of its features."""
    both = torch.stack([eager.float(), got.float()])
    both = both[:, None] if eager.dim() == 1 else both.mean(2) if eager.dim() == 3 else both.flatten(2)
    both = F.normalize(both[:, both[0].norm(dim=-1) > 0], dim=-1).nan_to_num(0.0, 0.0, 0.0)
    sums: dict[object, float] = {"decisions": both.shape[1], "cosine": float(both.prod(0).sum(1).clamp(max=1).sum())}
    return _Counts("embeddings", sums, tuple(each.clone() for each in both.unbind(1)[:_MOST_VECTORS]))


def _kept_neighbours(vectors: tuple[torch.Tensor, ...]) -> float | None:
    """The share of each example's nearest neighbours on the device that are among eager's."""
    count = min(_NEIGHBOURS, len(vectors) // 5)
    if not count or len({each.shape for each in vectors}) > 1:
        return None
    ours, theirs = ((side @ side.T).fill_diagonal_(-math.inf) for side in torch.stack(vectors, 1).double())
    # The same example given twice is as near as its twin.
    least = ours.topk(count).values[:, -1:] - 1e-6
    return float((ours.gather(1, theirs.topk(count).indices) >= least).double().mean())


def _of_boxes(detector: Detector, wanted: Outputs, got: Outputs) -> _Counts:
    found = matchings(detector, wanted, got)
    if found is None:
        return _Counts("boxes", {"decisions": wanted[detector.boxes].tensor[..., 0].numel(), "matched": 0})
    total, matched = sum(each.total for each in found), sum(len(each.pairs) for each in found)
    return _Counts("boxes", {"decisions": total, "matched": matched})
