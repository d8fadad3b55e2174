"""Times whole models inside `use_custom_ops()` beside eager: `python -m benchmarks.kernel_models`.

It needs transformers. The weights are random, so nothing is downloaded.
"""

import argparse
import gc
import itertools
import math
import os
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn

import custom_ops
from benchmarks.kernel_report import markdown

TOKENS = 128
SECONDS_A_TURN = 0.015
FEWEST_ROUNDS = 12
NARROW_ENOUGH = 0.004  # a row ends early once its interval is no wider

Step = Callable[[], Tensor]


@dataclass(frozen=True)
class Model:
    name: str
    make: Callable[[], nn.Module]
    inputs: Callable[[int], Tensor]


def images(batch: int) -> Tensor:
    return torch.randn(batch, 3, 224, 224, dtype=torch.float16, device="cuda")


def tokens(batch: int) -> Tensor:
    return torch.randint(30_000, (batch, TOKENS), device="cuda")


MODELS = [
    Model("ResNet-50", lambda: transformers.ResNetModel(transformers.ResNetConfig()), images),
    Model("BERT", lambda: transformers.BertModel(transformers.BertConfig()), tokens),
    Model("GPT-2", lambda: transformers.GPT2Model(transformers.GPT2Config(use_cache=False)), tokens),
    Model(
        "ResNet-50 with mish", lambda: transformers.ResNetModel(transformers.ResNetConfig(hidden_act="mish")), images
    ),
]


def steps(module: nn.Module, x: Tensor) -> Iterator[tuple[str, Step]]:
    """Training comes first, which gives the batch norms their statistics."""
    optimizer = torch.optim.SGD(module.parameters(), lr=0)  # the work of a step, on weights that stay finite

    def train() -> Tensor:
        optimizer.zero_grad()
        output = module(x).last_hidden_state
        output.float().square().mean().backward()
        optimizer.step()
        return output.detach()

    @torch.inference_mode()
    def infer() -> Tensor:
        return module(x).last_hidden_state

    module.train()
    yield "training", train
    module.eval()
    yield "inference", infer


def milliseconds(step: Step, block: Callable[[], Any], count: int) -> float:
    with block():
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1000 / count


def profile(step: Step, block: Callable[[], Any]) -> tuple[Counter[str], dict[str, float]]:
    """How often each kernel ran in a step, and its milliseconds in all."""
    with block(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        step()
        torch.cuda.synchronize()
    kernels = [each for each in profiler.key_averages() if each.self_device_time_total > 0]
    times = {each.key: each.self_device_time_total / 1000 for each in kernels}
    return Counter({each.key: each.count for each in kernels}), times


def difference(step: Step) -> float:
    """Of the two sides' outputs, in norm."""
    outputs = []
    for block in (nullcontext, custom_ops.use_custom_ops):
        torch.manual_seed(0)
        with block():
            outputs.append(step().float())
    return float((outputs[1] - outputs[0]).norm() / outputs[0].norm())


def median_and_interval(values: list[float]) -> tuple[float, float, float]:
    """The median, between the ends of its 95% confidence interval."""
    ordered, outside = sorted(values), max(0, int(len(values) / 2 - math.sqrt(len(values))))
    return ordered[outside], statistics.median(ordered), ordered[-1 - outside]


def measure(step: Step, seconds: float) -> list[str]:
    sides = {"eager": nullcontext, "ours": custom_ops.use_custom_ops}
    error = difference(step)
    count = max(1, round(SECONDS_A_TURN * 1000 / milliseconds(step, nullcontext, 2)))
    rounds: list[dict[str, float]] = []
    low, middle, high = 0.0, 1.0, math.inf
    deadline = time.monotonic() + seconds
    gc.disable()  # a collection would land on one side
    while len(rounds) < FEWEST_ROUNDS or (time.monotonic() < deadline and high - low > NARROW_ENOUGH):
        for order in itertools.permutations(sides):
            rounds.append({side: milliseconds(step, sides[side], count) for side in order})
        low, middle, high = median_and_interval([each["eager"] / each["ours"] for each in rounds])
    gc.enable()

    (counts, times), (our_counts, our_times) = (profile(step, sides[side]) for side in ("eager", "ours"))
    replaced = sum(times[name] * gone / counts[name] for name, gone in (counts - our_counts).items())
    ours = sum(each for name, each in our_times.items() if "custom_ops" in name)
    return [
        f"{statistics.median(each['eager'] for each in rounds):.2f}",
        f"{middle:.3f}",
        f"{low:.3f} to {high:.3f}",
        *(f"{each:.2f}" for each in (sum(times.values()), replaced, ours)),
        f"{error:.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernel_models", description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the models with this in their name")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 256])
    parser.add_argument("--seconds", type=float, default=8, help="the longest that a row is timed")
    options = parser.parse_args()
    models = [model for model in MODELS if options.only in model.name]
    if not models:
        parser.error(f"no model has {options.only!r} in its name")
    if options.seconds <= 0 or min(options.batches) < 1:
        parser.error("--seconds and --batches must be positive")
    try:
        custom_ops.load()
    except custom_ops.UnavailableError as error:
        parser.error(str(error))

    # A training step passes between two threads, and waking one on another core takes an uneven time.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = []
    for model in models:
        with torch.device("cuda"):
            module = model.make().half()
        for batch in options.batches:
            for task, step in steps(module, model.inputs(batch)):
                rows.append([f"{model.name}, {task}", str(batch), *measure(step, options.seconds)])
                print(".", end="", file=sys.stderr, flush=True)
    header = [
        "float16",
        "batch",
        "eager, ms",
        "× eager",
        "95% interval",
        "GPU busy, ms",
        "replaced",
        "by ours",
        "error",
    ]
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}\n\n{markdown(header, rows)}")


if __name__ == "__main__":
    main()
