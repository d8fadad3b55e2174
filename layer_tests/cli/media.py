"""Text, images and sound, as people save them."""

import importlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np


def extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ValueError(f"{error.name} is missing: pip install 'layer-tests[huggingface]'") from None


def lines_in(path: Path) -> list[tuple[int, list[str]]]:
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


def image_in(path: Path) -> Any:
    """As a viewer shows it: upright, and on white where it is transparent."""
    images = extra("PIL.Image")
    try:
        with images.open(path) as file:
            image = extra("PIL.ImageOps").exif_transpose(file)
    except (OSError, SyntaxError, images.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image in {path}: {error}") from None
    if image.mode.startswith("I;16"):
        # Pillow would clip these to white.
        image = images.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return images.alpha_composite(images.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def sound_in(path: Path, rate: int) -> Any:
    try:
        samples, own = extra("soundfile").read(path, dtype="float32", always_2d=True)
    except (OSError, RuntimeError) as error:
        raise ValueError(f"cannot read the sound in {path}: {error}") from None
    if not len(samples):
        raise ValueError(f"{path} holds no sound")
    common = math.gcd(rate, own)
    return extra("scipy.signal").resample_poly(samples.mean(1), rate // common, own // common)


def made_up_image() -> Any:
    return extra("PIL.Image").effect_mandelbrot((320, 240), (-2, -1, 1, 1), 30).convert("RGB")


def made_up_sound(rate: int) -> Any:
    """Two seconds of a rising tone."""
    seconds = np.arange(2 * rate) / rate
    return 0.3 * np.sin(2 * np.pi * (200 + 300 * seconds) * seconds).astype(np.float32)
