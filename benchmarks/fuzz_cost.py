"""Programs a second, CPU time and memory of `layer-tests fuzz`.

python -m benchmarks.fuzz_cost --time 120 -n 2 --results fuzz.jsonl
"""

import contextlib
import statistics
import subprocess
import sys
import time

import psutil

_PARTS = 6


def main() -> None:
    command = psutil.Popen([sys.executable, "-m", "layer_tests", "fuzz", *sys.argv[1:]])
    start, memory, seconds = time.monotonic(), [], 0.0
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            processes = [command, *command.children(recursive=True)]
            memory.append(sum(each.memory_info().rss for each in processes))
            # A worker's time is in its supervisor's once it has ended, so only the whole tree's sum is steady.
            seconds = max(seconds, sum(sum(each.cpu_times()[:4]) for each in processes))
        with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            command.wait(1)
    parts = [memory[n * len(memory) // _PARTS : (n + 1) * len(memory) // _PARTS] for n in range(_PARTS)]
    print(f"{time.monotonic() - start:.0f} s, of CPU {seconds:.0f} s")
    for name, summary in (("Median", statistics.median), ("Peak", max)):
        print(
            f"{name} GiB of all processes, in each sixth:", *(f"{summary(part or [0]) / 2**30:.2f}" for part in parts)
        )


if __name__ == "__main__":
    main()
