"""Run with optimum-intel on the path: writes small encoder-decoders into a folder, each beside its export."""

import sys
from pathlib import Path

import torch
import transformers
from optimum.exporters.openvino import main_export

folder = Path(sys.argv[1])
tokens = {"vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
both = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
t5 = transformers.T5Config(**tokens, d_model=32, d_kv=16, d_ff=64, num_layers=2, num_heads=2)
whisper = transformers.WhisperConfig(**tokens, **both, d_model=32, init_std=0.1, begin_suppress_tokens=None)
for name, kind, config, task in [
    ("t5", transformers.T5ForConditionalGeneration, t5, "text2text-generation"),
    ("whisper", transformers.WhisperForConditionalGeneration, whisper, "automatic-speech-recognition"),
]:
    torch.manual_seed(0)
    kind(config).save_pretrained(folder / name)
    if name == "whisper":
        transformers.WhisperFeatureExtractor().save_pretrained(folder / name)
    main_export(str(folder / name), folder / f"{name}-ov", task=f"{task}-with-past")
