"""What kind of model a saved one is, and the workload that it is checked with."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from layer_tests.engine import progress, worker
from layer_tests.engine.capture.ir import read
from layer_tests.engine.capture.ports import Port
from layer_tests.engine.capture.tokens import PAST
from layer_tests.engine.references import pack
from layer_tests.inputs.workload import Workload
from layer_tests.options import Options
from layer_tests.results.result import Stage
from layer_tests.saved_model import decoding, storage
from layer_tests.saved_model.storage import ADAPTER, BIAS, kind

_HALVES = (torch.float16, torch.bfloat16)
_WIDENED = "The module's weights are {}, and the saved model computes in float32. So eager ran in float32 too."


@dataclass(frozen=True)
class IrContents:
    readable: bool = False
    inputs: tuple[str, ...] = ()
    static: bool = False
    stateful: bool = False
    attends: bool = False
    halves: tuple[str, ...] = ()
    """The 16-bit formats among its constants."""
    quantised: tuple[str, ...] = ()
    activations: bool = False
    """They are quantised."""
    computes_in_half: bool = False
    is_chain: bool = False
    """It is several IRs in a row. Only its loss is measured, so that needs a limit even in FP32."""
    notes: tuple[str, ...] = ()

    @classmethod
    def joined(cls, parts: Sequence["IrContents"]) -> "IrContents":
        """What is approximated in any of them."""
        return cls(
            attends=any(each.attends and each.stateful for each in parts),
            halves=tuple(sorted({name for each in parts for name in each.halves})),
            quantised=tuple(sorted({name for each in parts for name in each.quantised})),
            activations=any(each.activations for each in parts),
            is_chain=True,
        )


def contents_of(options: Options) -> IrContents:
    """A file that cannot be read fails again in its job, which makes a result of that."""
    outcome = worker.run(_contents, str(options.ir), timeout=options.timeout)
    return IrContents(readable=False) if outcome.failure else outcome.value


def prepared(workload: Workload, options: Options) -> tuple[Workload, IrContents]:
    contents = contents_of(options)
    dtypes = {each.dtype for owner in workload.modules[:1] for each in owner.parameters()} & {*_HALVES}
    fed_halves = any(each.dtype in _HALVES for each in workload.calls[0].tensors)
    is_module = isinstance(workload.module, torch.nn.Module)
    if dtypes and is_module and contents.readable and not (contents.computes_in_half or fed_halves):
        # transformers loads a checkpoint in its own dtype, and optimum-intel exports that for float32.
        workload = replace(workload, module=copy.deepcopy(workload.module).float())
        contents = replace(contents, notes=(_WIDENED.format(str(dtypes.pop()).removeprefix("torch.")),))
    if options.decode is None or isinstance(workload.module, decoding.Decoder):
        return workload, contents
    follows_encoder = "encoder_hidden_states" in workload.calls[0].kwargs
    if contents.readable and not (contents.stateful or follows_encoder):
        raise ValueError(f"decode needs a model with state, and {options.ir} has none. Check it without decode.")
    inputs = {name for name in contents.inputs if not name.startswith(PAST)}
    has_tokens = not {"input_ids", "inputs_embeds"}.isdisjoint(contents.inputs)
    if contents.readable and not (has_tokens and inputs <= decoding.KNOWN_INPUTS):
        raise ValueError(
            f"decode supplies {', '.join(sorted(decoding.KNOWN_INPUTS))}, but {options.ir} takes "
            f"{', '.join(contents.inputs)}. Step through any other model with more_inputs."
        )
    module = decoding.Decoder(workload.module, options.decode, "position_ids" in contents.inputs)
    workload = Workload(module, tuple(decoding.prompt_of(call, workload.module) for call in workload.calls))
    outcome = worker.run(decoding.continued, pack(workload).open, timeout=options.timeout)
    if outcome.failure:
        raise ValueError(f"the module cannot continue the prompt by {options.decode} tokens: {outcome.message}")
    return replace(workload, calls=outcome.value), contents


def _contents(path: str) -> IrContents:
    progress.enter(Stage.CONVERT)
    model = read(path)
    stored, nodes = storage.stored_in(model), list(storage.nodes(model))
    variable: set[str] = set()
    for node in nodes:
        if kind(node) == "Parameter" or any(each.get_node().get_name() in variable for each in node.input_values()):
            variable.add(node.get_name())
    types = {
        each.get_element_type().to_string() for node in nodes if node.get_name() in variable for each in node.outputs()
    }
    return IrContents(
        True,
        tuple(Port.of(port, number).name for number, port in enumerate(model.inputs)),
        not any(port.partial_shape.is_dynamic for port in model.inputs),
        bool(model.get_variables()),
        any(kind(node) in ("ScaledDotProductAttention", "Softmax") for node in nodes),
        tuple(sorted({each.format for each in stored if not each.quantised} - {BIAS, ADAPTER})),
        tuple(sorted({each.format for each in stored if each.quantised})),
        bool(storage.quantisers(model)),
        not types.isdisjoint({"f16", "bf16"}),
    )
