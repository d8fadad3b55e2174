"""In the worker: what a GPU needs around a call. Without one, these do nothing."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from layer_tests.check_kernel.example import Role
from layer_tests.engine import progress
from layer_tests.results.result import Stage

COMPILE_SECONDS = 600


class DeviceLost(Exception):
    """After an illegal access or a failed assertion, every CUDA call of this process fails."""


def exact_floats(roles: Iterable[Role]) -> None:
    """Turns off TF32, which keeps 10 bits and is cuDNN's default, and chooses the inputs' GPU."""
    for device in {role.device for role in roles if role.device.type == "cuda"}:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.cuda.set_device(device)


def wait() -> None:
    """For every stream, and launches nothing."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def settle() -> None:
    """Waits for every stream."""
    if not torch.cuda.is_initialized():
        return
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        progress.retire()
        raise DeviceLost(str(error).partition("\n")[0]) from None
    # A launch that CUDA refused leaves its error for the next one to find. It must be this, and not a later case.
    torch.ones(1, device="cuda")


@contextlib.contextmanager
def compiling_apart(limit: float) -> Iterator[None]:
    """Triton compiles again for many sizes, which is no hang, and no part of the kernel's time."""
    knobs: Any = getattr(sys.modules.get("triton.knobs"), "runtime", None)
    if knobs is None or knobs.jit_cache_hook or knobs.jit_post_compile_hook:
        yield
        return
    state = progress.current.get(progress.Progress())

    def entering(stage: Stage, seconds: float) -> Any:
        def hook(**_: Any) -> None:
            # A backward runs in a thread of its own.
            progress.current.set(state)
            progress.enter(stage, seconds)

        return hook

    knobs.jit_cache_hook = entering(Stage.COMPILE, COMPILE_SECONDS)
    knobs.jit_post_compile_hook = entering(Stage.INFER, limit)
    try:
        yield
    finally:
        knobs.jit_cache_hook = knobs.jit_post_compile_hook = None
