"""The script around a model. The capture, the back end and the judge each write their own lines of it."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import torch

from layer_tests.engine import worker
from layer_tests.engine.backends.base import Backend
from layer_tests.engine.capture import Capture, Snippet
from layer_tests.engine.job import Job
from layer_tests.engine.judge import Criteria, Expected
from layer_tests.engine.judge.values import allowed_errors, comparison_script
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.workload import Workload
from layer_tests.reproducer.literals import SPELT_OUT, Unwritable, tensor_source
from layer_tests.results.file_kinds import SCRIPT_HEADING
from layer_tests.results.result import Result, Status

_COMMENT_LINES, _COMMENT_WIDTH = 10, 200


class Frame:
    """All of a script but its model."""

    def __init__(self, job: Job, workload: Workload, result: Result, criteria: Criteria, invariants: str = "") -> None:
        self.job, self.criteria = job, criteria
        outcome = worker.run(_snippets, job.payload.open, job.capture, job.backend, timeout=job.timeout)
        if outcome.failure:
            raise Unwritable(f"this device ({outcome.message})")
        capture, device = outcome.value
        known = job.reference.fully_known(criteria) if isinstance(job.reference, EagerReference) else ()
        expected = [[each for each in call if invariants or not each.derived] for call in known]
        shapes, hangs = "dynamic" if job.capture.dynamic else "static", result.status is Status.HANG
        self._imports = {"import torch", *capture.imports, *device.imports}
        self._imports |= {*["import copy"] * any(expected), *["import faulthandler"] * hangs}
        self._values: dict[str, Any] = {
            "comment": comment(f"{result}\nSeen with torch {torch.__version__} and {shapes} shapes."),
            "calls": [[tensor_source(tensor) for tensor in call.tensors] for call in workload.calls],
            "invariants": invariants,
            "timeout": min(job.timeout, 3600) if hangs else 0,
            "settings": "torch.set_grad_enabled(False)\ntorch.backends.mha.set_fastpath_enabled(False)",
            "capture": capture.code,
            "device": device.code,
            "title": repr(f"{job.backend.title}:"),
            "allowed": f"[{', '.join(_listed(call, criteria) for call in expected)}]",
            "comparison": comparison_script(expected[0], criteria) if any(expected) else "",
        }

    def around(self, model: str, caveat: str = "") -> str:
        values: dict[str, Any] = self._values | {"model": model, "comment": self._values["comment"] + comment(caveat)}
        packs = "unpack(" in f"{model}{values['calls']}{values['invariants']}{values['allowed']}"
        imports = sorted(self._imports | ({"import base64", "import zlib"} if packs else set()))
        return _template().render(values, heading=SCRIPT_HEADING, packs=packs, imports=imports)


def _snippets(fresh: Callable[[], Workload], capture: Capture, backend: Backend) -> tuple[Snippet, Snippet]:
    workload = fresh()
    captured = capture.script(workload)
    return captured, backend.script(captured, workload)


def _listed(outputs: list[Expected], criteria: Criteria) -> str:
    def source(limits: torch.Tensor | None) -> str:
        if limits is None or limits.numel() <= SPELT_OUT:
            return "None" if limits is None else tensor_source(limits.float())
        # Two digits take half the room. They are rounded up, so that a right result never fails.
        return tensor_source((limits * (1 + torch.finfo(torch.bfloat16).eps)).bfloat16())

    return f"[{', '.join(source(allowed_errors(each, criteria)) for each in outputs)}]"


@functools.cache
def _template() -> jinja2.Template:
    source = Path(__file__).with_name("templates").joinpath("script.py.jinja").read_text(encoding="utf-8")
    return jinja2.Template(source, trim_blocks=True, undefined=jinja2.StrictUndefined)


def comment(text: str) -> list[str]:
    lines = [line for line in text.splitlines() if line.strip()]
    if len(lines) > _COMMENT_LINES:
        lines = [*lines[: _COMMENT_LINES - 4], "  …", *lines[-3:]]
    return ["".join(c if c.isprintable() else " " for c in line[:_COMMENT_WIDTH]).rstrip() for line in lines]
