"""From a folder to what is checked: each IR on what eager gives its part, then the whole, then the tokenizers."""

import contextlib
import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from layer_tests.engine import worker
from layer_tests.engine.capture import Capture
from layer_tests.engine.capture.tokens import PAST
from layer_tests.engine.references import pack
from layer_tests.inputs.text import SENTENCE
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options
from layer_tests.results.result import WHOLE, Stage
from layer_tests.saved_model.contents import IrContents, contents_of, prepared
from layer_tests.saved_model.folders import tokenizers
from layer_tests.saved_model.folders.pipelines import (
    WITH_PAST,
    Diffusion,
    EncoderDecoder,
    Pipeline,
    VisionLanguage,
    is_diffusers_pipeline,
)
from layer_tests.saved_model.folders.recording import Recorded, record
from layer_tests.saved_model.folders.seams import Cut
from layer_tests.saved_model.folders.whole import Chained, Whole
from layer_tests.support.ir_folder import Folder

_STEPS = 8
"""Unless `decode` is given."""
_SIZES = ("hidden_size", "d_model", "n_embd", "vocab_size", "num_hidden_layers", "num_layers", "n_layer")


@dataclass(frozen=True)
class Part:
    name: str
    """Empty for a model of one part."""
    workload: Workload
    options: Options
    capture: Capture | None = None
    """It takes the place of the one that `options` name, for what is not one IR of a module."""
    contents: IrContents = field(default_factory=IrContents)
    """Of all that this capture runs."""
    notes: tuple[str, ...] = ()


def parts_of(workload: Workload, options: Options) -> Iterator[Part]:
    if not (options.ir and Path(options.ir).is_dir()):
        if is_diffusers_pipeline(workload.module):
            raise ValueError("a diffusers pipeline is checked against the folder of its export, so it needs ir (--ir)")
        yield Part("", workload, options)
        return
    folder = Folder.at(Path(options.ir))
    _require_same_model(folder, workload.module)
    # Only a model that generates tokens has a use for its detokenizer.
    used = {name: file for name, file in folder.tokenizers.items() if "detokenizer" not in name or _generates(workload)}
    obstacles = {name: tokenizers.obstacle(file) for name, file in used.items()}
    unchecked = [f"The {name}'s IR was not checked, because {why}." for name, why in obstacles.items() if why]
    parts = [Part("", workload, for_one_model(workload, options))] if "" in folder.models else None
    for number, part in enumerate(parts or _of_pipeline(workload, options, folder)):
        yield part if number else replace(part, notes=(*part.notes, *unchecked))
    texts = [next(iter(call.texts), SENTENCE) for call in workload.calls]
    for name, file in used.items():
        if not obstacles[name]:
            own = replace(tokenizers.workload_for(file, "detokenizer" in name, texts), names=workload.names)
            # They run on the CPU, wherever the model does.
            yield Part(name, own, Options(timeout=options.timeout), tokenizers.SavedTokenizer("ir", path=str(file)))


def for_one_model(workload: Workload, options: Options) -> Options:
    """With the only model of a folder in place of that. A language model is stepped unless the inputs do it."""
    if not (options.ir and Path(options.ir).is_dir()):
        return options
    options = replace(options, ir=str(Folder.at(Path(options.ir)).models[""]))
    is_open = options.decode is None and _generates(workload) and "beam_idx" not in workload.calls[0].kwargs
    return replace(options, decode=_STEPS) if is_open and "beam_idx" in contents_of(options).inputs else options


def _generates(workload: Workload) -> bool:
    return hasattr(workload.module, "generate")


