"""`accelerate` on the models of transformers, which are small here and have random weights."""

import copy

import pytest
import torch

from custom_ops import accelerate

transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 128}
GROUPED = {**SIZES, "intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}

# The configuration, and how many of our kernels a forward pass launches.
MODELS = {
    "llama": (GROUPED, 9),
    "mistral": (GROUPED, 9),
    "qwen2": (GROUPED, 9),
    "qwen3": (GROUPED, 13),
    "gemma": (GROUPED, 9),
    "gemma2": (GROUPED, 13),
    "gemma3_text": (GROUPED, 17),
    "bert": ({**SIZES, "intermediate_size": 96, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}, 9),
    "gpt2": ({**SIZES, "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}, 7),
}
every_model = pytest.mark.parametrize("name", MODELS)


def build(name, device, **changes):
    config = transformers.AutoConfig.for_model(name, **MODELS[name][0] | changes, pad_token_id=0)
    model = (transformers.AutoModelForMaskedLM if name == "bert" else transformers.AutoModelForCausalLM).from_config(
        config
    )
    with torch.no_grad():  # a norm's weights start as all ones or all zeros, which would hide a mistake in them
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter) * (parameter.dim() == 1)
    return model.to(device), torch.randint(3, 128, (2, 12), device=device)


def fast(model):
    return accelerate(copy.deepcopy(model), quiet=True)


def step(model, tokens):
    output = model(tokens, labels=tokens)
    return output.logits, torch.autograd.grad(output.loss, list(model.parameters()))


@every_model
def test_logits_gradients_and_tokens_are_the_originals(device, name, launches):
    original, tokens = build(name, device)
    model = fast(original)
    assert launches(lambda: model(tokens)) == MODELS[name][1]
    assert list(model.state_dict()) == list(original.state_dict())
    torch.testing.assert_close(step(model, tokens), step(original, tokens), rtol=1e-4, atol=1e-5)
    if name != "bert":
        assert torch.equal(*(each.eval().generate(tokens, max_new_tokens=5) for each in (model, original)))


@every_model
def test_bfloat16_is_as_close_to_float32_as_it_was(device, name):
    original, tokens = build(name, device)
    original.bfloat16()
    exact = copy.deepcopy(original).float()(tokens).logits
    before, after = ((each(tokens).logits - exact).norm() for each in (original, fast(original)))
    assert after <= 1.1 * before


def test_checkpoints_hidden_states_and_saving(device, tmp_path):
    original, tokens = build("llama", device)
    model = fast(original)
    torch.testing.assert_close(*(each(tokens, output_hidden_states=True).hidden_states for each in (model, original)))
    model.gradient_checkpointing_enable()
    torch.testing.assert_close(step(model, tokens), step(original, tokens))
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "device"),
    [
        ("gemma3_text", "emulated"),
        *[pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in ("llama", "bert", "gpt2")],
    ],
    indirect=["device"],
)
def test_compiles_with_no_graph_break(device, name):
    torch.compiler.reset()
    original, tokens = build(name, device)
    original.loss_type = "ForMaskedLM" if name == "bert" else "ForCausalLM"  # or GPT-2 logs a warning, which is a break
    model = torch.compile(fast(original), fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    torch.testing.assert_close(step(model, tokens), step(original, tokens), rtol=1e-4, atol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@every_model
def test_autocast(device, name, dtype, launches):
    original, tokens = build(name, device)
    model = fast(original.to(dtype))
    with torch.autocast("cuda", torch.bfloat16):
        got, expected = (each(tokens).logits for each in (model, original))
        # Autocast turns both of GPT-2's layers from 16 bits to float32, so they keep their own code.
        assert (launches(lambda: model(tokens)) == 0) == (name == "gpt2" and dtype == torch.bfloat16)
    assert got.dtype == expected.dtype
    assert (got - expected).float().norm() <= 0.03 * expected.float().norm()


@pytest.mark.gpu
def test_a_cuda_graph_replays_with_new_tokens(cuda):
    original, tokens = build("llama", cuda)
    model, graph = fast(original), torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(tokens, use_cache=False)
        with torch.cuda.graph(graph):
            logits = model(tokens, use_cache=False).logits
        tokens.random_(3, 128)
        graph.replay()
        torch.testing.assert_close(logits, original(tokens).logits)


@pytest.mark.gpu
def test_generate_with_a_static_cache(cuda):
    torch.compiler.reset()
    original, tokens = build("llama", cuda)
    got = fast(original).eval().generate(tokens, max_new_tokens=6, cache_implementation="static")  # this compiles
    assert torch.equal(got, original.eval().generate(tokens, max_new_tokens=6))
