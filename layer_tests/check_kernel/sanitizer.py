"""NVIDIA's compute-sanitizer, which sees the accesses that change no result. It needs a process of its own."""

import bisect
import functools
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from layer_tests.check_kernel import gpu
from layer_tests.check_kernel.observer import ObservedReference
from layer_tests.engine import worker
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.layouts import span
from layer_tests.inputs.workload import Call
from layer_tests.support import scratch

TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
_FOUND = 97
_SECONDS, _LINES = 900, 8
_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from layer_tests.check_kernel.sanitizer import main; main(sys.argv[1])"

Run = tuple[ObservedReference, Call]


def program() -> str:
    folders = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    if found := shutil.which("compute-sanitizer", path=os.pathsep.join(folders)):
        return found
    raise ValueError("compute-sanitizer is neither on PATH nor in CUDA_HOME/bin. It comes with the CUDA toolkit.")


def first_error(tool: str, runs: Sequence[Run]) -> tuple[int, str] | None:
    """The first of `runs` in which it finds something, and its words. An `OSError` says that it cannot work here."""

    @functools.cache
    def errors(count: int) -> str:
        outcome = worker.run(_sanitized, program(), tool, Payload.of(runs[:count]), timeout=_SECONDS)
        if outcome.failure:
            raise OSError(f"compute-sanitizer could not run the kernel. {outcome.message}")
        return outcome.value

    if not errors(len(runs)):
        return None
    count = bisect.bisect_left(range(len(runs)), True, key=lambda count: bool(errors(count)))
    if count == 0:
        raise OSError(f"compute-sanitizer does not work on this machine:\n{errors(0)}")
    return count - 1, errors(count)


def _sanitized(sanitizer: str, tool: str, runs: Payload[Sequence[Run]]) -> str:
    """In the worker, with which the sanitizer ends if it hangs."""
    with scratch.folder() as folder:
        file, log = Path(folder, "runs"), Path(folder, "log")
        file.write_bytes(pickle.dumps([bytes(buffer) for buffer in runs.buffers]))
        options = ["--tool", tool, "--error-exitcode", str(_FOUND), "--log-file", str(log), "--show-backtrace", "no"]
        # Libraries probe the driver with calls that fail.
        options += ["--report-api-errors", "no", "--print-limit", "1", *["--padding", "256"] * (tool == "memcheck")]
        done = subprocess.run(
            [sanitizer, *options, sys.executable, "-c", _BOOT, str(file), *sys.path],
            # Otherwise tensors are parts of one large allocation, inside which any access is allowed.
            env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
            capture_output=True,
            text=True,
            errors="replace",
        )
        said = log.read_text(errors="replace") if log.exists() else ""
    if done.returncode not in (0, _FOUND):
        raise OSError(f"{said}{done.stdout}{done.stderr}"[-1500:])
    lines = [line.removeprefix("=" * 9).strip() for line in said.splitlines()[1:]]
    return "\n".join(list(filter(None, lines))[:_LINES]) or "It gave no details." if done.returncode else ""


def main(file: str) -> None:
    """Under the sanitizer."""
    torch.ones(1, device="cuda")
    try:
        for reference, call in Payload[Sequence[Run]](pickle.loads(Path(file).read_bytes())).open():
            observer = reference.observer
            gpu.exact_floats(observer.roles)
            tensors = map(_placed, call.tensors, (role.device for role in observer.roles))
            try:
                observer.observe(reference.shipped.open().kernel, call.with_tensors(tensors), _placed)
            finally:
                gpu.settle()
    except gpu.DeviceLost:
        sys.exit(_FOUND)


def _placed(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """In an allocation that ends where the tensor does."""
    offset = int(tensor.storage_offset())
    memory = tensor.as_strided((offset + span(tensor.shape, tensor.stride()),), (1,), 0)
    return memory.to(device, copy=True).as_strided(tensor.shape, tensor.stride(), offset)
