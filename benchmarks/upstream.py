"""Times PytorchLayerTest under pytest beside a plain loop over the same cases, start-up included.

    python benchmarks/upstream.py [--rounds 3]

The loops have no pytest, no isolation and no second judge, and share one Core.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROUTES = ("convert_model", "frontend")


def plain_loop(route: str) -> None:
    import numpy as np
    import openvino
    import torch
    from openvino.frontend import FrontEndManager
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder
    from upstream_cases import cases

    core, frontends = openvino.Core(), FrontEndManager()
    for make, arguments, _, inputs in cases():
        scripted = torch.jit.freeze(torch.jit.script(make(*arguments).eval()))
        described = [(openvino.PartialShape([-1] * each.ndim), openvino.Type(each.dtype)) for each in inputs]
        if route == "convert_model":
            model = openvino.convert_model(scripted, input=described)
        else:
            decoder, frontend = TorchScriptPythonDecoder(scripted), frontends.load_by_framework("pytorch")
            model = frontend.convert(frontend.load(decoder))
            for parameter, (shape, dtype) in zip(model.get_parameters(), described, strict=True):
                parameter.set_partial_shape(shape)
                parameter.set_element_type(dtype)
            model.validate_nodes_and_infer_types()
        got = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs).to_tuple()
        wanted = scripted(*map(torch.tensor, inputs))
        for one, other in zip(got, wanted if isinstance(wanted, tuple) else (wanted,), strict=True):
            assert np.allclose(one, other.numpy(), rtol=1e-4, atol=1e-4), (make.__name__, arguments)


def timed(command: list[str], folder: str) -> tuple[float, str]:
    environment = {"OPENVINO_TELEMETRY_OPTOUT": "1", "PYTHONWARNINGS": "ignore"} | dict(os.environ)
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *command], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--loop", choices=ROUTES, help="run only this plain loop, once")
    options = parser.parse_args()
    if options.loop:
        plain_loop(options.loop)
        return
    ours = "PytorchLayerTest"
    commands = {ours: ["-m", "pytest", "-q"]} | {f"loop, {r}": [str(HERE / "upstream.py"), "--loop", r] for r in ROUTES}
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(HERE / "upstream_cases.py", Path(folder, "test_cases.py"))
        # In turns, so that a change of load falls on every side.
        for _ in range(options.rounds):
            for name, command in commands.items():
                taken, printed = timed(command, folder)
                seconds[name].append(taken)
                print(f"{name}: {taken:.1f} s", *printed.splitlines()[-1:], sep="; ", flush=True)
    print("\n| side | median, s | range, s | its time ÷ ours |\n| --- | --- | --- | --- |")
    for name, times in seconds.items():
        median = statistics.median(times)
        ratio = median / statistics.median(seconds[ours])
        print(f"| {name} | {median:.1f} | {min(times):.1f} to {max(times):.1f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
