"""The one way from a module to a result. Everything above this package only builds jobs and reads results."""

from layer_tests.pipeline.adapting import adapt
from layer_tests.pipeline.checking import check, default_modes, jobs, run
from layer_tests.pipeline.job import Execution, Job, execute, judged
from layer_tests.pipeline.references import CapturedReference, EagerReference, pack

__all__ = [
    "CapturedReference",
    "EagerReference",
    "Execution",
    "Job",
    "adapt",
    "check",
    "default_modes",
    "execute",
    "jobs",
    "judged",
    "pack",
    "run",
]
