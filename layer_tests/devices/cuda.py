"""The module on an NVIDIA GPU, with torch's calls reaching the kernels of custom_ops."""

import os

import torch

from layer_tests import worker
from layer_tests.devices.interface import Run
from layer_tests.options import Options
from layer_tests.outputs import snapshot
from layer_tests.result import Stage
from layer_tests.subject import Subject
from layer_tests.worker.parcel import Parcel

NAME = "CUDA"
# The first use compiles the kernels, which is no part of the thing under test.
_BUILD_SECONDS = 1800


def obstacle() -> str:
    """Why the kernels cannot be tested on a machine that has a GPU, or nothing."""
    outcome = worker.run(_load, timeout=_BUILD_SECONDS, stage=Stage.COMPILE)
    # Kernels that do not compile are a failure, which the tests must show. A missing compiler is not.
    is_missing = outcome.message.startswith("UnavailableError") and "could not build" not in outcome.message
    return outcome.message.partition(": ")[2] if is_missing else ""


def _load() -> None:
    import custom_ops

    custom_ops.load()


class Cuda:
    title = NAME
    first_stage = Stage.COMPILE
    absence = "torch finds no NVIDIA GPU (it needs one, and a CUDA build of torch)"

    def claims(self, device: str) -> bool:
        return device == NAME

    def needs(self, device: str) -> list[str]:
        return [NAME]

    def modes(self, subject: Subject, options: Options) -> tuple[str, ...]:
        return ("custom_ops",)

    def lacks_operation(self, message: str) -> bool:
        return message.startswith("NotImplementedError")

    def devices(self) -> dict[str, str]:
        return {NAME: torch.cuda.get_device_name()} if torch.cuda.is_available() else {}

    def run(self, parcel: Parcel[Subject], device: str, mode: str, options: Options) -> Run:
        import custom_ops

        worker.enter(Stage.COMPILE, timeout=_BUILD_SECONDS)
        # The module runs in its own dtypes, whatever precision OpenVINO was asked for.
        worker.record(precision="FP32", versions={"torch": str(torch.__version__), "device": self.devices()[NAME]})
        custom_ops.load()
        # TF32 keeps 10 bits, and is cuDNN's default. Only the variable reaches a convolution that was traced with it.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        try:
            subject = parcel.open("cuda").ready()
            worker.enter(Stage.INFER)
            with torch.no_grad(), torch.device("cuda"), custom_ops.use_custom_ops() as used:
                outputs = tuple(snapshot(call(subject.module)) for call in subject.calls)
            torch.cuda.synchronize()
        except BaseException:
            # After an illegal memory access every later CUDA call of this process fails.
            worker.retire()
            raise
        worker.record(launches=dict(used.launches))
        if not any(used.launches.values()):
            return Run(skipped="None of our kernels ran, so this would be torch against torch.")
        return Run(outputs)
