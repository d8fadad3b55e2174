"""What computes: eager PyTorch for the reference, and the devices that are judged against it."""

import functools
from collections.abc import Iterable

from layer_tests import worker
from layer_tests.devices import cuda, openvino
from layer_tests.devices.interface import Backend, Run
from layer_tests.names import suggestion

__all__ = ["Backend", "Run", "available", "backend_of", "resolve"]

# The last one takes every name that no other claims.
_BACKENDS: tuple[Backend, ...] = (cuda.Cuda(), openvino.OpenVino())


def backend_of(device: str) -> Backend:
    return next(backend for backend in _BACKENDS if backend.claims(device))


def available() -> dict[str, str]:
    """Every device of this machine, with its full name."""
    return {name: title for backend in reversed(_BACKENDS) for name, title in _listed(backend).items()}


def resolve(devices: Iterable[str]) -> tuple[str, ...]:
    """The devices as their back ends spell them. A `ValueError` names one that is absent."""
    return tuple(dict.fromkeys(map(_resolve, devices)))


def _resolve(device: str) -> str:
    name = device.strip().upper()
    backend = backend_of(name)
    for needed in backend.needs(name):
        if needed not in _listed(backend):
            if backend.absence:
                raise ValueError(f"the device {name} is not available: {backend.absence}")
            hint = suggestion(needed, [*available(), cuda.NAME])
            raise ValueError(f"the device {needed!r} is not available.{hint} Here are: {', '.join(available())}.")
    return name


@functools.cache
def _listed(backend: Backend) -> dict[str, str]:
    # In the worker, because a driver can crash, and a process that has touched one cannot fork.
    outcome = worker.run(backend.devices, timeout=300)
    if outcome.failure:
        raise RuntimeError(f"listing the devices failed: {outcome.message}")
    return outcome.value
