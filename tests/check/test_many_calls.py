"""Among many inputs, only those in doubt cost the runs that measure rounding, and the verdicts stay the same."""

from dataclasses import replace

import torch

from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.judge import Criteria
from layer_tests.engine.many_calls import ManyCallsReference
from layer_tests.engine.references import EagerReference
from layer_tests.inputs.workload import Workload


def verdicts(module, errors):
    """Of both references, on eager's own outputs with these errors added."""
    first, *more = torch.randn(14, 64, generator=torch.Generator().manual_seed(0))
    references = [kind(Workload.of(module, first, more), 60) for kind in (ManyCallsReference, EagerReference)]
    calls = enumerate(references[0].outputs)
    run = DeviceRun(tuple((replace(each, tensor=each.tensor + errors.get(n, 0)),) for n, (each,) in calls))
    found = [each.judge(run, Criteria(), "device") for each in references]
    return [
        (each.status, each.message.partition(" Worst at")[0], {row.call for row in each.outputs if row.status.failed})
        for each in found
    ]


def test_what_rounding_explains_passes():
    assert verdicts(torch.tanh, {3: 5e-6, 9: 4e-6}) == [("pass", "", set())] * 2


def test_the_wrong_inputs_are_named():
    many, plain = verdicts(torch.tanh, {3: 5e-6, 5: 0.1, 9: 0.01})
    assert many == plain and (many[2], "With more_inputs[4]" in many[1]) == ({5, 9}, True)


def test_an_offset_hides_no_error_in_one_of_many():
    many, plain = verdicts(lambda x: x.tanh() + 3000, {11: 0.02})
    assert many == plain and many[2] == {11}


def test_a_module_with_state_is_judged_on_all_calls_in_order():
    class Growing(torch.nn.Module):
        factor = 1.0

        def forward(self, x):
            self.factor *= 2
            return x.tanh() * self.factor

    many, plain = verdicts(Growing(), {10: 0.01, 2: 0.1})
    assert many == plain and many[2] == {2}
