"""Exports transformers models with each of torch's ONNX exporters, with default options and dynamic shapes.

Beside each `<name>.<exporter>.onnx` go `<name>.0.npz` and `<name>.1.npz`: feeds in shapes that the export never saw.
transformers needs an older `tokenizers` than the `dev` extra has, so this runs in a process of its own.
"""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers

EXPORTERS = ("dynamo", "torchscript")
VOCABULARY = 100


class Extents(NamedTuple):
    batch: int
    tokens: int
    decoded: int
    height: int
    width: int


TRACED, FED = Extents(2, 6, 4, 96, 128), [Extents(1, 11, 3, 128, 96), Extents(3, 5, 7, 64, 64)]


def tokens(batch, length):
    return torch.randint(3, VOCABULARY, (batch, length))


def text(config, n):
    """The last text of a batch is padded."""
    mask = torch.ones(n.batch, n.tokens, dtype=torch.int64)
    mask[-1, -2:] = n.batch == 1
    return {"input_ids": tokens(n.batch, n.tokens), "attention_mask": mask}


def two_texts(config, n):
    return text(config, n) | {"decoder_input_ids": tokens(n.batch, n.decoded)}


def image(config, n):
    return {"pixel_values": torch.randn(n.batch, 3, n.height, n.width)}


def square_image(config, n):
    return {"pixel_values": torch.randn(n.batch, 3, config.image_size, config.image_size)}


def text_and_image(config, n):
    return text(config, n) | square_image(config.vision_config, n)


def spectrogram(config, n):
    return {"input_features": torch.randn(n.batch, config.num_mel_bins, 2 * config.max_source_positions)}


def encoded_speech(config, n):
    encoded = torch.randn(n.batch, config.max_source_positions, config.d_model)
    return text(config, n) | {"encoder_hidden_states": encoded}


def waveform(config, n):
    return {"input_values": torch.randn(n.batch, 400 * n.tokens)}


class Architecture(NamedTuple):
    #: The class in transformers, then the attributes that lead to the part to export.
    path: str
    #: The pretrained model, if one is checked.
    repo: str | None
    feeds: Callable
    #: The configuration of the small model.
    small: dict
    outputs: tuple[str, ...] = ("logits",)
    #: Changes to the configuration, at either size.
    settings: Mapping = {}


LAYERS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
TEXT = LAYERS | {"vocab_size": VOCABULARY}
PATCHES = LAYERS | {"image_size": 32, "patch_size": 16}
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TWO_STACKS = {"d_model": 32} | {
    f"{stack}_{name}": value
    for stack in ("encoder", "decoder")
    for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 48}.items()
}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]}
WHISPER = TWO_STACKS | TOKENS | {"max_source_positions": 20, "num_mel_bins": 8, "decoder_start_token_id": 1}
#: For models whose default attention torch's default exporter fails on.
EAGER = {"attn_implementation": "eager"}
HIDDEN = ("last_hidden_state",)

