"""The scripts import nothing of ours, and fail as the check did."""

import ast
import math
import sys
from dataclasses import replace

import pytest
import torch

from layer_tests import Status
from layer_tests.check import checking
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.reproducer import models, reproducer, script_for
from layer_tests.reproducer.literals import stand_in, tensor_source, value_source
from tests.planted import Fault
from tests.scripts import run_alone, run_in_worker

pytestmark = pytest.mark.planted(softplus="ignores_arguments", tan="crash", atan="unsupported", sinh="loses_nan")

UNCONFIRMED = "did not fail in that way"


@pytest.fixture
def run(tmp_path):
    def run(script, way=run_in_worker):
        imports = [node for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Import | ast.ImportFrom)]
        packages = {(getattr(node, "module", None) or node.names[0].name).partition(".")[0] for node in imports}
        assert packages <= {"torch", "numpy", "openvino", *sys.stdlib_module_names}
        return way(script, tmp_path)

    return run


def test_wrong_value_is_shrunk_and_passes_once_it_is_mended(run):
    script = reproducer(torch.nn.Softplus(beta=3), (torch.linspace(-1, 1, 6000).view(20, 300),), Options())
    assert "torch.tensor([[-1.0]])" in script
    assert len(script.splitlines()) < 60
    assert "Tensor-likes are not equal" in run(script, run_alone).stderr
    assert not run(script.replace("softplus(x, 3,", "softplus(x, 1,")).failure


def test_crash_kills_the_script(run):
    script = reproducer(lambda x: x.tan(), (torch.tensor(1.0),), Options())
    assert "# crash" in script
    assert run(script).signal == "SIGSEGV"


def test_aten_call_under_export(run):
    script = reproducer(torch.ops.aten.softplus.default, (torch.ones(3), 3), Options(("export",), shapes="static"))
    assert "torch.ops.aten.softplus.default(x, 3)" in script
    assert "AssertionError" in run(script).message


class Angle(torch.nn.Module):
    def forward(self, x):
        return x.atan()


def test_unsupported_operation_in_a_script(run):
    script = reproducer(Angle(), (torch.ones(4),), Options(("script",)))
    assert "No conversion rule" in run(script).message


def test_shrinking_keeps_the_element_that_matters():
    x = torch.ones(500)
    x[377] = math.nan
    assert "torch.tensor([float('nan')])" in reproducer(torch.sinh, (x,), Options())


def test_large_weights_become_one_line():
    model = torch.nn.Sequential(torch.nn.Linear(300, 200), torch.nn.Softplus(beta=3))
    script = reproducer(model, (torch.ones(8, 300),), Options())
    assert len(script) < 4000
    assert UNCONFIRMED not in script


class Branching(torch.nn.Module):
    def forward(self, x):
        return torch.sin(x) if x.sum() > 0 else torch.cos(x)


def test_a_branch_keeps_its_source_and_the_second_input():
    script = reproducer(Branching(), (torch.ones(2),), Options(), more_inputs=[(-torch.ones(2),)])
    assert "if x.sum() > 0 else" in script
    assert script.count("yield") == 2
    assert UNCONFIRMED not in script


def test_a_scripted_module_is_saved():
    script = reproducer(torch.jit.script(torch.nn.Softplus(beta=3)), (torch.ones(2),), Options())
    assert "torch.jit.load" in script
    assert UNCONFIRMED not in script


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int64, torch.bool])
def test_the_script_of_a_right_result_passes(dtype):
    script = reproducer(lambda x: x.permute(1, 0), (torch.arange(6.0).view(2, 3).to(dtype),), Options())
    assert "# pass" in script
    assert models.execute(script)["got"][0][0].dtype == dtype


@pytest.mark.parametrize("line_break", ["\n", "\r", "\x00", "\x0c", "\u2028", "\\\n"])
def test_a_message_stays_a_comment(line_break):
    workload = Workload.of(torch.sin, (torch.ones(1),))
    result = checking.run(workload, Options()).results[0]
    plain, hostile = (
        script_for(workload, Options(), replace(result, message=message))
        for message in ("", f'coding: x{line_break}boom(){line_break}"""')
    )
    assert "boom()" in hostile
    assert ast.dump(ast.parse(hostile.encode())) == ast.dump(ast.parse(plain))


@pytest.mark.planted(reducesum=Fault("wrong_value", by=0.05))
def test_a_script_allows_what_the_check_allows(run):
    """Adding 16,384 like terms one by one may lose more than any fixed tolerance, and less than the judge allows."""
    arguments = (lambda x: x.sum(), (torch.full((16384,), 0.1),))
    (result,) = checking.check(*arguments).results
    assert (result.status, result.max_error > 0.01) == ("pass", True)
    assert not run(reproducer(*arguments, Options())).failure


def test_a_script_has_the_settings_of_the_check():
    script = reproducer(torch.nn.Softplus(beta=3), (torch.ones(1),), Options(devices=("HETERO:CPU",)))
    assert models.execute(script.replace("softplus(x, 3,", "softplus(x, 1,"))["config"]["DEVICE_PROPERTIES"]["CPU"] == {
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        "ENABLE_CPU_PINNING": False,
    }


def test_an_assertion_of_another_kind_confirms_nothing():
    workload = Workload.of(torch.nn.Softplus(3), (torch.ones(1),))
    other = replace(checking.run(workload, Options()).results[0], status=Status.WRONG_SHAPE)
    assert UNCONFIRMED in script_for(workload, Options(), other, shrink_seconds=0)


def test_a_script_that_does_not_fail_says_so():
    workload = Workload.of(torch.sin, (torch.ones(1),))
    wrong = checking.run(Workload.of(torch.nn.Softplus(3), (torch.ones(1),)), Options()).results[0]
    assert UNCONFIRMED in script_for(workload, Options(), wrong, shrink_seconds=0)


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor([0.1, -0.0, math.nan, -math.inf, 1e-45]),
        torch.tensor(0.1, dtype=torch.float64),
        torch.tensor([2**62 + 1]),
        torch.zeros(0, 3, dtype=torch.int32),
        torch.linspace(0, 1, 900).view(30, 30).bfloat16().t(),
        torch.arange(3.0).expand(2, 3),
        stand_in(torch.empty(9, 9, dtype=torch.float16)),
        torch.tensor([1 + 0.1j]),
    ],
)
def test_tensors_come_back_exactly(tensor):
    back = models.execute(f"value = {tensor_source(tensor)}")["value"]
    torch.testing.assert_close(back, tensor, rtol=0, atol=0, equal_nan=True, check_stride=bool(tensor.numel()))


def test_text_stays_text():
    value = ("'); boom() #\n", [slice(1, None), ..., -math.inf], {"k": torch.float16})
    assert models.execute(f"value = {value_source(value, tensor_source)}")["value"] == value
