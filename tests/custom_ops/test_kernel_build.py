"""The build and its cache. Most of these use a stand-in for nvcc, which writes down its calls and can be held up."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

import custom_ops
from custom_ops import _build, _native

ROOT = Path(custom_ops.__file__).parents[1]

STAND_IN = """#!/bin/sh
if [ "$1" = --version ]; then echo "Cuda compilation tools, V$(cat "$CUDA_HOME/version")"; exit; fi
for word; do [ "$previous" = -o ] && target=$word; previous=$word; done
printf half > "$target"
echo "$*" >> "$CUDA_HOME/calls"
case "$*" in *-shared*) while [ -e "$CUDA_HOME/hold" ]; do sleep 0.05; done;; esac
if [ -e "$CUDA_HOME/fail" ]; then echo "functors.h(1): error: expected a declaration" >&2; exit 1; fi
printf whole > "$target"
"""


class Toolkit:
    def __init__(self, home):
        self.home = home
        (home / "bin").mkdir(parents=True)
        (home / "bin/nvcc").write_text(STAND_IN)
        (home / "bin/nvcc").chmod(0o755)
        (home / "calls").touch()
        (home / "version").write_text(f"{torch.version.cuda or 13.0}.88")

    @property
    def links(self):
        return (self.home / "calls").read_text().count("-shared")


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.setenv("CUSTOM_OPS_CACHE_DIR", str(tmp_path / "ein Cache für uns"))
    return Toolkit(tmp_path / "cuda")


@pytest.fixture
def start():
    """Starts Python in a process group of its own, which ends with the test."""
    started = []

    def start(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, *arguments], cwd=ROOT, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


BUILD = ("-m", "custom_ops", "build", "--arch", "9.0")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("more", [[], pytest.param(["8.0"], marks=pytest.mark.slow)], ids=["hopper", "and ampere"])
def test_the_kernels_compile(more, nvcc, start):
    process = start(*BUILD, *more)
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    library = Path(output.strip())
    assert b"sm_90" in library.read_bytes() and (not more or b"sm_80" in library.read_bytes())
    assert callable(_native.import_library(library).celu)


def test_one_kernel_compiles_for_ampere(nvcc, tmp_path):
    """It uses gpu.cuh, the only file that differs between the architectures."""
    sources = shutil.copytree(_build.SOURCES, tmp_path / "csrc", ignore=shutil.ignore_patterns("*.cu", "*.cpp"))
    shutil.copy(_build.SOURCES / "arange.cu", sources)
    assert b"sm_80" in _build.build([80], sources).read_bytes()


def test_the_cache_follows_the_content_of_the_sources(toolkit, tmp_path):
    copy = shutil.copytree(_build.SOURCES, tmp_path / "csrc")
    first = _build.build([90])
    assert first.is_relative_to(os.environ["CUSTOM_OPS_CACHE_DIR"])
    assert (_build.build([90], copy), toolkit.links) == (first, 1)
    functors = copy / "functors.h"
    functors.write_text(functors.read_text().replace("x * slope", "x + slope"))
    assert len({first, _build.build([90], copy), _build.build([80, 90])}) == toolkit.links == 3


def test_the_cache_follows_the_compilers_version(toolkit):
    first = _build.build([90])
    (toolkit.home / "version").write_text(f"{torch.version.cuda or 13.0}.89")
    assert (_build.build([90]) != first, toolkit.links) == (True, 2)


def test_a_compiler_of_another_major_version_than_torchs_is_refused(toolkit, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    (toolkit.home / "version").write_text("13.0.88")
    with pytest.raises(
        custom_ops.UnavailableError, match=r"CUDA 13\.0\.88, but torch was built with CUDA 12\.8"
    ) as error:
        _build.build([90])
    assert not isinstance(error.value, custom_ops.BuildError)
    (toolkit.home / "version").write_text("12.6.20")
    assert _build.build([90]).read_text() == "whole"


def test_one_old_gpu_does_not_disable_the_others(toolkit, monkeypatch):
    module = Mock()
    monkeypatch.setattr(_native, "kernels", _native._NotLoaded())
    monkeypatch.setattr(_native, "import_library", lambda path: module)
    monkeypatch.setattr(_native, "visible_archs", lambda: [75])
    with pytest.raises(custom_ops.UnavailableError, match=r"8\.0 or newer, not 7\.5"):
        custom_ops.load()
    monkeypatch.setattr(_native, "visible_archs", lambda: [90, 75, 80])
    custom_ops.load()
    assert set(re.findall(r"sm_\d+", (toolkit.home / "calls").read_text())) == {"sm_80", "sm_90"}
    module.set_too_old.assert_called_once_with([1])


def test_a_cached_build_needs_no_compiler(toolkit):
    library = _build.build([90])
    shutil.rmtree(toolkit.home)
    assert _build.build([90]) == library


def test_a_killed_build_does_not_stop_the_next(toolkit, start):
    (toolkit.home / "hold").touch()
    killed = start(*BUILD)
    wait_until(lambda: toolkit.links == 1)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.wait()
    (toolkit.home / "hold").unlink()
    library = _build.build([90])
    assert (library.read_text(), toolkit.links) == ("whole", 2)
    assert not [path for path in library.parent.iterdir() if path.is_dir()]


def test_two_builds_at_once_compile_once(toolkit, start):
    (toolkit.home / "hold").touch()
    first = start(*BUILD)
    announce_the_lock = """if True:
        import filelock
        from custom_ops._build import build
        acquire = filelock.FileLock.acquire
        filelock.FileLock.acquire = lambda *a, **k: print("waiting", flush=True) or acquire(*a, **k)
        library = build([90])
        print(library, library.read_text(), sep="\\n")
    """
    wait_until(lambda: toolkit.links == 1)
    second = start("-c", announce_the_lock)
    assert second.stdout.readline() == "waiting\n"
    (toolkit.home / "hold").unlink()
    assert second.stdout.read().splitlines() == [first.communicate()[0].strip(), "whole"]
    assert toolkit.links == 1


def test_a_failed_build_shows_the_compilers_words_and_is_not_cached(toolkit):
    (toolkit.home / "fail").touch()
    with pytest.raises(custom_ops.BuildError, match="expected a declaration"):
        _build.build([90])
    (toolkit.home / "fail").unlink()
    assert _build.build([90]).read_text() == "whole"


def test_a_damaged_library_says_what_to_delete(toolkit):
    library = _build.build([90])
    with pytest.raises(custom_ops.UnavailableError, match=f"Delete .*{library.parent.name}"):
        _native.import_library(library)


def test_a_cache_that_cannot_be_made_is_named(toolkit, monkeypatch):
    monkeypatch.setenv("CUSTOM_OPS_CACHE_DIR", str(toolkit.home / "calls"))
    with pytest.raises(custom_ops.UnavailableError, match="CUSTOM_OPS_CACHE_DIR"):
        _build.build([90])


@pytest.mark.parametrize(
    ("arch", "words"), [("hopper", "not a compute capability"), ("7.5", "8.0 or newer"), ("9.0", "nvcc")]
)
def test_the_command_names_the_cause(toolkit, monkeypatch, capsys, arch, words):
    from custom_ops.__main__ import main

    shutil.rmtree(toolkit.home)
    monkeypatch.setattr(sys, "argv", ["custom_ops", "build", "--arch", arch])
    assert main() == 2
    assert words in capsys.readouterr().err


def test_without_a_gpu_a_call_says_what_is_missing(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(_native, "kernels", _native._NotLoaded())
    for call in (custom_ops.load, lambda: custom_ops.arange(0, 4, 1), custom_ops.use_custom_ops().__enter__):
        with pytest.raises(custom_ops.UnavailableError, match="needs an NVIDIA GPU"):
            call()
