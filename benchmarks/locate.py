"""`locate` on pretrained models: sound, and with defects planted deep inside.

python -m benchmarks.locate [--mode trace] [--model distilgpt2]
python -m benchmarks.locate --memory
"""

import argparse
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

import layer_tests
from benchmarks.locate_models import GPT2, MODELS, Pretrained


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
    """OpenVINO dies of an output that is a scalar expanded to no dimensions."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner
        self.means: list[torch.Tensor] = []

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.means.append(x.mean().expand(()))
        return self.inner(x)


class WithMeans(nn.Module):
    def __init__(self, model: nn.Module, path: str) -> None:
        super().__init__()
        self.model, self.path = model, path

    def forward(self, **inputs: Any) -> Any:
        return self.model(**inputs), self.model.get_submodule(self.path).means.pop()


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def blamed(findings: Any, *paths: str) -> str:
    found = [culprit.module_path for culprit in findings.culprits]
    return "yes" if found == list(paths) else f"NO: {[str(each) for each in findings.culprits]} {findings.notes}"


def row(pretrained: Pretrained, mode: str) -> list[str]:
    model, inputs = pretrained.load()
    first, second = pretrained.activation, pretrained.later_activation
    original = model.get_submodule(first)

    def locate() -> tuple[Any, float]:
        return timed(layer_tests.locate, model, inputs, modes=[mode])

    sound, _ = locate()
    _, sound_check = timed(layer_tests.check, model, inputs, modes=[mode])
    crashed = "does not crash"
    if mode == "trace":
        model.set_submodule(first, Crash(original))
        crash = layer_tests.locate(WithMeans(model, first), inputs)
        crashed = blamed(crash, f"model.{first}") if crash.report.results[0].status == "crash" else crashed
    model.set_submodule(first, nn.Softplus(beta=3))
    _, wrong_check = timed(layer_tests.check, model, inputs, modes=[mode])
    one, seconds = locate()
    model.set_submodule(second, MatrixNorm(model.get_submodule(second)))
    two, _ = locate()
    return [
        pretrained.name,
        mode,
        blamed(sound) if sound.report.ok else f"NO: {sound.report}",
        blamed(one, first),
        blamed(two, first, second),
        crashed,
        f"{seconds:.1f}",
        f"{seconds / wrong_check:.1f}",
        f"{seconds / sound_check:.1f}",
    ]


def resident(pid: int | str = "self") -> int:
    """Bytes, with every descendant. Pages that two of them share count twice."""
    try:
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
        children = [
            child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()
        ]
    except OSError:
        return 0
    return own + sum(map(resident, children))


def memory(mode: str, tokens: int) -> None:
    peak = [0]

    def watch() -> None:
        while True:
            peak[0] = max(peak[0], resident())
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    model, inputs = GPT2.load(tokens)
    model.set_submodule(GPT2.activation, nn.Softplus(beta=3))
    start = time.perf_counter()

    def progress(text: str) -> None:
        print(f"{time.perf_counter() - start:5.0f} s {peak[0] / 2**30:5.1f} GiB  {text}", flush=True)

    findings = layer_tests.locate(model, inputs, modes=[mode], progress=progress)
    progress(f"{GPT2.name} at {tokens} tokens, {mode}. Found: {blamed(findings, GPT2.activation)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mode", action="append", choices=["trace", "export"])
    parser.add_argument("--model", default="", help="only models with this in their name")
    parser.add_argument("--memory", nargs="?", const=512, type=int, metavar="TOKENS", help="the peak for GPT-2")
    parsed = parser.parse_args()
    if parsed.memory:
        return memory((parsed.mode or ["trace"])[0], parsed.memory)
    titles = ["model", "mode", "sound: none blamed", "one defect", "two defects", "crash", "seconds"]
    print("|", " | ".join([*titles, "÷ its check", "÷ a passing check"]), "|\n" + "| --- " * 9 + "|")
    for pretrained in (each for each in MODELS if parsed.model in each.name):
        for mode in parsed.mode or ["trace", "export"]:
            print("|", " | ".join(row(pretrained, mode)), "|", flush=True)


if __name__ == "__main__":
    main()