ARCHITECTURES = {
    "resnet": Architecture("ResNetForImageClassification", "microsoft/resnet-50", image, RESNET),
    "dinov2": Architecture("Dinov2Model", "facebook/dinov2-small", image, PATCHES, HIDDEN),
    "vit": Architecture("ViTForImageClassification", "google/vit-base-patch16-224", square_image, PATCHES),
    "detr": Architecture(
        "DetrForObjectDetection",
        "facebook/detr-resnet-50",
        image,
        TWO_STACKS | {"num_queries": 5, "backbone_config": RESNET | {"model_type": "resnet"}},
        ("logits", "pred_boxes"),
        # The published backbone needs timm. This one has the same layers, and gets random weights.
        {"backbone_config": transformers.ResNetConfig(out_features=["stage4"])},
    ),
    "distilbert": Architecture(
        "DistilBertForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        text,
        {"vocab_size": VOCABULARY, "dim": 32, "n_layers": 1, "n_heads": 2, "hidden_dim": 48},
    ),
    "gpt2": Architecture(
        "GPT2LMHeadModel", "distilbert/distilgpt2", text, TOKENS | {"n_embd": 32, "n_layer": 1, "n_head": 2}
    ),
    "t5": Architecture(
        "T5ForConditionalGeneration",
        "google-t5/t5-small",
        two_texts,
        {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 2},
        settings=EAGER,
    ),
    "whisper-encoder": Architecture("WhisperModel.encoder", "openai/whisper-tiny", spectrogram, WHISPER, HIDDEN),
    "whisper-decoder": Architecture("WhisperModel.decoder", "openai/whisper-tiny", encoded_speech, WHISPER, HIDDEN),
    "bert": Architecture("BertForMaskedLM", None, text, TEXT),
    "roberta": Architecture("RobertaForSequenceClassification", None, text, TEXT),
    "deberta": Architecture(
        "DebertaV2Model", None, text, TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}, HIDDEN
    ),
    "mpnet": Architecture("MPNetModel", None, text, TEXT, HIDDEN),
    "bart": Architecture("BartForConditionalGeneration", None, two_texts, TWO_STACKS | TOKENS),
    "llama": Architecture("LlamaForCausalLM", None, text, TEXT | {"num_key_value_heads": 1}),
    "wav2vec2": Architecture(
        "Wav2Vec2ForCTC", None, waveform, TEXT | {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 16}
    ),
    "mobilenet": Architecture("MobileNetV2ForImageClassification", None, image, {"depth_multiplier": 0.25}),
    "convnext": Architecture(
        "ConvNextForImageClassification", None, image, {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}
    ),
    "swin": Architecture(
        "SwinForImageClassification",
        None,
        square_image,
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
        settings=EAGER,
    ),
    "segformer": Architecture(
        "SegformerForSemanticSegmentation",
        None,
        image,
        {"depths": [1] * 4, "hidden_sizes": [8, 16, 20, 32], "decoder_hidden_size": 16},
    ),
    "clip": Architecture(
        "CLIPModel",
        None,
        text_and_image,
        {"text_config": TEXT | TOKENS, "vision_config": PATCHES},
        ("logits_per_image", "text_embeds", "image_embeds"),
    ),
}


def built(architecture, pretrained):
    name, *parts = architecture.path.split(".")
    kind = getattr(transformers, name)
    if pretrained:
        model = kind.from_pretrained(architecture.repo, dtype=torch.float32, **architecture.settings)
    else:
        model = kind(kind.config_class(**{**architecture.settings, **architecture.small}))
        # The usual start (biases of 0, scales of 1, tiny weights) would hide a dropped operand or a wrong mask.
        for weight in model.parameters():
            spread = 0.1 if weight.squeeze().ndim < 2 else weight[0].numel() ** -0.5
            weight.data += spread * torch.randn_like(weight)
    model.config.use_cache = False
    return model.get_submodule(".".join(parts)).eval()


class ByPosition(torch.nn.Module):
    def __init__(self, model, inputs, outputs):
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *feeds):
        results = self.model(**dict(zip(self.inputs, feeds, strict=True)))
        return tuple(results[name] for name in self.outputs)


def export(name, folder, pretrained):
    torch.manual_seed(0)
    architecture = ARCHITECTURES[name]
    model = built(architecture, pretrained)
    traced, *fed = (architecture.feeds(model.config, extents) for extents in (TRACED, *FED))
    for at, feeds in enumerate(fed):
        np.savez(folder / f"{name}.{at}.npz", **{key: value.numpy() for key, value in feeds.items()})
    varying = {key: np.flatnonzero(np.not_equal(x.shape, fed[1][key].shape)).tolist() for key, x in traced.items()}
    options = {
        "dynamo": {"dynamic_shapes": (tuple(dict.fromkeys(v, torch.export.Dim.DYNAMIC) for v in varying.values()),)},
        "torchscript": {"dynamo": False, "dynamic_axes": varying},
    }
    module = ByPosition(model, list(traced), architecture.outputs).eval()
    names = {"input_names": module.inputs, "output_names": list(module.outputs)}
    for exporter in EXPORTERS:
        path = folder / f"{name}.{exporter}.onnx"
        torch.onnx.export(module, tuple(traced.values()), path, verbose=False, **names, **options[exporter])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files go; a model that is already there is kept")
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: all of {', '.join(ARCHITECTURES)}")
    parser.add_argument("--pretrained", action="store_true", help="full-size downloads, not small random models")
    given = parser.parse_args()
    known = [name for name, each in ARCHITECTURES.items() if each.repo or not given.pretrained]
    if unknown := set(given.names) - set(known):
        parser.error(f"the models are {', '.join(known)}, not {', '.join(sorted(unknown))}")
    given.folder.mkdir(parents=True, exist_ok=True)
    for name in given.names or known:
        if not all((given.folder / f"{name}.{exporter}.onnx").exists() for exporter in EXPORTERS):
            export(name, given.folder, given.pretrained)
    print(*given.names or known)


if __name__ == "__main__":
    main()
