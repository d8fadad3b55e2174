"""In the worker: which variants of a kernel Triton may compile. It makes one for each block size and alignment."""

import contextlib
import functools
import hashlib
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any
from unittest.mock import patch

from layer_tests.check_kernel import tuning
from layer_tests.check_kernel.compilers import COMPILE_SECONDS, Uncompiled, compilers
from layer_tests.engine import progress
from layer_tests.results.result import Stage

# With more of a block in each thread, a compilation takes from seconds to minutes.
_MOST_PER_THREAD, _WARP = 32, 32


class Allowed(Enum):
    """The new variants that a case is worth."""

    ANY, QUICK, NONE = range(3)
    LATER = 3
    """The quick ones are ordered from `compilers`, and the call ends there."""


@dataclass(frozen=True)
class Variants:
    allowed: Allowed = Allowed.ANY
    known: frozenset[int] = frozenset()
    """Those of earlier cases, which a new worker may load again."""
    tunes_fully: bool = True

    @contextlib.contextmanager
    def watched(self, limit: float, compiled: list[int]) -> Iterator[None]:
        """Compiling is no hang, and no part of the kernel's time."""
        knobs: Any = getattr(sys.modules.get("triton.knobs"), "runtime", None)
        if knobs is None or knobs.jit_cache_hook or knobs.jit_post_compile_hook:
            yield
            return
        state = progress.current.get(progress.Progress())

        def before(*, key: object, fn: Any, compile: dict[str, Any], **_: Any) -> None:
            # A string's hash differs between processes.
            name = int.from_bytes(hashlib.sha256(f"{fn.module} {fn.name} {key}".encode()).digest()[:8])
            self._admit(name, fn.jit_function, compile)
            compiled.append(name)
            # A backward runs in a thread of its own.
            progress.current.set(state)
            progress.enter(Stage.COMPILE, COMPILE_SECONDS)
            compilers.wait_for(name)

        knobs.jit_cache_hook, knobs.jit_post_compile_hook = before, lambda **_: progress.enter(Stage.INFER, limit)
        try:
            rehearsing = self.allowed is Allowed.LATER
            with _any_constant(), contextlib.nullcontext() if self.tunes_fully else tuning.briefly(rehearsing):
                yield
        finally:
            knobs.jit_cache_hook = knobs.jit_post_compile_hook = None

    def _admit(self, name: int, function: Any, request: dict[str, Any]) -> None:
        if self.allowed is Allowed.ANY or name in self.known or name in compilers.of_earlier_rounds:
            return
        if self.allowed is Allowed.NONE or _is_slow(request):
            raise Uncompiled
        if self.allowed is Allowed.LATER:
            target = sys.modules["triton"].runtime.driver.active.get_current_target()
            compilers.order(name, functools.partial(_compile, function, request, target))
            raise Uncompiled


def _any_constant() -> contextlib.AbstractContextManager[Any]:
    """For its hooks, Triton writes the constants as JSON. A kernel that has a function among them would fail there."""
    jit = sys.modules["triton.runtime.jit"]
    write = jit.serialize_specialization_data

    def without_constants(name: str, signature: Any, constants: Any, *rest: Any) -> Any:
        return write(name, signature, {}, *rest)

    return patch.object(jit, "serialize_specialization_data", without_constants)


def _is_slow(request: dict[str, Any]) -> bool:
    constants = (getattr(each, "value", each) for each in request["constants"].values())
    blocks = [each for each in constants if type(each) is int and each.bit_count() == 1]
    return bool(max(blocks, default=0) > _MOST_PER_THREAD * _WARP * request["num_warps"])


def _compile(function: Any, request: dict[str, Any], target: Any) -> None:
    triton = sys.modules["triton"]
    source = triton.compiler.ASTSource(function, request["signature"], request["constants"], request["configs"][0])
    written = json.loads(request["specialization_data"])["options"]
    options = {name: _tuples(value) for name, value in written.items()}
    kernel = triton.compile(source, target=target, options=options)
    # The code that launches it is compiled too, as C.
    triton.runtime.driver.active.launcher_cls(source, kernel.metadata)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
