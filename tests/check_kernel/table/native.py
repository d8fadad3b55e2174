"""The rows in C and in CUDA, called through ctypes."""

import ctypes
import subprocess
from pathlib import Path

import torch

from tests.check_kernel.table.rows import FLAWS

COMPILERS = {
    "c": ["cc", "-O2", "-fPIC", "kernels.c", "-lm"],
    "cuda": ["nvcc", "--extended-lambda", "-Xcompiler=-fPIC", "-arch=sm_80", "kernels.cu"],
}


def launcher(language, folder):
    file = Path(folder, f"{language}.so")
    flaws = [f"-D{name}={number}" for name, number in FLAWS.items() if name]
    subprocess.run([*COMPILERS[language], *flaws, "-shared", "-o", file], cwd=Path(__file__).parent, check=True)
    library = ctypes.CDLL(str(file))

    def launch(function, flaw, *arguments):
        words = [x.data_ptr() if isinstance(x, torch.Tensor) else x for x in arguments]
        words += [torch.cuda.current_stream().cuda_stream] if language == "cuda" else []
        getattr(library, function)(FLAWS[flaw], *map(ctypes.c_void_p, words))

    return launch