def _of_pipeline(workload: Workload, options: Options, folder: Folder) -> Iterator[Part]:
    pipeline, timeout = _pipeline(workload.module, folder), options.timeout
    seams = pipeline.seams
    calls = tuple(Call((), pipeline.inputs_of(call, options.decode)) for call in workload.calls)
    outcome = worker.run(record, pack(Workload(Whole(pipeline, None), calls)).open, seams, timeout=timeout)
    if outcome.failure:
        reason = outcome.message.removeprefix("ValueError: ")
        fate = "cannot be used" if outcome.stage is Stage.CONVERT else "does not fit the model and its inputs"
        raise ValueError(f"the folder {folder.path} {fate}: {reason}")
    recorded: list[Recorded] = outcome.value
    # The task is that of the whole. A share of 0 still takes the place of the default limit.
    of_part = replace(options, decode=None, min_agreement=options.min_agreement and 0.0)
    for seam in seams:
        passages = [each.passages[seam.name] for each in recorded]
        own = tuple(Call((), each.inputs) for each in passages)
        cut = replace(workload, module=Cut(pipeline.model, seam, passages[0]), calls=own)
        yield Part(seam.name, cut, replace(of_part, ir=seam.file))
    used = tuple(seam for seam in seams if seam.name != "vae_encoder")
    of_whole, decoder, with_past = replace(options, ir=used[0].file, decode=None), None, ""
    if pipeline.last:
        steps = max(_STEPS if options.decode is None else options.decode, int(WITH_PAST in pipeline.files))
        of_whole = replace(options, ir=pipeline.files[pipeline.last], decode=steps)
        of_last = replace(of_part, ir=of_whole.ir, decode=steps)
        prompts = Workload(pipeline.decoder, tuple(Call((), each.lead) for each in recorded))
        last = replace(prepared(prompts, of_last)[0], names=workload.names)
        yield Part(pipeline.last, last, of_last)
        if with_past := pipeline.files.get(WITH_PAST, ""):
            yield _after_prompt(last, recorded, replace(of_last, ir=with_past, decode=steps - 1))
        decoder = last.module
        calls = tuple(Call(tokens.args, call.kwargs) for tokens, call in zip(last.calls, calls, strict=True))
    files = {str(of_whole.ir), *(seam.file for seam in used), with_past} - {""}
    contents = IrContents.joined([contents_of(replace(options, ir=file)) for file in sorted(files)])
    capture = Chained("ir", path=str(of_whole.ir), decode=of_whole.decode, seams=used, with_past=with_past)
    notes = tuple(dict.fromkeys(note for each in recorded for note in each.notes))
    whole = replace(workload, module=Whole(pipeline, decoder), calls=calls)
    yield Part(WHOLE, whole, of_whole, capture, contents, notes)


def _after_prompt(decoding: Workload, recorded: list[Recorded], options: Options) -> Part:
    """Its step 0 is the first token after the prompt, of which it is given eager's cache."""
    decoder = copy.copy(decoding.module)
    decoder.steps = options.decode
    caches = ({name: x for name, x in each.lead.items() if name.startswith(PAST)} for each in recorded)
    calls = (replace(call, kwargs=call.kwargs | cache) for call, cache in zip(decoding.calls, caches, strict=True))
    return Part(WITH_PAST, replace(decoding, module=decoder, calls=tuple(calls)), options)


def _pipeline(model: Any, folder: Folder) -> Pipeline:
    files = {name: str(file) for name, file in folder.models.items()}
    if "vae_decoder" in files:
        if not is_diffusers_pipeline(model):
            raise ValueError(f"{folder.path} holds a diffusers pipeline, and the module is none")
        is_wide = all(each.dtype == torch.float32 for each in model.components.values() if hasattr(each, "dtype"))
        return Diffusion(model if is_wide else copy.deepcopy(model).to(torch.float32), files)
    config, is_pair = getattr(model, "config", None), "encoder" in files
    if not (hasattr(model, "generate") and getattr(config, "is_encoder_decoder", None) == is_pair):
        held = "an encoder and a decoder" if is_pair else "a vision-language model"
        raise ValueError(f"{folder.path} holds {held}, and the module is no such model of transformers")
    if any(each.dtype != torch.float32 for each in model.parameters()):
        # optimum-intel exports any checkpoint for float32.
        model = copy.deepcopy(model).float()
    return (EncoderDecoder if is_pair else VisionLanguage)(model, files)


def _require_same_model(folder: Folder, model: Any) -> None:
    """The IRs are checked all the same if the folder or the module does not tell."""
    exported: Mapping[str, Any] = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        exported = dict(json.loads((folder.path / "config.json").read_bytes()))
    config = getattr(model, "config", None)
    theirs, ours = exported.get("model_type"), getattr(config, "model_type", None)
    if isinstance(theirs, str) and ours and not (theirs.startswith(ours) or ours.startswith(theirs)):
        raise ValueError(f"{folder.path} was exported from a {theirs}, and the module is a {ours}")
    for name in _SIZES:
        theirs, ours = exported.get(name), getattr(config, name, None)
        if isinstance(theirs, int) and isinstance(ours, int) and theirs != ours:
            raise ValueError(
                f"{folder.path} was exported from another model: its {name} is {theirs}, and the module's is {ours}"
            )
