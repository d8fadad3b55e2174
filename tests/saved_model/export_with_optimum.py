"""Run with optimum-intel on the path: writes two small language models into a folder, each with its IRs."""

import sys
from pathlib import Path

import torch
import transformers
from optimum.exporters.openvino import main_export
from optimum.intel import OVModelForCausalLM, OVWeightQuantizationConfig

folder = Path(sys.argv[1])
shared = {"vocab_size": 256, "initializer_range": 0.1, "bos_token_id": 1, "eos_token_id": 2}
sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
configs = {
    "llama": transformers.LlamaConfig(**shared, **sizes, num_key_value_heads=2),
    "gpt2": transformers.GPT2Config(**shared, n_embd=64, n_layer=2, n_head=4, n_positions=64),
}
for name, config in configs.items():
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / name)
    main_export(str(folder / name), folder / f"{name}-fp32", task="text-generation-with-past")
    int8 = OVWeightQuantizationConfig(bits=8)
    model = OVModelForCausalLM.from_pretrained(folder / f"{name}-fp32", quantization_config=int8, compile=False)
    model.save_pretrained(folder / f"{name}-int8")
