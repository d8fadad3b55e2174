"""Times custom_ops beside eager PyTorch, torch.compile, FlagGems and a copy: `python -m benchmarks.kernel_speed`."""

import argparse
import importlib.util
import math
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import custom_ops
from benchmarks.kernel_cases import Call, Case, all_cases, host_calls
from benchmarks.kernel_report import HostRow, Row, plot, tables

ROTATED_BYTES = 1 << 29  # several times any L2 cache
BYTES_A_GRAPH = 1 << 32  # about a millisecond, beside which starting the graph is nothing
MOST_CALLS_A_GRAPH = 512
ROUNDS = 9
HOST_CALLS = 500


class Replay:
    """A CUDA graph of many calls, each on the next set of tensors."""

    def __init__(self, call: Call, sets: list[tuple[Tensor, ...]], moved_bytes: int) -> None:
        self.calls = len(sets) * max(2, min(BYTES_A_GRAPH // moved_bytes, MOST_CALLS_A_GRAPH) // len(sets))
        self.sets = sets
        self.graph = torch.cuda.CUDAGraph()
        results: dict[int, Tensor] = {}  # kept, so that allocated outputs rotate too
        with torch.cuda.stream(torch.cuda.Stream()):
            self.graph.capture_begin()
            for index in range(self.calls):
                results[index % len(sets)] = call(*sets[index % len(sets)])
            self.graph.capture_end()

    def microseconds(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.graph.replay()  # keeps the GPU busy while the timed replay is queued
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1000 / self.calls


def with_backward(call: Call) -> Call:
    def both(x: Tensor, grad: Tensor) -> Tensor:
        leaf = x.detach().requires_grad_()  # a new one, since a leaf remembers the stream that first used it
        return torch.autograd.grad(call(leaf), leaf, grad)[0]

    return both


def medians(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The contenders take turns, so that a drift of the clocks hits them alike."""
    times = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in times) for name in timers}


def fault_of(call: Call, block: Callable[[], Any], eager: Call, case: Case) -> str | None:
    # Each gets tensors of its own, so that none can pass on what another wrote.
    torch.manual_seed(0)
    expected = eager(*case.make())
    torch.manual_seed(0)
    try:
        with block():
            got = call(*case.make())
    except Exception as error:
        return type(error).__name__
    # torch.compile does not round a sum before its activation, which moves the result by a few steps.
    steps = 8 if case.group == "with add=" else 2
    rtol = steps * max(torch.finfo(case.dtype).eps, 1e-3)
    return None if got.shape == expected.shape and torch.allclose(got, expected, rtol=rtol, atol=1e-5) else "wrong"


def measure(case: Case, contenders: Mapping[str, Call]) -> Row:
    blocks = {name: case.block if name == "custom_ops" else nullcontext for name in contenders}
    found = {name: fault_of(call, blocks[name], contenders["eager"], case) for name, call in contenders.items()}
    faults = {name: fault for name, fault in found.items() if fault}
    if "custom_ops" in faults:
        sys.exit(f"custom_ops: {faults['custom_ops']} in {case.name}, {case.dtype}")
    count = max(2, math.ceil(ROTATED_BYTES / case.moved_bytes))
    sets = [case.make() for _ in range(count)]
    replays = {}
    for name, call in contenders.items():
        if name not in faults:
            with blocks[name]():
                replays[name] = Replay(call, sets, case.moved_bytes)
    halves = [torch.randn(2, case.moved_bytes // 1024 * 128, device="cuda").unbind() for _ in range(count)]
    # In a graph, the driver's own copy is a third slower at some sizes, so a kernel that copies stands beside it.
    replays["copy"] = Replay(Tensor.copy_, halves, case.moved_bytes)
    replays["kernel"] = Replay(lambda out, src: torch.mul(src, 1, out=out), halves, case.moved_bytes)
    torch.cuda.synchronize()
    times = medians({name: replay.microseconds for name, replay in replays.items()}, ROUNDS)
    times["copy"] = min(times["copy"], times.pop("kernel"))
    return Row(case.group, case.name, str(case.dtype).removeprefix("torch."), case.elements, times, faults)


def contenders_of(case: Case, peers: list[str]) -> dict[str, Call]:
    contenders = {"custom_ops": case.ours, "eager": case.eager}
    if "torch.compile" in peers and case.compiled:
        torch.compiler.reset()  # or it would reach its limit of recompilations, and run eagerly
        contenders["torch.compile"] = torch.compile(case.compiled, dynamic=False, fullgraph=True)
    if "FlagGems" in peers and case.flag_gems:
        contenders["FlagGems"] = case.flag_gems
    return {name: with_backward(call) for name, call in contenders.items()} if case.backward else contenders


def host_timer(call: Callable[[], Any], context: Callable[[], Any] = nullcontext) -> Callable[[], float]:
    def microseconds() -> float:
        torch.cuda.synchronize()
        with context():
            start = time.perf_counter()
            for _ in range(HOST_CALLS):
                call()
            return (time.perf_counter() - start) * 1e6 / HOST_CALLS

    return microseconds


def measure_idle_override() -> list[HostRow]:
    """What the first block leaves behind for torch's calls outside one. It must not have been opened yet.

    Before and after cannot take turns, so each is timed in turns with neg, which is never replaced.
    """
    x, y = torch.randn(2, 1024, device="cuda")
    calls = {"neg": x.neg, "relu": x.relu, "add": lambda: x + y, "copy_": lambda: y.copy_(x)}
    timers = {name: host_timer(call) for name, call in calls.items()}
    before = medians(timers, 10 * ROUNDS)
    with custom_ops.use_custom_ops():
        pass
    after = medians(timers, 10 * ROUNDS)
    drift = after.pop("neg") / before["neg"]
    return [HostRow(f"torch's {name} after a block", time / drift, before[name]) for name, time in after.items()]


def measure_host() -> list[HostRow]:
    idle = measure_idle_override()
    calls = host_calls()
    timers = {name: {"ours": host_timer(ours), "eager": host_timer(eager)} for name, (ours, eager) in calls.items()}
    for name in ("leaky_relu", "gelu", "add"):
        ours = host_timer(calls[name][1], custom_ops.use_custom_ops)
        timers[f"torch's {name} under use_custom_ops"] = {"ours": ours, "eager": timers[name]["eager"]}
    return [HostRow(name, **medians(pair, 3 * ROUNDS)) for name, pair in timers.items()] + idle


def main() -> None:
    known = ["torch.compile", "FlagGems"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernel_speed", description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the cases with this in their name")
    parser.add_argument("--peers", nargs="*", choices=known, default=known, help="beside eager and the copy")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write kernels.md and kernels.png there")
    options = parser.parse_args()
    try:
        custom_ops.load()
    except custom_ops.UnavailableError as error:
        parser.error(str(error))
    if "FlagGems" in options.peers and importlib.util.find_spec("flag_gems") is None:
        print("FlagGems is left out: pip install flag_gems", file=sys.stderr)
        options.peers = [peer for peer in options.peers if peer != "FlagGems"]

    host = measure_host()
    rows = []
    for case in all_cases():
        if options.only in case.name:
            rows.append(measure(case, contenders_of(case, options.peers)))
            torch.cuda.empty_cache()
            print(".", end="", file=sys.stderr, flush=True)
    if not rows:
        parser.error(f"no case has {options.only!r} in its name")
    title = f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    text = f"{title}\n\n{tables(rows, host)}"
    print(f"\n{text}")
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "kernels.md").write_text(text, encoding="utf-8")
        plot(rows, title, options.out / "kernels.png")


if __name__ == "__main__":
    main()
