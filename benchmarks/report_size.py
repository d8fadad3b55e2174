"""Times report, diff and the page in Chromium, on a real run that is repeated over settings to a given size.

python -m benchmarks.report_size results.jsonl 20000 200000
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import sync_playwright

SETTINGS = list(itertools.product(["float32", "float16", "bfloat16", "int64", "int32", "bool"], ["trace", "export"]))


def repeated(source: Path, count: int, target: Path) -> None:
    records = [json.loads(line) for line in source.read_bytes().splitlines()]
    with target.open("w") as file:
        for number, record in zip(range(count), itertools.cycle(records)):
            turn = number // len(records)
            dtype, mode = SETTINGS[turn % len(SETTINGS)]
            # Each turn's texts are its own, or reading would share them.
            texts = {key: f"{record[key]} # {turn}" for key in ("case", "call", "reproducer") if record.get(key)}
            print(json.dumps(record | texts | {"dtype": dtype, "mode": mode}), file=file)


def command(*arguments: object) -> str:
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "layer_tests", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{arguments[0]} {time.monotonic() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def in_chromium(path: Path) -> str:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def timed(name: str, action: Callable[[], object], ready: str = "summary") -> str:
            start = time.monotonic()
            action()
            page.wait_for_selector(ready)
            page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
            return f"{name} {time.monotonic() - start:.2f} s"

        opening = timed("open", lambda: page.goto(path.as_uri()))
        search = timed("search", lambda: page.fill("#search", "pool"))
        return f"{opening}, {search}, {timed('a failure', lambda: page.click('summary'), '.message')}"


def main() -> None:
    for count in map(int, sys.argv[2:]):
        with tempfile.TemporaryDirectory() as folder:
            results, page = Path(folder, "results.jsonl"), Path(folder, "report.html")
            repeated(Path(sys.argv[1]), count, results)
            costs = [command("report", results, "--html", page), command("diff", results, results), in_chromium(page)]
            sizes = f"file {results.stat().st_size / 1e6:.0f} MB, page {page.stat().st_size / 1e6:.1f} MB"
            print(f"{count:,} results: {sizes}; {'; '.join(costs)}; load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
