"""`use_custom_ops()` among threads, and beside other libraries that replace torch's kernels."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from custom_ops import _native, use_custom_ops

PREAMBLE = """
import sys, threading, torch, custom_ops
import torch.nn.functional as F
from custom_ops import _native
device, library = sys.argv[1:]
_native.kernels, _native.DEVICE = _native.import_library(library), device
"""


def run_in_a_new_process(script, device):
    """There the first block is still to come, and a crash is only a failure."""
    done = subprocess.run(
        [sys.executable, "-c", PREAMBLE + script, device, _native.kernels.__file__], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


def test_ten_thousand_blocks_beside_four_busy_threads(device):
    script = """
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

torch.set_num_threads(1)
stop, started = threading.Event(), threading.Barrier(5)

def work(x):
    y = (x.relu() + F.leaky_relu(x, 0.5)).add_(1)
    y[:3] = x[0]
    return torch.cat([y, torch.full_like(x, 2), torch.arange(5.0, device=device), F.gelu(x * 0)])

def busy(x, expected):
    started.wait()
    rounds = 0
    while not stop.is_set():
        assert torch.equal(work(x), expected)
        rounds += 1
    return rounds

inputs = [torch.randn(1000, device=device) for _ in range(4)]
with ThreadPoolExecutor(4) as pool:
    threads = [pool.submit(busy, x, work(x)) for x in inputs]
    started.wait()
    launches = Counter()
    try:
        for _ in range(10_000):
            with custom_ops.use_custom_ops() as used:
                time.sleep(1e-6)  # lets the others run
            launches += used.launches
            time.sleep(0)
    finally:
        stop.set()
rounds = sum(each.result() for each in threads)
assert 0 < launches["relu"] < rounds, "the threads must have run both inside and outside blocks"
"""
    run_in_a_new_process(script, device)


def test_blocks_on_two_threads_count_what_ran_while_each_was_open(device):
    x, turn = torch.randn(8, device=device), threading.Barrier(2, timeout=60)

    def second():
        with use_custom_ops() as used:
            x.relu()
            turn.wait()
            turn.wait()  # the first has closed
            x + x
        return used

    with ThreadPoolExecutor(1) as pool:
        with use_custom_ops() as first:
            torch.celu(x)
            other = pool.submit(second)
            turn.wait()
        turn.wait()
    x.relu()
    assert (first.launches, other.result().launches) == ({"celu": 1, "relu": 1}, {"relu": 1, "add": 1})


def test_no_launch_is_lost_between_threads(device):
    x = torch.randn(8, device=device)
    with use_custom_ops() as used, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [x.relu() for _ in range(500)], range(4)))
    assert used.launches == {"relu": 2000}


@pytest.mark.filterwarnings("ignore")
def test_another_librarys_kernel_holds_outside_a_block_until_it_is_removed(device):
    script = """
x = torch.ones(4, device=device)
other = torch.library.Library("aten", "IMPL")
other.impl("relu", lambda x: x * 7, device.upper(), allow_override=True)
with custom_ops.use_custom_ops():
    assert x.relu().tolist() == [1] * 4
assert x.relu().tolist() == [7] * 4
other._destroy()
assert x.relu().tolist() == [1] * 4
with custom_ops.use_custom_ops() as used:
    x.relu()
assert used.launches == {"relu": 1}
"""
    run_in_a_new_process(script, device)
