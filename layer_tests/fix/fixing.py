"""`fix`: what it takes, and which search answers it."""

from dataclasses import replace

from layer_tests.check.arguments import CheckRequest, Progress, request_of, taking
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.backends.registry import backend_of
from layer_tests.engine.devices import resolve
from layer_tests.engine.model_file import ModelFile
from layer_tests.engine.planning import completed
from layer_tests.fix.clock import require_budget
from layer_tests.fix.lone_file import marked
from layer_tests.fix.mending import rewritten
from layer_tests.fix.outcome import Fixed
from layer_tests.fix.restoring import restored
from layer_tests.fix.restoring.folder import restored_folder
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.saved_model.folders.parts import for_one_model
from layer_tests.support.ir_file import files_of


@taking(request_of)
def fix(request: CheckRequest) -> Fixed:
    """An OpenVINO model that computes what `module` does, with the operations that OpenVINO gets wrong rewritten.

    With `ir` it is that saved model, without its defects, and with the fewest and cheapest layers restored that meet
    `max_loss` or `min_agreement`. It takes one mode and one device.
    """
    if not request.other_inputs:
        raise ValueError("fix always proves its model on other inputs, so other_inputs cannot be False")
    return mend(request.workload, request.options, request.progress, request.budget)


def mend(workload: Workload, options: Options, progress: Progress | None = None, budget: float | None = None) -> Fixed:
    """`fix`, for arguments that are already in order."""
    require_budget(budget)
    options = replace(options, devices=resolve(options.devices))
    if len(options.modes) > 1 or len(options.devices) > 1:
        raise ValueError("fix makes one model, so it takes one mode and one device")
    if backend_of(options.devices[0]) is not OpenVino:
        raise ValueError(f"fix makes an OpenVINO model, and {options.devices[0]} is no device of OpenVINO")
    options, tell = completed(options, workload.module), progress or (lambda text: None)
    if options.ir and len(files_of(options.ir)) > 1:
        return restored_folder(workload, options, tell)
    if isinstance(workload.module, ModelFile) and workload.module.path == options.ir:
        return marked(workload, options, tell)
    if options.ir:
        return restored(workload, for_one_model(workload, options), tell)
    return rewritten(workload, options, tell, budget)
