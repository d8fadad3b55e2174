"""Objects that plain pickling refuses or changes must reach the worker as they are."""

import pytest
import torch

from layer_tests import check
from layer_tests.engine.references import EagerReference
from layer_tests.engine.worker.payload import Payload
from layer_tests.inputs.workload import Workload

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def scaled(x, factor: float = 2.0):
    return x * factor


def by_length(x):
    return x * int(x.shape[0])


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x) + 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.jit.script(scaled),
        lambda: torch.jit.trace(scaled, torch.ones(3)),
        lambda: torch.jit.CompilationUnit("def f(x: Tensor) -> Tensor:\n    return torch.relu(x)\n").f,
    ],
    ids=["scripted", "traced", "compiled_from_text"],
)
def test_a_module_may_call_a_torchscript_function(make):
    check(Calling(make()), (torch.randn(3),), modes=["trace", "script"]).raise_for_status()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_traced_function_is_not_scripted_again():
    traced = torch.jit.trace(by_length, torch.ones(3))
    assert Payload.of(traced).open()(torch.ones(2)).tolist() == [3, 3]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint64, torch.float8_e4m3fn, torch.complex32])
def test_tensors_of_newer_dtypes_travel(dtype):
    tensor = torch.tensor([1.0, 2.0, 4.0]).to(dtype)[1:]
    opened = Payload.of(tensor).open()
    assert opened.dtype == dtype
    assert torch.equal(opened.view(torch.uint8), tensor.view(torch.uint8))


def test_a_parametrised_module_travels():
    module = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 2))
    x = torch.randn(3, 4)
    assert torch.equal(Payload.of(module).open()(x), module(x))


def test_a_digest_tells_code_and_data_but_not_which_call_made_a_class():
    def digest(factor, weight, negate=False):
        class Scale(torch.nn.Module):
            def forward(self, x):
                return x * factor * self.weight

        class Negate(Scale):
            def forward(self, x):
                return -x

        module = (Negate if negate else Scale)()
        module.weight = torch.tensor(weight)
        return Payload.of(module).digest()

    assert digest(2, 1.0) == digest(2, 1.0)
    assert len({digest(2, 1.0), digest(3, 1.0), digest(2, 1.5), digest(2, 1), digest(2, 1.0, negate=True)}) == 5


def test_a_lambda_that_names_torch_ops_or_a_backend():
    aten = torch.ops.aten
    report = check(lambda x: torch.ops.aten.sin(aten.cos(x)) + torch.backends.mkldnn.enabled, (torch.ones(2),))
    assert {"aten::sin", "aten::cos"} <= set(report.results[0].ops)
    assert report.ok


def test_views_of_one_storage_stay_views_whatever_their_kind():
    base = torch.arange(12.0)
    tagged = base[1:]
    tagged.tag = "kept"
    views = [base[3:].view(3, 3).T, base.view(torch.int32), base.expand(2, 12), torch.nn.Parameter(base), tagged]
    views.append(base.view(torch.complex64).conj())
    opened, *others = Payload.of([base, *views]).open()
    for one, other in zip(views, others, strict=True):
        assert (type(one), one.stride(), one.is_conj()) == (type(other), other.stride(), other.is_conj())
        assert torch.equal(one, other)
        assert other.untyped_storage().data_ptr() == opened.untyped_storage().data_ptr() != base.data_ptr()
    assert others[4].tag == "kept"


@pytest.mark.parametrize("called_before", [False, True])
def test_a_model_of_transformers_gives_its_hidden_states_in_the_worker(called_before):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1}
    model = transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**sizes, image_size=8, patch_size=4)).eval()
    inputs = {"pixel_values": torch.ones(1, 3, 8, 8), "output_hidden_states": True}
    if called_before:
        model(**inputs)
    (outputs,) = EagerReference(Workload.of(model, inputs), 60, "later").outputs
    assert [each.place for each in outputs if "hidden_states" in each.place] == [("hidden_states", n) for n in range(3)]
