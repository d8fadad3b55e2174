"""The IRs of a tokenizer and of its detokenizer, against the Hugging Face tokenizer."""

import importlib
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.capture import Capture, Captured
from layer_tests.engine.capture.ir import read
from layer_tests.engine.job import Execution
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.text import bytes_of, text_of
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Result, Stage, Status

_EXTENSION = "openvino_tokenizers"


@dataclass(frozen=True)
class _Tokenizing:
    tokenizer: Any

    def __call__(self, text: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"input_ids": self.tokenizer(text_of(text), truncation=True, return_tensors="pt")["input_ids"]}


@dataclass(frozen=True)
class _Detokenizing:
    tokenizer: Any

    def __call__(self, input_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"text": bytes_of(self.tokenizer.decode(input_ids[0], skip_special_tokens=True))}


@dataclass(frozen=True)
class SavedTokenizer(Capture):
    """It takes or gives the bytes of one text, in place of a tensor of strings."""

    path: str = ""

    def __call__(self, workload: Workload) -> Captured:
        import openvino
        import openvino.opset15 as ops

        progress.enter(Stage.CONVERT)
        importlib.import_module(_EXTENSION)
        model = read(self.path)
        (given,), feed = model.get_parameters(), Captured(None).feed
        if given.element_type == openvino.Type.string:
            inputs = [ops.parameter([-1], each) for each in (openvino.Type.i32, openvino.Type.i32, openvino.Type.u8)]
            given.output(0).replace(ops.string_tensor_pack(*inputs).output(0))
            name, result, feed = "input_ids", model.output("input_ids").get_node().input_value(0), _with_ends
        else:
            name, inputs = "text", [given]
            result = ops.string_tensor_unpack(model.get_results()[0].input_value(0)).output(2)
        program = openvino.Model([ops.result(result)], model.get_sinks(), inputs)
        # The extension's library is loaded only as long as the model that was read.
        return Captured(program, layout=(((name,), False),), feed=feed, owner=model, cacheable=False)


def _with_ends(call: Call) -> list[torch.Tensor]:
    (text,) = call.tensors
    return [*torch.tensor([[0], [len(text)]], dtype=torch.int32), text]


def told(execution: Execution) -> Result:
    """Its result, with the text and the tokens that differ."""
    result, reference = execution.result, execution.job.reference
    assert isinstance(reference, EagerReference)
    calls = zip(reference.workload.calls, reference.outputs, execution.run.outputs, strict=False)
    for call, (wanted,), (got,) in calls:
        if not torch.equal(wanted.tensor, got.tensor):
            given, ours, theirs = map(_shown, (*call.tensors, wanted.tensor, got.tensor))
            message = f"For {given}, the Hugging Face tokenizer gives {ours}, and the IR gives {theirs}."
            return replace(result, status=Status.WRONG_VALUE, message=message, cause="Another text or other tokens")
    return result


def _shown(tensor: torch.Tensor) -> str:
    return repr(text_of(tensor) if tensor.dtype == torch.uint8 else tensor.flatten().tolist())


def obstacle(file: Path) -> str:
    """Why this IR cannot be checked, if it cannot."""
    if not importlib.util.find_spec(_EXTENSION):
        return "openvino-tokenizers is not installed"
    if not importlib.util.find_spec("transformers"):
        return "transformers is not installed"
    return "" if (file.parent / "tokenizer_config.json").exists() else "the Hugging Face tokenizer is not beside it"


def workload_for(file: Path, is_detokenizer: bool, texts: Sequence[str]) -> Workload:
    import transformers

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(file.parent, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        raise ValueError(f"transformers cannot load the tokenizer in {file.parent}: {error}") from None
    calls = [Call((), {"text": bytes_of(text)}) for text in texts]
    if is_detokenizer:
        return Workload(_Detokenizing(tokenizer), tuple(Call((), call(_Tokenizing(tokenizer))) for call in calls))
    return Workload(_Tokenizing(tokenizer), tuple(calls))
