"""`fix` on pretrained models with two different defects planted in each.

python -m benchmarks.fix_models [--model distilgpt2]
"""

import argparse
import statistics
from typing import Any

import openvino
import torch
from torch import nn

import layer_tests
from benchmarks.locate import MatrixNorm, table, timed
from benchmarks.locate_models import MODELS, Pretrained
from layer_tests.inputs.outputs import flatten

_RUNS = 30


def with_defects(pretrained: Pretrained) -> tuple[nn.Module, dict[str, Any], list[str]]:
    model, inputs = pretrained.load()
    paths = [pretrained.activations.format(block) for block in (3, 4)]
    model.set_submodule(paths[0], nn.Softplus(beta=3))
    model.set_submodule(paths[1], MatrixNorm(model.get_submodule(paths[1])))
    return model.eval(), inputs, paths


def new_inputs(inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Other values, in a batch of three."""
    generator = torch.Generator().manual_seed(1)
    if "pixel_values" in inputs:
        return {"pixel_values": torch.randn(3, 3, 224, 224, generator=generator)}
    ids = torch.randint(1000, 20000, (3, 11), generator=generator)
    return {name: torch.ones_like(ids) if "mask" in name else ids for name in inputs}


def compiled(model: openvino.Model) -> Any:
    return openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def row(pretrained: Pretrained) -> list[str]:
    model, inputs, paths = with_defects(pretrained)
    _, locating = timed(layer_tests.locate, model, inputs)
    fixed, fixing = timed(layer_tests.fix, model, inputs)
    if not fixed.ok or {each.module_path for each in fixed.rewrites} != set(paths):
        return [pretrained.name, f"NO: {fixed}"]
    program, hints = layer_tests.adapt(model, inputs)
    before, after = compiled(openvino.convert_model(program, **hints)), compiled(fixed.model)
    new = new_inputs(inputs)
    with torch.no_grad():
        pairs = zip(flatten(model(**new)), after(new).to_tuple(), strict=True)
        error = max(float((torch.from_numpy(got) - each.tensor).norm() / each.tensor.norm()) for each, got in pairs)
    ratios = [timed(after, inputs)[1] / timed(before, list(inputs.values()))[1] for _ in range(_RUNS)]
    return [pretrained.name, "yes", f"{error:.0e}", f"{statistics.median(ratios):.2f}", f"{fixing / locating:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="", help="only models with this in their name")
    name = parser.parse_args().model
    # Starting the worker is no part of either time.
    layer_tests.fix(nn.Softplus(beta=3), torch.randn(4))
    titles = ["model", "mended", "error on new inputs", "inference, after ÷ before", "fix ÷ locate"]
    table(titles, (row(each) for each in MODELS if name in each.name))


if __name__ == "__main__":
    main()
