"""The device "CUDA": the module on an NVIDIA GPU, with torch's calls reaching the kernels of custom_ops."""

import contextlib
import os
import sys
from collections.abc import Iterator

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.base import Backend, Executable, RunInfo
from layer_tests.engine.capture import Capture, Captured, Snippet
from layer_tests.engine.reference.draws import drawing
from layer_tests.engine.reference.evaluation import evaluating
from layer_tests.inputs.outputs import Outputs, snapshot
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options
from layer_tests.results.result import Stage

# The first use compiles the kernels, which is no part of what is tested.
BUILD_SECONDS = 1800
OTHER_SYSTEM = "" if sys.platform == "linux" else "the kernels of custom_ops need Linux"
_SCRIPT = """\
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
model.cuda()


def run(inputs):
    with torch.device("cuda"), custom_ops.use_custom_ops():
        return flat(model(*(x.cuda() for x in inputs)))"""


def obstacle() -> str:
    """In the worker: why the kernels cannot be tested on a machine that has a GPU, or nothing."""
    import custom_ops

    try:
        custom_ops.load()
    except custom_ops.UnavailableError as error:
        # Kernels that do not compile are a failure, which the tests must show. A missing compiler is not.
        return "" if isinstance(error, custom_ops.BuildError) else str(error)
    return ""


class Cuda(Backend):
    name, title = "cuda", "CUDA"
    first_stage = Stage.COMPILE
    torch_device = "cuda"
    native_float64 = takes_draws = True
    absence = OTHER_SYSTEM or "torch finds no NVIDIA GPU (it needs one, and a CUDA build of torch)"

    @classmethod
    def devices(cls) -> dict[str, str]:
        return {"CUDA": torch.cuda.get_device_name()} if not OTHER_SYSTEM and torch.cuda.is_available() else {}

    def captures(self, options: Options) -> list[Capture]:
        return [Capture("custom_ops")]

    def describe(self, info: RunInfo) -> None:
        # The module runs in its own dtypes, whatever precision OpenVINO was asked for.
        info.precision = "FP32"
        info.versions["device"] = self.devices()["CUDA"]
        # TF32 keeps 10 bits, and is cuDNN's default. Only the variable reaches a convolution that was traced with it.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False

    @contextlib.contextmanager
    def build(self, captured: Captured, workload: Workload, info: RunInfo) -> Iterator[Executable]:
        import custom_ops

        def infer(call: Call) -> Outputs:
            with drawing(workload):
                result = call(captured.program)
            return snapshot(result)

        progress.enter(Stage.COMPILE, BUILD_SECONDS)
        custom_ops.load()
        try:
            with evaluating(), torch.device("cuda"), custom_ops.use_custom_ops() as used:
                yield infer
            torch.cuda.synchronize()
        except BaseException:
            # After an illegal memory access every later CUDA call of this process fails.
            progress.retire()
            raise
        info.launches = dict(used.launches)
        if not any(used.launches.values()):
            info.skipped = "None of our kernels ran, so this would be torch against torch."

    def script(self, captured: Snippet, workload: Workload) -> Snippet:
        return Snippet(_SCRIPT, ("import os", "import custom_ops"))
