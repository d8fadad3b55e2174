"""Runs one reproducer of each wrong or crashing operator and cause, each in a new interpreter.

python -m benchmarks.sweep_confirm results.jsonl
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from layer_tests.results.result import Status
from layer_tests.results.results_file import Record, read


def confirmed(record: Record) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "reproducer.py").write_text(record.reproducer, encoding="utf-8")
        done = subprocess.run([sys.executable, "reproducer.py"], cwd=folder, capture_output=True, text=True)
    if record.status is Status.HANG:
        return "Timeout" in done.stderr
    return "AssertionError" in done.stderr if record.status.wrong else done.returncode < 0


def main() -> int:
    chosen: dict[tuple[str, Status, str], Record] = {}
    for record in read([Path(name) for name in sys.argv[1:]]).records.values():
        if record.status.wrong or record.status in (Status.CRASH, Status.HANG):
            chosen.setdefault((record.op, record.status, record.cause), record)
    missed = [record for record in chosen.values() if not confirmed(record)]
    for record in missed:
        print(f"not confirmed: {record.status} of {record.case}")
    print(f"{len(chosen) - len(missed)} of {len(chosen)} scripts fail, for {len({key[0] for key in chosen})} operators")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
