"""Streams a reply from SmolLM2-135M-Instruct, run on WebGPU kernels.

pip install '.[onnx]' onnxruntime-genai torch transformers
python examples/chat.py "Why is the sky blue?"

The first run downloads 270 MB and builds the model with onnxruntime-genai.
"""

import argparse
import subprocess
import sys
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
from huggingface_hub.constants import HF_HUB_CACHE

import hfkernels
import hfkernels.onnx

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


def built(precision):
    path = Path(f"smollm2-{precision}", "model.onnx")
    if not path.exists():
        print(f"Building {path}, once.", file=sys.stderr)
        options = ["-p", precision, "-e", "webgpu", "-c", HF_HUB_CACHE, "--extra_options", "hf_token=false"]
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", REPO, "-o", path.parent, *options]
        builder = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if builder.returncode:
            sys.exit(f"{builder.stderr[-2000:]}\nThe build failed. It needs: pip install onnxruntime-genai torch")
    return path


def generate(session, prompt, head_size, pick):
    """Yield tokens for ever. The cache stays on the GPU: each `present` output is the next run's `past`."""
    pasts = [each for each in session.inputs if each.name.startswith("past")]
    cache = {past.name: hfkernels.zeros((1, past.shape[1], 0, head_size), past.dtype) for past in pasts}
    takes_positions = any(each.name == "position_ids" for each in session.inputs)
    ids, length = prompt, 0
    while True:
        length += len(ids)
        feeds = {"input_ids": np.int64([ids]), "attention_mask": np.ones((1, length), np.int64), **cache}
        if takes_positions:
            feeds["position_ids"] = np.arange(length - len(ids), length)[None]
        logits, *presents = session.run(feeds)
        cache = dict(zip(cache, presents, strict=True))
        ids = [pick(logits.numpy()[0, -1])]
        yield ids[0]


def sampler(temperature, seed, top=40):
    rng = np.random.default_rng(seed)

    def pick(logits):
        logits = np.float32(logits)
        likeliest = np.argpartition(logits, -top)[-top:]
        # The largest sum of a logit and Gumbel noise is a draw from the softmax.
        return int(likeliest[np.argmax(logits[likeliest] + temperature * rng.gumbel(size=top))])

    return pick


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("message")
    parser.add_argument("--model", default="fp16", help="fp16 (the default), int4, or an ONNX file of SmolLM2")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 always picks the likeliest token")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--max-tokens", type=int, default=256)
    given = parser.parse_args()
    path = built(given.model) if given.model in ("fp16", "int4") else Path(given.model)
    if not path.is_file():
        parser.error(f"--model is fp16, int4 or an ONNX file, and there is no file {path}")
    if given.temperature < 0 or given.max_tokens < 0:
        parser.error("--temperature and --max-tokens cannot be negative")

    from transformers import AutoConfig, AutoTokenizer, TextStreamer  # Slow, so it follows the checks above.

    tokenizer, config = AutoTokenizer.from_pretrained(REPO), AutoConfig.from_pretrained(REPO)
    chat = [{"role": "user", "content": given.message}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
    tokens = generate(hfkernels.onnx.prepare(path), prompt, config.head_dim, sampler(given.temperature, given.seed))
    streamer = TextStreamer(tokenizer)
    for token in takewhile(lambda token: token != tokenizer.eos_token_id, islice(tokens, given.max_tokens)):
        streamer.put(np.array([token]))
    streamer.end()


if __name__ == "__main__":
    main()
