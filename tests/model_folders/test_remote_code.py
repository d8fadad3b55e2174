"""Code that comes with a Hugging Face model runs only if the user asks for that."""

import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

CODE = """\
import pathlib

import torch
import transformers

pathlib.Path("ran").touch()


class Config(transformers.PretrainedConfig):
    model_type = "own"


class Own(transformers.PreTrainedModel):
    config_class, main_input_name = Config, "x"

    def __init__(self, config):
        super().__init__(config)
        self.layer = torch.nn.Linear(4, 4, bias=False)
        self.post_init()

    def forward(self, x):
        return self.layer(x).relu()
"""


@pytest.mark.pretrained
def test_it_needs_the_flag(tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "own.py").write_text(CODE)
    classes = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Own"}
    (model / "config.json").write_text(json.dumps({"model_type": "own", "architectures": ["Own"], "auto_map": classes}))
    save_file({"layer.weight": torch.eye(4)}, model / "model.safetensors")
    torch.save({"x": torch.randn(2, 4)}, tmp_path / "x.pt")

    def compare(*flags):
        command = [sys.executable, "-m", "layer_tests", "compare", "model", "--inputs", "x.pt", *flags]
        own = os.environ | {"HF_MODULES_CACHE": str(tmp_path / "modules")}
        return subprocess.run(command, cwd=tmp_path, env=own, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    refused = compare()
    assert (refused.returncode, "--trust-remote-code" in refused.stderr) == (2, True), refused.stderr
    assert not (tmp_path / "ran").exists()
    trusted = compare("--trust-remote-code")
    assert trusted.returncode == 0, trusted.stdout + trusted.stderr
