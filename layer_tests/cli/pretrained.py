"""A Hugging Face model by its name or folder. Its own processor makes inputs of text, images and sound."""

import functools
import importlib
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from layer_tests.cli.model_paths import IMAGE_SUFFIXES, SOUND_SUFFIXES, TEXT_SUFFIXES
from layer_tests.inputs.data_set import NamedCall
from layer_tests.inputs.workload import Call, parameters_of
from layer_tests.saved_model.folders import first_tokens

_KINDS = {
    "input_ids": ("text", TEXT_SUFFIXES),
    "pixel_values": ("images", IMAGE_SUFFIXES),
    "input_features": ("sound", SOUND_SUFFIXES),
    "input_values": ("sound", SOUND_SUFFIXES),
}
_SENTENCE = "The weather was fine, so we walked along the river to the old town."


class Pretrained:
    """Code that comes with the model never runs."""

    def __init__(self, name: str) -> None:
        self._name, transformers = name, _extra("transformers")
        config = self._loaded(transformers.AutoConfig)
        kind = getattr(transformers, next(iter(config.architectures or ()), ""), None)
        self.module = self._loaded(kind or transformers.AutoModel, dtype=torch.float32).eval()
        # A cache among the outputs cannot be traced, and decoding asks for its own.
        self.module.config.use_cache = False
        self._kind, self._suffixes = _KINDS.get(self.module.main_input_name, ("tensors", ()))

    def read(self, path: Path) -> Iterator[NamedCall]:
        """Each line of a text is an input."""
        if path.suffix.lower() not in self._suffixes:
            raise ValueError(f"{self._name} takes {self._kind}, which {path} does not hold")
        if self._kind == "text":
            return ((f"{path}:{number}", self._of_text(*texts)) for number, texts in _lines(path))
        try:
            given = _image(path) if self._kind == "images" else _sound(path, self._processor.sampling_rate)
        except (OSError, RuntimeError) as error:
            raise ValueError(f"cannot read the {self._kind.removesuffix('s')} in {path}: {error}") from None
        return iter([(str(path), self._of_signal(given))])

    def plausible(self) -> Call:
        if not self._suffixes:
            raise ValueError(f"{self._name} takes {self.module.main_input_name}, so give that with --inputs")
        print(f"layer-tests: warning: there is no --inputs, so it is checked on made-up {self._kind}", file=sys.stderr)
        if self._kind == "text":
            return self._of_text(_SENTENCE)
        if self._kind == "images":
            return self._of_signal(_extra("PIL.Image").effect_mandelbrot((320, 240), (-2, -1, 1, 1), 30).convert("RGB"))
        seconds = np.arange(2 * self._processor.sampling_rate) / self._processor.sampling_rate
        return self._of_signal(0.3 * np.sin(2 * np.pi * (200 + 300 * seconds) * seconds).astype(np.float32))

    @functools.cached_property
    def _processor(self) -> Any:
        names = {"text": "AutoTokenizer", "images": "AutoImageProcessor", "sound": "AutoFeatureExtractor"}
        return self._loaded(getattr(_extra("transformers"), names[self._kind]))

    def _loaded(self, kind: Any, **options: Any) -> Any:
        try:
            return kind.from_pretrained(self._name, trust_remote_code=False, **options)
        except (OSError, ValueError, ImportError) as error:
            raise ValueError(f"transformers cannot load {self._name} with {kind.__name__}: {error}") from None

    def _of_text(self, *texts: str) -> Call:
        return self._call(self._processor(*texts, truncation=True, return_tensors="pt"))

    def _of_signal(self, given: Any) -> Call:
        rate = {"sampling_rate": self._processor.sampling_rate} if self._kind == "sound" else {}
        return self._call(self._processor(given, return_tensors="pt", **rate))

    def _call(self, prepared: Any) -> Call:
        kwargs = {name: prepared[name] for name in parameters_of(self.module) if name in prepared}
        if self.module.config.is_encoder_decoder and "decoder_input_ids" in parameters_of(self.module):
            kwargs["decoder_input_ids"] = first_tokens(self.module, 1)
        return Call((), kwargs)


def _extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ValueError(f"{error.name} is missing: pip install 'layer-tests[huggingface]'") from None


def _lines(path: Path) -> list[tuple[int, list[str]]]:
    try:
        lines = [(n, line.strip()) for n, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1) if line.strip()]
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not in UTF-8. Save it as that.") from None
    if not lines:
        raise ValueError(f"{path} holds no text")
    return [(n, _texts(line, f"{path}, line {n}") if path.suffix.lower() == ".jsonl" else [line]) for n, line in lines]


def _texts(line: str, place: str) -> list[str]:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{place} is no JSON: {error}") from None
    texts: list[Any] = [found]
    if isinstance(found, dict):
        texts = [found.get("text"), *([found["text_pair"]] if "text_pair" in found else [])]
    if not all(isinstance(each, str) for each in texts):
        raise ValueError(f'{place} must be a string, or an object with a "text" and perhaps a "text_pair"')
    return texts


def _image(path: Path) -> Any:
    """As a viewer shows it: upright, and on white where it is transparent."""
    images = _extra("PIL.Image")
    try:
        with images.open(path) as file:
            image = _extra("PIL.ImageOps").exif_transpose(file)
    except images.DecompressionBombError as error:
        raise OSError(error) from None
    if image.mode.startswith("I;16"):
        # Pillow would clip these to white.
        image = images.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return images.alpha_composite(images.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _sound(path: Path, rate: int) -> Any:
    samples, own = _extra("soundfile").read(path, dtype="float32", always_2d=True)
    if not len(samples):
        raise OSError("it is empty")
    common = math.gcd(rate, own)
    return _extra("scipy.signal").resample_poly(samples.mean(1), rate // common, own // common)
