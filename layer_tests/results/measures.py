"""What a check measures beside its verdict, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass

COMPRESSION = "Compression"
"""The cause of a failure that a saved model does not have without its compression."""
PRECISION = "Precision"
"""The cause of a failure that a model does not have in FP32."""


@dataclass(frozen=True)
class InputResult:
    """One of several inputs, by its worst output."""

    name: str
    number: int
    """Its place among the inputs, from 0."""
    status: str
    error: float | None
    """Its loss, as in `Result`. None where shapes differ, or NaN and infinity are in other places."""
    cosine: float | None = None
    top1: float | None = None
    """The share of rows, along the last dimension, whose largest element is eager's. Only scores have one."""


@dataclass(frozen=True)
class Decoding:
    """A language model, token by token. The prompt is step 0."""

    steps: int
    first_wrong: int | None
    tokens: int
    tokens_differing: int
    """How often the device would have chosen another token than eager."""


@dataclass(frozen=True)
class TaskResult:
    """How often one output decides as eager's does, over all inputs."""

    output: str
    task: str
    """What it was taken for: "classes", "tokens", "embeddings", "boxes", "masks" or "labels"."""
    decisions: int
    """How many rows, tokens, vectors, boxes or pixels were counted."""
    agreement: float
    measures: Mapping[str, float]
    """Those that the task has of "top1", "top5", "kl", "cosine", "neighbours", "matched", "iou" and "equal"."""
