"""What optimum-intel exports, in one command."""

import json
import shutil

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
import torch

import layer_tests
from layer_tests.cli import main

pytestmark = [pytest.mark.pretrained, pytest.mark.filterwarnings("ignore")]
slow = pytest.mark.slow
TEXT = {"input_ids": torch.tensor([[5, 9, 33, 70, 2], [8, 41, 2, 0, 0]]), "attention_mask": torch.ones(2, 5).long()}
TEXT["attention_mask"][1, 3:] = 0
OF_LLAVA = ["vision_embeddings", "text_embeddings", "language_model", "whole"]
OF_DIFFUSION = ["text_encoder", "unet", "vae_decoder", "vae_encoder", "whole"]


@pytest.fixture
def t5(exported):
    from transformers import T5ForConditionalGeneration

    return T5ForConditionalGeneration.from_pretrained(exported("t5")[0])


@pytest.fixture
def command(tmp_path):
    """Its exit code and its JSON."""

    def run(*arguments):
        code = main([*map(str, arguments), "--json", str(tmp_path / "o.json")])
        return code, json.loads((tmp_path / "o.json").read_text())

    return run


def spoiled(source, target, file, layer):
    """The weight of this layer is 1.5 times too large, in whatever format it is stored."""
    shutil.copytree(source, target)
    model = ov.Core().read_model(source / file)
    kinds = ("MatMul", "Convolution", "Gather")
    (node,) = (e for e in model.get_ops() if f"{layer}/" in e.get_friendly_name() and e.get_type_name() in kinds)
    weight = node.input_value(int(node.get_type_name() != "Gather")).get_node()
    while weight.get_type_name() != "Constant":
        weight = weight.input_value(int(weight.get_type_name() == "Multiply")).get_node()
    wrong = ops.constant((weight.data * 1.5).astype(weight.data.dtype), name=weight.get_friendly_name())
    for port in weight.output(0).get_target_inputs():
        port.replace_source_output(wrong.output(0))
    ov.save_model(model, target / file, compress_to_fp16=False)
    return target


def test_whisper_passes_in_one_command_on_a_sound_file(exported, command, tmp_path):
    import soundfile

    model, ir = exported("whisper")
    soundfile.write(sound := tmp_path / "speech.wav", np.random.default_rng(0).normal(0, 0.1, (22050, 2)), 44100)
    code, data = command("compare", model, "--ir", ir, "--inputs", sound, "--decode", 3)
    assert (code, [each["part"] for each in data["results"]]) == (0, ["encoder", "decoder", "whole"])
    assert data["results"][1]["decoding"]["tokens"] == 4


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("trocr", ["encoder", "decoder", "decoder_with_past", "whole"]),
        ("stable_diffusion", OF_DIFFUSION),
        pytest.param("stable_diffusion-int8", OF_DIFFUSION, marks=slow),
        pytest.param("stable_diffusion_xl", ["text_encoder", "text_encoder_2", *OF_DIFFUSION[1:]], marks=slow),
        pytest.param("llava-int8", OF_LLAVA, marks=slow),
    ],
)
def test_each_part_passes_on_made_up_inputs(exported, command, capsys, name, parts):
    model, ir = exported(name)
    code, data = command("compare", model, "--ir", ir, "--decode", 2)
    assert (code, [each["part"] for each in data["results"]]) == (0, parts), data["verdict"]
    assert all(each["loss"] < 0.1 for each in data["results"])


def test_a_vision_language_model_and_its_tokenizer_pass_under_optimums_own_pins(exported, with_optimum, tmp_path):
    from PIL import Image

    model, ir = exported("llava")
    Image.effect_noise((50, 40), 60).save(image := tmp_path / "cat.jpg")
    (text := tmp_path / "questions.txt").write_text("What is this?\nWie heißt das?\n", encoding="utf-8")
    arguments = [model, "--ir", ir, "--inputs", image, "--inputs", text, "--json", tmp_path / "o.json"]
    done = with_optimum("-m", "layer_tests", "compare", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "o.json").read_text())["results"]
    assert [each["part"] for each in results] == [*OF_LLAVA, "tokenizer", "detokenizer"]
    assert {row["name"] for row in results[0]["inputs"]} == {f"{text}:{line} with {image}" for line in (1, 2)}


@slow
def test_a_model_whose_ir_takes_what_is_made_on_the_way(exported):
    from transformers import Idefics3ForConditionalGeneration

    folder, ir = exported("idefics3")
    inputs = {"input_ids": torch.tensor([[5, 3, 3, 3, 3, 9, 8]]), "pixel_values": torch.randn(1, 1, 3, 32, 32)}
    report = layer_tests.check(Idefics3ForConditionalGeneration.from_pretrained(folder), inputs, ir=ir, decode=2)
    assert (report.ok, [each.part for each in report.results]) == (True, OF_LLAVA), report


@slow
def test_another_tokenizers_ir_fails(exported, with_optimum, tmp_path):
    model, ir = exported("llama")
    shutil.copytree(ir, tmp_path / "mixed")
    for suffix in ("xml", "bin"):
        shutil.copy(exported("llava")[1] / f"openvino_tokenizer.{suffix}", tmp_path / "mixed")
    done = with_optimum("-m", "layer_tests", "compare", model, "--ir", tmp_path / "mixed")
    assert (done.returncode, "the Hugging Face tokenizer gives [" in done.stdout) == (1, True), done.stdout


