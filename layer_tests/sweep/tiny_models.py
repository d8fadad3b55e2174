"""A tiny random model of an architecture of transformers, as source, with inputs for it."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from layer_tests.inputs.workload import Call

_WIDTH, _HEADS, _VOCABULARY = 32, 2, 256
_DEPTH = r"(num_|n_)?(hidden_|encoder_|decoder_)?layers?|depth|num_(en|de)coder_layers"
# By the names of a configuration's numbers. A number that is smaller already stays as it is.
_COUNTS = {
    r"\w*vocab_size(_per_layer_input)?": _VOCABULARY,
    r"(moe_)?num_(local_)?experts|n_routed_experts": 4,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    # Shorter than the longest input, so that the window matters.
    r"sliding_window|attention_window|attention_chunk_size|(mamba_)?chunk_size": 16,
}
_WIDTHS = {
    r"(hidden|embedding|cross_attention_hidden)_size|d_model|n_embd|(emb|embed|word_embed_proj)_dim|dim": _WIDTH,
    r"(\w+_)?(intermediate_size|ffn_dim|ffn_hidden_size)(_\w+)?|d_ff|d_inner|n_inner|dff|hidden_dim": 2 * _WIDTH,
    r"(num|n)_(attention_|key_value_|kv_)?heads?|(num_)?(en|de)coder_(attention|key_value)_heads": _HEADS,
    r"(qk_rope_|qk_nope_|v_)?head_dim|d_kv|d_head|kv_channels|(q|kv)_lora_rank": _WIDTH // _HEADS,
    r"qk_head_dim": 2 * _WIDTH // _HEADS,
    r"rotary_dim": _WIDTH // _HEADS // 2,
}
_ANY_WIDTH = (
    r"\w*(hidden|intermediate|embedding|head|out|output|ffn|state|mlp)_sizes?(_\w+)?|(\w+_)?(dims?|rank|channels)"
    r"|(\w+_)?d_(model|kv|ff|head|inner|ssm|state)|n_embd|n_inner|\w*width|hidden_dim_\w+"
)
_DIVISOR = 8

Rule = Callable[[str, Any], Any]
"""From a setting's name and value to its new value."""


def _capped(limits: Mapping[str, int], name: str, value: Any) -> Any:
    found = (limit for pattern, limit in limits.items() if re.fullmatch(pattern, name))
    if value is None and name in ("vocab_size", "num_experts_per_tok"):
        return next(found, None)
    return min(value, next(found, value)) if type(value) is int else value


def _divided(name: str, value: Any) -> Any:
    """All widths alike, which keeps what one has to do with another."""
    if name == "rope_parameters" and isinstance(value, dict) and "mrope_section" in value:
        return value | {"mrope_section": [each // _DIVISOR for each in value["mrope_section"]]}
    if _is_plain_list(value):
        return type(value)(_divided(name, each) for each in value)
    is_width = type(value) is int and re.fullmatch(_ANY_WIDTH, name) and value >= 4 * _DIVISOR
    return value // _DIVISOR if is_width and not value % _DIVISOR else value


NARROWINGS: tuple[Rule, ...] = (functools.partial(_capped, _WIDTHS), _divided, lambda name, value: value)
"""The ways to make a model narrow, the most thorough first. None suits every architecture."""
_SOURCE = """\
import transformers

config = transformers.AutoConfig.for_model({name!r})
{settings}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModel.from_config(config).float()

    def forward(self, {inputs}):
        outputs = self.model({keywords})
        outputs = [outputs] if torch.is_tensor(outputs) else outputs[:]
        return tuple(each for each in outputs if torch.is_tensor(each))


torch.manual_seed(0)
model = Model().eval()"""
SIZES = ((2, 12), (1, 7), (3, 37))
"""The batch size and the length of each input. The model is converted from the first."""


def settings_of(config: Any, narrowed: Rule, at: str = "config") -> Iterator[tuple[str, Any]]:
    """What makes it tiny."""
    own = {name: each for name, each in vars(config).items() if not name.startswith("_")}
    depths = {each for name, each in own.items() if re.fullmatch(_DEPTH, name) and type(each) is int}
    # A list with an entry for each layer keeps one layer of each kind.
    lists = {name: each for name, each in own.items() if _is_plain_list(each) and len(each) in depths - {0, 1, 2}}
    kinds = list(dict.fromkeys(zip(*lists.values(), strict=False)))[:4]
    layers = max(len(kinds), 2)
    for name, before in own.items():
        if hasattr(before, "to_diff_dict"):
            yield from settings_of(before, narrowed, f"{at}.{name}")
            continue
        value = [each[list(lists).index(name)] for each in (kinds * 2)[:layers]] if name in lists else before
        if name == "depths" and _is_plain_list(value):
            value = [min(each, 2) for each in value]
        elif re.fullmatch(r"\w+_token_(id|index)", name) and type(value) is int and value >= _VOCABULARY:
            value = _VOCABULARY - 1 - value % 32
        value = False if name == "use_cache" else narrowed(name, _capped(_COUNTS | {_DEPTH: layers}, name, value))
        if value != before:
            yield f"{at}.{name}", value


def _is_plain_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str | int | float | None) for each in value)


