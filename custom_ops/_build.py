"""Compiles csrc/ into a cached library. Needs nvcc, but no GPU and no CUDA build of torch."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from filelock import FileLock

from custom_ops._codegen import headers

SOURCES = Path(__file__).with_name("csrc")
USUAL_NVCC = "/usr/local/cuda/bin/nvcc"
SLOW_UNITS = ("activations", "rows")
OLDEST_ARCH = 80  # the first with bfloat16


class UnavailableError(RuntimeError):
    """The kernels cannot be built or run on this machine. The message says what is missing."""


class BuildError(UnavailableError):
    """The compiler is there, but refused the kernels. The message holds its output."""


def require_linux() -> None:
    if sys.platform != "linux":
        raise UnavailableError("custom_ops needs Linux")


def parse_arch(text: str) -> int:
    """Turns "9.0", "90" or "sm_90" into 90."""
    match = re.fullmatch(r"(?:sm_)?(\d{1,2})\.?(\d)", text)
    if not match:
        raise ValueError(f"{text!r} is not a compute capability, such as 9.0")
    return int(match[1] + match[2])


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "custom_ops"
    return Path(os.environ.get("CUSTOM_OPS_CACHE_DIR") or default).expanduser().absolute()


def build(archs: Iterable[int], sources: Path = SOURCES) -> Path:
    """Returns the library for these architectures, compiling it unless the cache has it."""
    require_linux()
    archs = sorted(set(archs))
    if archs[0] < OLDEST_ARCH:
        raise UnavailableError(f"custom_ops needs compute capability {OLDEST_ARCH / 10} or newer, not {archs[0] / 10}")
    builds = cache_dir() / _fingerprint(archs, sources)
    try:
        nvcc = _find_nvcc()
        library = builds / f"nvcc-{_checked_version(nvcc)}" / "kernels.so"
    except UnavailableError:
        # With no compiler to use, any earlier build of these sources will do.
        if earlier := sorted(builds.glob("nvcc-*/kernels.so")):
            return earlier[-1]
        raise
    if library.exists():
        return library
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        # The system frees this lock when its holder dies, and the library appears only once it is whole.
        with FileLock(library.with_name("lock")):
            if not library.exists():
                for abandoned in library.parent.glob("build-*"):
                    shutil.rmtree(abandoned, ignore_errors=True)
                with tempfile.TemporaryDirectory(prefix="build-", dir=library.parent) as scratch:
                    _compile(nvcc, archs, sources, Path(scratch)).replace(library)
    except OSError as error:
        raise UnavailableError(f"cannot build in {cache_dir()} (set by CUSTOM_OPS_CACHE_DIR): {error}") from error
    return library


def _fingerprint(archs: list[int], sources: Path) -> str:
    """Covers what goes into the library, this file's flags included, and not where any of it lies."""
    target = (archs, torch.__version__, torch.version.git_version, sysconfig.get_config_var("SOABI"))
    digest = hashlib.sha256(repr((target, headers())).encode())
    for path in [Path(__file__), *sorted(filter(Path.is_file, sources.iterdir()))]:
        digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:20]


def _find_nvcc() -> str:
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which(f"{home}/bin/nvcc") if home else shutil.which("nvcc") or shutil.which(USUAL_NVCC)
    if nvcc is None:
        where = f"in CUDA_HOME ({home})" if home else f"on PATH or at {USUAL_NVCC}"
        raise UnavailableError(
            f"custom_ops builds its kernels with nvcc, which is not {where}. "
            "Install the CUDA toolkit, and put its bin folder on PATH or set CUDA_HOME."
        )
    return nvcc


def _checked_version(nvcc: str) -> str:
    """Refuses another major version than torch's: the driver that runs torch need not run that."""
    try:
        output = subprocess.run([nvcc, "--version"], capture_output=True, text=True, errors="replace").stdout
    except OSError as error:
        raise UnavailableError(f"{nvcc} does not run: {error}") from error
    match = re.search(r"\bV((\d+)[\d.]+)", output)
    if match is None:
        return "unknown"  # if it is no compiler, the build will show that in its own words
    if torch.version.cuda and match[2] != (major := torch.version.cuda.split(".")[0]):
        raise UnavailableError(
            f"{nvcc} is of CUDA {match[1]}, but torch was built with CUDA {torch.version.cuda}. "
            f"Install a CUDA {major} toolkit, and set CUDA_HOME to it."
        )
    return match[1]


def _compile(nvcc: str, archs: list[int], sources: Path, scratch: Path) -> Path:
    torch_dir = Path(torch.__file__).parent
    # No PTX: gpu.cuh relies on a device running the code that was compiled for it.
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
    common = ["-std=c++20", "-O2", "-DNDEBUG", "-Xcompiler=-fPIC,-fvisibility=hidden,-ffp-contract=off", *targets]
    common.append("-DAT_PER_OPERATOR_HEADERS")  # or torch's headers declare every operator there is
    for name, text in headers().items():
        (scratch / name).write_text(text, encoding="utf-8")
    includes = ["-I", str(scratch), "-isystem", str(torch_dir / "include"), "-isystem", sysconfig.get_path("include")]
    libraries = ["-L", str(torch_dir / "lib"), "-lc10", "-ltorch_cpu", "-ltorch_python"]

    def run(*arguments: str) -> None:
        # nvcc's own temporary files go with the scratch folder, also after a kill.
        environment = {**os.environ, "TMPDIR": str(scratch)}
        done = subprocess.run([nvcc, *arguments], env=environment, capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            raise BuildError(f"nvcc could not build the kernels:\n{done.stdout}{done.stderr}")

    def compile_unit(unit: Path) -> str:
        target = str(scratch / f"{unit.name}.o")
        run(*common, *includes, "-c", str(unit), "-o", target)
        return target

    kernels = sorted(sources.glob("*.cu"), key=lambda unit: (not unit.name.startswith(SLOW_UNITS), unit.name))
    units = [*sources.glob("*.cpp"), *kernels]  # the slowest first
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_unit, units))
    library = scratch / "kernels.so"
    run("-shared", *targets, *objects, *libraries, "-o", str(library))
    return library
