"""The kinds of model that optimum-intel exports in parts: where each is cut, and how the whole is run."""

import copy
from collections.abc import Mapping
from typing import Any

import torch

from layer_tests.engine.capture.tokens import PAST
from layer_tests.inputs.text import bytes_of, text_of
from layer_tests.inputs.workload import Call, parameters_of
from layer_tests.saved_model.folders.seams import Place, Seam, Tensors, until, without

_TOWERS, _PROJECTORS = ("vision_tower", "vision_model"), ("multi_modal_projector", "connector")
_DENOISING_STEPS = 4
WITH_PAST = "decoder_with_past"
"""The part that takes over after the prompt, where a decoder has no state."""


class Pipeline:
    """`files` are the IRs, by the names of their parts."""

    last = ""
    """The part that is stepped through tokens, if there is one."""

    def __init__(self, model: Any, files: Mapping[str, str]) -> None:
        self.model, self.files = model, files

    @property
    def seams(self) -> list[Seam]:
        """Of all parts but `last`."""
        raise NotImplementedError

    def inputs_of(self, call: Call, steps: int | None) -> dict[str, Any]:
        """The user's call, as the keywords of `lead`."""
        given = dict(zip(parameters_of(self.model), call.args, strict=False)) | call.kwargs
        tensors = {name: each for name, each in given.items() if torch.is_tensor(each) and name != "labels"}
        return {name: each.float() if each.is_floating_point() else each for name, each in tensors.items()}

    def lead(self, **inputs: Any) -> Tensors:
        """Runs the parts before `last`, and gives what that takes. Without one it gives the result."""
        raise NotImplementedError

    def reach_all(self, **inputs: Any) -> Tensors:
        """`lead`, with what only the checks of single parts need."""
        return self.lead(**inputs)

    @property
    def decoder(self) -> torch.nn.Module:
        """What `last` was exported from."""
        return self.model

    def _path_of(self, module: torch.nn.Module) -> str:
        return str(next(name for name, each in self.model.named_modules() if each is module))


class EncoderDecoder(Pipeline):
    last = "decoder"

    @property
    def seams(self) -> list[Seam]:
        return [Seam.around("encoder", self.files["encoder"], self._path_of(self.model.get_encoder()))]

    def lead(self, **inputs: Any) -> Tensors:
        own = {name: each for name, each in inputs.items() if not name.startswith("decoder_")}
        if "input_ids" in own:
            own.setdefault("attention_mask", torch.ones_like(own["input_ids"]))
        states = self.model.get_encoder()(**own)[0]
        ids = inputs["decoder_input_ids"] if "decoder_input_ids" in inputs else first_tokens(self.model, len(states))
        mask = {"encoder_attention_mask": own["attention_mask"]} if "input_ids" in own else {}
        return {"input_ids": ids, "encoder_hidden_states": states, **mask}

    def reach_all(self, **inputs: Any) -> Tensors:
        """With the cache after the prompt, for a decoder that is given one."""
        context = self.lead(**inputs)
        if WITH_PAST in self.files:
            given = {"decoder_input_ids": context["input_ids"], "encoder_outputs": (context["encoder_hidden_states"],)}
            cache = self.model(**given, use_cache=True).past_key_values
            for side, own in (("decoder", cache.self_attention_cache), ("encoder", cache.cross_attention_cache)):
                for number, layer in enumerate(own.layers):
                    context |= {f"{PAST}{number}.{side}.key": layer.keys, f"{PAST}{number}.{side}.value": layer.values}
        return context


