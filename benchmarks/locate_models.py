"""Pretrained models as users load them: default outputs, caches included, and keyword inputs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn


@dataclass(frozen=True)
class Pretrained:
    name: str
    kind: str
    """The class of transformers that loads it."""
    activations: str
    """The path of each block's activation, with {} for the block's number."""

    @property
    def activation(self) -> str:
        return self.activations.format(3)

    def load(self, tokens: int = 16) -> tuple[nn.Module, dict[str, Any]]:
        import transformers

        model = getattr(transformers, self.kind).from_pretrained(self.name)
        generator = torch.Generator().manual_seed(0)
        if model.main_input_name == "pixel_values":
            return model, {"pixel_values": torch.randn(1, 3, 224, 224, generator=generator)}
        ids = torch.randint(1000, 20000, (1, tokens), generator=generator)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return model, inputs | ({"decoder_input_ids": ids[:, :8].clone()} if model.config.is_encoder_decoder else {})


MODELS = (
    Pretrained(
        "sentence-transformers/all-MiniLM-L6-v2", "AutoModel", "encoder.layer.{}.intermediate.intermediate_act_fn"
    ),
    Pretrained("distilbert/distilgpt2", "AutoModelForCausalLM", "transformer.h.{}.mlp.act"),
    Pretrained(
        "microsoft/resnet-50", "AutoModelForImageClassification", "resnet.encoder.stages.2.layers.{}.activation"
    ),
    Pretrained("facebook/dinov2-small", "AutoModel", "encoder.layer.{}.mlp.activation_fn"),
    Pretrained("google-t5/t5-small", "AutoModelForSeq2SeqLM", "decoder.block.{}.layer.2.DenseReluDense.act"),
)
GPT2 = Pretrained("openai-community/gpt2", "AutoModelForCausalLM", "transformer.h.{}.mlp.act")
