"""Generates text with decoders that take a key-value cache, and fails past the bounds in docs/generation.md.

torch's exports must pick the tokens that transformers picks. onnxruntime-genai's builds are compared with ONNX Runtime.
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from _check_models import BOUND, EXPORTERS, ROOT, error_of, export, oracle, run_with_transformers
from _decoding import Decoding, OrtSession, generate
from onnx_ir.passes.common import RemoveUnusedNodesPass

import hfkernels
import hfkernels.onnx

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUILDS = ("int4", "fp16")
#: The rows of each pretrained model's position table. torch's export of Llama computes its angles, and has no table.
POSITIONS = {"gpt2": 1024, "whisper": 448, "int4": 8192, "fp16": 8192}
#: How many times further from float32 than ONNX Runtime's own float16 results ours may be.
NOISE_FACTOR = 4


def first_layers(model, count, *, has_head=True):
    """A decoder cut short, found by the names that exporters give to its layers' values. It is changed in place."""
    graph, last = model.graph, (len(model.graph.outputs) - 1) // 2 - 1
    values, in_last = ir.convenience.create_value_mapping(graph), re.compile(rf"(?<=/)(layers|h)\.{last}(?=/)")
    for node in graph:
        for at, value in enumerate(node.inputs):
            if value is not None and in_last.search(value.name) and not in_last.search(node.name):
                node.replace_input_with(at, values.get(in_last.sub(rf"\1.{count - 1}", value.name), value))
    pasts = [feed for feed in graph.inputs if feed.name.startswith("past")]
    for past, present in zip(pasts, list(graph.outputs)[1:], strict=True):
        if int(past.name.split(".")[1]) >= count:
            graph.outputs.remove(present)
    if not has_head:
        hidden = graph.outputs[0].producer().inputs[0]
        hidden.type, graph.outputs[0] = graph.outputs[0].type, hidden
    RemoveUnusedNodesPass()(model)
    for unused in [feed for feed in graph.inputs if not feed.uses()]:
        graph.inputs.remove(unused)
    return model


def ort_decoder(proto, *, is_widened=False):
    """The model in ONNX Runtime on the CPU. Widened, it has the same weights and computes in float32."""
    model = onnx.ModelProto()
    model.CopyFrom(proto)
    for attribute in (each for node in model.graph.node for each in node.attribute if each.name == "accuracy_level"):
        attribute.i = 0  # Or MatMulNBits rounds its activations to 8 bits.
    if is_widened:
        model.graph.ClearField("value_info")
        for weight in (each for each in model.graph.initializer if each.data_type == onnx.TensorProto.FLOAT16):
            weight.CopyFrom(onnx.numpy_helper.from_array(np.float32(onnx.numpy_helper.to_array(weight)), weight.name))
        for kind in (each.type.tensor_type for each in (*model.graph.input, *model.graph.output)):
            kind.elem_type = onnx.TensorProto.FLOAT if kind.elem_type == onnx.TensorProto.FLOAT16 else kind.elem_type
    return OrtSession(oracle(model.SerializeToString()))


def errors_against_ort(session, proto, prompts):
    """For each `(ids, mask, steps)`: our error and its bound. Every run is fed the tokens that float32 picks."""
    is_half = any(each.dtype == "float16" for each in session.inputs)
    exact, half = ort_decoder(proto, is_widened=True), ort_decoder(proto) if is_half else None
    for prompt in prompts:
        tokens, expected = generate(Decoding(exact), *prompt)
        ours, noise = (
            each and error_of(generate(Decoding(each), *prompt, tokens)[1], expected) for each in (session, half)
        )
        yield ours, NOISE_FACTOR * noise if is_half else BOUND


def cross_feeds(saved):
    return {name: x for name, x in saved.items() if name.startswith("cross")}


def errors_against_transformers(session, saved, steps=None):
    """How many greedy tokens differ, and the error of the logits."""
    tokens, logits = saved["tokens"][:, :steps], saved["logits"][:, :steps]
    ours = generate(Decoding(session, cross_feeds(saved)), saved["ids"], saved["mask"], tokens.shape[1])
    return int((ours[0] != tokens).sum()), error_of(ours[1], logits)


