"""An encoder-decoder that optimum-intel has exported. Each IR is checked against its part, on what eager gives that."""

import contextlib
import copy
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from layer_tests.engine.references import EagerReference
from layer_tests.inputs.workload import Call, Workload, parameters_of
from layer_tests.options import Options
from layer_tests.saved_model.contents import contents_of
from layer_tests.support.ir_file import PARTS

_STEPS = 8
"""Unless `decode` is given."""


@dataclass(frozen=True)
class Part:
    name: str
    """Empty for a model of one part."""
    workload: Workload
    options: Options


class _InPlace(torch.nn.Module):
    """One submodule, at the path that it has in the whole model, and without the rest."""

    def __init__(self, path: str, module: torch.nn.Module) -> None:
        super().__init__()
        *outer, name = path.split(".")
        owner: torch.nn.Module = self
        for step in outer:
            owner.add_module(step, torch.nn.Module().train(module.training))
            owner = owner.get_submodule(step)
        owner.add_module(name, module)
        self._path, self.training = path, module.training

    def forward(self, **inputs: torch.Tensor) -> Any:
        return self.get_submodule(self._path)(**inputs)


def parts_of(workload: Workload, options: Options) -> list[Part]:
    if not (options.ir and Path(options.ir).is_dir()):
        return [Part("", workload, options)]
    model, of_encoder = workload.module, replace(options, ir=str(Path(options.ir, PARTS["encoder"])), decode=None)
    if not getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        raise ValueError(
            f"{options.ir} holds an encoder and a decoder, and the module is no such model of transformers"
        )
    if (exported := _model_type(Path(options.ir))) not in (None, model.config.model_type):
        raise ValueError(f"{options.ir} was exported from a {exported}, and the module is a {model.config.model_type}")
    if any(each.dtype != torch.float32 for each in model.parameters()):
        # optimum-intel exports any checkpoint for float32.
        model = copy.deepcopy(model).float()
    encoder, taken = model.get_encoder(), contents_of(of_encoder).inputs
    path = next(name for name, each in model.named_modules() if each is encoder)
    given = [dict(zip(parameters_of(model), call.args, strict=False)) | call.kwargs for call in workload.calls]
    calls = tuple(Call((), _for_encoder(each, taken)) for each in given)
    first = Part("encoder", replace(workload, module=_InPlace(path, encoder), calls=calls), of_encoder)
    if (eager := EagerReference(first.workload, options.timeout, "later")).refusal:
        return [first]
    prompts = tuple(
        _for_decoder(model, own, call, outputs[0].tensor)
        for own, call, outputs in zip(given, calls, eager.outputs, strict=True)
    )
    steps = _STEPS if options.decode is None else options.decode
    of_decoder = replace(options, ir=str(Path(options.ir, PARTS["decoder"])), decode=steps)
    return [first, Part("decoder", replace(workload, module=model, calls=prompts), of_decoder)]


def _model_type(folder: Path) -> str | None:
    """The IRs are checked all the same if the folder does not tell."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads((folder / "config.json").read_bytes())["model_type"])
    return None


def _for_encoder(given: dict[str, Any], taken: tuple[str, ...]) -> dict[str, Any]:
    """What is not the decoder's. As optimum-intel does, it fills in a mask that is left out."""
    own = {name: each for name, each in given.items() if torch.is_tensor(each) and not name.startswith("decoder_")}
    own = {name: each.float() if each.is_floating_point() else each for name, each in own.items() if name != "labels"}
    if "attention_mask" in taken and "input_ids" in own:
        own.setdefault("attention_mask", torch.ones_like(own["input_ids"]))
    elif taken and "attention_mask" not in taken:
        own.pop("attention_mask", None)
    return own


def _for_decoder(model: Any, given: dict[str, Any], encoded: Call, states: torch.Tensor) -> Call:
    prompt = given.get("decoder_input_ids")
    mask = encoded.kwargs.get("attention_mask")
    context = {"encoder_hidden_states": states} | ({} if mask is None else {"encoder_attention_mask": mask})
    return Call((), {"input_ids": first_tokens(model, len(states)) if prompt is None else prompt, **context})


def first_tokens(model: Any, rows: int) -> torch.Tensor:
    """With which an encoder-decoder of transformers begins to generate."""
    configs = (getattr(model, "generation_config", None), model.config, getattr(model.config, "decoder", None))
    names = ("decoder_start_token_id", "bos_token_id")
    known = (token for name in names for each in configs if (token := getattr(each, name, None)) is not None)
    if (token := next(known, None)) is None:
        raise ValueError("the model names no first token for its decoder, so give decoder_input_ids")
    return torch.full((rows, 1), token)
