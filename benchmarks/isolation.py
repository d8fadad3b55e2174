"""What the worker costs, whether it leaks, and how a check grows with its input.

python -m benchmarks.isolation cost | soak | growth | plugin
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

from benchmarks.memory import peak_gib
from layer_tests import check
from layer_tests.engine import worker

MIB = 1 << 20


def small_check(number: int, other_inputs: bool = True) -> None:
    check(torch.nn.CELU(1 + number / 1000), (torch.linspace(-2, 2, 64),), other_inputs=other_inputs).raise_for_status()


def cost() -> None:
    """A check beside a bare loop in this process, which has no float64 run, no judge and no isolation."""
    import openvino

    core, x = openvino.Core(), torch.linspace(-2, 2, 64)

    def bare(number: int) -> None:
        module = torch.nn.CELU(1 + number / 1000)
        model = openvino.convert_model(module, example_input=(x,))
        output = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x.numpy())[0]
        torch.testing.assert_close(torch.from_numpy(output), module(x))

    sides = {"bare loop": bare, "check": small_check, "given input alone": lambda n: small_check(n + 200, False)}
    times: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(200):
        for name, function in sides.items():
            start = time.perf_counter()
            function(number)
            times[name].append(time.perf_counter() - start)
    medians = {name: 1000 * statistics.median(each) for name, each in times.items()}
    for name, median in medians.items():
        print(f"{name}: {median:.1f} ms, {median / medians['bare loop']:.2f}x")


def soak(count: int = 10_000) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TMPDIR"] = scratch
        print("checks | caller MiB | worker MiB | caller descriptors | worker descriptors | temporary files | worker")
        for number in range(1, count + 1):
            small_check(number)
            if number == 100 or number % (count // 10) == 0:
                pids = os.getpid(), worker.run(os.getpid, timeout=60).value
                sizes = [psutil.Process(pid).memory_info().rss // MIB for pid in pids]
                descriptors = [len(os.listdir(f"/proc/{pid}/fd")) for pid in pids]
                print(number, *sizes, *descriptors, len(os.listdir(scratch)), pids[1], sep=" | ", flush=True)


def growth() -> None:
    print("float32 elements | seconds | peak GiB, all processes together")
    for count in (5_000_000, 50_000_000, 500_000_000):
        small_check(0)
        with peak_gib() as peak:
            x, start = torch.empty(count).uniform_(-2, 2), time.perf_counter()
            check(torch.nn.CELU(), (x,), timeout=600).raise_for_status()
        print(f"{count:,} | {time.perf_counter() - start:.1f} | {peak():.1f}", flush=True)


def plugin() -> None:
    """pytest on one plain test, with the plugin and without it. Start-up varies by more than that, hence pairs."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "test_plain.py").write_text("def test_plain():\n    assert True\n")
        times: dict[tuple[str, ...], list[float]] = {(): [], ("-p", "no:layer_tests.plugin"): []}
        for _ in range(80):
            for arguments, seen in times.items():
                start = time.perf_counter()
                subprocess.run(
                    [sys.executable, "-m", "pytest", *arguments], cwd=scratch, capture_output=True, check=True
                )
                seen.append(time.perf_counter() - start)
    loaded, blocked = (1000 * statistics.median(each) for each in times.values())
    added = 1000 * statistics.median(first - second for first, second in zip(*times.values(), strict=True))
    print(f"with the plugin {loaded:.0f} ms, without {blocked:.0f} ms; median difference of a pair {added:+.0f} ms")


if __name__ == "__main__":
    benchmarks = {function.__name__: function for function in (cost, soak, growth, plugin)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    benchmarks[parser.parse_args().benchmark]()
