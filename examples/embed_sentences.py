"""Ranks sentences against a query with all-MiniLM-L6-v2, run on WebGPU kernels. The first run downloads 90 MB.

pip install '.[onnx]' tokenizers
python examples/embed_sentences.py ["QUERY" "SENTENCE" ...]
"""

import sys

import numpy as np
import tokenizers
from huggingface_hub import hf_hub_download

import hfkernels.onnx

REPO = "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I bake bread?"
SENTENCES = [
    "The train leaves at noon.",
    "Knead the dough and let it rise before it goes in the oven.",
    "Shaders run on the graphics card.",
    "Simmer the soup for an hour.",
]


def tokenize(texts):
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json"))
    if tokenizers.__version__.startswith("0."):  # The series that transformers installs.
        tokenizer.enable_padding()
        encodings = tokenizer.encode_batch(texts)
    else:
        encodings = tokenizer.compile().encode_batch(texts, padding=tokenizers.Padding())
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.int64([getattr(each, field) for each in encodings]) for name, field in fields.items()}


def embed(model, texts):
    """A unit vector for each text: the direction of the mean of its tokens' hidden states."""
    feeds = tokenize(texts)
    sums = (model.run(feeds).last_hidden_state * feeds["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(query=QUERY, *sentences):
    sentences = sentences or SENTENCES
    model = hfkernels.onnx.prepare(hf_hub_download(REPO, "onnx/model.onnx"))
    asked, *others = embed(model, [query, *sentences])
    print(query)
    for similarity, sentence in sorted(zip(np.dot(others, asked), sentences, strict=True), reverse=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main(*sys.argv[1:])
