"""`locate` on pretrained models: sound, and with defects planted deep inside.

python -m benchmarks.locate [--mode trace] [--model distilgpt2]
python -m benchmarks.locate --profile
python -m benchmarks.locate --several
python -m benchmarks.locate --memory
"""

import argparse
import itertools
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import psutil
import torch
from torch import nn

import layer_tests
from benchmarks.locate_models import GPT2, MODELS, Pretrained
from benchmarks.memory import peak_gib

# By the word with which `locate` announces each.
_PARTS = {
    "checking": "failing check",
    "taking": "reading the graph",
    "comparing": "all values",
    "running": "side by side",
    "confirming": "confirming",
    "trying": "the rest together",
}


class MatrixNorm(nn.Module):
    """A second defect: OpenVINO takes the largest element for the largest row sum."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.inner(x)
        rows = y.flatten(0, -2)
        return y * (torch.linalg.norm(rows, float("inf")) / rows.abs().sum(1).max())


class Crash(nn.Module):
    """OpenVINO dies of an output that is a scalar input, expanded to no dimensions."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner
        self.scalars: list[torch.Tensor] = []

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.scalars.append(self.scalars.pop().expand(()))
        return self.inner(x) * self.scalars[0]


class WithScalar(nn.Module):
    """Hands a scalar to the `Crash` at `path`, and returns what becomes of it."""

    def __init__(self, model: nn.Module, path: str) -> None:
        super().__init__()
        self.model, self.path = model, path

    def forward(self, scalar: torch.Tensor, **inputs: Any) -> Any:
        scalars = self.model.get_submodule(self.path).scalars
        scalars.append(scalar)
        return self.model(**inputs), scalars.pop()


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def blamed(findings: Any, *paths: str) -> str:
    found = [culprit.module_path for culprit in findings.culprits]
    return "yes" if found == list(paths) else f"NO: {[str(each) for each in findings.culprits]} {findings.notes}"


def row(pretrained: Pretrained, mode: str) -> list[str]:
    model, inputs = pretrained.load()
    first = pretrained.activation
    sound = layer_tests.locate(model, inputs, modes=[mode])
    _, sound_check = timed(layer_tests.check, model, inputs, modes=[mode])
    model.set_submodule(first, nn.Softplus(beta=3))
    _, wrong_check = timed(layer_tests.check, model, inputs, modes=[mode])
    one, seconds = timed(layer_tests.locate, model, inputs, modes=[mode])
    verdicts = [blamed(sound) if sound.report.ok else f"NO: {sound.report}", blamed(one, first)]
    return [pretrained.name, mode, *verdicts, *(f"{seconds / check:.1f}" for check in (wrong_check, sound_check))]


def cpu_seconds() -> float:
    """Of this process and the worker. Unlike the clock, they do not count what else the machine does."""
    return sum(sum(each.cpu_times()[:4]) for each in [psutil.Process(), *psutil.Process().children(recursive=True)])


def profile(pretrained: Pretrained, mode: str) -> list[str]:
    """Each part of `locate`, in checks of the sound model. The whole is also given in checks of its inputs alone."""
    model, inputs = pretrained.load()

    def cost_of_check(other_inputs: bool) -> float:
        start = cpu_seconds()
        layer_tests.check(model, inputs, modes=[mode], other_inputs=other_inputs).raise_for_status()
        return cpu_seconds() - start

    # The first one also starts the worker.
    _, bare, unit = map(cost_of_check, (False, False, True))
    model.set_submodule(pretrained.activation, nn.Softplus(beta=3))
    marks, parts = list[tuple[str, float]](), defaultdict[str, float](float)
    found = layer_tests.locate(model, inputs, modes=[mode], progress=lambda text: marks.append((text, cpu_seconds())))
    for (text, begun), (_, ended) in itertools.pairwise([*marks, ("", cpu_seconds())]):
        parts[next((word for word in re.findall(r"\w+", text) if word in _PARTS), "other")] += (ended - begun) / unit
    figures = (unit, *(parts[word] for word in _PARTS), sum(parts.values()), sum(parts.values()) * unit / bare)
    return [pretrained.name, mode, blamed(found, pretrained.activation), *(f"{each:.1f}" for each in figures)]


def several(pretrained: Pretrained) -> list[str]:
    """Traced, since only that form of the operation crashes."""
    model, inputs = pretrained.load()
    paths = [pretrained.activations.format(block) for block in (2, 3, 4)]
    model.set_submodule(paths[0], Crash(model.get_submodule(paths[0])))
    model.set_submodule(paths[1], nn.Softplus(beta=3))
    model.set_submodule(paths[2], MatrixNorm(model.get_submodule(paths[2])))
    findings = layer_tests.locate(WithScalar(model, paths[0]), {"scalar": torch.tensor(1.0), **inputs})
    return [pretrained.name, findings.report.results[0].status, blamed(findings, *(f"model.{path}" for path in paths))]


def memory(mode: str, tokens: int) -> None:
    with peak_gib() as peak:
        model, inputs = GPT2.load(tokens)
        model.set_submodule(GPT2.activation, nn.Softplus(beta=3))
        start = time.perf_counter()

        def progress(text: str) -> None:
            print(f"{time.perf_counter() - start:5.0f} s {peak():5.1f} GiB  {text}", flush=True)

        findings = layer_tests.locate(model, inputs, modes=[mode], progress=progress)
    progress(f"{GPT2.name} at {tokens} tokens, {mode}. Found: {blamed(findings, GPT2.activation)}")


def table(titles: list[str], rows: Iterable[list[str]]) -> None:
    for cells in itertools.chain([titles, ["---"] * len(titles)], rows):
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mode", action="append", choices=["trace", "export"])
    parser.add_argument("--model", default="", help="only models with this in their name")
    parser.add_argument("--memory", nargs="?", const=512, type=int, metavar="TOKENS", help="the peak for GPT-2")
    parser.add_argument("--profile", action="store_true", help="where the CPU time goes")
    parser.add_argument("--several", action="store_true", help="plant a crash and two defects at once")
    parsed = parser.parse_args()
    if parsed.memory:
        return memory((parsed.mode or ["trace"])[0], parsed.memory)
    models = [each for each in MODELS if parsed.model in each.name]
    if parsed.several:
        return table(["model", "status", "a crash and two defects: all named"], map(several, models))
    cases = list(itertools.product(models, parsed.mode or ["trace", "export"]))
    if parsed.profile:
        titles = ["model", "mode", "named", "CPU seconds of a passing check", *_PARTS.values(), "all", "÷ a bare check"]
        return table(titles, itertools.starmap(profile, cases))
    titles = ["model", "mode", "sound: passes, none blamed", "defect: named", "÷ its check", "÷ a passing check"]
    table(titles, itertools.starmap(row, cases))


if __name__ == "__main__":
    main()
