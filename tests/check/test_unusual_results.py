"""Results in sets, views and objects, and results that are written into an input."""

import pytest
import torch
import torch.nn.functional as F

from layer_tests import check

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.planted(softplus="ignores_arguments")]

HOLDERS = {
    "values": lambda a, b: {"a": a, "b": b}.values(),
    "items": lambda a, b: {"a": a, "b": b}.items(),
    "set": lambda a, b: {a, b, a * 2, a - 1},
    "frozenset": lambda a, b: frozenset([(a, b), a.sum()]),
    "distribution": lambda a, b: torch.distributions.Normal(a, b, validate_args=False),
}


@pytest.mark.parametrize("mode", ["trace", "export"])
@pytest.mark.parametrize("name", HOLDERS)
def test_a_held_tensor_is_judged(name, mode):
    x = torch.randn(4, 8)
    (sound,) = check(lambda x: HOLDERS[name](x.tanh(), F.softplus(x)), (x,), modes=[mode]).results
    assert sound.status == "pass" and not sound.notes, str(sound)
    (wrong,) = check(lambda x: HOLDERS[name](x.tanh(), F.softplus(x, beta=3)), (x,)).results
    assert wrong.status == "wrong_value"


@pytest.mark.parametrize("name", ["Mistral", "Gemma3Text"])
def test_the_length_in_a_sliding_cache_is_no_output(name):
    import transformers

    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
    }
    config = getattr(transformers, f"{name}Config")(vocab_size=128, num_hidden_layers=1, sliding_window=32, **sizes)
    model = getattr(transformers, f"{name}Model")(config).eval()
    check(model, {"input_ids": torch.randint(3, 128, (2, 9))}).raise_for_status()


def test_a_scalar_tensor_in_an_object_is_still_judged():
    class Loss:
        def __init__(self, x):
            self.count, self.value = x.shape[0], F.softplus(x, beta=3).mean()

    assert check(lambda x: Loss(x), (torch.randn(4, 8),)).results[0].status == "wrong_value"


@pytest.mark.parametrize(
    ("forward", "noted"),
    [
        (lambda x, state: state["sum"].add_(x).sum(), True),
        (lambda x, state: state["sum"][0].copy_(x[0]) * 2, True),
        (lambda x, state: state["sum"].add_(x), False),
        (lambda x, state: state["sum"].clone().add_(x).sum(), False),
        (lambda x, state: state["sum"].clamp_(-100, 100).sum() + x, False),
    ],
)
def test_a_write_into_an_input_is_noted_unless_it_is_returned_or_changes_nothing(forward, noted):
    (result,) = check(forward, (torch.randn(4, 8), {"sum": torch.randn(4, 8)})).results
    assert result.status == "pass", str(result)
    assert ["writes into its input state['sum']" in note for note in result.notes] == [True] * noted
