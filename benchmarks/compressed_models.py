"""Pretrained models with real inputs, and their compressed IRs. These are kept in a folder, since they take long."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import openvino as ov
import torch
import transformers
from sklearn.datasets import load_sample_images
from torch import nn

from examples.saved_models.recipes import RECIPES

CALIBRATION = 8
Inputs = tuple[torch.Tensor, ...]


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module, **fixed: Any) -> None:
        super().__init__()
        self.model, self._fixed = model, fixed

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x, **self._fixed)[0]


@dataclass(frozen=True)
class Subject:
    name: str
    checkpoint: str
    kind: str

    @functools.cached_property
    def module(self) -> nn.Module:
        model = getattr(transformers, self.kind).from_pretrained(self.checkpoint, dtype=torch.float32)
        return FirstOutput(model, **({"use_cache": False} if "CausalLM" in self.kind else {})).eval()

    def inputs(self, start: int, count: int) -> list[Inputs]:
        """Crops of scikit-learn's two photographs, or passages of Python's language reference."""
        numbers = range(start, start + count)
        if "resnet" in self.checkpoint:
            return [(_crop(number),) for number in numbers]
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.checkpoint)
        return [(tokenizer(_passages()[n], return_tensors="pt").input_ids[:, :32],) for n in numbers]

    def converted(self) -> ov.Model:
        (x,) = self.inputs(0, 1)[0]
        return ov.convert_model(self.module, example_input=x, input=[list(x.shape)] if x.dim() == 4 else None)

    def ir(self, recipe: str, folder: Path) -> Path:
        """`recipe` may be "fp32"."""
        path = folder / self.name / f"{recipe}.xml"
        if not path.exists():
            model = self.converted() if recipe == "fp32" else ov.Core().read_model(self.ir("fp32", folder))
            examples = [x.numpy() for (x,) in self.inputs(0, CALIBRATION)]
            ov.save_model(model if recipe == "fp32" else RECIPES[recipe](model, examples), path, compress_to_fp16=False)
        return path


def _crop(number: int) -> torch.Tensor:
    image, random = load_sample_images().images[number % 2], np.random.default_rng(number)
    size = random.integers(224, 427)
    top, left = (random.integers(0, whole - size) for whole in image.shape[:2])
    pixels = torch.tensor(image[top : top + size, left : left + size]).permute(2, 0, 1)[None] / 255
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (nn.functional.interpolate(pixels, (224, 224), mode="bilinear") - mean) / deviation


@functools.cache
def _passages() -> list[str]:
    paragraphs = {" ".join(each.split()) for text in topics.values() for each in text.split("\n\n")}
    prose = sorted(each for each in paragraphs if re.fullmatch(r"[A-Z][^=>{|]{200,}", each))
    return [prose[at] for at in np.random.default_rng(0).permutation(len(prose))]


SUBJECTS = {
    each.name: each
    for each in (
        Subject("resnet-18", "microsoft/resnet-18", "AutoModelForImageClassification"),
        Subject("resnet-50", "microsoft/resnet-50", "AutoModelForImageClassification"),
        Subject("minilm", "sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
        Subject("pythia", "EleutherAI/pythia-14m", "AutoModelForCausalLM"),
        Subject("gpt2", "distilbert/distilgpt2", "AutoModelForCausalLM"),
        Subject("smollm", "HuggingFaceTB/SmolLM2-135M", "AutoModelForCausalLM"),
    )
}
