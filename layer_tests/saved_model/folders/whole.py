"""All IRs of a folder together, each on what the ones before it have given."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.capture import Captured
from layer_tests.engine.capture.ir import SavedModel, Stepped, read
from layer_tests.engine.capture.tokens import Stepper, spans
from layer_tests.engine.job import Execution, Job
from layer_tests.engine.reference.evaluation import evaluating
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Stage, Status
from layer_tests.saved_model.decoding import Decoder, differing_tokens, prompt_of, told
from layer_tests.saved_model.examination import ran
from layer_tests.saved_model.folders.pipelines import Pipeline
from layer_tests.saved_model.folders.seams import Passage, Ports, Seam, Tensors, watched


class Whole(torch.nn.Module):
    """With a decoder, it takes the tokens and the mask of that before the pipeline's own inputs."""

    def __init__(self, pipeline: Pipeline, decoder: Decoder | None) -> None:
        super().__init__()
        self.pipeline, self.model, self.decoder, self.training = pipeline, pipeline.model, decoder, False

    def forward(self, *tokens: torch.Tensor, **inputs: Any) -> Tensors:
        return self.for_decoder(Call(tokens, inputs))(self.decoder) if self.decoder else self.pipeline.lead(**inputs)

    def for_decoder(self, call: Call) -> Call:
        assert self.decoder
        prompt = prompt_of(Call((), self.pipeline.lead(**call.kwargs)), self.model)
        return Call(call.args, self.decoder.extended(prompt.kwargs, call.args[0]))


@dataclass(frozen=True)
class Chained(SavedModel):
    """The PyTorch code between the parts runs as it is. `path` is the stepped part, or else the first of `seams`."""

    seams: tuple[Seam, ...] = field(default=(), compare=False)
    with_past: str = ""
    """The IR for the steps after the prompt, if that is another."""

    def __call__(self, workload: Workload) -> Captured:
        progress.enter(Stage.CONVERT)
        models, whole = [read(seam.file) for seam in self.seams], workload.module
        ports = [Ports.of(each) for each in models]

        def led(infers: Sequence[Any], run: Callable[[], Any]) -> Any:
            with contextlib.ExitStack() as stack, evaluating():
                for seam, own, infer in zip(self.seams, ports, infers, strict=True):
                    stack.enter_context(watched(whole.model, seam, own, functools.partial(_overwrite, own, infer)))
                return run()

        if self.decode is None:

            def at_once(infer: Any, call: Call, *others: Any) -> list[torch.Tensor]:
                return list(led([infer, *others], lambda: call(whole)).values())

            return Stepped(models[0], cacheable=False, steps=at_once, others=models[1:])
        last = super().__call__(workload)
        assert isinstance(last, Stepped) and last.steps
        stepped, last.others = last.steps, [*models, *map(read, filter(None, [self.with_past]))]
        first, later, count = Stepper.of(last.program), Stepper.of(last.others[-1]), self.decode

        def steps(infer: Any, call: Call, *others: Any) -> list[torch.Tensor]:
            given, cache = led(others[: len(models)], lambda: whole.for_decoder(call)), Tensors()
            if not self.with_past:
                return stepped(infer, given)
            prompt, *tokens = spans(call.args[0].shape[1], count)
            return [
                first.step(infer, given, *prompt, cache),
                *(later.step(others[-1], given, *x, cache) for x in tokens),
            ]

        return replace(last, steps=steps)


def unjudged(job: Job) -> Execution:
    """It passes if it runs. Its parts have been judged for defects, so it has only a loss."""
    execution, reference = ran(job), job.reference
    assert isinstance(job.capture, Chained) and isinstance(reference, EagerReference)
    if not execution.run.outputs:
        return execution
    result = execution.result.ending(Status.PASS, Stage.COMPARE, "")
    if job.capture.decode is not None:
        counts = list(map(differing_tokens, reference.outputs, execution.run.outputs))
        result = told(result, job.capture.decode, None, counts)
    return replace(execution, result=result)


def _overwrite(ports: Ports, infer: Any, passage: Passage) -> None:
    """The part has run in PyTorch too, which gives its results the form that the code after it expects."""
    progress.enter(Stage.INFER)
    for tensor, got in zip(passage.outputs.values(), infer([*ports.fitted(passage.inputs).values()]), strict=True):
        tensor.copy_(got.view_as(tensor))
