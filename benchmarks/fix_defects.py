"""`fix` on each known defect of OpenVINO, inside a larger model. The saved file is then run in plain OpenVINO.

    python -m benchmarks.fix_defects mended.jsonl [--only REGEX] [--again]

The file gets a line for each case and mode, and a run that was stopped goes on from there.
"""

import functools
import tempfile
from pathlib import Path
from typing import Any

import layer_tests
from benchmarks import fix_runs
from examples.defects import hosts
from examples.defects.catalogue import CASES


def mended(name: str, mode: str) -> dict[str, Any]:
    case = CASES[name]
    model, calls = hosts.in_a_model(case)
    options = {"shapes": case.shapes, "strict": case.strict, "timeout": 5 if case.status == "hang" else 60}
    fixed = layer_tests.fix(model, calls[0], calls[1:], [mode], **options)
    record = fix_runs.summary(fixed)
    if fixed.ok:
        with tempfile.TemporaryDirectory() as folder:
            fixed.save(path := Path(folder, "model.xml"))
            try:
                hosts.assert_right(path, model, [*calls, *map(hosts.other_values, calls)])
            except (AssertionError, RuntimeError) as error:
                return record | {"mended": False, "status": "wrong in plain OpenVINO", "cause": str(error)[:200]}
    return record


def main() -> None:
    given = fix_runs.parser(__doc__).parse_args()
    listed = ((name, mode) for name, case in CASES.items() for mode in case.modes if case.status != "pass")
    done = fix_runs.run({f"{name}-{mode}": functools.partial(mended, name, mode) for name, mode in listed}, given)
    fix_runs.print_share("cases", list(done.values()))
    for record in done.values():
        if not record["mended"]:
            print(f"  {record['name']}: {'passes as it is' if record['ok'] else record['status']}")


if __name__ == "__main__":
    main()
