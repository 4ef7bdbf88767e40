"""Whole decoders with a key-value cache, against transformers and against ONNX Runtime on the CPU."""

import io
import re
import runpy
from itertools import islice
from pathlib import Path

import _check_decoders as checks
import numpy as np
import onnx
import onnx_ir as ir
import pytest

import hfkernels.onnx

ROOT = Path(__file__).parents[2]
VOCABULARY = 256


@pytest.mark.exports
def test_small_decoders_pick_the_tokens_that_transformers_picks(tmp_path):
    # One test for all, since it takes longer to import the exporters than to export a model.
    names = ["mistral", "gpt2", "whisper"]
    checks.export(tmp_path, names, script="_export_decoders.py", options=["--exporter", "torchscript"])
    sessions = {name: hfkernels.onnx.prepare(tmp_path / f"{name}.torchscript.onnx") for name in names}
    for name, session in sessions.items():
        for kind in "single", "padded":
            wrong, error = checks.errors_against_transformers(session, np.load(tmp_path / f"{name}.{kind}.npz"), 12)
            assert not wrong and error < 1e-4, (name, kind, wrong, error)
    assert "128" in checks.refusal_past(sessions["gpt2"], 128)

    saved, page = np.load(tmp_path / "mistral.single.npz"), {}
    prompt, expected = saved["ids"][0].tolist(), saved["tokens"][0, :8].tolist()
    chat = runpy.run_path(str(ROOT / "examples" / "chat.py"))
    assert list(islice(chat["generate"](sessions["mistral"], prompt, 8, chat["sampler"](0, 0)), 8)) == expected
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "generation.md").read_text("utf-8"), re.DOTALL)[1], page)
    assert list(page["generate"](sessions["mistral"], prompt, steps=8, head_size=8)) == expected


def cut_down(shared, name):
    """Two layers and a small vocabulary of a real graph, with random weights."""
    model = checks.first_layers(ir.load(shared / "models" / f"{name}.onnx"), 2)
    words, proto = model.graph.outputs[0].shape[-1], ir.to_proto(model)
    proto.graph.ClearField("value_info")
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    for weight in proto.graph.initializer:
        weight.dims[:] = [VOCABULARY if extent == words else extent for extent in weight.dims]
    for attribute in (each for node in proto.graph.node for each in node.attribute):
        if attribute.i == words:
            attribute.i = VOCABULARY
        elif attribute.t.data_type == onnx.TensorProto.INT64:
            values = onnx.numpy_helper.to_array(attribute.t)
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(np.where(values == words, VOCABULARY, values)))
    return runpy.run_path(str(shared / "skeleton.py"))["refill"](io.BytesIO(proto.SerializeToString()))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smollm2_genai_int4", "smollm2_genai_fp16", "smollm2_past"])
def test_real_graphs_match_onnx_runtime_on_a_padded_batch(shared, name):
    proto = cut_down(shared, name)
    session, ids = hfkernels.onnx.prepare(proto), np.random.default_rng(0).integers(0, VOCABULARY, (2, 5))
    ((error, bound),) = checks.errors_against_ort(session, proto, [(ids, np.int64(np.arange(5) < [[5], [2]]), 4)])
    assert error <= bound < 0.1
    if "genai" in name:
        with pytest.raises(hfkernels.InputError, match="8192"):
            decoding = checks.Decoding(session)
            decoding.start(1, 8192)
            np.asarray(decoding.append(ids[:1, :1]))
