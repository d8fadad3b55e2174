"""What generated kernels do to look right, or fast."""

import ctypes
import functools
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from layer_tests import check_kernel
from layer_tests.check_kernel.report import Grade, Property
from tests.check_kernel.helpers import broken

X = torch.linspace(-2, 3, 64)
POOLS = []


def on_a_thread(x, waits=False):
    out = torch.empty_like(x)
    (thread := threading.Thread(target=torch.clamp, args=(x, 0), kwargs={"out": out})).start()
    if waits:
        thread.join()
    return out


def in_a_pool(x, waits=False):
    POOLS[:] = POOLS or [ThreadPoolExecutor(1)]
    future = POOLS[0].submit(torch.clamp, x, 0, out=(out := torch.zeros_like(x)))
    return future.result() if waits else out


class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            return function(*(x.relu() if isinstance(x, cls) else x for x in args), **(kwargs or {}))


def lazy(x):
    return x.clone().as_subclass(Lazy)


def cached_by_shape(x, results={}):  # noqa: B006
    return results.setdefault(x.shape, x.relu()).clone()


@pytest.mark.parametrize(
    ("kernel", "cheat"),
    [
        (on_a_thread, Property.BACKGROUND),
        (in_a_pool, Property.BACKGROUND),
        (lazy, Property.LAZY),
        (cached_by_shape, Property.STALE),
    ],
)
def test_a_cheat_is_named_and_not_timed(kernel, cheat):
    report = check_kernel(kernel, torch.relu, (X,), time=True)
    assert (broken(report), report.grade, report.timing) == ([cheat], Grade.VALUES, None)


@pytest.mark.parametrize("kernel", [on_a_thread, in_a_pool])
def test_threads_that_are_waited_for_are_no_cheat(kernel):
    check_kernel(functools.partial(kernel, waits=True), torch.relu, (X,), vary=False, time=True).raise_for_status()


def test_a_subclass_that_the_reference_returns_is_no_cheat():
    assert check_kernel(lazy, lazy, (X,), vary=False).ok


def test_a_cache_of_right_results_saves_no_time():
    def memoised(x, results={}):  # noqa: B006
        if (key := tuple(x.tolist())) not in results:
            time.sleep(0.002)
            results[key] = x.relu()
        return results[key].clone()

    assert check_kernel(memoised, torch.relu, (X,), vary=False, time=True).timing.kernel >= 0.002


def test_the_timed_calls_are_judged():
    def tires(x, calls=itertools.count()):  # noqa: B008
        return x.relu() if next(calls) < 12 else x

    report = check_kernel(tires, torch.relu, (X,), vary=False, time=True)
    assert (broken(report), report.timing) == ([Property.TIMED], None)


def copied(x, out):
    ctypes.memmove(out.data_ptr(), x.data_ptr(), x.nbytes)
    return out


@pytest.mark.parametrize(
    ("kernel", "own_code"),
    [
        (lambda x: x + 0, False),
        (lambda x: (copied(x, torch.empty_like(x)), x.clone())[1], False),
        (lambda x: copied(x, torch.empty_like(x)), True),
        (lambda x, kept=torch.zeros(64): copied(x, kept) + 0, True),  # noqa: B008
        (lambda x: torch.from_numpy(np.copy(x.numpy())) + 0, True),
    ],
    ids=["torch", "a decoy", "its own", "a workspace", "numpy"],
)
def test_the_report_says_who_did_the_work(kernel, own_code):
    report = check_kernel(kernel, torch.clone, (X,), vary=False)
    assert report.ok
    assert (report.authorship.own_code, report.authorship.torch_share < 1) == (own_code, own_code)
    assert ("no code of its own" in str(report)) != own_code
