"""A kill leaves the old files or the new ones, and SIGTERM no temporary folder."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from layer_tests.results import output_files
from layer_tests.results.results_file import read
from layer_tests.support import scratch

RELEASED = Path(__file__).parents[1] / "released" / "b83ffc3"
OLD = ((RELEASED / "fixed.xml").read_bytes(), (RELEASED / "fixed.bin").read_bytes())
NEW = (OLD[0] + b"\n", bytes(len(OLD[1])))
# Sends itself a signal before the given one of its changes to the disk.
SAVE = f"""
import itertools, os, pathlib, signal, sys
from layer_tests.results import output_files

signal.signal(signal.SIGINT, signal.default_int_handler)
number, step, steps = int(sys.argv[1]), int(sys.argv[2]), itertools.count()

def hook(event, _):
    if event in ("os.rename", "os.link", "os.symlink") and next(steps) == step:
        signal.raise_signal(number)

with output_files.replacing_ir(pathlib.Path("out/model.xml")) as draft:
    draft.write_bytes({NEW[0]!r})
    draft.with_suffix(".bin").write_bytes({NEW[1]!r})
    sys.addaudithook(hook)
"""


def pair():
    return tuple(path.read_bytes() if path.exists() else None for path in map(Path, ("out/model.xml", "out/model.bin")))


def lay_out(files):
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    for name, content in zip(("out/model.xml", "out/model.bin"), files, strict=True):
        if content:
            Path(name).write_bytes(content)


def save_new():
    with output_files.replacing_ir(Path("out/model.xml")) as draft:
        draft.write_bytes(NEW[0])
        draft.with_suffix(".bin").write_bytes(NEW[1])


@pytest.mark.parametrize("before", [OLD, (None, None)], ids=["earlier", "first"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_at_each_step_of_saving_there_is_one_whole_ir(number, before):
    seen = set()
    for step in itertools.count():
        lay_out(before)
        done = subprocess.run([sys.executable, "-c", SAVE, str(number), str(step)], capture_output=True, text=True)
        seen.add(pair())
        if done.returncode == 0:
            break
        assert done.returncode == -number, done.stderr
        if number != signal.SIGKILL:
            assert set(os.listdir("out")) <= {"model.xml", "model.bin"}
        save_new()
        assert pair() == NEW and not any(path.is_symlink() for path in Path("out").iterdir())
    assert step > 4 and seen <= {before, NEW}


@pytest.mark.parametrize("has_links", [True, False])
def test_a_full_disk_while_the_old_ir_is_set_aside(has_links, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    def replace(source, target, real=os.replace):
        if Path(target).name == "model.xml" and next(attempts) == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target)

    attempts = itertools.count()
    lay_out(OLD)
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(OSError, match=r"cannot write out/model\.xml: No space"):
        save_new()
    assert (pair(), len(os.listdir("out"))) == (OLD, 2)
    save_new()
    assert (pair(), len(os.listdir("out"))) == (NEW, 2)


def leftovers(*folders):
    return [path for folder in folders for path in Path(folder).glob("*layer-tests-*")]


@pytest.mark.parametrize(
    ("number", "place"),
    [(signal.SIGTERM, "tmp"), (signal.SIGTERM, "out"), (signal.SIGKILL, "tmp")],
    ids=["terminated while mending", "terminated while saving", "killed while mending"],
)
@pytest.mark.planted(softplus="ignores_arguments")
def test_fix_leaves_no_temporary_folder(number, place, monkeypatch):
    lay_out(OLD)
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").absolute()))
    command = [sys.executable, "-m", "layer_tests", "fix", "m.py:build", "--output", "out/model.xml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not leftovers(place):
            time.sleep(0.001)
        process.send_signal(number)
    assert process.returncode == -number
    # After SIGKILL it is the supervisor that clears up, once it has finished its imports.
    deadline = time.monotonic() + 60 * (number == signal.SIGKILL)
    while leftovers("tmp") and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (leftovers("tmp", "out"), pair()) == ([], OLD)


def test_a_terminated_sweep_leaves_whole_results_and_no_temporary_folder(monkeypatch):
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").absolute()))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(Path("cache").absolute()))
    results = Path("r.jsonl")
    command = [sys.executable, "-m", "layer_tests", "sweep", "--op=amax,sum", "-n", "1", "--results", results]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (results.exists() and results.stat().st_size):
            time.sleep(0.01)
        process.terminate()
        # It ends when xdist's worker, which shares it, has gone too.
        process.stderr.read()
    assert (process.returncode, os.listdir("tmp")) == (-signal.SIGTERM, [])
    assert read([results]).records and not read([results]).warnings


def test_a_programs_own_handler_stays_in_charge():
    received = []
    earlier = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        with scratch.folder() as folder:
            signal.raise_signal(signal.SIGTERM)
            assert folder.is_dir() and received == [signal.SIGTERM]
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert not folder.exists()
