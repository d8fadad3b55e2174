"""Times and errors of models after `accelerate`, beside their peers: `python -m benchmarks.kernel_accelerate`.

It needs transformers, and times Liger if liger-kernel is installed. The weights are random, so nothing is downloaded.
"""

import argparse
import copy
import gc
import importlib.util
import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
import transformers
from torch import Tensor, nn
from transformers.models.llama import modeling_llama

import custom_ops
from benchmarks.kernel_report import markdown
from benchmarks.kernel_rows import by_the_host
from benchmarks.kernel_speed import medians

DECODER = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "intermediate_size": 8192,
    "vocab_size": 32000,
}
# The configuration, and the shape of a batch.
MODELS = {
    "llama": (DECODER, (8, 1024)),
    "qwen3": (DECODER, (8, 1024)),
    "gemma": (DECODER, (8, 1024)),
    "bert": ({}, (32, 512)),
    "gpt2": ({}, (16, 1024)),
}
SMALL = {**DECODER, "num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
SMALL |= {"intermediate_size": 768, "vocab_size": 512}
STEPS = 100


@dataclass(frozen=True)
class Contender:
    model: nn.Module
    block: Callable[[], AbstractContextManager[None]] = nullcontext


def with_liger(model: nn.Module) -> Contender:
    """Liger replaces rope in transformers' own module, so that holds only while this model runs."""
    from liger_kernel.transformers import apply_liger_kernel_to_llama, liger_rotary_pos_emb

    @contextmanager
    def block() -> Iterator[None]:
        before = dict(vars(modeling_llama))
        modeling_llama.apply_rotary_pos_emb = liger_rotary_pos_emb
        yield
        vars(modeling_llama).update(before)

    with block():
        apply_liger_kernel_to_llama(model=model, rope=False, fused_linear_cross_entropy=False)
    return Contender(model, block)


def run(contender: Contender, tokens: Tensor, grad: Tensor | None) -> None:
    with contender.block(), torch.set_grad_enabled(grad is not None):
        output = contender.model(tokens).last_hidden_state
        if grad is not None:
            torch.autograd.grad(output, list(contender.model.parameters()), grad.clone(), allow_unused=True)


def peak_mebibytes(step: Callable[[], None]) -> float:
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def speeds(name: str, peers: list[str], rounds: int) -> Iterator[list[str]]:
    settings, batch = MODELS[name]
    with torch.device("cuda"):
        model = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(name, **settings), dtype=torch.bfloat16
        )
    contenders = {"eager": Contender(model), "ours": Contender(custom_ops.accelerate(copy.deepcopy(model), quiet=True))}
    if name == "llama" and "Liger" in peers:
        contenders["Liger"] = with_liger(copy.deepcopy(model))
    if name == "llama" and "torch.compile" in peers:
        contenders["torch.compile"] = Contender(torch.compile(copy.deepcopy(model), dynamic=False))
    tokens = torch.randint(30_000, batch, device="cuda")
    grad = torch.randn(*batch, model.config.hidden_size, device="cuda", dtype=torch.bfloat16)
    for work, inputs, count in [
        (f"{batch[0]} × {batch[1]} tokens", (tokens, None), 3),
        ("one token", (tokens[:1, :1], None), 6),
        ("forward and backward", (tokens, grad), 1),
    ]:
        steps = {side: partial(run, each, *inputs) for side, each in contenders.items()}
        for each in contenders.values():
            each.model.train(inputs[1] is not None)
        times = medians({side: partial(by_the_host, step, count) for side, step in steps.items()}, rounds)
        ratios = [f"{times['eager'] / times[side]:.2f}" if side in times else "" for side in ("ours", *peers)]
        memory = [f"{peak_mebibytes(steps[side]):.1f}" for side in ("eager", "ours")]
        yield [f"{name}, {work}", f"{times['eager'] / 1000:.1f}", *ratios, *memory]


def counting(step: int) -> Tensor:
    """Sequences that count on in a stride of their own, which a model can learn."""
    generator = torch.Generator().manual_seed(step)
    start, stride = torch.randint(512, (16, 1), generator=generator), torch.randint(1, 9, (16, 1), generator=generator)
    return ((start + stride * torch.arange(64)) % 512).cuda()


def losses(model: nn.Module) -> Tensor:
    """The optimizer keeps its weights in float32, so the sides differ only in how they compute a step."""
    parameters = list(model.parameters())
    masters = [each.detach().float().clone() for each in parameters]
    optimizer, found = torch.optim.AdamW(masters, 3e-4, fused=True), []
    for step in range(STEPS):
        tokens = counting(step)
        loss = model(tokens, labels=tokens, use_cache=False).loss
        for master, gradient in zip(masters, torch.autograd.grad(loss, parameters), strict=True):
            master.grad = gradient.float()
        optimizer.step()
        with torch.no_grad():
            for parameter, master in zip(parameters, masters, strict=True):
                parameter.copy_(master)
        found.append(loss.detach())
    return torch.stack(found)


def errors(name: str, seeds: int) -> list[str]:
    """Of bfloat16 against float32: the logits in norm, and the loss as its mean distance over all steps."""
    found = []
    for seed in range(seeds):
        torch.manual_seed(seed)
        with torch.device("cuda"):
            config = transformers.AutoConfig.for_model(name, **SMALL, pad_token_id=None)
            exact = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        narrow = copy.deepcopy(exact).bfloat16()
        exact.load_state_dict(narrow.state_dict())
        sides = [narrow, custom_ops.accelerate(copy.deepcopy(narrow), quiet=True)]
        with torch.no_grad():
            logits = exact(counting(0)).logits
            row = [(each(counting(0)).logits - logits).norm() / logits.norm() for each in sides]
        curve = losses(exact)
        found.append([*row, *((losses(each) - curve).abs().mean() for each in sides), curve[0], curve[-1]])
    *distances, first, last = (statistics.mean(map(float, column)) for column in zip(*found, strict=True))
    return [name, *(f"{each:.2e}" for each in distances), f"{first:.2f} to {last:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernel_accelerate", description=__doc__)
    parser.add_argument("--models", nargs="*", choices=list(MODELS), default=list(MODELS), help="those that are timed")
    parser.add_argument("--peers", nargs="*", choices=["Liger", "torch.compile"], default=["Liger"], help="for llama")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--trained", nargs="*", choices=["llama", "qwen3", "gemma"], default=["llama", "gemma"])
    parser.add_argument("--seeds", type=int, default=3, help="how often each of those is trained")
    options = parser.parse_args()
    if min(options.rounds, options.seeds) < 1:
        parser.error("--rounds and --seeds must be positive")
    try:
        custom_ops.load()
    except custom_ops.UnavailableError as error:
        parser.error(str(error))
    peers = [each for each in options.peers if each != "Liger" or importlib.util.find_spec("liger_kernel")]

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers {transformers.__version__}\n")
    if lines := [line for name in options.models for line in speeds(name, peers, options.rounds)]:
        print(markdown(["bfloat16", "eager, ms", "× eager", *peers, "eager, MiB", "ours"], lines), flush=True)
    if lines := [errors(name, options.seeds) for name in options.trained]:
        print(markdown(["error", "logits, eager", "ours", "loss, eager", "ours", "the loss itself"], lines))


if __name__ == "__main__":
    main()
