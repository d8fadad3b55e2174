"""`fix` on each architecture that fails in `layer-tests sweep --models --results SWEEP`.

python -m benchmarks.fix_architectures SWEEP RESULTS
"""

import functools
from collections import defaultdict

import layer_tests
from benchmarks import fix_runs
from layer_tests.results.results_file import read
from layer_tests.sweep.architectures import tiny_model

_PREFIX = "transformers."


def mended(name: str, budget: float) -> fix_runs.Record:
    workload = tiny_model(name).workload
    first = workload.calls[0]
    return fix_runs.summary(layer_tests.fix(workload.module, first, precision="FP32", budget=budget))


def main() -> None:
    parser = fix_runs.parser(__doc__, "sweep")
    parser.add_argument("--budget", type=float, default=30, metavar="SECONDS")
    given = parser.parse_args()
    records = (each for each in read([given.sweep]).records.values() if each.op.startswith(_PREFIX))
    failing = sorted((each for each in records if each.status.failed), key=lambda each: not each.status.wrong)
    kinds = {each.op.removeprefix(_PREFIX): f"{each.status} in {each.stage}" for each in failing}
    done = fix_runs.run({name: functools.partial(mended, name, given.budget) for name in kinds}, given)
    groups = defaultdict(list)
    for name, record in done.items():
        groups[kinds[name]].append(record)
    for kind, own in groups.items():
        fix_runs.print_share(kind, own)


if __name__ == "__main__":
    main()
