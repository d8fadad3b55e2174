"""A detector's outputs as a set of boxes. Rounding reorders boxes of similar score, and their order means nothing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from layer_tests.inputs.outputs import Output, Outputs

_SAME_BOX = 0.5
"""The IoU from which two boxes are one."""
_MOST_BOXES = 1000
_MOST_ROWS = 30_000
# An application drops the boxes whose score is far below the best.
_KEPT = 0.25


@dataclass(frozen=True)
class Detections:
    """Those of one image."""

    corners: torch.Tensor
    scores: torch.Tensor
    labels: torch.Tensor

    def kept(self, threshold: float) -> torch.Tensor:
        """Their rows, the best first."""
        order = self.scores.argsort(descending=True, stable=True)[:_MOST_BOXES]
        return order[self.scores[order] >= threshold]


@dataclass(frozen=True)
class Detector:
    """How to read a detector's outputs. It is learnt from eager's."""

    boxes: int
    """The place of that output. Its last dimension begins with four coordinates."""
    beside: tuple[int, ...]
    """The outputs that have a row for each box."""
    is_centred: bool
    """A box is its centre and its size, and not two corners."""
    has_logits: bool

    @classmethod
    def of(cls, outputs: Outputs) -> "Detector | None":
        for at, each in enumerate(outputs):
            tensor = each.tensor
            if not (tensor.is_floating_point() and tensor.dim() in (2, 3) and tensor.shape[-1] >= 4):
                continue
            rows, corners = tensor.shape[:-1], tensor[..., :4]
            beside = tuple(n for n, other in enumerate(outputs) if n != at and _has_rows(other.tensor, rows))
            if rows[-1] > _MOST_ROWS or not bool((corners[..., 2:] >= 0).all()):
                continue
            if _holds_boxes(each, [outputs[n].tensor for n in beside]):
                scores = _scores(tensor, [outputs[n].tensor for n in beside])
                has_logits = bool(((scores < 0) | (scores > 1)).any())
                return cls(at, beside, not bool((corners[..., 2:] >= corners[..., :2]).all()), has_logits)
        return None

    def images(self, outputs: Outputs) -> list[Detections] | None:
        """None if these outputs lack eager's form, apart from the number of boxes."""
        boxes, beside = outputs[self.boxes].tensor, [outputs[n].tensor for n in self.beside]
        rows = boxes.shape[:-1]
        if boxes.dim() not in (2, 3) or boxes.shape[-1] < 4 or not all(_has_rows(each, rows) for each in beside):
            return None
        scores, corners = _scores(boxes, beside), boxes[..., :4].float()
        best, labels = (scores.sigmoid() if self.has_logits else scores).max(-1)
        labels = next((each for each in [*beside, *_label_column(boxes)] if _is_label(each, rows)), labels)
        if self.is_centred:
            corners = torch.cat([corners[..., :2] - corners[..., 2:] / 2, corners[..., :2] + corners[..., 2:] / 2], -1)
        parts = (corners, best.nan_to_num(0.0), labels)
        return [Detections(*each) for each in (zip(*parts, strict=True) if len(rows) == 2 else [parts])]


@dataclass(frozen=True)
class Matching:
    pairs: list[tuple[int, int]]
    """Eager's row and the device's."""
    total: int
    """The boxes that either side keeps, with a pair counted once."""


def matchings(detector: Detector, wanted: Outputs, got: Outputs) -> list[Matching] | None:
    """For each image."""
    ours, theirs = detector.images(wanted), detector.images(got)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return None
    return [_matching(*pair) for pair in zip(ours, theirs, strict=True)]


def aligned(wanted: Outputs, got: Outputs) -> tuple[Outputs, Outputs, float] | None:
    """Both sides with only the boxes that match, in one order, and the share of boxes that do not."""
    detector = Detector.of(wanted) if len(wanted) == len(got) else None
    found = matchings(detector, wanted, got) if detector else None
    if detector is None or not found or not any(each.pairs for each in found):
        return None
    is_batch = wanted[detector.boxes].tensor.dim() == 3
    images, *sides = torch.tensor([(n, *pair) for n, each in enumerate(found) for pair in each.pairs]).T

    def chosen(outputs: Outputs, rows: torch.Tensor) -> Iterator[Output]:
        for at, each in enumerate(outputs):
            if at not in (detector.boxes, *detector.beside):
                yield each
            else:
                yield replace(each, tensor=each.tensor[images, rows] if is_batch else each.tensor[rows])

    missed = 1 - len(images) / sum(each.total for each in found)
    return tuple(chosen(wanted, sides[0])), tuple(chosen(got, sides[1])), missed


