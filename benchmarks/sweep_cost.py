"""Times a sweep, and follows the memory of each worker: python -m benchmarks.sweep_cost --results F -n 2"""

import os
import sys
import time

import psutil

from benchmarks.memory import resident_gib


def main() -> None:
    start, samples = time.monotonic(), []
    with psutil.Popen([sys.executable, "-m", "layer_tests", "sweep", *sys.argv[1:]]) as sweep:
        while sweep.poll() is None:
            workers = map(resident_gib, sweep.children())
            samples.append((max(workers, default=0.0), resident_gib(sweep, descendants=False), os.getloadavg()[0]))
            time.sleep(0.5)
    print(f"{(time.monotonic() - start) / 60:.1f} min on {os.cpu_count()} cores")
    print("fifth of the run | peak GiB of a worker and its children | of the controller | mean load")
    for fifth in range(5):
        worker, controller, load = zip(
            *samples[len(samples) * fifth // 5 : len(samples) * (fifth + 1) // 5], strict=True
        )
        print(f"{fifth + 1} | {max(worker):.2f} | {max(controller):.2f} | {sum(load) / len(load):.1f}")


if __name__ == "__main__":
    main()