def source_of(name: str, settings: list[tuple[str, Any]], inputs: list[str]) -> str:
    """It defines `model`, which takes these inputs in order and returns the tensors among the outputs."""
    lines = "\n".join(f"{place} = {value!r}" for place, value in settings)
    keywords = ", ".join(f"{each}={each}" for each in inputs)
    return _SOURCE.format(name=name, settings=lines, inputs=", ".join(inputs), keywords=keywords)


def input_names(kind: Any, takes: list[str]) -> list[list[str]]:
    """The sets of inputs that are worth a try, the smallest first."""
    main = [each for each in (kind.main_input_name, *_MAKERS) if each in takes and each in _MAKERS][:1]
    if not main:
        return []
    first = main + ["attention_mask"] * (main == ["input_ids"] and "attention_mask" in takes)
    first += ["decoder_input_ids"] * ("decoder_input_ids" in takes)
    others = [each for each in _MAKERS if each in takes and each not in first and each != "attention_mask"]
    return [first, *([*first, each] for each in others)]


def calls_for(config: Any, inputs: list[str]) -> tuple[Call, ...]:
    torch.manual_seed(0)
    return tuple(Call(tuple(_MAKERS[name](config, *size) for name in inputs), {}) for size in SIZES)


def _number(config: Any, part: str, names: str, default: Any) -> Any:
    owners = (getattr(config, part, None), config, getattr(config, "encoder_config", None))
    return next((found for name in names.split() for each in owners if (found := getattr(each, name, None))), default)


def _tokens(config: Any, rows: int, length: int) -> torch.Tensor:
    """None of them is a special token."""
    return torch.randint(4, min(_number(config, "text_config", "vocab_size", _VOCABULARY), 200), (rows, length))


def _mask(config: Any, rows: int, length: int) -> torch.Tensor:
    """Each row has two tokens fewer than the one before it."""
    return (torch.arange(length) < length - 2 * torch.arange(rows)[:, None]).long()


def _images(config: Any, rows: int, length: int) -> torch.Tensor:
    size = _number(config, "vision_config", "image_size", 64)
    frames = [_number(config, "vision_config", "num_frames", 0)]
    channels = _number(config, "vision_config", "num_channels", 3)
    return torch.randn(rows, *filter(None, frames), channels, *([size] * 2 if isinstance(size, int) else size))


def _sound(config: Any, rows: int, length: int) -> torch.Tensor:
    if bins := getattr(config, "num_mel_bins", 0):
        return torch.randn(rows, config.max_length, bins)
    channels = [_number(config, "", "audio_channels", 0)]
    return torch.randn(rows, *filter(None, channels), 400 * length)


def _spectra(config: Any, rows: int, length: int) -> torch.Tensor:
    if bins := _number(config, "audio_config", "num_mel_bins", 0):
        return torch.randn(rows, bins, 2 * _number(config, "audio_config", "max_source_positions", 4 * length))
    names = "input_feat_per_channel feature_projection_input_dim"
    return torch.randn(rows, 8 * length, _number(config, "audio_config", names, 80))


_MAKERS = {
    "input_ids": _tokens,
    "pixel_values": _images,
    "input_values": _sound,
    "input_features": _spectra,
    "attention_mask": _mask,
    "decoder_input_ids": lambda config, rows, length: _tokens(config, rows, length // 2),
}
