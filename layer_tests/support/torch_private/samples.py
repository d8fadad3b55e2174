"""PyTorch's own samples of its operators and modules. Importing them takes seconds, and needs expecttest."""

import contextlib
import functools
import types
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from layer_tests.support.seeding import seeded


@dataclass(frozen=True)
class Sample:
    function: Any
    """A function or a module."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Operator:
    name: str
    variant: str
    dtypes: frozenset[torch.dtype]
    _generate: Callable[[torch.dtype], Iterator[Callable[[], Sample]]]

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.variant}" if self.variant else self.name

    def samples(self, dtype: torch.dtype) -> list[Callable[[], Sample]]:
        """The same in every process. Each is built when it is called."""
        if dtype not in self.dtypes:
            return []
        with _seeded(self.full_name):
            return list(self._generate(dtype))


@functools.cache
def operators() -> tuple[Operator, ...]:
    try:
        # The import forbids setting backend flags from then on. This puts that back.
        with getattr(torch.backends, "__allow_nonbracketed_mutation")(), _seeded(""):
            from torch.testing._internal.common_methods_invocations import op_db
            from torch.testing._internal.common_modules import module_db
    except ModuleNotFoundError as error:
        raise ValueError(f"PyTorch's samples need {error.name}: pip install 'layer-tests[sweep]'") from None
    floats = frozenset({torch.float32, torch.float16, torch.bfloat16})
    found = [
        Operator(info.name, info.variant_test_name, frozenset(info.supported_dtypes("cpu")), _of_operator(info))
        for info in op_db
    ]
    found += [Operator(info.name, "", floats, _of_module(info)) for info in module_db]
    return tuple({operator.full_name: operator for operator in found}.values())


def _of_operator(info: Any) -> Callable[[torch.dtype], Iterator[Callable[[], Sample]]]:
    def generate(dtype: torch.dtype) -> Iterator[Callable[[], Sample]]:
        # The entry of rand_like calls randn_like, whose defects it would be blamed for.
        function = torch.rand_like if info.name == "rand_like" else _unseeded(info.op)
        # `sample_inputs` would walk the stack, and seed by the name of a test that it finds there.
        for sample in info.sample_inputs_func(info, "cpu", dtype, False):
            yield functools.partial(Sample, function, (sample.input, *sample.args), dict(sample.kwargs))

    return generate


def _of_module(info: Any) -> Callable[[torch.dtype], Iterator[Callable[[], Sample]]]:
    def build(sample: Any, dtype: torch.dtype) -> Sample:
        made, called = sample.constructor_input, sample.forward_input
        with _seeded(info.name), torch.no_grad():
            module = info.module_cls(*made.args, **made.kwargs).to(dtype).eval()
            if info.is_lazy:
                module(*called.args, **called.kwargs)
        return Sample(module, tuple(called.args), dict(called.kwargs))

    def generate(dtype: torch.dtype) -> Iterator[Callable[[], Sample]]:
        for sample in info.module_inputs_func(info, device="cpu", dtype=dtype, requires_grad=False, training=False):
            if sample.forward_input is not None:
                yield functools.partial(build, sample, dtype)

    return generate


def _unseeded(function: Any) -> Any:
    """A copy that hides no randomness behind a fixed seed, and that the worker can load without the databases."""
    if not isinstance(function, types.FunctionType) or not function.__module__.startswith("torch.testing"):
        return function
    scope = function.__globals__ | {"wrapper_set_seed": _call}
    copy = types.FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__, copy.__module__ = function.__kwdefaults__, __name__
    return copy


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@contextlib.contextmanager
def _seeded(name: str) -> Iterator[None]:
    with seeded(zlib.crc32(name.encode())), warnings.catch_warnings(action="ignore"):
        yield