def refusal_past(session, positions, fixed=()):
    """The message for the first token past the table, after the last one in it has run. None if there is no error."""
    decoding, token = Decoding(session, fixed), np.int64([[5]])
    decoding.start(1, positions - 1)
    np.asarray(decoding.append(token))
    try:
        np.asarray(decoding.append(token))
    except hfkernels.InputError as error:
        return str(error)
    return None


def right_padded(ids, mask):
    order = np.argsort(1 - mask, axis=1, kind="stable")
    return np.take_along_axis(ids, order, 1), np.take_along_axis(mask, order, 1)


def reported(name, check, passed, result):
    print(f"| {name} | {check} | {result} |{'' if passed else ' FAILED'}", flush=True)
    return passed


def bounded(name, check, error, bound):
    return reported(name, check, error <= bound < np.inf, f"error {error:.1e}, bound {bound:.1e}")


def check_limit(name, session, fixed=()):
    message = refusal_past(session, POSITIONS[name], fixed)
    return reported(name, "past the table", str(POSITIONS[name]) in (message or ""), message)


def check_long_prompt(name, path):
    """Two layers without the vocabulary's product, so that a software adapter finishes."""
    proto = ir.to_proto(first_layers(ir.external_data.load_to_model(ir.load(path)), 2, has_head=False))
    ids = np.random.default_rng(0).integers(0, 40000, (1, 2048))
    (errors,) = errors_against_ort(hfkernels.onnx.prepare(proto), proto, [(ids, np.ones_like(ids), 3)])
    return bounded(name, "2,048 tokens", *errors)


def check_export(folder, name, exporter, is_pretrained):
    path = folder / f"{name}.{exporter}.onnx"
    session, saved = hfkernels.onnx.prepare(path), {}
    for kind in "padded", "single":
        saved = dict(np.load(folder / f"{name}.{kind}.npz"))
        wrong, error = errors_against_transformers(session, saved)
        result = f"{wrong} of {saved['tokens'].size} tokens differ, error {error:.1e}"
        yield reported(f"{name}, {exporter}", kind, not wrong and error <= BOUND, result)
    if is_pretrained and name in POSITIONS:
        yield check_limit(name, session, cross_feeds(saved))
    elif is_pretrained and exporter == "torchscript":  # The default exporter's values are not named by layer.
        yield check_long_prompt(name, path)


def check_build(folder, name):
    path = folder / f"smollm2-{name}" / "model.onnx"
    if not path.exists():
        builder = ROOT / ".env" / "genai" / "onnxruntime_genai" / "models" / "builder.py"
        options = ["-p", name, "-e", "webgpu", "-c", folder / "downloads", "--extra_options", "hf_token=false"]
        run_with_transformers(builder, "-m", SMOLLM2, "-o", path.parent, *options)
    single, padded = (np.load(folder / f"llama.{kind}.npz") for kind in ("single", "padded"))
    # GroupQueryAttention reads only the length of each text from the mask, so the padding must follow the text.
    prompts = {
        "single": (single["ids"], single["mask"], 64),
        "padded": (*right_padded(padded["ids"], padded["mask"]), 8),
    }
    session = hfkernels.onnx.prepare(path)
    for kind, errors in zip(prompts, errors_against_ort(session, onnx.load(path), prompts.values()), strict=True):
        yield bounded(name, kind, *errors)
    yield check_limit(name, session)
    yield check_long_prompt(name, path)


def main():
    parser = argparse.ArgumentParser(prog="check-models decoders", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help="as in docs/generation.md (default: all)")
    parser.add_argument("--small", action="store_true", help="small random models, not full-size downloads")
    parser.add_argument("--exporter", choices=EXPORTERS, default="torchscript", help="default: %(default)s")
    parser.add_argument("--folder", type=Path, default=ROOT / ".env" / "exports", help="where exports are kept")
    given = parser.parse_args()
    folder = given.folder / ("small-decoders" if given.small else "decoders")

    def exported(names):
        return export(folder, names, not given.small, "_export_decoders.py", ["--exporter", given.exporter])

    builds = [] if given.small else [name for name in given.names or BUILDS if name in BUILDS]
    others, passed = [name for name in given.names if name not in builds], []
    for name in exported(others) if others or not given.names else ():
        passed += check_export(folder, name, given.exporter, not given.small)
    if builds and not (folder / "llama.padded.npz").exists():
        exported(["llama"])  # For its prompts.
    for name in builds:
        passed += check_build(folder, name)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