def _matching(wanted: Detections, got: Detections) -> Matching:
    """Greedy by score, as COCO's is. A pair has one label, and scores within a factor of 2."""
    threshold = _KEPT * float(wanted.scores.max()) if len(wanted.scores) else _KEPT
    rows, others = wanted.kept(threshold), got.kept(threshold / 2)
    ours, theirs = wanted.scores[rows, None], got.scores[others]
    alike = (wanted.labels[rows, None] == got.labels[others]) & (theirs <= 2 * ours) & (ours <= 2 * theirs)
    overlaps = _iou(wanted.corners[rows], got.corners[others]).where(alike, 0.0)
    pairs = []
    for row, overlap in zip(rows.tolist(), overlaps, strict=True):
        if len(others) and overlap[at := int(overlap.argmax())] >= _SAME_BOX:
            pairs.append((row, int(others[at])))
            overlaps[:, at] = 0.0
    # A box that the device alone keeps is a new one, unless it was near the threshold or the end of the list.
    least = 1.1 * max(
        threshold, float(ours.min()) if len(rows) in (len(wanted.scores), _MOST_BOXES) and len(rows) else 0
    )
    invented = set(others[theirs > least].tolist()) - {other for _, other in pairs}
    return Matching(pairs, len(pairs) + max(len(rows) - len(pairs), len(invented)))


def _iou(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    low, high = torch.maximum(left[:, None, :2], right[:, :2]), torch.minimum(left[:, None, 2:], right[:, 2:])
    shared = (high - low).clamp(min=0).prod(-1)
    ours, theirs = ((each[:, 2:] - each[:, :2]).clamp(min=0).prod(-1) for each in (left, right))
    # Boxes without an area, such as padding, are one if they are equal.
    is_equal = (left[:, None] == right).all(-1)
    return (shared / (ours[:, None] + theirs - shared)).nan_to_num(0.0, 0.0).where(~is_equal, 1.0)


def _holds_boxes(output: Output, beside: list[torch.Tensor]) -> bool:
    tensor, name = output.tensor, str(output.place).lower()
    if any(word in name for word in ("box", "detection")):
        return True
    if any(word in name for word in ("logit", "score", "prob")):
        return False
    if tensor.shape[-1] == 4:
        return bool(beside) and (tensor.dim() == 3 or all(each.dim() == 1 for each in beside))
    # Pixels beside scores, as in YOLO's one tensor.
    first = tensor[..., 4]
    return tensor.numel() > 0 and float(first.min()) >= 0 and float(first.max()) <= 1 < float(tensor[..., :4].mean())


def _has_rows(tensor: torch.Tensor, rows: torch.Size) -> bool:
    return tensor.shape[: len(rows)] == rows and tensor.dim() <= len(rows) + 1


def _is_label(tensor: torch.Tensor, rows: torch.Size) -> bool:
    return tensor.shape == rows and not tensor.is_floating_point()


def _label_column(boxes: torch.Tensor) -> list[torch.Tensor]:
    """After suppression a row is often a box, a score and a class."""
    return [boxes[..., 5].long()] if boxes.shape[-1] == 6 and bool((boxes[..., 5] % 1 == 0).all()) else []


def _scores(boxes: torch.Tensor, beside: list[torch.Tensor]) -> torch.Tensor:
    """For each box and class."""
    rows = boxes.shape[:-1]
    if boxes.shape[-1] > 4:
        return boxes[..., 4 : 5 if _label_column(boxes) else None].float()
    floats = (each for each in beside if each.is_floating_point())
    found = next(floats, torch.ones(rows))
    return found.reshape(*rows, math.prod(found.shape[len(rows) :])).float()
