"""What optimum-intel exports of an encoder-decoder, in one command."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
import torch

import layer_tests
from layer_tests.cli import main

pytestmark = pytest.mark.pretrained
TEXT = {"input_ids": torch.tensor([[5, 9, 33, 70, 2], [8, 41, 2, 0, 0]]), "attention_mask": torch.ones(2, 5).long()}
TEXT["attention_mask"][1, 3:] = 0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    packages, folder = Path(sys.prefix, "optimum"), tmp_path_factory.mktemp("folders")
    assert packages.is_dir(), "install optimum-intel as tests/saved_model/optimum.txt says"
    script = Path(__file__).with_name("export.py")
    subprocess.run([sys.executable, script, folder], env=os.environ | {"PYTHONPATH": str(packages)}, check=True)
    return folder


@pytest.fixture(scope="module")
def t5(folder):
    from transformers import T5ForConditionalGeneration

    return T5ForConditionalGeneration.from_pretrained(folder / "t5")


def spoiled(source, target, part, name):
    shutil.copytree(source, target)
    model = ov.Core().read_model(source / f"openvino_{part}_model.xml")
    (weight,) = (each for each in model.get_ops() if each.get_friendly_name().endswith(name))
    wrong = ops.constant(weight.data * 1.3, name=weight.get_friendly_name())
    for port in weight.output(0).get_target_inputs():
        port.replace_source_output(wrong.output(0))
    ov.save_model(model, target / f"openvino_{part}_model.xml", compress_to_fp16=False)
    return target


def test_whisper_passes_in_one_command_on_a_sound_file(folder, tmp_path):
    import soundfile

    soundfile.write(sound := tmp_path / "speech.wav", np.random.default_rng(0).normal(0, 0.1, (22050, 2)), 44100)
    arguments = [folder / "whisper", "--ir", folder / "whisper-ov", "--inputs", sound, "--json", tmp_path / "o.json"]
    assert main(["compare", *map(str, arguments), "--decode", "3"]) == 0
    encoder, decoder = json.loads((tmp_path / "o.json").read_text())["results"]
    assert (encoder["part"], decoder["part"], decoder["decoding"]["tokens"]) == ("encoder", "decoder", 4)


@pytest.mark.parametrize(
    ("part", "layer"),
    [("encoder", "block.1.layer.1.DenseReluDense.wo"), ("decoder", "block.0.layer.1.EncDecAttention.v")],
)
def test_a_spoiled_weight_is_named_with_its_part_and_its_path_in_the_whole_model(t5, folder, tmp_path, part, layer):
    ir = spoiled(folder / "t5-ov", tmp_path / "bad", part, f"{layer}.weight")
    findings = layer_tests.locate(t5, TEXT, ir=ir, decode=2, precision="FP32")
    assert {each.part: each.status.failed for each in findings.report.results if each.part} == {
        each: each == part for each in ("encoder", "decoder")
    }
    assert (findings.first.module_path, list(findings.first.seen)) == (f"{part}.{layer}", [f"{part} on CPU"])


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("openvino_decoder_model.xml", "openvino_decoder_model.xml is missing"),
        ("openvino_encoder_model.bin", "openvino_encoder_model.bin, which holds the weights, is missing"),
        ("openvino_decoder_model.bin", "openvino_decoder_model.bin, which holds the weights, is missing"),
    ],
)
def test_a_missing_file_is_named(folder, tmp_path, capsys, removed, message):
    (shutil.copytree(folder / "t5-ov", tmp_path / "cut") / removed).unlink()
    torch.save(TEXT, tmp_path / "text.pt")
    assert main(["compare", str(folder / "t5"), f"--ir={tmp_path / 'cut'}", f"--inputs={tmp_path / 'text.pt'}"]) == 2
    assert message in capsys.readouterr().err


def test_another_models_folder_is_refused(t5, folder):
    with pytest.raises(ValueError, match="was exported from a whisper, and the module is a t5"):
        layer_tests.check(t5, TEXT, ir=folder / "whisper-ov")
