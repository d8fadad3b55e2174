"""Times a sweep, and follows the memory of each worker: python benchmarks/sweep_cost.py --results F -n 2"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

PAGE, TICK = os.sysconf("SC_PAGE_SIZE"), os.sysconf("SC_CLK_TCK")


def children(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return [int(c) for task in Path(f"/proc/{pid}/task").iterdir() for c in (task / "children").read_text().split()]
    return []


def family(pid: int) -> list[int]:
    return [pid, *(member for child in children(pid) for member in family(child))]


def usage(pids: list[int]) -> tuple[float, float]:
    """Resident GiB, with shared pages counted in each process, and CPU seconds, with those of ended children."""
    memory = seconds = 0.0
    for pid in pids:
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            memory += int(fields[21]) * PAGE / 2**30
            seconds += sum(map(int, fields[11:15])) / TICK
    return memory, seconds


def main() -> None:
    start, cpu, samples = time.monotonic(), 0.0, []
    with subprocess.Popen([sys.executable, "-m", "layer_tests", "sweep", *sys.argv[1:]]) as sweep:
        while sweep.poll() is None:
            workers = [usage(family(child))[0] for child in children(sweep.pid)]
            samples.append((max(workers, default=0.0), usage([sweep.pid])[0], os.getloadavg()[0]))
            cpu = max(cpu, usage(family(sweep.pid))[1])
            time.sleep(0.5)
    print(f"wall {(time.monotonic() - start) / 60:.1f} min, CPU {cpu / 60:.1f} min, {os.cpu_count()} cores")
    print("fifth of the run | peak GiB of a worker and its children | of the controller | mean load")
    for fifth in range(5):
        worker, controller, load = zip(
            *samples[len(samples) * fifth // 5 : len(samples) * (fifth + 1) // 5], strict=True
        )
        print(f"{fifth + 1} | {max(worker):.2f} | {max(controller):.2f} | {sum(load) / len(load):.1f}")


if __name__ == "__main__":
    main()
