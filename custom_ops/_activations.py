"""The allocating, `out` and prepared form of each activation of the table. _activations.pyi shows them to editors."""

# ruff: noqa: F401  (the generated functions use these names)
import linecache
from typing import Literal

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from custom_ops import _codegen, _native
from custom_ops._dispatch import BACKEND, allocate, number, optional, tensor, word, write
from custom_ops._prepared import PreparedOp

__all__ = _codegen.function_names()

_USER = int(_native.Caller.USER)

_source, _file = _codegen.python_source(), f"{__file__} (generated)"
linecache.cache[_file] = (len(_source), None, _source.splitlines(keepends=True), _file)  # for tracebacks
exec(compile(_source, _file, "exec"))
