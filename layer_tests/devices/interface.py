"""What a back end gives the pipeline."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from layer_tests.options import Options
from layer_tests.outputs import Outputs
from layer_tests.result import Stage
from layer_tests.subject import Subject
from layer_tests.worker.parcel import Parcel


@dataclass(frozen=True)
class Run:
    outputs: tuple[Outputs, ...] = ()
    """One for each call."""
    skipped: str = ""
    """Why these outputs would prove nothing."""
    compressed: bool = False
    """The model's weights were rounded to FP16 as it was saved."""


class Backend(Hashable, Protocol):
    title: str
    """Its name in messages."""
    first_stage: Stage
    absence: str
    """Why a device that it claims can be missing, where it has only one."""

    def claims(self, device: str) -> bool: ...

    def needs(self, device: str) -> list[str]:
        """What `devices` must list for this name to work."""

    def modes(self, subject: Subject, options: Options) -> tuple[str, ...]:
        """It is run once for each of these."""

    def lacks_operation(self, message: str) -> bool:
        """Whether an exception says that an operation is not supported."""

    def devices(self) -> dict[str, str]:
        """In the worker: the devices that are here, with their full names."""

    def run(self, parcel: Parcel[Subject], device: str, mode: str, options: Options) -> Run:
        """In the worker. It enters each stage, and records `precision`, `versions` and other fields of `Result`."""
