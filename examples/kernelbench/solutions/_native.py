"""Compiles the body of a loop over `i` as a CUDA kernel, or as C where there is no GPU."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import torch

C = """#include <math.h>
void run(long count, {parameters}) {{ for (long i = 0; i < count; i++) {{ {body} }} }}
"""
CUDA = """#include <math.h>
__global__ void each(long count, {parameters}) {{
  for (long i = blockIdx.x * 256L + threadIdx.x; i < count; i += 256L * gridDim.x) {{ {body} }}
}}
extern "C" void run(long count, {parameters}, cudaStream_t stream) {{
  if (count) each<<<count < 1 << 24 ? (count + 255) / 256 : 65535, 256, 0, stream>>>(count, {names});
}}
"""


def compiled(parameters, body):
    """Gives `launch(count, *arguments)`. Tensors become pointers, and Python's numbers `long` and `float`."""
    on_gpu = torch.cuda.is_available()
    names = ", ".join(each.split()[-1].lstrip("*") for each in parameters.split(","))
    compiler = ["nvcc", "-Xcompiler=-fPIC", "-arch=native"] if on_gpu else ["cc", "-O2", "-fPIC"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        source, library = Path(folder, "kernel.cu" if on_gpu else "kernel.c"), Path(folder, "kernel.so")
        source.write_text((CUDA if on_gpu else C).format(parameters=parameters, body=body, names=names))
        done = subprocess.run([*compiler, "-shared", source, "-lm", "-o", library], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        run = ctypes.CDLL(str(library)).run

    def launch(*arguments):
        stream = [torch.cuda.current_stream().cuda_stream] if on_gpu else []
        words = [x.data_ptr() if isinstance(x, torch.Tensor) else x for x in (*arguments, *stream)]
        run(*(ctypes.c_float(x) if isinstance(x, float) else ctypes.c_void_p(x) for x in words))

    return launch
