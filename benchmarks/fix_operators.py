"""The share of failing operators that `fix` mends.

    layer-tests sweep --max-samples 3 --results sweep.jsonl
    python -m benchmarks.fix_operators sweep.jsonl mended.jsonl [--only REGEX] [--again]

Each operator is represented by its first failing sample. The second file gets a line for each, and a run that was
stopped goes on from there.
"""

import functools
from pathlib import Path

import torch

from benchmarks import fix_runs
from layer_tests.fix.fixing import mend
from layer_tests.options import Options
from layer_tests.results.result import Status
from layer_tests.support.torch_private.samples import operators
from layer_tests.sweep.cases import Case
from layer_tests.sweep.running import _workload


def failing(sweep: Path) -> dict[str, int]:
    found: dict[str, int] = {}
    for record in fix_runs.lines(sweep):
        if "op" in record and record["dtype"] == "float32" and Status(record["status"]).failed:
            found.setdefault(".".join(filter(None, [record["op"], record["variant"]])), record["sample"])
    return dict(sorted(found.items()))


def mended(case: Case) -> fix_runs.Record:
    workload, _ = _workload(case, case.operator.samples(torch.float32)[case.sample](), Options())
    return fix_runs.summary(mend(workload, Options()))


def main() -> None:
    given = fix_runs.parser(__doc__, "sweep").parse_args()
    known, samples = {operator.full_name: operator for operator in operators()}, failing(given.sweep)
    done = fix_runs.run({name: functools.partial(mended, Case(known[name], n)) for name, n in samples.items()}, given)
    for prefix in ("", "nn.functional."):
        total = sum(name.startswith(prefix) for name in samples)
        tried = [record for name, record in done.items() if name.startswith(prefix)]
        fix_runs.print_share(f"{total} failing {prefix}* operators", tried)


if __name__ == "__main__":
    main()
