"""Whole pytest runs of files in upstream's manner, in a folder of their own."""

import json
import re

import pytest

# A run in this process forgets what it has imported, while the worker remembers it.
import layer_tests.upstream.runner  # noqa: F401
import pytorch_layer_test_class  # noqa: F401

HEAD = """
import os, random, signal
import numpy as np, pytest, torch
from pytorch_layer_test_class import PytorchLayerTest

class Celu(torch.nn.Module):
    def forward(self, x):
        return torch.celu(x, 2.0)

class Base(PytorchLayerTest):
    def _prepare_input(self):
        return (self.random.randn(4, 5),)
"""
CONFTEST = """
import inspect
from pytorch_layer_test_class import get_params

def pytest_generate_tests(metafunc):
    metafunc.parametrize(list(inspect.signature(get_params).parameters), get_params())
"""
CELU = """
class TestCelu(Base):
    @pytest.mark.nightly
    @pytest.mark.precommit
    @pytest.mark.precommit_torch_export
    @pytest.mark.precommit_fx_backend
    @pytest.mark.precommit_ts_backend
    def test_celu(self, ie_device, precision, ir_version):
        assert ir_version == 11
        self._test(Celu(), None, "aten::celu", ie_device, precision, ir_version)
"""
SUSPECT = """
class Off(torch.nn.Module):
    def forward(self, x):
        return x * (-1e-6 if torch.jit.is_scripting() else 1e-6)

class TestOff(Base):
    def test_off(self, ie_device, precision, ir_version):
        self._test(Off(), None, ie_device, precision, ir_version)
"""
FAULTS = """
class Endless(torch.nn.Module):
    def forward(self, x):
        while bool(x.sum() < 100):
            x = x.sin()
        return x

class Hanging(Base):
    def convert_directly_via_frontend(self, model, *rest):
        scripted, _ = super().convert_directly_via_frontend(model, *rest)
        return scripted, super().convert_directly_via_frontend(Endless(), *rest)[1]

class Faulty(Base):
    def convert_directly_via_frontend(self, *arguments):
        with open("attempts", "a") as file:
            print(self.fault, file=file)
        if self.fault == "raise":
            raise RuntimeError("now and then")
        os.kill(os.getpid(), signal.SIGSEGV)

def test_before():
    Base()._test(Celu(), None, "CPU", "FP32", 11)

@pytest.mark.parametrize("fault", [
    "crash", "raise",
    pytest.param("expected crash", marks=pytest.mark.xfail(strict=True)),
])
def test_fault(fault):
    test = Faulty()
    test.fault = fault
    test._test(Celu(), None, "CPU", "FP32", 11)

@pytest.mark.parametrize("_", [0, pytest.param(1, marks=pytest.mark.xfail(strict=True))])
def test_hang(_):
    Hanging()._test(Celu(), None, "CPU", "FP32", 11, infer_timeout=0.5)

def test_after():
    Base()._test(Celu(), None, "CPU", "FP32", 11)
"""
DRAWS = """
def draw():
    return [random.random(), np.random.rand(), torch.rand(1).item()]

@pytest.mark.parametrize("collected", [str(draw()), str(draw())])
def test_draw(collected, request):
    with open(f"{request.node.callspec.indices['collected']}.json", "w") as file:
        __import__("json").dump([collected, draw()], file)
"""


def test_with_upstreams_conftest(pytester, monkeypatch):
    monkeypatch.setenv("TEST_DEVICE", "CPU")
    monkeypatch.setenv("TEST_PRECISION", "FP32;FP16")
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile(test_celu=HEAD + CELU + SUSPECT)
    run = pytester.runpytest_subprocess("-v", "--strict-markers", "-k", "celu and not (off and FP16)")
    run.assert_outcomes(passed=3)
    run.stdout.fnmatch_lines(["*test_celu?CPU-FP32? PASSED*", "*test_celu?CPU-FP16? PASSED*"])
    run.stdout.fnmatch_lines(["*= 1 suspect =*", "suspect test_celu.py::TestOff::test_off?CPU-FP32?", "*wrong_value*"])


