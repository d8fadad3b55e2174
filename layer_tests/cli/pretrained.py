"""A Hugging Face model by its name or folder. Its own processor makes inputs of text, images and sound."""

import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from layer_tests.cli import media
from layer_tests.cli.model_paths import IMAGE_SUFFIXES, SOUND_SUFFIXES, TEXT_SUFFIXES
from layer_tests.inputs.data_set import NamedCall
from layer_tests.inputs.text import SENTENCE
from layer_tests.inputs.workload import Call, parameters_of
from layer_tests.saved_model.folders.pipelines import first_tokens

_SUFFIXES = {"text": TEXT_SUFFIXES, "images": IMAGE_SUFFIXES, "sound": SOUND_SUFFIXES}
_KINDS = {"input_ids": "text", "pixel_values": "images", "input_features": "sound", "input_values": "sound"}
_PROCESSORS = {"text": "AutoTokenizer", "images": "AutoImageProcessor", "sound": "AutoFeatureExtractor"}


class Pretrained:
    """Code that comes with the model runs only if it is `trusted`."""

    def __init__(self, name: str, trusted: bool = False) -> None:
        self._name, self._trusted, transformers = name, trusted, media.extra("transformers")
        self._is_pipeline = self._has("model_index.json")
        if self._is_pipeline:
            self.module = self._loaded(media.extra("diffusers").DiffusionPipeline, torch_dtype=torch.float32)
            self._kinds = ["text"]
            return
        self.module = self._loaded(self._class_of(self._loaded(transformers.AutoConfig)), dtype=torch.float32).eval()
        # A cache among the outputs cannot be traced, and decoding asks for its own.
        self.module.config.use_cache = self.module.config.get_text_config().use_cache = False
        main = self.module.main_input_name
        is_both = main == "input_ids" and "pixel_values" in parameters_of(self.module)
        self._kinds = ["text", "images"] if is_both else [_KINDS[main]] if main in _KINDS else []

    def calls(self, files: Sequence[Path]) -> Iterator[NamedCall]:
        """Each line of a text is an input. Texts and images are paired in order, and the fewer are used again."""
        takes = " and ".join(self._kinds) or self.module.main_input_name
        of_kind = {kind: [each for each in files if each.suffix.lower() in _SUFFIXES[kind]] for kind in self._kinds}
        if unfit := set(files).difference(*of_kind.values()):
            raise ValueError(f"{self._name} takes {takes}, which {min(unfit)} does not hold")
        if not self._kinds:
            raise ValueError(f"{self._name} takes {takes}, so give that with --inputs")
        columns = [self._entries(kind, own) for kind, own in of_kind.items()]
        for row in itertools.islice(zip(*map(itertools.cycle, columns), strict=True), max(map(len, columns))):
            given = {kind: self._opened(kind, entry) for kind, (_, entry) in zip(self._kinds, row, strict=True)}
            yield " with ".join(name for name, _ in row), self._call(given)

    def _entries(self, kind: str, files: Sequence[Path]) -> list[tuple[str, Any]]:
        """Each with its name. Images and sounds are read only when their turn comes."""
        if not files:
            _warn_of(kind)
            return [(f"made-up {kind}", None)]
        if kind == "text":
            return [(f"{path}:{number}", texts) for path in files for number, texts in media.lines_in(path)]
        return [(str(path), path) for path in files]

    def _opened(self, kind: str, entry: Any) -> Any:
        if kind == "text":
            return entry or [SENTENCE]
        if kind == "images":
            return media.image_in(entry) if entry else media.made_up_image()
        rate = self._processor.sampling_rate
        return media.sound_in(entry, rate) if entry else media.made_up_sound(rate)

    def _call(self, given: dict[str, Any]) -> Call:
        texts = tuple(given.get("text", ()))
        if self._is_pipeline:
            return Call((), {}, texts[:1])
        prepared = self._prepared(given)
        own = {name: each for name, each in prepared.items() if torch.is_tensor(each)}
        kwargs = {name: own[name] for name in parameters_of(self.module) if name in own}
        if self.module.config.is_encoder_decoder and "decoder_input_ids" in parameters_of(self.module):
            kwargs["decoder_input_ids"] = first_tokens(self.module, 1)
        return Call((), kwargs, texts)

    def _prepared(self, given: dict[str, Any]) -> Any:
        processor = self._processor
        if len(given) > 1:
            return processor(text=self._prompt(given["text"][0]), images=given["images"], return_tensors="pt")
        if "text" in given:
            return processor(*given["text"], truncation=True, return_tensors="pt")
        rate = {"sampling_rate": processor.sampling_rate} if "sound" in given else {}
        return processor(*given.values(), return_tensors="pt", **rate)

    def _prompt(self, text: str) -> str:
        """With the place of the image, for a model that needs one."""
        token = str(getattr(self._processor, "image_token", None) or "")
        if token in text:
            return text
        if not getattr(self._processor, "chat_template", None):
            return f"{token}\n{text}"
        message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
        return str(self._processor.apply_chat_template([message], add_generation_prompt=True))

    @functools.cached_property
    def _processor(self) -> Any:
        name = "AutoProcessor" if len(self._kinds) > 1 else _PROCESSORS[self._kinds[0]]
        # Under its public name, some releases ask for torchvision, although it works without.
        module = "transformers.models.auto.image_processing_auto" if name == _PROCESSORS["images"] else "transformers"
        return self._loaded(getattr(media.extra(module), name))

    def _class_of(self, config: Any) -> Any:
        transformers, named = media.extra("transformers"), next(iter(config.architectures or ()), "")
        remote = getattr(config, "auto_map", {}) if self._trusted else {}
        autos = (auto for auto, code in remote.items() if str(code).endswith(f".{named}"))
        return getattr(transformers, next(autos, named), None) or transformers.AutoModel

    def _has(self, file: str) -> bool:
        try:
            return bool(media.extra("transformers.utils").cached_file(self._name, file))
        except OSError:
            # If the whole model is missing, loading it will say so.
            return False

    def _loaded(self, kind: Any, **options: Any) -> Any:
        try:
            return kind.from_pretrained(self._name, trust_remote_code=self._trusted, **options)
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).replace("the argument `trust_remote_code=True`", "--trust-remote-code")
            raise ValueError(f"{self._name} cannot be loaded with {kind.__name__}: {cause}") from None


@functools.cache
def _warn_of(kind: str) -> None:
    print(f"layer-tests: warning: --inputs has no {kind}, so it is checked on made-up {kind}", file=sys.stderr)
