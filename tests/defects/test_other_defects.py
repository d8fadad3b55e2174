"""Defects that need more than a status: the manual's example, reproducers, and the words of an error."""

import pytest
import torch
import torch.nn.functional as F

from examples import keyword_spotter
from layer_tests import check
from layer_tests.options import Options
from layer_tests.reproducer import reproducer
from tests.defects.mended import require_defect
from tests.scripts import run_in_worker

X = torch.linspace(-2, 2, 12).reshape(3, 4)


def only(*arguments, **options):
    (result,) = check(*arguments, **options).results
    return result


def test_the_manuals_example_rests_on_a_real_defect():
    """OpenVINO ignores the `beta` of softplus. Once that is mended, the manual needs another example."""
    require_defect(only(*keyword_spotter.build(), precision="FP32"), "wrong_value")


def test_a_result_that_is_written_into_an_earlier_input(tmp_path):
    first, *more = [(torch.full((2, size), float(size)),) for size in (3, 2, 3, 2, 2, 50, 3)]
    require_defect(result := only(lambda x: x.float(), first, more), "wrong_value")
    assert not result.notes
    script = reproducer(lambda x: x.float(), first, Options(), more_inputs=more)
    assert "did not fail in that way" not in script
    assert "Tensor-likes are not equal" in run_in_worker(script, tmp_path).message


class Stream(torch.nn.Conv1d):
    def __init__(self):
        super().__init__(3, 3, 3)
        self.register_buffer("tail", torch.zeros(3, 2))

    def forward(self, chunk):
        joined = torch.cat([self.tail, chunk], -1)
        self.tail.copy_(joined[..., -2:])
        return super().forward(joined)


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("step", torch.zeros(()))

    def forward(self, x):
        self.step += 1
        return x * self.step


@pytest.mark.parametrize("module", [Stream, Counter])
def test_the_plain_call_freezes_a_buffer_that_its_trace_has_changed(module):
    require_defect(only(module().eval(), (X,)), "wrong_value")


def test_a_model_takes_no_complex_tensor():
    require_defect(only(lambda z: z.real, (torch.complex(X, X),)), "unsupported")


def test_a_model_returns_no_complex_tensor():
    require_defect(only(lambda x: torch.complex(x, -x), (X,)), "unsupported")


def test_an_operation_without_a_rule():
    require_defect(result := only(torch.special.airy_ai, (X,)), "unsupported")
    assert result.message.startswith("OpenVINO has no conversion rule for aten::special_airy_ai.\n")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_max_pool_that_is_scripted_but_not_frozen():
    class Pool(torch.nn.Module):
        def forward(self, x):
            return F.max_pool2d(x, 2)

    require_defect(result := only(torch.jit.script(Pool().eval()), (X[None, None],), modes=["script"]), "unsupported")
    assert result.stage not in ("reference", "capture")


def test_the_operation_that_fails_is_named_and_not_what_takes_its_results():
    require_defect(result := only(lambda x: tuple(x.max(1)), (X > 0,), modes=["export"]), "error")
    assert result.message.startswith("OpenVINO fails at aten.max.dim: Element type of data input must be numeric")