class VisionLanguage(Pipeline):
    """A vision tower and a projector make features of an image, which take the places of some tokens' embeddings."""

    last = "language_model"

    @property
    def seams(self) -> list[Seam]:
        tower, projector = self._vision
        positions = f"{tower}.embeddings.position_embedding"
        # optimum-intel takes this loop out of the graph.
        taps = {"patch_position_ids": Place(positions)} if tower.endswith("vision_model") else {}
        caller = Place(tower.rpartition(".")[0], "get_image_features")
        return [
            Seam("vision_embeddings", self.files["vision_embeddings"], Place(tower), Place(projector), caller, taps),
            Seam.around("text_embeddings", self.files["text_embeddings"], self._embeddings),
        ]

    def lead(self, **inputs: Any) -> Tensors:
        language = Place(self._embeddings.rpartition(".")[0])
        embeds = until(self.model, language, lambda _, call: call.kwargs["inputs_embeds"], lambda: self.model(**inputs))
        kept = ("input_ids", "attention_mask", "token_type_ids")
        return {name: inputs[name] for name in kept if name in inputs} | {"inputs_embeds": embeds}

    @property
    def decoder(self) -> torch.nn.Module:
        return without(self.model, self._vision)

    @property
    def _embeddings(self) -> str:
        return self._path_of(self.model.get_input_embeddings())

    @property
    def _vision(self) -> tuple[str, str]:
        for path, module in self.model.named_modules():
            children = dict(module.named_children())
            found = [next((name for name in names if name in children), "") for names in (_TOWERS, _PROJECTORS)]
            if path and all(found) and hasattr(module, "get_image_features"):
                return f"{path}.{found[0]}", f"{path}.{found[1]}"
        kind = type(self.model).__name__
        raise ValueError(f"the folder holds a vision-language model, and {kind} has no vision tower with a projector")


class _Components(torch.nn.Module):
    def __init__(self, pipeline: Any) -> None:
        super().__init__()
        for name, each in pipeline.components.items():
            self.add_module(name, each) if isinstance(each, torch.nn.Module) else None
        self.pipeline, self.training = pipeline, False


class Diffusion(Pipeline):
    """From a prompt to an image, with the same noise each time."""

    def __init__(self, model: Any, files: Mapping[str, str]) -> None:
        super().__init__(_Components(model), files)

    @property
    def seams(self) -> list[Seam]:
        of_vae = {"vae_encoder": ("vae", "encode"), "vae_decoder": ("vae", "decode")}
        places = {name: of_vae.get(name, (name, "forward")) for name in self.files}
        if lacking := [path for path, _ in places.values() if not hasattr(self.model, path)]:
            raise ValueError(f"the folder holds a {lacking[0]}, and the pipeline has none")
        return [Seam.around(name, self.files[name], *place) for name, place in places.items()]

    def inputs_of(self, call: Call, steps: int | None) -> dict[str, Any]:
        if len(call.texts) != 1:
            raise ValueError("each input of a diffusers pipeline is one prompt")
        steps = _DENOISING_STEPS if steps is None else steps
        return {"num_inference_steps": steps, **call.kwargs, "prompt": bytes_of(call.texts[0])}

    def lead(self, **inputs: Any) -> Tensors:
        pipeline = copy.copy(self.model.pipeline)
        pipeline.set_progress_bar_config(disable=True)
        fixed = {"generator": torch.Generator().manual_seed(0), "output_type": "pt", "return_dict": False}
        return {"images": pipeline(**inputs | fixed | {"prompt": text_of(inputs["prompt"])})[0]}

    def reach_all(self, **inputs: Any) -> Tensors:
        made = self.lead(**inputs)
        if "vae_encoder" in self.files:
            self.model.vae.encode(2 * made["images"] - 1)
        return made


def is_diffusers_pipeline(module: Any) -> bool:
    return any(each.__name__ == "DiffusionPipeline" for each in type(module).__mro__)


def prompted(inputs: Any) -> Call:
    """One input of a diffusers pipeline: a prompt, or a call with one."""
    call = Call.of((inputs,) if isinstance(inputs, str) else inputs)
    given = dict(zip(["prompt"], call.args, strict=False)) | call.kwargs
    if len(call.args) > 1 or not isinstance(prompt := given.pop("prompt", None), str):
        raise TypeError('each input of a diffusers pipeline is one prompt, or keywords such as {"prompt": "a cat"}')
    return Call((), given, (prompt,))


def first_tokens(model: Any, rows: int) -> torch.Tensor:
    """With which an encoder-decoder of transformers begins to generate."""
    configs = (getattr(model, "generation_config", None), model.config, getattr(model.config, "decoder", None))
    names = ("decoder_start_token_id", "bos_token_id")
    known = (token for name in names for each in configs if (token := getattr(each, name, None)) is not None)
    if (token := next(known, None)) is None:
        raise ValueError("the model names no first token for its decoder, so give decoder_input_ids")
    return torch.full((rows, 1), token)
