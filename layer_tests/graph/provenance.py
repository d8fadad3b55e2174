"""Where in the user's code an operation comes from."""

import ast
import linecache
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from typing import Any

import torch

# As export and script write a frame, and as the tracer does.
_FRAME = re.compile(r'^\s*File "(.+)", line (\d+)|^(\S.*)\((\d+)\): \S+$', re.MULTILINE)
_TORCH, _OURS = f"{Path(torch.__file__).parent}{os.sep}", Path(__file__).parents[1]
_CALLERS = (f"{_OURS / 'engine' / 'capture'}{os.sep}", str(_OURS / "inputs" / "workload.py"))
_STATEMENT_LINES = 12


class Source(str):
    """Reads "file:line". It is empty where the graph does not say."""

    @property
    def file(self) -> str:
        return self.rpartition(":")[0]

    @property
    def line(self) -> int:
        return int(self.rpartition(":")[2] or 0)

    @property
    def code(self) -> str:
        """The text of that line, with the rest of its statement. It is empty where the file cannot be read."""
        linecache.checkcache(self.file)
        lines = linecache.getlines(self.file)
        first, last = _statement("".join(lines), self.line)
        return dedent("".join(lines[first - 1 : last])).rstrip()


def _statement(text: str, line: int) -> tuple[int, int]:
    """The first and last line of the statement at `line`, if it is short and holds no others."""
    try:
        nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)]
    except (SyntaxError, ValueError):
        nodes = []
    spans = ((node.lineno, node.end_lineno or 0) for node in nodes if not hasattr(node, "body"))
    return next(((a, b) for a, b in spans if a <= line <= b < a + _STATEMENT_LINES), (line, line))


@dataclass(frozen=True)
class Provenance:
    module_path: str = ""
    source: Source = Source()  # noqa: RUF009


def line_in(stack: str, innermost_first: bool) -> Source:
    """The innermost frame that is not torch's own. A model that is all torch.nn has only those."""
    frames = [f"{found[1] or found[3]}:{found[2] or found[4]}" for found in _FRAME.finditer(stack)]
    frames = frames if innermost_first else frames[::-1]
    frames = frames[: next((n for n, frame in enumerate(frames) if frame.startswith(_CALLERS)), len(frames))]
    own = [frame for frame in frames if not frame.startswith((_TORCH, "<"))]
    return Source(next(iter(own or frames), ""))


class ModulePaths:
    """Turns the names that graphs give to modules into those of `named_modules()`."""

    def __init__(self, module: Any) -> None:
        named = list(module.named_modules(remove_duplicate=False)) if isinstance(module, torch.nn.Module) else []
        first = {id(each): path for path, each in reversed(named)}
        self._canonical = {path: first[id(each)] for path, each in named}
        self.traced = {path for path, each in named if not isinstance(each, torch.jit.ScriptModule)}
        """The tracer sees inside these."""

    def canonical(self, path: str) -> str:
        """A module that is registered twice goes by its first name."""
        return self._canonical.get(path, path)

    def called(self, names: Sequence[str], near: str) -> str:
        """TorchScript names only the modules that were called, and so leaves lists out. `near` settles a tie."""
        path = ""
        for name in names:
            prefix = f"{path}." if path else ""
            below = [p for p in self._canonical if p.startswith(prefix) and p.rpartition(".")[2] == name]
            path = min(below, key=lambda p: (not f"{near}.".startswith(f"{p}."), p.count(".")), default=prefix + name)
        return self.canonical(path)