@pytest.mark.parametrize(
    ("part", "layer"),
    [("encoder", "block.1.layer.1.DenseReluDense.wo"), ("decoder", "block.0.layer.1.EncDecAttention.v")],
)
def test_a_spoiled_weight_is_named_with_its_part_and_its_path_in_the_whole_model(t5, exported, tmp_path, part, layer):
    ir = spoiled(exported("t5")[1], tmp_path / "bad", f"openvino_{part}_model.xml", layer)
    findings = layer_tests.locate(t5, TEXT, ir=ir, decode=2, precision="FP32")
    assert {each.part: each.status.failed for each in findings.report.results if each.part} == {
        each: each == part for each in ("encoder", "decoder")
    }
    assert (findings.first.module_path, list(findings.first.seen)) == (f"{part}.{layer}", [f"{part} on CPU"])


LANGUAGE, VISION = "openvino_language_model.xml", "openvino_vision_embeddings_model.xml"
WITH_PAST = "openvino_decoder_with_past_model.xml"


@pytest.mark.parametrize(
    ("name", "file", "part", "path"),
    [
        pytest.param("trocr", WITH_PAST, "decoder_with_past", "decoder.model.decoder.layers.1.fc1", marks=slow),
        ("llava", LANGUAGE, "language_model", "model.language_model.layers.1.mlp.up_proj"),
        pytest.param("llava", VISION, "vision_embeddings", "model.multi_modal_projector.linear_1", marks=slow),
        pytest.param("llava-int8", LANGUAGE, "language_model", "model.language_model.layers.0.mlp.up_proj", marks=slow),
        pytest.param(
            "stable_diffusion", "unet/openvino_model.xml", "unet", "unet.mid_block.resnets.0.conv2", marks=slow
        ),
        pytest.param(
            "stable_diffusion-int8",
            "vae_decoder/openvino_model.xml",
            "vae_decoder",
            "vae.decoder.mid_block.resnets.1.conv1",
            marks=slow,
        ),
    ],
)
def test_a_spoiled_weight_of_a_pipeline_is_named(exported, command, tmp_path, name, file, part, path):
    model, ir = exported(name)
    ir = spoiled(ir, tmp_path / "bad", file, ".".join(path.split(".")[-4:]).removeprefix("model."))
    code, data = command("locate", model, "--ir", ir, "--decode", 2, "--precision", "FP32")
    assert [each["part"] for each in data["results"] if each["status"] != "pass"] == [part]
    assert (code, data["culprits"][0]["module_path"], data["culprits"][0]["seen"]) == (1, path, [f"{part} on CPU"])


def test_fix_writes_a_new_folder_in_which_the_whole_meets_its_budget(t5, exported, tmp_path):
    import nncf

    ir = shutil.copytree(source := exported("t5")[1], tmp_path / "int8")
    for name in ("openvino_encoder_model.xml", "openvino_decoder_model.xml"):
        ov.save_model(nncf.compress_weights(ov.Core().read_model(source / name)), ir / name, compress_to_fp16=False)
    asked = {"decode": 2, "precision": "FP32"}
    whole = layer_tests.check(t5, TEXT, ir=ir, other_inputs=False, **asked).results[-1]
    assert (whole.part, whole.compression, whole.agreement is None) == ("whole", ("int8 weights",), False)
    fixed = layer_tests.fix(t5, TEXT, ir=ir, max_loss=0.8 * whole.loss, **asked)
    with pytest.raises(FileExistsError):
        fixed.save(ir)
    fixed.save(tmp_path / "new")
    assert {each.name for each in (tmp_path / "new").iterdir()} == {each.name for each in ir.iterdir()}
    after = layer_tests.check(t5, TEXT, ir=tmp_path / "new", other_inputs=False, **asked).results[-1]
    assert after.compression and after.loss <= 0.8 * whole.loss


@pytest.mark.parametrize(
    ("name", "removed", "message"),
    [
        ("t5", "openvino_decoder_model.xml", "openvino_decoder_model.xml is missing"),
        ("t5", "openvino_encoder_model.bin", "openvino_encoder_model.bin, which holds the weights, is missing"),
        ("t5", "openvino_decoder_model.bin", "openvino_decoder_model.bin, which holds the weights, is missing"),
        ("llava", VISION, f"holds a vision-language model, and {VISION} is missing"),
        ("stable_diffusion", "unet/openvino_model.xml", "a diffusers pipeline, and unet/openvino_model.xml is missing"),
        ("stable_diffusion", "unet/openvino_model.bin", "openvino_model.bin, which holds the weights, is missing"),
    ],
)
def test_a_missing_file_is_named(exported, tmp_path, capsys, name, removed, message):
    model, ir = exported(name)
    (shutil.copytree(ir, tmp_path / "cut") / removed).unlink()
    torch.save(TEXT, tmp_path / "text.pt")
    inputs = [f"--inputs={tmp_path / 'text.pt'}"] * (name == "t5")
    assert main(["compare", str(model), f"--ir={tmp_path / 'cut'}", *inputs]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("whisper", "was exported from a whisper, and the module is a t5"),
        ("stable_diffusion", "holds a diffusers pipeline, and the module is none"),
    ],
)
def test_another_models_folder_is_refused(t5, exported, name, message):
    with pytest.raises(ValueError, match=message):
        layer_tests.check(t5, TEXT, ir=exported(name)[1])


def test_a_larger_model_of_the_same_kind_is_refused(t5, exported):
    t5.config.d_model = 64
    with pytest.raises(ValueError, match="another model: its d_model is 32"):
        layer_tests.check(t5, TEXT, ir=exported("t5")[1])
