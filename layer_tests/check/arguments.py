"""The arguments of `check`, `locate` and `fix`. This is their one definition."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from layer_tests.engine.model_file import ModelFile
from layer_tests.engine.planning import completed, default_modes
from layer_tests.inputs.data_set import DataSet
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.saved_model.folders.pipelines import is_diffusers_pipeline, prompted

BUDGET_MIB = 256

Progress = Callable[[str], object]
_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class CheckRequest:
    data: DataSet
    options: Options
    other_inputs: bool = True
    budget_mib: float = BUDGET_MIB
    progress: Progress | None = None
    budget: float | None = None

    @functools.cached_property
    def workload(self) -> Workload:
        """With all inputs in memory."""
        return self.data.whole()


def request_of(
    module: Any,
    inputs: Any,
    more_inputs: Iterable[Any] = (),
    modes: Sequence[str] | None = None,
    devices: Sequence[str] = ("CPU",),
    precision: str | None = None,
    shapes: str = "dynamic",
    strict: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float = 60,
    ir: Any = None,
    config: Mapping[str, Any] | None = None,
    max_loss: float | None = None,
    decode: int | None = None,
    other_inputs: bool = True,
    *,
    min_agreement: float | None = None,
    budget_mib: float = BUDGET_MIB,
    budget: float | None = None,
    progress: Progress | None = None,
) -> CheckRequest:
    """
    Args:
        module: an nn.Module, a ScriptModule, an ExportedProgram or a function. Without one, the path of an IR or
            of an ONNX file, which is then the reference.
        inputs: a tuple, or a dict of keyword arguments; tensors or arrays, nested at will. Any other iterable, such
            as a DataLoader, is a data set of many inputs.
        more_inputs: further inputs, run in order through the same compiled model and request. An iterable that is
            no list or tuple is read a batch at a time.
        modes: of "trace", "script", "export" and "onnx". The default is "trace", or "export" for an
            ExportedProgram.
        devices: any OpenVINO device, "CUDA" and "ORT".
        precision: at which the loss is measured. Defects are always sought in FP32. By default it is the device's
            own choice. "FP32" asks only about defects. "FP16" and "BF16" are predicted where the device lacks them.
            "DEFAULT" leaves even a cache's type to the device.
        shapes: "dynamic" (every dimension is free) or "static".
        strict: also judge the sign of zero, and allow only a few ULP in each element.
        rtol, atol: replace the judge's rule for floats. The one that is left out is 0.
        timeout: seconds, for each stage.
        ir: the path of a saved model, or an `ov.Model`. OpenVINO's devices run it in place of a new conversion.
        config: properties for OpenVINO's `compile_model`. They win over what `precision` pins.
        max_loss: what any part of an output may lose, as |device − eager| / |eager| in norm. By default that is 0.01
            for weights stored in FP16, 0.1 for computing in 16 bits, and 0.5 for quantisation.
        decode: for a causal language model's stateful `ir`: each input is a prompt, and this many steps follow it.
        other_inputs: also try other values and sizes, since a capture can bake in those of the example.
        min_agreement: the share of decisions (class, token, box) that must equal eager's, over all inputs. It takes
            the place of the default for `max_loss`.
        budget_mib: how many MiB of intermediate values `locate` compares at a time.
        budget: for how many seconds `fix` may search for rewrites. The default is 90, and ten times its first check.
        progress: is called with a line of text as each part of the work begins.
    """
    module = ModelFile(module) if ModelFile.stands_for(module) else module
    if is_diffusers_pipeline(module):
        inputs, more_inputs = prompted(inputs), [prompted(each) for each in more_inputs]
    data = DataSet.of(module, inputs, more_inputs)
    # `Options` takes each of these as people write it, and brings it into its own form.
    given: dict[str, Any] = {
        "modes": default_modes(module) if modes is None else modes,
        "devices": devices,
        "precision": precision,
        "config": config,
    }
    options = Options(
        **given,
        shapes=shapes,
        strict=strict,
        rtol=rtol,
        atol=atol,
        timeout=timeout,
        ir=ir,
        max_loss=max_loss,
        decode=decode,
        min_agreement=min_agreement,
    )
    return CheckRequest(data, completed(options, module), other_inputs, budget_mib, progress, budget)


def taking(
    parse: Callable[_Arguments, CheckRequest],
) -> Callable[[Callable[[CheckRequest], _Answer]], Callable[_Arguments, _Answer]]:
    """Gives a function of a `CheckRequest` the signature of `parse`, for editors, type checkers and `help` alike."""

    def decorate(answer: Callable[[CheckRequest], _Answer]) -> Callable[_Arguments, _Answer]:
        @functools.wraps(answer)
        def public(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Answer:
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{answer.__name__}() {error}") from None
            return answer(parse(*args, **kwargs))

        signature = inspect.signature(parse).replace(return_annotation=inspect.signature(answer).return_annotation)
        vars(public)["__signature__"] = signature
        public.__doc__ = f"{inspect.getdoc(answer)}\n\n{inspect.getdoc(parse)}"
        return public

    return decorate
