"""Exports transformers decoders with their key-value cache as inputs and outputs.

Beside each `<name>.<exporter>.onnx` go `<name>.single.npz` and `<name>.padded.npz`: a prompt's feeds, with the tokens
that transformers' `generate` picks greedily after it and their logits. Like _export_models.py, it has its own process.
"""

import argparse
import inspect
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from _export_models import EAGER, EXPORTERS, LAYERS, TOKENS, WHISPER, Architecture, built, tokens
from huggingface_hub import hf_hub_download

PARTS = ("key", "value")


def cache_of(tensors):
    """Its layers keep every token, even in a model with a sliding window: the mask hides the old ones."""
    cache = transformers.DynamicCache()
    for keys, values in zip(tensors[::2], tensors[1::2], strict=True):
        # `update` would put a Concat with an empty tensor into the graph.
        layer = transformers.DynamicLayer()
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
        cache.layers.append(layer)
    return cache


def tensors_of(cache):
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def named(prefix, tensors):
    return {f"{prefix}.{at // 2}.{PARTS[at % 2]}": tensor for at, tensor in enumerate(tensors)}


def encoded(model, states):
    return transformers.modeling_outputs.BaseModelOutput(states) if model.config.is_encoder_decoder else None


def cross_feeds(model, states):
    """The keys and values that each layer of a decoder makes of the encoder's states."""
    first = torch.zeros(len(states), 1, dtype=torch.int64)
    cache = model(decoder_input_ids=first, encoder_outputs=encoded(model, states), use_cache=True).past_key_values
    return named("cross", tensors_of(cache.cross_attention_cache))


class WithCache(torch.nn.Module):
    def __init__(self, model, inputs):
        super().__init__()
        self.model, self.inputs = model, inputs

    def forward(self, *tensors):
        feeds = dict(zip(self.inputs, tensors, strict=True))
        past, cross = ([feeds.pop(name) for name in self.inputs if name.startswith(kind)] for kind in ("past", "cross"))
        own = cache = cache_of(past)
        if cross:
            cache = transformers.EncoderDecoderCache(own, cache_of(cross))
            # With the cross-attention's cache filled, only the shape of the encoder's states is read.
            states = cross[0].new_zeros(cross[0].shape[0], cross[0].shape[2], self.model.config.hidden_size)
            feeds = {f"decoder_{name}": x for name, x in feeds.items()} | {"encoder_outputs": (states,)}
        return self.model(**feeds, past_key_values=cache, use_cache=True).logits, *tensors_of(own)


@torch.no_grad()
def export_decoder(model, path, exporter="torchscript"):
    """Export a causal language model, or the decoder of an encoder-decoder, with every length and the batch dynamic.

    The inputs are `input_ids`, `attention_mask`, `position_ids` if the model takes them, `cross.<layer>.key` and
    `.value` for an encoder-decoder, and `past_key_values.<layer>.key` and `.value`, which may be empty. The outputs
    are `logits`, then a `present.<layer>.key` and `.value` for each past.
    """
    batch, past, new, source = 2, 5, 3, 7
    prefix, cross = "", {}
    if model.eval().config.is_encoder_decoder:
        states = torch.randn(batch, source, model.config.hidden_size)
        prefix, cross = "decoder_", cross_feeds(model, states)
        pasts = [x.new_zeros(*x.shape[:2], past, x.shape[3]) for x in cross.values()]
    else:
        cache = transformers.DynamicCache()
        pasts = tensors_of(model(tokens(batch, past), past_key_values=cache, use_cache=True).past_key_values)
    # The first text is padded, or a tracer would record that the mask can be left out.
    mask = (torch.arange(past + new) >= torch.tensor([[1], [0]])).long()
    feeds = {"input_ids": tokens(batch, new), "attention_mask": mask}
    if f"{prefix}position_ids" in inspect.signature(model.forward).parameters:
        feeds["position_ids"] = mask.cumsum(1)[:, past:] - 1
    axes = {name: {0: "batch", 1: "total" if x is mask else "new"} for name, x in feeds.items()}
    for length, group in ("source", cross), ("past", named("past_key_values", pasts)):
        feeds |= group
        axes |= {name: {0: "batch", 2: length} for name in group}
    options = {
        "dynamo": {"dynamic_shapes": (tuple(dict.fromkeys(v, torch.export.Dim.DYNAMIC) for v in axes.values()),)},
        "torchscript": {"dynamo": False, "dynamic_axes": axes, "opset_version": 17},
    }
    names = {"input_names": list(feeds), "output_names": ["logits", *named("present", pasts)]}
    module = WithCache(model, list(feeds)).eval()
    torch.onnx.export(module, tuple(feeds.values()), path, verbose=False, **names, **options[exporter])


class Prompt(NamedTuple):
    #: Padded on the left.
    ids: torch.Tensor
    mask: torch.Tensor
    #: The encoder's output, for a model that has one.
    states: torch.Tensor | None = None


def random_prompt(model, repo, batch):
    mask = (torch.arange(6) >= torch.tensor([[0], [4], [1]])[:batch]).long()
    if not model.config.is_encoder_decoder:
        return Prompt(tokens(batch, 6), mask)
    # A decoder's prompts are all as long, since most count their positions from the first column.
    return Prompt(tokens(batch, 2), torch.ones_like(mask[:, :2]), torch.randn(batch, 20, model.config.hidden_size))


