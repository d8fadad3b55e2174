"""A pretrained classifier of reviews, and the files that a user would ship. It needs transformers and nncf.

python examples/sentiment.py
layer-tests compare examples/sentiment.py:build --ir int4.xml --inputs reviews
"""

from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVIEWS = {
    "delight": "A delight from the first scene to the last.",
    "dull": "Two dull hours that I will never get back.",
    "mixed": "The cast is fine, but the story goes nowhere in particular.",
    "grudging": "It is not as bad as I had feared.",
}


def inputs_of(text):
    return dict(AutoTokenizer.from_pretrained(NAME)(text, return_tensors="pt", return_token_type_ids=False))


def build():
    return AutoModelForSequenceClassification.from_pretrained(NAME).eval(), inputs_of(REVIEWS["delight"])


if __name__ == "__main__":
    import nncf
    import openvino

    module, inputs = build()
    model = openvino.convert_model(module, example_input=inputs)
    openvino.save_model(nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT4_SYM), "int4.xml")
    Path("reviews").mkdir(exist_ok=True)
    for name, text in REVIEWS.items():
        torch.save(inputs_of(text), f"reviews/{name}.pt")
