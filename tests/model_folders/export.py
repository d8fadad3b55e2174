"""Run with optimum-intel on the path: `export.py FOLDER NAME…` writes small random models, each beside its export."""

import json
import string
import sys
from pathlib import Path

import tokenizers
import torch
import transformers
from optimum.commands.optimum_cli import main

TOKENS = {"vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
TEMPLATE = (
    "{% for m in messages %}{% for c in m['content'] %}{{ '<image>' if c['type'] == 'image' else c['text'] }}"
    "{% endfor %}{% endfor %}"
)


def t5(folder):
    config = transformers.T5Config(
        **TOKENS, decoder_start_token_id=1, d_model=32, d_kv=16, d_ff=64, num_layers=2, num_heads=2
    )
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    return "text2text-generation-with-past"


def whisper(folder):
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
    both = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.WhisperConfig(
        **TOKENS, **both, decoder_start_token_id=1, d_model=32, init_std=0.1, begin_suppress_tokens=None
    )
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return "automatic-speech-recognition-with-past"


def trocr(folder):
    """optimum-intel gives its decoder no state, and exports a second one for the steps after the prompt."""
    encoder = transformers.ViTConfig(**SIZES, image_size=32, patch_size=8)
    sizes = {"d_model": 32, "decoder_layers": 2, "decoder_attention_heads": 2, "decoder_ffn_dim": 64}
    decoder = transformers.TrOCRConfig(**TOKENS, **sizes, decoder_start_token_id=1, init_std=0.1)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    transformers.VisionEncoderDecoderModel(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size=32).save_pretrained(folder)
    return "image-to-text-with-past"


def byte_tokenizer(*more):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([__doc__], 280, 1, False, ["<pad>", "<s>", "</s>", *more])
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer._tokenizer, **special)


def language():
    return transformers.LlamaConfig(**TOKENS | {"vocab_size": 288}, **SIZES, initializer_range=0.1)


def llama(folder):
    transformers.LlamaForCausalLM(language()).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return "text-generation-with-past"


def llava(folder):
    vision = transformers.CLIPVisionConfig(**SIZES | {"num_hidden_layers": 3}, image_size=32, patch_size=8)
    config = transformers.LlavaConfig(vision_config=vision, text_config=language(), image_token_index=3)
    transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    transformers.LlavaProcessor(
        images, byte_tokenizer("<image>"), 8, "default", TEMPLATE, num_additional_image_tokens=1
    ).save_pretrained(folder)
    return "image-text-to-text"


def idefics3(folder):
    vision = SIZES | {"image_size": 32, "patch_size": 8}
    config = transformers.Idefics3Config(
        vision_config=vision, text_config=language().to_dict(), image_token_id=3, pad_token_id=0
    )
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    return "image-text-to-text"


def stable_diffusion(folder, large=False):
    import diffusers

    letters = [*string.ascii_lowercase, *string.punctuation]
    words = ["<pad>", "<|startoftext|>", "<|endoftext|>", *letters, *(f"{each}</w>" for each in letters), "th"]
    (source := folder / "tokenizer").mkdir(parents=True)
    (source / "vocab.json").write_text(json.dumps({word: number for number, word in enumerate(words)}))
    (source / "merges.txt").write_text("#version: 0.2\nt h\n")
    tokenizer = transformers.CLIPTokenizer.from_pretrained(source, model_max_length=77)
    text = transformers.CLIPTextConfig(**TOKENS | {"vocab_size": 128}, **SIZES, projection_dim=32)
    blocks = {"block_out_channels": (16, 32), "norm_num_groups": 8, "layers_per_block": 1}
    added = {"addition_embed_type": "text_time", "addition_time_embed_dim": 8}
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=64 if large else 32,
        attention_head_dim=2,
        **blocks,
        **(added | {"projection_class_embeddings_input_dim": 80} if large else {}),
    )
    vae = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2, sample_size=16, **blocks
    )
    parts = {"vae": vae, "unet": unet, "text_encoder": transformers.CLIPTextModel(text), "tokenizer": tokenizer}
    parts["scheduler"] = diffusers.EulerAncestralDiscreteScheduler(steps_offset=1)
    if large:
        second = {"text_encoder_2": transformers.CLIPTextModelWithProjection(text), "tokenizer_2": tokenizer}
        diffusers.StableDiffusionXLPipeline(**parts, **second).save_pretrained(folder)
    else:
        absent = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
        diffusers.StableDiffusionPipeline(**parts, **absent).save_pretrained(folder)
    return "text-to-image"


def stable_diffusion_xl(folder):
    return stable_diffusion(folder, large=True)


for wanted in sys.argv[2:]:
    name, _, weights = wanted.partition("-")
    torch.manual_seed(0)
    task = globals()[name](place := Path(sys.argv[1], wanted))
    options = [f"--model={place}", f"--task={task}", f"--weight-format={weights or 'fp32'}"]
    sys.argv[:], kept = ["optimum-cli", "export", "openvino", *options, f"{place}-ov"], [*sys.argv]
    main()
    sys.argv[:] = kept
