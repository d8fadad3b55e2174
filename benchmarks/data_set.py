"""100 sentences through MiniLM: the time of `check` beside that of a plain loop, in FP32, FP16 and int8.

python -m benchmarks.data_set [FOLDER]     The saved models are kept in FOLDER, if one is given.
"""

import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import openvino as ov
import torch

import layer_tests

NAME, COUNT, ROUNDS = "sentence-transformers/all-MiniLM-L6-v2", 100, 3
Inputs = list[dict[str, torch.Tensor]]


def load() -> tuple[Any, Inputs]:
    import transformers

    torch.manual_seed(0)
    sentences = [torch.randint(1000, 20000, (1, int(length))) for length in torch.randint(8, 64, (COUNT,))]
    inputs = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in sentences]
    return transformers.AutoModel.from_pretrained(NAME).eval(), inputs


def save(module: Any, inputs: Inputs, folder: Path) -> dict[str, Path]:
    paths = {name: folder / f"{name}.xml" for name in ("FP32", "FP16", "int8")}
    if not all(map(Path.exists, paths.values())):
        import nncf

        model = ov.convert_model(module, example_input=inputs[0])
        ov.save_model(model, paths["FP32"], compress_to_fp16=False)
        ov.save_model(model, paths["FP16"])
        ov.save_model(nncf.compress_weights(model), paths["int8"], compress_to_fp16=False)
    return paths


def plain_loop(module: Any, inputs: Inputs, path: Path) -> None:
    compiled = ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for each in inputs:
        with torch.no_grad():
            wanted = module(**each)[0]
        assert (torch.from_numpy(compiled(each)[0]) - wanted).norm() < 0.5 * wanted.norm()


def check(module: Any, inputs: Inputs, path: Path) -> None:
    layer_tests.check(module, iter(inputs), ir=path, precision="FP32", other_inputs=False).raise_for_status()


def main(folder: Path) -> None:
    module, inputs = load()
    for name, path in save(module, inputs, folder).items():
        check(module, inputs[:1], path)
        seconds: dict[Any, list[float]] = {plain_loop: [], check: []}
        for run, times in [*seconds.items()] * ROUNDS:
            start = time.perf_counter()
            run(module, inputs, path)
            times.append(time.perf_counter() - start)
        plain, ours = map(statistics.median, seconds.values())
        print(f"{name}: {ours:.1f} s, {ours / plain:.1f} times the plain loop's {plain:.1f} s", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