TEXTS = ["Write a story about a lighthouse keeper who finds a map in a bottle.", "Why is the sky blue?"]
SPEECH = [
    "The keeper climbed the stairs of the lighthouse every evening, trimmed the lamp, and wrote the weather in his "
    "book. One morning he found a green bottle on the rocks. Inside it was a map of an island that no sailor in the "
    "village had ever seen, so he mended his old boat, packed bread and water, and waited for the wind to turn.",
    "The train leaves at noon, and it stops twice before it reaches the coast.",
]


def written_prompt(model, repo, batch):
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(repo, padding_side="left"), TEXTS[:batch]
    tokenizer.pad_token = tokenizer.eos_token
    if tokenizer.chat_template:
        chats = [[{"role": "user", "content": text}] for text in texts]
        texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    encoding = tokenizer(texts, padding=True, return_tensors="pt")
    return Prompt(encoding.input_ids, encoding.attention_mask)


def spoken_prompt(model, repo, batch):
    from piper import PiperVoice

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name) for name in (file, f"{file}.json")))
    processor, rate = transformers.AutoProcessor.from_pretrained(repo), 16000
    sounds = [np.concatenate([part.audio_float_array for part in voice.synthesize(text)]) for text in SPEECH[:batch]]
    sounds = [np.interp(np.arange(0, x.size, voice.config.sample_rate / rate), np.arange(x.size), x) for x in sounds]
    features = processor(sounds, sampling_rate=rate, return_tensors="pt").input_features
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    ids = torch.tensor([processor.tokenizer.convert_tokens_to_ids(start)] * len(sounds))
    return Prompt(ids, torch.ones_like(ids), model.get_encoder()(features).last_hidden_state)


#: Two layers, so that a cache in the wrong layer shows, and two query heads for each head of keys.
GROUPED = TOKENS | LAYERS | {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
T5 = TOKENS | {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 2}
WINDOW = {"sliding_window": 5}

DECODERS = {
    "llama": Architecture("LlamaForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", written_prompt, GROUPED),
    "gpt2": Architecture(
        "GPT2LMHeadModel",
        "distilbert/distilgpt2",
        written_prompt,
        TOKENS | {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 128},
    ),
    "whisper": Architecture(
        "WhisperForConditionalGeneration", "openai/whisper-tiny", spoken_prompt, WHISPER | {"decoder_layers": 2}
    ),
    "qwen3": Architecture("Qwen3ForCausalLM", None, None, GROUPED),
    "mistral": Architecture("MistralForCausalLM", None, None, GROUPED | WINDOW),
    "gemma2": Architecture("Gemma2ForCausalLM", None, None, GROUPED | WINDOW, settings=EAGER),
    "phi": Architecture("PhiForCausalLM", None, None, GROUPED),
    "neox": Architecture("GPTNeoXForCausalLM", None, None, TOKENS | LAYERS | {"num_hidden_layers": 2}),
    "t5": Architecture("T5ForConditionalGeneration", None, None, T5, settings=EAGER),
}


@torch.no_grad()
def save_generation(model, prompt, steps, path):
    ids, mask, states = prompt
    # No end token, and none of the model's own penalties or forced tokens.
    model.generation_config = transformers.GenerationConfig(pad_token_id=0, decoder_start_token_id=int(ids[0, 0]))
    given, cross = {"input_ids": ids, "attention_mask": mask}, {}
    if states is not None:
        ids[:, 0] = ids[0, 0]  # `generate` would put the start token before a row that lacks it.
        given, cross = {"decoder_input_ids": ids, "encoder_outputs": encoded(model, states)}, cross_feeds(model, states)
    wanted = {"max_new_tokens": steps, "output_logits": True, "return_dict_in_generate": True, "use_cache": True}
    result = transformers.GenerationMixin.generate(model, **given, **wanted)
    results = {"tokens": result.sequences[:, ids.shape[1] :], "logits": torch.stack(result.logits, 1)}
    np.savez(path, **{name: x.numpy() for name, x in ({"ids": ids, "mask": mask} | results | cross).items()})


def export(name, folder, pretrained, exporters):
    torch.manual_seed(0)
    architecture = DECODERS[name]
    model, prompt = built(architecture, pretrained), architecture.feeds if pretrained else random_prompt
    for kind, batch, steps in ("single", 1, 64), ("padded", 3, 8):
        with torch.no_grad():
            save_generation(model, prompt(model, architecture.repo, batch), steps, folder / f"{name}.{kind}.npz")
    for exporter in exporters:
        export_decoder(model, folder / f"{name}.{exporter}.onnx", exporter)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files go; a model that is already there is kept")
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: all of {', '.join(DECODERS)}")
    parser.add_argument("--pretrained", action="store_true", help="full-size downloads, not small random models")
    parser.add_argument("--exporter", choices=EXPORTERS, help="default: both")
    given = parser.parse_args()
    known = [name for name, each in DECODERS.items() if each.repo or not given.pretrained]
    if unknown := set(given.names) - set(known):
        parser.error(f"the decoders are {', '.join(known)}, not {', '.join(sorted(unknown))}")
    given.folder.mkdir(parents=True, exist_ok=True)
    exporters = [given.exporter] if given.exporter else EXPORTERS
    for name in given.names or known:
        if missing := [each for each in exporters if not (given.folder / f"{name}.{each}.onnx").exists()]:
            export(name, given.folder, given.pretrained, missing)
    print(*given.names or known)


if __name__ == "__main__":
    main()
