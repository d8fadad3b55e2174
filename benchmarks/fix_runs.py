"""What the benchmarks of `fix` share: a run that can be stopped and taken up again."""

import argparse
import json
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from layer_tests.fix import Fixed

Record = dict[str, Any]


def parser(description: str, *files: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in (*files, "results"):
        made.add_argument(name, type=Path)
    made.add_argument("--only", default="", metavar="REGEX", help="of the names")
    made.add_argument("--again", action="store_true", help="try those again that were not mended")
    return made


def lines(path: Path) -> list[Record]:
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines())) if path.exists() else []


def summary(fixed: Fixed) -> Record:
    return {
        "ok": fixed.ok,
        # One that needed no rewrite was not mended by us.
        "mended": fixed.ok and bool(fixed.rewrites),
        "actions": sorted({rewrite.action.value for rewrite in fixed.rewrites}),
        "unmended": [culprit.op for culprit in fixed.unmended],
        "status": fixed.report.results[0].status,
        "cause": fixed.report.results[0].cause,
    }


def run(cases: Mapping[str, Callable[[], Record]], given: argparse.Namespace) -> dict[str, Record]:
    done = {record["name"]: record for record in lines(given.results) if record["name"] in cases}
    for name, case in cases.items():
        if re.search(given.only, name) and (name not in done or (given.again and not done[name]["mended"])):
            start = time.monotonic()
            done[name] = {"name": name, **case(), "seconds": round(time.monotonic() - start, 1)}
            with given.results.open("a", encoding="utf-8") as file:
                print(json.dumps(done[name]), file=file)
            print(*done[name].values(), flush=True)
    return done


def print_share(title: str, records: Sequence[Record]) -> None:
    good = [record for record in records if record["mended"]]
    actions = Counter(action for record in good for action in record["actions"])
    print(f"{title}: {len(good)} of {len(records)} mended ({len(good) / max(len(records), 1):.0%})")
    print("  " + ", ".join(f"{action} {count}" for action, count in actions.most_common()))
