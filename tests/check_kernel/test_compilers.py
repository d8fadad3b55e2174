"""The processes that compile Triton's variants ahead of their calls. Any work will do for them."""

import os
import sys
import time

import pytest

from layer_tests.check_kernel.compilers import Compilers
from layer_tests.engine import worker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they are forks")


def two_rounds(folder):
    def work():
        while not (folder / "go").exists():
            time.sleep(0.01)
        (folder / f"by {os.getpid()}").touch()

    compilers = Compilers()
    for _ in range(2):
        compilers.order(7, work)
        compilers.start()
    assert not compilers.of_earlier_rounds and compilers.end_round()
    (folder / "go").touch()
    compilers.wait_for(7)
    done = len(list(folder.glob("by *")))

    compilers.order(8, lambda: 1 / 0)
    compilers.start()
    compilers.wait_for(8)
    return done, compilers.end_round(), compilers.end_round(), compilers.of_earlier_rounds


def test_a_variant_is_compiled_once_in_the_background_and_an_error_is_left_to_its_call(tmp_path):
    assert worker.run(two_rounds, tmp_path, timeout=60).value == (1, True, False, {7, 8})
