"""A script that holds a small IR, its inputs, and what it should give."""

from collections.abc import Sequence
from pathlib import Path

import torch

from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.judge import Criteria
from layer_tests.engine.judge.values import allowed_errors
from layer_tests.engine.references import EagerReference
from layer_tests.reproducer.literals import packed, tensor_source
from layer_tests.reproducer.script import comment
from layer_tests.results.file_kinds import SCRIPT_HEADING
from layer_tests.results.result import Result

_SCRIPT = """\
{heading}{comment}
import base64
import pathlib
import tempfile
import zlib

import openvino as ov
import torch


def unpack(text):
    return bytearray(zlib.decompress(base64.b64decode(text)))


xml = {xml}
weights = {weights}
inputs = [{inputs}]
expected = {expected}
allowed = {allowed}

with tempfile.TemporaryDirectory() as folder:
    pathlib.Path(folder, "model.xml").write_bytes(xml)
    pathlib.Path(folder, "model.bin").write_bytes(weights)
    model = ov.Core().read_model(pathlib.Path(folder, "model.xml"), config={{"ENABLE_MMAP": False}})
print("The nodes:", [node.get_type_name() for node in model.get_ordered_ops()])
compiled = ov.Core().compile_model(model, {device!r}, {config})
got = torch.tensor(compiled([each.numpy() for each in inputs])[0])
print("Expected:", expected, "OpenVINO:", got, sep="\\n")
assert got.shape == expected.shape
same = (got == expected) | (got.isnan() & expected.isnan())
assert (same.flatten() | ((got - expected).abs().flatten() <= allowed)).all()
"""


def ir_script(
    ir: Path, inputs: Sequence[torch.Tensor], reference: EagerReference, backend: OpenVino, result: Result
) -> str:
    ((expected,),) = reference.fully_known(criteria := Criteria(result.precision))
    allowed = allowed_errors(expected, criteria)
    return _SCRIPT.format(
        heading=SCRIPT_HEADING,
        comment="\n".join(f"# {line}" for line in comment(str(result))),
        xml=packed(ir.read_bytes()),
        weights=packed(ir.with_suffix(".bin").read_bytes()) if ir.with_suffix(".bin").stat().st_size else 'b""',
        inputs=", ".join(map(tensor_source, inputs)),
        expected=tensor_source(expected.output.tensor),
        allowed=0 if allowed is None else tensor_source(allowed.float()),
        device=backend.device,
        config=backend.settings(),
    )
