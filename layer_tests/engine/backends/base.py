"""What every back end gives the engine."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch

from layer_tests.engine.capture import Capture, Captured, Snippet, capture_for
from layer_tests.inputs.outputs import Outputs
from layer_tests.inputs.workload import Call, Workload
from layer_tests.options import Options
from layer_tests.results.causes import cause_of
from layer_tests.results.result import Diagnosis, Stage

Executable = Callable[[Call], Outputs]


@dataclass
class RunInfo:
    """What is learnt while a job runs. The caller has it even if the worker then dies."""

    precision: str
    versions: dict[str, str] = field(default_factory=lambda: {"torch": str(torch.__version__)})
    loaded: bool = False
    """The module has arrived in the worker."""
    ops: tuple[str, ...] | None = None
    replayable: bool = False
    tries_plain_call: bool = False
    plain_call: bool = False
    """The plain call was tried, and it captured the module."""
    notes: tuple[str, ...] = ()
    settings: dict[str, str] = field(default_factory=dict)
    reused: list[Stage] = field(default_factory=list)
    output_names: list[set[str]] = field(default_factory=list)
    ranges: dict[tuple[int, int], tuple[int, float]] | None = None
    """For each tensor of a call and each of its dimensions, the smallest and the largest size that the model takes."""
    unfed: tuple[int, ...] = ()
    """The tensors of a call for which the model has no input."""
    launches: dict[str, int] = field(default_factory=dict)
    skipped: str = ""
    """Why the outputs prove nothing."""
    fallback: str = ""
    """Why PyTorch computed a part of them."""
    diagnosis: Diagnosis | None = None


@dataclass(frozen=True)
class Backend:
    """One device, with its settings. It travels to the worker."""

    device: str
    precision: str = "FP32"
    config: Mapping[str, Any] = field(default_factory=dict)
    reuse: bool = True
    """Work that the worker kept from an earlier job may be used."""
    name: ClassVar[str] = ""
    title: ClassVar[str] = ""
    """Its name in messages."""
    first_stage: ClassVar[Stage] = Stage.CAPTURE
    torch_device: ClassVar[str] = "cpu"
    """Where the module and its inputs are put."""
    native_float64: ClassVar[bool] = False
    """It computes float64 as such, and not as float32."""
    takes_draws: ClassVar[bool] = False
    """It can be given fixed numbers in place of its random ones."""
    predicts: ClassVar[bool] = False
    """Its device lacks its precision, and the results are a prediction."""
    absence: ClassVar[str] = ""
    """Why its device can be missing, if it has only one."""

    @classmethod
    def of(cls, device: str, options: Options) -> "Backend":
        return cls(device, options.fixed_precision)

    @classmethod
    def needs(cls, device: str) -> list[str]:
        """What `devices` must list for this name to work."""
        return [device]

    @classmethod
    def devices(cls) -> dict[str, str]:
        """In the worker: its devices on this machine, with their full names."""
        raise NotImplementedError

    def captures(self, options: Options) -> list[Capture]:
        """It is run once for each of these."""
        return [capture_for(mode, options.shapes) for mode in options.modes]

    def split(self, default_load: bool) -> "tuple[Backend, Backend | None]":
        """In the worker: the back end that shows defects, and the one that computes in 16 bits, if there is one.

        With `default_load`, the precision is that of an application which sets none.
        """
        return self, None

    def refusal(self) -> str:
        """In the worker: what is wrong with its `config`, whatever the model."""
        return ""

    def describe(self, info: RunInfo) -> None:
        """In the worker, before anything else: the versions, and the precision that the device will really use."""

    def build(self, captured: Captured, workload: Workload, info: RunInfo) -> AbstractContextManager[Executable]:
        """In the worker: converts and compiles, and says which stage it is in."""
        raise NotImplementedError

    def diagnose(self, error: BaseException) -> Diagnosis:
        return Diagnosis(cause_of(f"{type(error).__name__}: {error}"), isinstance(error, NotImplementedError))

    def script(self, captured: Snippet, workload: Workload) -> Snippet:
        """In the worker: the same steps, after those of the capture. They define `run(inputs)` for a script."""
        raise NotImplementedError(f"no script can be written for {self.title}")
