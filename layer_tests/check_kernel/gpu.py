"""In the worker: what a GPU needs around a call. Without one, these do nothing."""

import contextlib
import importlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from layer_tests.check_kernel.example import Role
from layer_tests.engine import progress
from layer_tests.inputs.home import CPU, LARGE
from layer_tests.support.torch_private import DispatchMode, op_name, tree_leaves, tree_map

_INDEXING = ("index", "_index_put", "gather", "scatter", "take", "put", "embedding", "_embedding_bag", "nll_loss")


class DeviceLost(Exception):
    """After an illegal access or a failed assertion, every CUDA call of this process fails."""


def exact_floats(roles: Iterable[Role]) -> None:
    """Turns off TF32, which keeps 10 bits and is cuDNN's default, and chooses the inputs' GPU."""
    for device in {role.device for role in roles if role.device.type == "cuda"}:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.cuda.set_device(device)
        # CUDA's libraries fill a gigabyte, and a new worker takes seconds to load them again.
        progress.hold(True)


@contextlib.contextmanager
def waking(device: torch.device, with_triton: bool) -> Iterator[None]:
    """The first use of a GPU, and that of Triton, take seconds. Those can pass beside the imports of a kernel."""
    if device.type != "cuda" or torch.cuda.is_initialized():
        yield
        return
    # An error here comes again when the GPU is really needed.
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: torch.ones(1, device=device))
        if with_triton:
            triton = importlib.import_module("triton")
            pool.submit(lambda: triton.runtime.driver.active)
            pool.submit(lambda: triton.runtime.cache.triton_key())
        yield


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


class IndicesVetted(DispatchMode):
    """On a GPU a bad index costs the whole process, so small calls are first made on the CPU, which raises."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if str(op_name(op)).removeprefix("aten::").startswith(_INDEXING):
            tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
            if all(each.numel() <= LARGE for each in tensors):
                copies = tree_map(lambda x: x.to(CPU, copy=True) if isinstance(x, torch.Tensor) else x, (args, kwargs))
                with contextlib.suppress(NotImplementedError):
                    op(*copies[0], **copies[1])
        return op(*args, **kwargs)
