"""compare, locate and devices, as they are typed."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from layer_tests.cli import main, model_inputs
from layer_tests.engine import worker

pytestmark = pytest.mark.planted(softplus="ignores_arguments")

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "keyword_spotter.py"
EARLIER = (ROOT / "tests" / "released" / "b83ffc3" / "locate.json").read_text()
MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self, last):
        super().__init__()
        self.first = torch.nn.Linear(4, 4)
        self.tied = torch.nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        self.last = torch.nn.ModuleDict({"<img src=x onerror=alert(1)>[bold]": last})

    def forward(self, x, shift):
        (last,) = self.last.values()
        return {"y": last(self.tied(self.first(x)) - shift), "nothing": None}

def build(last=torch.nn.Tanh()):
    return Model(last), (torch.randn(2, 4), torch.randn(4))

def wrong():
    return build(torch.nn.Softplus(beta=3))

def celu():
    return build(torch.nn.CELU())

def alone():
    return build()[0]

def raises():
    raise KeyError("no checkpoint")

def exits():
    raise SystemExit(0)

def swapped():
    return build()[::-1]

def silent():
    return (lambda x: None), (torch.ones(1),)

def open_ended():
    return (lambda x, mask=None, **others: x), {"x": torch.ones(1)}
"""
X, SHIFT = torch.arange(12.0).reshape(3, 4), torch.ones(4)


class Difference(torch.nn.Module):
    def forward(self, x, scale, *, shift):
        return x * scale - shift


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("net.py").write_text(MODEL)
    yield
    for name in ("net", "user_model", "keyword_spotter", "shop", "shop.net"):
        sys.modules.pop(name, None)


@pytest.fixture
def run(capfd):
    def command(*arguments):
        code = main(list(map(str, arguments)))
        return code, *capfd.readouterr()

    return command


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "модель 1.PT2"
    with path.open("wb") as file:
        torch.export.save(torch.export.export(Difference(), (X, 2), {"shift": SHIFT}), file)
    return path


def test_a_sound_model_exits_0_and_all_outputs_say_the_same(run):
    devices = ["--device", "cpu", "--device", "hetero:cpu"]
    code, out, _ = run("compare", "net.py:build", *devices, "--mode", "Trace", "--json", "o.json", "--html", "o.html")
    data = json.loads(Path("o.json").read_text())
    assert (code, data["ok"]) == (0, True)
    assert [each["label"] for each in data["results"]] == ["trace on CPU", "trace on HETERO:CPU"]
    assert [each["status"] for each in data["pairs"]] == ["pass"]
    for each in (data, *data["results"], *data["pairs"]):
        assert "agree" in each["verdict"]
        assert each["verdict"] in out
        assert each["verdict"] in Path("o.html").read_text()


def test_a_wrong_model_exits_1(run):
    code, out, _ = run("compare", "net.py:wrong")
    assert code == 1
    assert "wrong_value" in out
    assert "Rounding cannot explain this" in out


def test_the_hunt_of_the_manual(run):
    code, out, err = run("locate", f"{EXAMPLE}:build", "--reproducer", "bugs/new", "--json", "o.json")
    (culprit,) = json.loads(Path("o.json").read_text())["culprits"]
    assert code == 1
    assert culprit["source"] == f"{EXAMPLE}:18"
    assert "aten.softplus" in Path(culprit["reproducer"]).read_text()
    assert "comparing the results" in err
    manual = (ROOT / "docs" / "check-a-model.md").read_text(encoding="utf-8")
    for line in (out.splitlines()[-1], "Culprit 1: aten.softplus.default in blocks.3.activation (trace on CPU)"):
        assert line in out
        assert " ".join(line.split()) in " ".join(manual.split())
    assert run("locate", f"{EXAMPLE}:build_sound")[0] == 0


def test_names_stay_text(run):
    _, out, _ = run("locate", "net.py:wrong", "--html", "o.html")
    page = Path("o.html").read_text()
    assert "in last.<img src=x onerror=alert(1)>[bold] (" in out
    assert "&lt;img src=x" in page
    assert "<img" not in page


