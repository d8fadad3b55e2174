"""An IR or an ONNX file without its PyTorch model. No operation can be rewritten, but 16 bits can be made to do."""

import functools
from dataclasses import dataclass, replace

from layer_tests.check import loss
from layer_tests.check.arguments import Progress
from layer_tests.engine import planning, progress, worker
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.capture import Captured
from layer_tests.engine.capture.ir import SavedModel, read
from layer_tests.engine.references import EagerReference
from layer_tests.fix import files
from layer_tests.fix.outcome import Fixed
from layer_tests.fix.precision import within_limit
from layer_tests.inputs.outputs import Layout, layout_of
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.results.result import Report, Stage, Status
from layer_tests.support import scratch

_ONLY_GIVEN = "It was proved on the inputs that you gave, and on no others."
_NO_SOURCE = "An operation that OpenVINO gets wrong can be rewritten only in the PyTorch model."


@dataclass(frozen=True)
class _Copy(SavedModel):
    """Of the reference, so its outputs are in the same order."""

    layout: Layout = ()

    def __call__(self, workload: Workload) -> Captured:
        return replace(super().__call__(workload), layout=self.layout)


def marked(workload: Workload, options: Options, tell: Progress) -> Fixed:
    (job,) = planning.jobs(workload, options)
    assert isinstance(job.reference, EagerReference)
    exact, _ = loss.split(OpenVino.of(options.devices[0], options), options)
    with scratch.folder() as folder:
        # A file that cannot be read fails again in its job, which makes a result of that.
        copying = worker.run(_copy, workload.module.path, path := str(folder / "model.xml"), timeout=options.timeout)
        if copying.failure and copying.stage is Stage.COMPILE:
            raise OSError(f"cannot write a copy of the model in {folder}: {copying.message}")
        layout = layout_of(next(iter(job.reference.outputs), ()))
        capture = _Copy("ir", path=workload.module.path if copying.failure else path, layout=layout)
        lowered = within_limit(replace(job, capture=capture, backend=exact), options, tell)
        report = Report((replace(lowered.result, device=options.devices[0]),))
        if lowered.result.status is not Status.PASS:
            return Fixed(report, notes=(*lowered.notes, *[_NO_SOURCE] * loss.has_defect(lowered.result)))
        model = files.read(lowered.path)
    save = functools.partial(files.save, workload, replace(options, config={**options.config, **lowered.config}))
    notes = (*lowered.notes, _ONLY_GIVEN)
    return Fixed(report, model, list(lowered.rewrites), notes=notes, _save=save, config=dict(lowered.config))


def _copy(source: str, target: str) -> None:
    import openvino

    model = read(source)
    progress.enter(Stage.COMPILE)
    openvino.save_model(model, target, compress_to_fp16=False)
