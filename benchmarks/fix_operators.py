"""The share of failing operators that `fix` mends.

    layer-tests sweep --max-samples 3 --results sweep.jsonl
    python benchmarks/fix_operators.py sweep.jsonl mended.jsonl [--only REGEX] [--again]

Each operator is represented by its first failing sample. The second file gets a line for each, and a run that was
stopped goes on from there.
"""

import argparse
import json
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from layer_tests.core.options import Options
from layer_tests.core.result import Status
from layer_tests.core.torch_private.samples import operators
from layer_tests.fix.mending import mend
from layer_tests.sweep.cases import Case
from layer_tests.sweep.running import _workload


def lines(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines())) if path.exists() else []


def failing(sweep: Path) -> dict[str, int]:
    found: dict[str, int] = {}
    for record in lines(sweep):
        if "op" in record and record["dtype"] == "float32" and Status(record["status"]).failed:
            found.setdefault(".".join(filter(None, [record["op"], record["variant"]])), record["sample"])
    return dict(sorted(found.items()))


def mended(case: Case) -> dict[str, Any]:
    options, start = Options(), time.monotonic()
    workload, _ = _workload(case, case.operator.samples(torch.float32)[case.sample](), options)
    fixed = mend(workload, options)
    return {
        "op": case.operator.full_name,
        # One that needed no rewrite was not mended by us.
        "mended": fixed.ok and bool(fixed.rewrites),
        "actions": sorted({rewrite.action for rewrite in fixed.rewrites}),
        "unmended": [culprit.op for culprit in fixed.unmended],
        "status": fixed.report.results[0].status,
        "cause": fixed.report.results[0].cause,
        "seconds": round(time.monotonic() - start, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="of the operators' names")
    parser.add_argument("--again", action="store_true", help="try those again that were not mended")
    given = parser.parse_args()
    known, samples = {operator.full_name: operator for operator in operators()}, failing(given.sweep)
    done = {record["op"]: record for record in lines(given.results)}
    for name, sample in samples.items():
        if re.search(given.only, name) and (name not in done or (given.again and not done[name]["mended"])):
            done[name] = mended(Case(known[name], sample))
            with given.results.open("a", encoding="utf-8") as file:
                print(json.dumps(done[name]), file=file)
            print(*done[name].values(), flush=True)
    for title, prefix in (("all", ""), ("nn.functional", "nn.functional.")):
        total = sum(name.startswith(prefix) for name in samples)
        tried = [record for name, record in done.items() if name in samples and name.startswith(prefix)]
        good = [record for record in tried if record["mended"]]
        actions = Counter(action for record in good for action in record["actions"])
        print(f"{title}: {len(good)} of {len(tried)} mended ({len(good) / max(len(tried), 1):.0%}); {total} fail")
        print("  " + ", ".join(f"{action} {count}" for action, count in actions.most_common()))


if __name__ == "__main__":
    main()
