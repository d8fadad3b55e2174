"""NNSmith's programs in the place of those of `layer-tests fuzz`, with the same judge, shrinker and kinds.

pip install nnsmith==0.1.0
python -m benchmarks.fuzz_nnsmith --cpu-seconds 1200 --seed 0
"""

import argparse
import re
import time

import psutil
import torch
from nnsmith.abstract.op import Reshape
from nnsmith.graph_gen import model_gen
from nnsmith.materialize.torch import TorchModelCPU
from nnsmith.narrow_spec import auto_opset
from rich.console import Console

from layer_tests.fuzz.finding import examine
from layer_tests.fuzz.operators import OPERATORS
from layer_tests.fuzz.plan import FuzzPlan
from layer_tests.fuzz.program import MAX_ELEMENTS, Program
from layer_tests.fuzz.tally import Tally
from layer_tests.options import Options
from layer_tests.reproducer.recording import Recording
from layer_tests.results.results_file import Record

# As many as our programs have on average, and the dtypes of NNSmith's paper.
_NODES, _DTYPES = 7, ["float32", "float64", "int32", "int64", "bool"]
# An operator's name decides only the kind of a finding, so those that our table lacks take a relative's.
_RELATIVES = {"clip": "clamp", "broadcast_to": "expand", "logical_xor": "logical_or"}
_RELATIVES |= {"to": "float", "concat": "cat", "tan": "sin", "asin": "sin", "acos": "sin"}


def generate(opset: list, seed: int) -> Program:
    """As NNSmith's own loop makes a test case, and then written down call by call."""
    generator = model_gen(
        opset, "symbolic-cinit", _NODES, seed, max_elem_per_tensor=MAX_ELEMENTS, dtype_choices=_DTYPES
    )
    model = TorchModelCPU.from_gir(generator.make_concrete())
    model.refine_weights()
    net = model.torch_model.eval()
    tensors = dict(model.sat_inputs or net.get_random_inps())
    values = {f"x{n}": tensor.detach() for n, tensor in enumerate(tensors.values())}
    with torch.no_grad(), Recording(list(zip(tensors.values(), values, strict=True))) as recording:
        for function, operands, (result,), _ in net.instructions:
            tensors[result] = function(*(tensors[name] for name in operands))
    *lines, returned = (
        re.sub(r"\b([tc])(\d+)\b(\[('values'|0)\])?", _renamed, line)
        for line in recording.body([tensors[name] for name in net.output_like])
    )
    values |= {f"w{n}": constant for n, constant in enumerate(recording.constants)}
    outputs = {f"out{n}": text for n, text in enumerate(dict.fromkeys(re.findall(r"[xwv]\d+(?:\[0\])?", returned)))}
    source = "\n".join([*lines, *(f"{name} = {text}" for name, text in outputs.items())])
    return Program.read(source.replace("torch.nn.functional.", "F."), list(outputs), **values)


def _renamed(found: re.Match[str]) -> str:
    """The first of several results stays a subscript."""
    return {"t": "v", "c": "w"}[found[1]] + found[2] + "[0]" * bool(found[3])


def cpu_seconds() -> float:
    return sum(sum(each.cpu_times()[:4]) for each in [psutil.Process(), *psutil.Process().children(recursive=True)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-seconds", type=float, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    given, tally, number, generating, unusable = parser.parse_args(), Tally(), 0, 0.0, 0
    OPERATORS.update({name: OPERATORS[relative] for name, relative in _RELATIVES.items()})
    TorchModelCPU.add_seed_setter()
    # Its own probe drops Reshape, which it tries only on a tensor with no dimension.
    opset = [*auto_opset(TorchModelCPU), Reshape]
    start = cpu_seconds()
    while number % 20 or cpu_seconds() - start < given.cpu_seconds:
        number, before = number + 1, time.process_time()
        try:
            program = generate(opset, given.seed * 10**6 + number)
        except Exception as error:
            unusable += 1
            print(f"{number}: {error!r:.200}")
            continue
        finally:
            generating += time.process_time() - before
        found = examine(program, Options(shapes=FuzzPlan().shapes_of(number)))
        tally.add(Record(found.result.status, variant=found.kind, call=str(found.program)))
        if found.kind:
            print(f"{number}: {found.kind}: {found.program}: {found.result.cause}")
    tally.conclude(Console())
    print(f"{number} programs, {unusable} unusable. CPU: {cpu_seconds() - start:.0f} s, to generate {generating:.0f} s")


if __name__ == "__main__":
    main()
