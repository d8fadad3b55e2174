"""--inputs with several files or a folder."""

import json
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
import torch

from examples.saved_models.networks import insert_after
from layer_tests.cli import main
from layer_tests.engine.backends import openvino as backend

MODEL = """
import torch
from torch import nn

class Model(nn.Sequential):
    def forward(self, x):
        return super().forward(x)

def build(last=nn.Identity()):
    return Model(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 5), last).eval()

class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.abs().max() < 50 else x

def branching():
    return Branching()
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(MODEL)
    Path("data").mkdir()
    random = np.random.default_rng(0)
    for number in range(12):
        x = random.normal(size=(2 + number % 3, 8)).astype("f4")
        np.savez(f"data/{number}.npz", x=x * (100 if number == 10 else 1))

    def run(line):
        code = main([*line.split(), "--json", "o.json"])
        return code, json.loads(Path("o.json").read_text()) if code < 2 else None, *capsys.readouterr()

    return run


def converted():
    torch.manual_seed(0)
    exec(MODEL, scope := {"__name__": "net"})
    module = scope["build"]()
    return module, ov.convert_model(module, example_input=torch.ones(2, 8))


def test_each_input_is_measured_and_the_worst_comes_first(run):
    module, model = converted()
    ov.save_model(model, "m.xml")
    Path("data/notes.txt").touch()
    code, data, out, err = run("compare net.py --inputs data --ir m.xml --html o.html --precision FP32")
    (result,) = data["results"]
    errors = [row["error"] for row in result["inputs"]]
    assert (code, len(errors), errors, result["loss"]) == (0, 12, sorted(errors, reverse=True), errors[0])
    row = result["inputs"][0]
    x = np.load(row["name"])["x"]
    eager = module(torch.from_numpy(x)).detach().numpy()
    got = ov.Core().compile_model("m.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]
    assert row["error"] == pytest.approx(np.linalg.norm(got - eager) / np.linalg.norm(eager), rel=0.01)
    assert (row["cosine"], row["top1"]) == (pytest.approx(1, abs=1e-5), 1)
    assert all(f"data/{number}.npz" in out for number in range(12))
    assert ("input 12 of 12" in err, "'notes.txt'" in err) == (True, True)
    assert Path("o.html").read_text().count("<circle") == 12
    code, data, _, _ = run(f"compare net.py --inputs data --ir m.xml --max-loss {(errors[0] + errors[1]) / 2}")
    assert (code, [row["status"] for row in data["results"][0]["inputs"][:2]]) == (1, ["wrong_value", "pass"])


@pytest.mark.parametrize("fp16", [False, True])
def test_a_defect_that_one_input_shows_is_located_on_that(run, fp16):
    _, model = converted()
    first = next(each for each in model.get_ordered_ops() if each.get_type_name() == "Tanh")
    insert_after(first, lambda x: ops.clamp(x, -0.9995, 0.9995))
    ov.save_model(model, "m.xml", compress_to_fp16=fp16)
    code, data, _, _ = run("locate net.py --inputs data --ir m.xml")
    result = data["results"][0]
    assert [row["name"] for row in result["inputs"] if row["status"] != "pass"] == ["data/10.npz"]
    assert (code, data["culprits"][0]["module_path"]) == (1, "1")
    assert "With data/10.npz" in result["message"]


@pytest.mark.parametrize("files", [(10, 3), (3, 10), (3, 10, 4)])
def test_no_file_is_dropped(run, files):
    code, data, out, _ = run("compare net.py:branching " + " ".join(f"--inputs data/{n}.npz" for n in files))
    assert (code, len(data["results"][0]["inputs"])) == (1, len(files))
    assert f"data/{files[1]}.npz" in data["results"][0]["message"]
    assert "layer-tests fix" in out


def test_a_new_conversion_passes_them_all(run):
    code, data, _, _ = run("locate net.py --inputs data --mode trace --mode export")
    assert (code, [len(each["inputs"]) for each in data["results"]]) == (0, [12, 12])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--inputs data --inputs wide.npz", "With wide.npz: Eager PyTorch itself fails. RuntimeError"),
        ("--inputs data --inputs double.npz", "double.npz are of another kind"),
        ("--inputs data --inputs cut.npz", "cannot read the inputs in cut.npz"),
        ("--inputs data --shapes static", "data/1.npz has other shapes than data/0.npz"),
        ("--inputs empty", "holds no file"),
        ("--inputs dat", "Did you mean 'data'?"),
        ("--inputs data --config NUM_STREAMS", "KEY=VALUE"),
        ("--inputs data --config NUM_STREAM=1", "Did you mean 'NUM_STREAMS'?"),
        ("--inputs data --decode 3", "needs ir"),
    ],
)
def test_a_wrong_call_names_its_cause(run, arguments, message):
    np.savez("wide.npz", x=np.ones((2, 9), "f4"))
    np.savez("double.npz", x=np.ones((2, 8)))
    Path("cut.npz").write_bytes(Path("wide.npz").read_bytes()[:40])
    Path("empty").mkdir()
    code, _, _, err = run(f"compare net.py {arguments}")
    assert code == 2
    assert message in err


def test_a_request_does_not_keep_every_input():
    x = ops.parameter([-1], ov.Type.f32)
    request = backend.Request(backend.compile_model(ov.Model([ops.negative(x)], [x]), "CPU", {}))
    for size in range(1 << 20, (1 << 20) + 30):
        tensor = torch.full([size], float(size))
        assert torch.equal(request.infer([tensor])[0], -tensor)
    assert len(request._fed) < 8
