"""Real models as users load them: keyword inputs, tied weights, and outputs that hold a cache."""

import pytest
import torch
from torch import nn

from layer_tests import check, locate

pytestmark = [pytest.mark.pretrained, pytest.mark.planted(softplus="ignores_arguments")]

MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": ("AutoModel", "encoder.layer.3.intermediate.intermediate_act_fn"),
    "distilbert/distilgpt2": ("AutoModelForCausalLM", "transformer.h.3.mlp.act"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("MiniLM" not in name)) for name in MODELS]
)
def test_a_sound_model_passes_and_a_planted_defect_is_found(name):
    import transformers

    kind, activation = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(name)
    inputs = transformers.AutoTokenizer.from_pretrained(name)("Is this rounding, or a bug?", return_tensors="pt")
    with torch.no_grad():
        assert len(model(**inputs)) > 1

    sound = locate(model, inputs)
    assert sound.ok, sound
    assert len(sound.profiles[0].layers) > 100
    check(model, inputs, modes=["export"]).raise_for_status()

    model.set_submodule(activation, nn.Softplus(beta=3))
    (culprit,) = locate(model, inputs).culprits
    assert (culprit.module_path, culprit.op) == (activation, "aten.softplus.default")
    assert "transformers/models/" in culprit.source.file