@pytest.mark.browser
def test_the_page_plots_error_against_depth(run):
    from playwright.sync_api import sync_playwright

    run("locate", f"{EXAMPLE}:build", "--html", "o.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("o.html").absolute().as_uri())
        first, jump = (page.locator(name).first.bounding_box() for name in ("circle", "circle.jump"))
        assert jump["x"] > first["x"]
        assert jump["y"] < first["y"] - 100
        assert "blocks.3.activation" in page.locator("circle.jump title").first.text_content()
        assert "blocks.3.activation" in page.locator(".culprit h3").inner_text()
        assert len(requests) == 1


def test_a_module_of_a_package(run):
    Path("shop").mkdir()
    Path("shop/__init__.py").touch()
    Path("net.py").rename("shop/net.py")
    assert run("compare", "shop.net:build")[0] == 0


def test_paths_with_spaces_and_other_alphabets(run):
    Path("моя папка").mkdir()
    Path("net.py").rename("моя папка/模型 1.py")
    safetensors.torch.save_file({"SHIFT": SHIFT, "X": X}, "моя папка/вход 1.SafeTensors")
    inputs = ["--inputs", "моя папка/вход 1.SafeTensors"]
    assert run("compare", "моя папка/模型 1.py:alone", *inputs, "--json", "моя папка/итог.json")[0] == 0
    assert json.loads(Path("моя папка/итог.json").read_text())["model"] == "моя папка/模型 1.py:alone"


def test_an_exported_program_with_its_own_inputs_and_with_others(run, exported):
    assert run("compare", exported)[0] == 0
    np.savez("in.npz", shift=SHIFT.numpy(), x=-X.numpy())
    code, out, _ = run("locate", exported, "--inputs", "in.npz")
    assert code == 0
    assert "export on CPU" in out


def test_a_converted_model(run):
    def convert():
        import openvino

        torch.manual_seed(0)
        exec(EXAMPLE.read_text(), scope := {"__name__": "example"})
        module, inputs = scope["build_sound"]()
        openvino.save_model(openvino.convert_model(module.eval(), example_input=inputs), "модель 1.xml")

    assert not worker.run(convert, timeout=120).failure
    assert run("compare", f"{EXAMPLE}:build_sound", "--ir", "модель 1.xml")[0] == 0
    assert run("compare", f"{EXAMPLE}:build", "--ir", "модель 1.xml")[0] == 1
    for damaged in (Path("модель 1.bin"), Path("модель 1.xml")):
        damaged.write_bytes(damaged.read_bytes()[:200])
        code, _, err = run("compare", f"{EXAMPLE}:build_sound", "--ir", "модель 1.xml")
        assert code == 2
        assert "модель 1.xml cannot be used" in err


def _saved_on_a_gpu(path):
    torch.save({"x": X, "shift": SHIFT}, "cpu.pt")
    with zipfile.ZipFile("cpu.pt") as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            assert not name.endswith("data.pkl") or b"\x03\x00\x00\x00cpu" in content
            target.writestr(name, content.replace(b"\x03\x00\x00\x00cpu", b"\x06\x00\x00\x00cuda:0"))


WRITERS = {
    "positional.npz": lambda path: np.savez(path, X.numpy(), SHIFT.numpy()),
    "named.npz": lambda path: np.savez_compressed(path, shift=SHIFT.numpy(), x=X.numpy()),
    "mixed.npz": lambda path: np.savez(path, np.asfortranarray(X.numpy()), shift=SHIFT.numpy().astype(">f4")),
    "named.safetensors": lambda path: safetensors.torch.save_file({"x": X, "shift": SHIFT}, path),
    "numbered.safetensors": lambda path: safetensors.torch.save_file({"1": SHIFT, "0": X}, path),
    "tuple.pt": lambda path: torch.save((X, SHIFT), path),
    "gradients.pth": lambda path: torch.save([X.clone().requires_grad_(), SHIFT], path),
    "gpu.pt": _saved_on_a_gpu,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_input_reaches_its_argument(name):
    WRITERS[name](name)
    assert torch.equal(model_inputs.read(Path(name))(lambda x, shift: x - shift), X - SHIFT)


def test_one_array_and_more_than_ten():
    np.save("one.npy", X.numpy())
    assert torch.equal(*model_inputs.read(Path("one.npy")).args, X)
    np.savez("many.npz", *range(12))
    assert list(map(int, model_inputs.read(Path("many.npz")).args)) == list(range(12))


def _bad_files(exported):
    np.save("one.npy", X.numpy())
    np.savez("three.npz", X.numpy(), SHIFT.numpy(), SHIFT.numpy())
    np.savez("misspelt.npz", x=X.numpy(), shfit=SHIFT.numpy())
    np.savez("swallowed.npz", x=X.numpy(), masks=SHIFT.numpy())
    np.savez("gap.npz", arr_0=X.numpy(), arr_2=SHIFT.numpy())
    np.savez("double.npz", x=X.double().numpy(), shift=SHIFT.numpy())
    np.save("objects.npy", np.array([{"x": 1}]))
    torch.save(torch.nn.ReLU(), "module.pt")
    torch.save(3, "number.pt")
    for name in ("named.npz", "named.safetensors", "tuple.pt"):
        WRITERS[name](name)
        Path(f"cut-{name}").write_bytes(Path(name).read_bytes()[:-30])
    Path("cut.npy").write_bytes(Path("one.npy").read_bytes()[:-30])
    Path("model.pt2").write_bytes(exported.read_bytes())
    Path("cut.pt2").write_bytes(exported.read_bytes()[:900])
    Path("tensors.pt2").write_bytes(Path("tuple.pt").read_bytes())
    Path("broken.py").write_text("def build(:")
    Path("empty.npz").touch()


WRONG_CALLS = {
    "nett.py:build": "there is no file nett.py. Did you mean 'net.py'?",
    "net.py:biuld": "net.py has no function 'biuld'. Did you mean 'build'?",
    "no.such:build": "No module named 'no'",
    "net.tflite": "is no FILE.py:FUNCTION",
    "broken.py:build": "importing broken.py raised SyntaxError",
    "net.py:raises": r"raised KeyError at \S+net.py:29: 'no checkpoint'",
    "net.py:exits": "raised SystemExit",
    "net.py:alone": r"must return \(module, inputs\), but returned Model",
    "net.py:swapped": "module must be an nn.Module",
    "net.py:silent": "nothing was compared",
    "cut.pt2": "cut.pt2 is damaged",
    "tensors.pt2": "tensors.pt2 is damaged",
    "net.py:build --inputs none.npz": "there is no file none.npz",
    "net.py:build --inputs in.csv": "must end in one of .npz",
    "net.py:build --inputs one.npy": "missing a required argument: 'shift'",
    "net.py:build --inputs three.npz": r"too many positional arguments \(3 given\). It takes: x, shift",
    "net.py:build --inputs misspelt.npz": "no input 'shfit'. Did you mean 'shift'?",
    "net.py:open_ended --inputs swallowed.npz": "no input 'masks'. Did you mean 'mask'?",
    "net.py:build --inputs gap.npz": "numbered from 0 with no gap",
    "net.py:build --inputs double.npz": "does not run on the inputs in double.npz.*dtype",
    "model.pt2 --inputs double.npz": "x must be a 2-d torch.float32 tensor, not a 2-d torch.float64 tensor",
    "model.pt2 --inputs one.npy": "missing a required argument: 'shift'",
    "net.py:build --inputs objects.npy": "cannot read the inputs in objects.npy",
    "net.py:build --inputs module.pt": "holds more than tensors",
    "net.py:build --inputs number.pt": "not int",
    "net.py:build --inputs empty.npz": "cannot read the inputs in empty.npz",
    "net.py:build --inputs cut.npy": "cannot read the inputs in cut.npy",
    "net.py:build --inputs cut-named.npz": "cannot read the inputs in cut-named.npz",
    "net.py:build --inputs cut-named.safetensors": "cannot read the inputs in cut-named.safetensors",
    "net.py:build --inputs cut-tuple.pt": "cannot read the inputs in cut-tuple.pt",
    "net.py:build --ir none.xml": "there is no file none.xml",
    "net.py:build --device CUP": "Did you mean 'CPU'?",
    "net.py:build --mode exprot": "Did you mean 'export'?",
    "net.py:build --precision FP8": "unknown precision",
    "net.py:build --timeout 0": "timeout must be a positive number",
    # The model would raise, so these were found before it was built.
    "net.py:raises --html none/o.html": "cannot write none/o.html: No such file",
    "net.py:raises --html .": "it is a folder",
    "net.py:raises --html net.py": "net.py is read by this command",
    "net.py:raises --html kept.json": "kept.json is already written",
}


@pytest.mark.parametrize("call", WRONG_CALLS)
def test_a_wrong_call_exits_2_with_its_cause(run, exported, call):
    _bad_files(exported)
    Path("kept.json").write_text(EARLIER)
    code, out, err = run("compare", "--json", "kept.json", *call.split())
    assert (code, out) == (2, "")
    assert re.search(WRONG_CALLS[call], err), err
    assert "Traceback" not in err
    assert (Path("kept.json").read_text(), Path("net.py").read_text()) == (EARLIER, MODEL)


def test_a_folder_for_reproducers_that_cannot_be_made(run):
    code, _, err = run("locate", "net.py:raises", "--reproducer", "net.py/bugs")
    assert code == 2
    assert "cannot write net.py/bugs" in err


def test_inputs_past_the_limit_are_refused_unread(run, monkeypatch):
    np.savez_compressed("small.npz", np.zeros(1 << 20))
    monkeypatch.setenv("LAYER_TESTS_MEMORY_GIB", "0.01")
    code, _, err = run("compare", "net.py:raises", "--inputs", "small.npz")
    assert code == 2
    assert "The limit is 0.005 GiB" in err


def test_help_and_early_refusals_do_not_import_torch():
    for arguments in (["locate", "--help"], ["compare", "none.py:build"]):
        command = [sys.executable, "-X", "importtime", "-m", "layer_tests", *arguments]
        ran = subprocess.run(command, capture_output=True, text=True)
        assert ran.returncode == (0 if "--help" in arguments else 2)
        assert not re.search(r"\| +(torch|openvino)$", ran.stderr, re.MULTILINE)


def test_devices(run):
    code, out, _ = run("devices")
    assert code == 0
    assert re.search(r"CPU .* FP32", out)
    assert "CUDA" in out


@pytest.mark.gpu
def test_sound_kernels_agree_with_openvino(run):
    code, out, _ = run("compare", "net.py:celu", "--device", "CPU", "--device", "cuda")
    assert code == 0, out
    assert "they agree" in out


@pytest.mark.gpu
def test_a_spoiled_kernel_is_further_from_float64(run, spoiled_kernels):
    code, out, _ = run("locate", "net.py:celu", "--device", "CPU", "--device", "CUDA", "--json", "o.json")
    data = json.loads(Path("o.json").read_text())
    assert code == 1, out
    assert data["pairs"][0]["further"] == "custom_ops on CUDA"
    assert [culprit["op"] for culprit in data["culprits"]] == ["aten.celu.default"]
