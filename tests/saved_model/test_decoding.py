"""Stateful language models, as optimum-intel writes them."""

import json
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
import torch

from examples.saved_models.networks import (
    change,
    fade_the_cache,
    node,
    restart_positions,
    saved,
    scales_of,
    stop_counting_at_eight,
)
from layer_tests import check, locate
from layer_tests.cli import main

pytestmark = pytest.mark.pretrained
PROMPT = {"input_ids": torch.tensor([[5, 77, 13, 201, 9]])}
PADDED = {
    "input_ids": torch.tensor([[0, 0, 44, 3], [8, 17, 99, 120]]),
    "attention_mask": torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, with_optimum):
    done = with_optimum(
        Path(__file__).with_name("export_with_optimum.py"), folder := tmp_path_factory.mktemp("optimum")
    )
    assert done.returncode == 0, done.stderr
    return folder


def module_of(folder, name="llama"):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder / name)


def read(folder, name):
    return ov.Core().read_model(folder / name / "openvino_model.xml")


@pytest.mark.parametrize(
    ("name", "weights"), [("llama", "fp32"), ("llama", "fp16"), ("llama", "int8"), ("gpt2", "int8")]
)
def test_a_sound_model_passes_each_prompt_from_a_fresh_state(folder, tmp_path, name, weights):
    ir = saved(read(folder, f"{name}-fp32"), tmp_path) if weights == "fp16" else folder / f"{name}-{weights}"
    unpadded = PROMPT | {"attention_mask": torch.ones(1, 5, dtype=torch.int64)}
    (result,) = check(module_of(folder, name), unpadded, [PADDED], ir=ir, decode=6, precision="FP32").results
    assert (result.status, result.notes) == ("pass", ()), str(result)
    assert (result.decoding.first_wrong, result.decoding.tokens) == (None, 3 * 7)
    assert result.settings["KV_CACHE_PRECISION"] == "f32"
    low, high = {"fp32": (0, 1e-5), "fp16": (1e-5, 1e-2), "int8": (1e-3, 0.1)}[weights]
    assert low < result.loss < high


@pytest.mark.parametrize(
    ("ir", "spoil", "step", "layer"),
    [
        ("llama-fp32", restart_positions, 1, "model.rotary_emb"),
        ("llama-int8", stop_counting_at_eight, 5, "model.rotary_emb"),
        ("llama-int8", fade_the_cache, 1, "model.layers.1.self_attn"),
        ("gpt2-fp32", restart_positions, 1, "transformer.wpe"),
    ],
)
def test_a_spoiled_state_is_found_at_its_step(folder, ir, spoil, step, layer):
    spoil(model := read(folder, ir))
    findings = locate(module_of(folder, ir.partition("-")[0]), PROMPT, ir=model, decode=6)
    (result,) = findings.report.results
    assert (result.status, result.decoding.first_wrong) == ("wrong_value", step)
    assert f"is step {step}" in result.message
    assert findings.first.module_path == layer, str(findings)


def test_no_layer_is_blamed_for_a_cache_that_the_module_lacks(folder):
    class Uncached(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = module_of(folder)

        def forward(self, input_ids):
            return self.inner(input_ids).logits

    restart_positions(model := read(folder, "llama-fp32"))
    findings = locate(Uncached(), PROMPT, ir=model, decode=2)
    assert (findings.ok, findings.first) == (False, None)
    assert "no key-value cache" in str(findings)


def test_layers_are_blamed_or_ranked(folder):
    module, model = module_of(folder), read(folder, "llama-int8")
    findings = locate(module, PROMPT, ir=model, decode=2)
    assert findings.ok
    assert {layer.module_path for layer in findings.rankings[0].layers} >= {"lm_head", "model.layers.1.mlp.up_proj"}
    change(scales_of(node(model, "layers.1.mlp.up_proj/", "MatMul")), lambda scales: scales * 1.05)
    assert locate(module, PROMPT, ir=model, decode=2).first.module_path == "model.layers.1.mlp.up_proj"


def test_what_users_get_by_default_is_a_loss_and_no_defect(folder):
    (result,) = check(module_of(folder), PROMPT, ir=folder / "llama-fp32", decode=6, precision="DEFAULT").results
    # It is u8 or f16, depending on the CPU.
    plain = ov.Core().compile_model(read(folder, "llama-fp32"), "CPU").get_property("KV_CACHE_PRECISION")
    assert (result.status, result.compression) == ("pass", (f"a KV cache in {plain.get_type_name()}",))
    assert result.loss > 1e-4
    fade_the_cache(model := read(folder, "llama-fp32"))
    assert not check(module_of(folder), PROMPT, ir=model, decode=6, precision="DEFAULT").ok


def test_the_loss_in_16_bits_is_traced_through_a_state(folder):
    findings = locate(module_of(folder), PROMPT, ir=folder / "llama-fp32", decode=2, precision="BF16")
    assert ([each.precision for each in findings.profiles], findings.notes) == (["BF16"], ())


def test_a_folder_is_stepped_without_being_asked(folder):
    (result,) = check(module_of(folder), PROMPT, ir=folder / "llama-fp32", precision="FP32").results
    assert (result.status, result.decoding.steps) == ("pass", 8)


def test_inputs_that_step_a_folders_model_themselves_are_not_taken_for_prompts(folder):
    own = {"attention_mask": torch.ones(1, 5).long(), "position_ids": torch.arange(5)[None]}
    inputs = PROMPT | own | {"beam_idx": torch.zeros(1, dtype=torch.int32), "use_cache": False}
    (result,) = check(module_of(folder), inputs, ir=folder / "llama-fp32", precision="FP32").results
    assert (result.status, result.decoding) == ("pass", None), str(result)


def test_one_call_is_never_a_plain_pass(folder):
    (result,) = check(module_of(folder), PROMPT, ir=folder / "llama-fp32" / "openvino_model.xml").results
    assert result.status == "error"
    assert "missing: attention_mask, position_ids, beam_idx" in result.message
    (result,) = check(module_of(folder), PROMPT, ir=folder / "llama-fp32", decode=0).results
    assert result.status == "pass"
    assert "has state" in result.notes[0]


def test_a_folder_of_prompts(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = f"def build():\n    return transformers.AutoModelForCausalLM.from_pretrained({str(folder / 'llama')!r})"
    Path("lm.py").write_text(f"import transformers\n{source}")
    Path("prompts").mkdir()
    for length in (2, 7, 3):
        np.savez(f"prompts/{length}.npz", input_ids=np.arange(10, 10 + length)[None])
    stop_counting_at_eight(model := read(folder, "llama-int8"))
    ov.save_model(model, "spoiled.xml", compress_to_fp16=False)
    for ir, code in ((folder / "llama-int8", 0), ("spoiled.xml", 1)):
        assert main(f"compare lm.py --inputs prompts --decode 4 --json o.json --ir {ir}".split()) == code
        (result,) = json.loads(Path("o.json").read_text())["results"]
        assert [row["name"] for row in result["inputs"] if row["status"] != "pass"] == ["prompts/7.npz"] * code
    assert result["decoding"]["first_wrong"] == 3
