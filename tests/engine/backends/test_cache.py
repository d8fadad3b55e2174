"""The worker keeps the compiled model of an identical graph for every caller, and of no other graph."""

import numpy as np
import pytest
import torch
from torch import nn

from layer_tests import check
from layer_tests.engine import planning, worker
from layer_tests.engine.backends import cache, openvino
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.job import Job, execute
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options

X = torch.linspace(-2, 2, 6).reshape(2, 3)


def scaling(factor=2.0, alpha=1.0):
    weight = torch.full((3,), factor)
    return lambda x: nn.functional.elu(x * weight, alpha)


def reused(module=None, x=X, **options):
    (result,) = check(module or scaling(), (x,), **options).results
    assert result.status == "pass", str(result)
    return "compile" in result.reused


@pytest.fixture(autouse=True)
def _empty_cache():
    worker.shared.restart()


def test_the_key_covers_what_can_change_a_result():
    assert (reused(), reused(x=X + 1)) == (False, True)
    assert not reused(scaling(factor=np.nextafter(np.float32(2), np.float32(3)).item()))
    assert not reused(scaling(alpha=1.0000002))
    assert not reused(x=X.double())
    assert not reused(x=X[:1])
    assert not reused(shapes="static")
    assert not reused(devices=["HETERO:CPU"])
    (job,) = planning.jobs(Workload.of(scaling(), X), Options())
    configured = OpenVino("CPU", config={"DYNAMIC_QUANTIZATION_GROUP_SIZE": "32"})
    assert execute(Job(job.payload, job.capture, configured, job.reference)).result.reused == ()


@pytest.mark.parametrize(
    "module", [lambda x: torch.rand_like(x), nn.Linear(3, 100_000).eval()], ids=["random", "large"]
)
def test_what_is_never_kept(module):
    assert (reused(module), reused(module)) == (False, False)


def spoil_the_kept_models():
    """In the worker: every kept model becomes the first."""
    entries = openvino.compiled_models.entries
    for key in list(entries):
        entries[key] = entries[next(iter(entries))]


def test_a_failure_on_a_kept_model_is_decided_without_it():
    assert (reused(scaling(7.0)), reused()) == (False, False)
    assert not worker.run(spoil_the_kept_models, timeout=60).failure
    (result,) = check(scaling(), (X,)).results
    assert (result.status, result.reused) == ("pass", ())
    assert "This result is a new one's" in result.notes[0]


@pytest.mark.parametrize("mode", ["trace", "export"])
def test_a_module_is_captured_once_for_all_devices(mode, tmp_path):
    def counted(x):
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            with (tmp_path / "captures").open("a") as file:
                file.write("x")
        return x.tanh()

    report = check(counted, (X,), modes=[mode], devices=["CPU", "AUTO:CPU", "HETERO:CPU"], other_inputs=False)
    assert (report.ok, len(report.pairs), (tmp_path / "captures").read_text()) == (True, 3, "x")


@pytest.mark.parametrize(("sizes", "kept"), [([1] * 5, [2, 3, 4]), ([60, 30, 30], [1, 2]), ([10, 101], [1])])
def test_memory_is_bounded(sizes, kept):
    entries = cache.Cache(max_entries=3, max_bytes=100)
    keys = [cache.Key(bytes([number]), size) for number, size in enumerate(sizes)]
    for number, key in enumerate(keys):
        entries.put(key, number)
    assert [number for number in map(entries.take, keys) if number is not None] == kept
