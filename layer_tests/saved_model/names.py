"""The names of an IR's nodes, such as `__module.encoder.0/aten::linear/MatMul`, as places in the module."""

import functools
import re
from typing import Any

import torch

from layer_tests.engine.model_file import ModelFile

_SCOPE = re.compile(r"__module\.([^/]+)")
_OPERATOR = re.compile(r"(?:aten|prim|ov_ext|quantized)::(\w+)")


class Paths:
    """The model that was converted may have been a wrapper of the module, or a part of it."""

    def __init__(self, module: Any) -> None:
        named = list(module.named_modules(remove_duplicate=False)) if isinstance(module, torch.nn.Module) else []
        first = {id(each): path for path, each in reversed(named)}
        self._canonical = {path: first[id(each)] for path, each in named}
        self._resolved = functools.cache(self._resolve)
        self._is_file = isinstance(module, ModelFile)

    def of(self, name: str) -> str | None:
        """The path in `named_modules()`. None if the name does not tell. A file's only places are its nodes."""
        if self._is_file:
            return name
        if scopes := _SCOPE.findall(name):
            return self._resolved(scopes[-1])
        return "" if _OPERATOR.match(name) else None

    def _resolve(self, scope: str) -> str:
        parts = scope.split(".")
        for tail in (".".join(parts[start:]) for start in range(len(parts))):
            longer = [tail] if tail in self._canonical else [p for p in self._canonical if p.endswith(f".{tail}")]
            if longer:
                return self._canonical[min(longer, key=len)]
        return ""


def operator_of(node: Any) -> str:
    """Such as aten.linear, or openvino.MatMul where the name does not tell."""
    found = _OPERATOR.findall(node.get_friendly_name())
    return f"aten.{found[-1]}" if found else f"openvino.{node.get_type_name()}"


def step_of(name: str) -> str:
    """What follows the module's path. Nothing, for a name that only counts."""
    return name[found.start() :] if (found := _OPERATOR.search(name)) else ""
