"""Saved models: which defects are found, what compression loses, and what that takes.

python -m benchmarks.saved_models planted | quantised | data
python -m benchmarks.saved_models decode FOLDER

FOLDER has the IRs fp32 and int8 of SmolLM2-135M, each written by optimum-intel in this way:

optimum-cli export openvino -m HuggingFaceTB/SmolLM2-135M --weight-format int8 FOLDER/int8
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import openvino as ov
import torch
import transformers

import layer_tests
from benchmarks.locate import table, timed
from benchmarks.locate_models import MODELS
from examples.saved_models import networks
from examples.saved_models.networks import fade_the_cache, restart_positions
from layer_tests.cli import main as command

_ERRORS = (1.001, 1.01, 1.1)
_COMPUTING = ("MatMul", "Convolution", "GroupConvolution", "LSTMSequence", "Gelu", "Softmax")
_TEXT = "The quick brown fox jumps over the lazy dog, and the dog does not seem to mind at all."


def _spoiled(model: ov.Model) -> Iterator[ov.Model]:
    """One layer's weight, or else its result, is multiplied by a little more than 1."""
    places = [n for n, node in enumerate(model.get_ordered_ops()) if node.get_type_name() in _COMPUTING]
    for number, place in enumerate(places):
        node, factor = (copy := model.clone()).get_ordered_ops()[place], _ERRORS[number % len(_ERRORS)]
        constants = [each.get_node() for each in node.input_values() if each.get_node().get_type_name() == "Constant"]
        if constants:
            networks.change(max(constants, key=lambda each: each.data.size), lambda x, by=factor: x * by)
        else:
            networks.insert_after(node, networks.times(factor))
        yield copy


def planted(folder: Path) -> None:
    def row(name: str) -> list[str]:
        module, x, sound = networks.network(name)
        cells, models = [name], [sound, *_spoiled(sound)]
        for fp16 in (False, True):
            first, *rest = (layer_tests.check(module, x, ir=networks.saved(each, folder, fp16)).ok for each in models)
            cells += ["passes" if first else "FAILS", f"{rest.count(False)} of {len(rest)}"]
        return cells

    table(["network", "FP32: sound", "caught", "FP16: sound", "caught"], map(row, networks.NETWORKS))


def _minilm() -> tuple[Any, dict[str, torch.Tensor], ov.Model]:
    module = MODELS[0].load()[0]
    inputs = dict(transformers.AutoTokenizer.from_pretrained(MODELS[0].name)(_TEXT, return_tensors="pt"))
    return module, inputs, ov.convert_model(module, example_input=inputs)


def quantised(folder: Path) -> None:
    module, inputs, model = _minilm()

    def row(title: str, spoil: Callable[[ov.Model], None] | None = None, **settings: Any) -> list[str]:
        ir = nncf.compress_weights(model.clone(), **settings)
        if spoil:
            spoil(ir)
        path = networks.saved(ir, folder, fp16=False)
        report, checking = timed(layer_tests.check, module, inputs, ir=path)
        findings, locating = timed(layer_tests.locate, module, inputs, ir=path)
        (result,), outcome = report.results, findings.first and findings.first.module_path
        if findings.ok:
            scope = eval(findings.rankings[0].advice.partition("ignored_scope=")[2])
            spared = nncf.compress_weights(model.clone(), **settings, ignored_scope=scope)
            outcome = f"{layer_tests.check(module, inputs, ir=spared).results[0].loss:.1%}, {len(scope.names)} layers"
        return [title, result.status, f"{result.loss:.1%}", f"{checking:.1f} s", f"{locating / checking:.1f}", outcome]

    def shift_scales(ir: ov.Model) -> None:
        layer = networks.node(ir, "encoder.layer.3.intermediate.dense/", "MatMul")
        networks.change(networks.scales_of(layer), lambda scales: np.roll(scales, 1))

    int4 = {"mode": nncf.CompressWeightsMode.INT4_ASYM}
    rows = [
        row("int8"),
        row("int4", **int4),
        row("int8, spoiled", shift_scales),
        row("int4, spoiled", shift_scales, **int4),
    ]
    table(["IR", "status", "loss", "check", "locate ÷ check", "culprit, or loss with the printed scope"], rows)


def decode(folder: Path, exported: str) -> None:
    name = "HuggingFaceTB/SmolLM2-135M"
    module = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = dict(transformers.AutoTokenizer.from_pretrained(name)("The history of computing", return_tensors="pt"))

    def row(weights: str, spoil: Callable[[ov.Model], None] | None = None) -> list[str]:
        path = Path(exported, weights.replace("fp16", "fp32"), "openvino_model.xml")
        if spoil or weights == "fp16":
            model = ov.Core().read_model(path)
            if spoil:
                spoil(model)
            path = networks.saved(model, folder, fp16=weights == "fp16")
        report, seconds = timed(layer_tests.check, module, prompt, ir=path, decode=32)
        (result,), title = report.results, f"{weights} {spoil.__name__ if spoil else ''}"
        tokens = f"{result.decoding.tokens_differing} of {result.decoding.tokens}"
        return [
            title,
            result.status,
            f"{result.loss:.2g}",
            str(result.decoding.first_wrong),
            tokens,
            f"{seconds:.0f} s",
        ]

    cases = [("fp32",), ("fp16",), ("int8",), ("fp32", restart_positions), ("int8", fade_the_cache)]
    table(
        ["IR", "status", "loss", "first wrong step", "top tokens that differ", "time"], (row(*case) for case in cases)
    )


def data(folder: Path) -> None:
    (module, _, model), inputs = _minilm(), folder / "inputs"
    inputs.mkdir()
    for number, ids in enumerate(np.random.default_rng(0).integers(1000, 20000, (101, 1, 128))):
        np.savez(inputs / f"{number}.npz", input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
    (folder / "model.py").write_text("from benchmarks.locate_models import MODELS\nbuild = lambda: MODELS[0].load()[0]")

    def row(title: str, ir: ov.Model, fp16: bool = False) -> list[str]:
        path = networks.saved(ir, folder, fp16)
        compiled = ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

        @torch.no_grad()
        def loop() -> None:
            for number in range(100):
                arrays = dict(np.load(inputs / f"{number}.npz"))
                module(**{name: torch.from_numpy(each) for name, each in arrays.items()})
                compiled(arrays)

        words = ["compare", f"{folder}/model.py:build", "--ir", str(path), "--inputs"]
        _, one, every = (timed(command, [*words, str(each)])[1] for each in (*[inputs / "0.npz"] * 2, inputs))
        plain = timed(loop)[1]
        return [title, f"{every - one:.1f} s", f"{plain:.1f} s", f"{(every - one) / plain:.2f}"]

    rows = [row("FP32", model), row("FP16", model, True), row("int8", nncf.compress_weights(model.clone()))]
    table(["IR", "100 more inputs", "a plain loop", "ratio"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # Starting the worker is no part of any time.
        layer_tests.check(torch.nn.ReLU(), torch.ones(4))
        {each.__name__: each for each in (planted, quantised, decode, data)}[sys.argv[1]](Path(scratch), *sys.argv[2:])