def test_the_full_judge_without_a_conftest(pytester, run_pytest):
    pytester.makepyfile(test_celu=HEAD + CELU + SUSPECT)
    run = run_pytest("--layer-judge=full", "--layer-seed=3", "--layer-results=results.jsonl")
    run.assert_outcomes(passed=1, failed=1)
    run.stdout.fnmatch_lines(
        ["*20 of 20 elements differ*", "*rerun: pytest *test_off* --layer-judge=full --layer-seed=3"]
    )
    records = map(json.loads, (pytester.path / "results.jsonl").read_text().splitlines())
    assert [record["status"] for record in records if "status" in record] == ["pass", "wrong_value"]


def test_a_fault_fails_one_test_and_is_not_retried(pytester, run_pytest):
    pytester.makepyfile(test_faults=HEAD + FAULTS)
    run = run_pytest()
    run.assert_outcomes(passed=2, failed=3, xfailed=2)
    run.stdout.fnmatch_lines(["*crash: script on CPU*", "*died of SIGSEGV*", "E*RuntimeError: now and then"])
    run.stdout.fnmatch_lines(["*hang: script on CPU*, in infer", "*No answer within 0.5 s*"])
    assert (pytester.path / "attempts").read_text().splitlines() == ["crash", "raise", "expected crash"]


def test_seeds_come_from_the_id(pytester):
    import torch  # noqa: F401  An import that a run in this process made would be undone, and torch's cannot be.

    pytester.makepyfile(test_draws=HEAD + DRAWS)

    def drawn(*arguments, tests=2):
        pytester.runpytest_inprocess(*arguments).assert_outcomes(passed=tests)
        return [json.loads(path.read_text()) for path in sorted(pytester.path.glob("?.json"))]

    first = drawn()
    assert not set(first[0][1]) & set(first[1][1])
    assert drawn(f"test_draws.py::test_draw[{first[1][0]}]", tests=1) == first
    varied = drawn("--layer-seed=1")
    assert varied[0][0] != first[0][0]
    assert not set(varied[0][1]) & set(first[0][1])


def test_xdist_workers_collect_the_same_ids(pytester):
    pytester.makepyfile(test_draws=HEAD + DRAWS)
    pytester.runpytest_subprocess("-n", "2").assert_outcomes(passed=2)


def test_other_tests_keep_their_random_state(pytester):
    pytester.makepyfile(
        test_a="""
        import random, numpy as np, torch
        def test_seed():
            random.seed(5), np.random.seed(5), torch.manual_seed(5)
        """,
        test_b=HEAD + DRAWS,
        test_c="""
        import random, numpy as np, torch
        def test_draw():
            assert random.random() == random.Random(5).random()
            assert np.random.rand() == np.random.RandomState(5).rand()
            assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(5))
        """,
    )
    import torch  # noqa: F401

    pytester.runpytest_inprocess().assert_outcomes(passed=4)


@pytest.mark.gpu
@pytest.mark.parametrize("conftest", ["", CONFTEST], ids=["alone", "with_conftest"])
def test_on_cuda(pytester, monkeypatch, conftest):
    monkeypatch.setenv("TEST_DEVICE", "CUDA")
    pytester.makeconftest(conftest)
    pytester.makepyfile(test_celu=HEAD + CELU + SUSPECT)
    run = pytester.runpytest_subprocess("-rs")
    run.assert_outcomes(passed=1, skipped=1)
    assert re.search(r"Kernel launches: .*\b1 celu", run.stdout.str())
    run.stdout.fnmatch_lines(["*None of our kernels ran*"])


@pytest.mark.gpu
@pytest.mark.usefixtures("spoiled_kernels")
def test_a_spoiled_kernel_is_caught(pytester, monkeypatch):
    monkeypatch.setenv("TEST_DEVICE", "CPU;CUDA")
    pytester.makepyfile(test_celu=HEAD + CELU)
    run = pytester.runpytest_subprocess()
    run.assert_outcomes(passed=1, failed=1)
    run.stdout.fnmatch_lines(["*wrong_value: custom_ops on CUDA*"])
