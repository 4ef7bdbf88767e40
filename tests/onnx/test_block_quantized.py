"""Models with 4-bit weights, against ONNX Runtime."""

import runpy

import ml_dtypes
import numpy as np
import pytest
from support.numeric import assert_close, onnx_runtime, parse_model, sample

from hfkernels import InputError
from hfkernels._graph import context
from hfkernels.onnx import UnsupportedModelError, prepare


def model_of(text, **weights):
    model = parse_model(text, 21, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_a_table_of_a_4_bit_dtype(dtype, has_zeros):
    weights = {"table": sample(7, 44, dtype="int8").astype(dtype), "scales": sample(7, 3)}
    if has_zeros:
        weights["zeros"] = sample(7, 3, dtype="int8").astype(dtype)
    inputs = f"table, ids, scales{', zeros' * has_zeros}"
    text = f"(int64[1, 3] ids) => (y) {{ y = com.microsoft.GatherBlockQuantized <block_size = 16> ({inputs}) }}"
    model, feeds = model_of(text, **weights), {"ids": np.int64([[6, 0, -2]])}
    assert_close(prepare(model).run(feeds).y, onnx_runtime(model, feeds)[0])


def tied_model():
    body = """table = Reshape(codes, shape)
        x = com.microsoft.GatherBlockQuantized <block_size = 32> (table, ids, scales)
        y = com.microsoft.MatMulNBits <K = 64, N = 4000, block_size = 32> (x, codes, scales)"""
    weights = {"codes": sample(4000, 2, 16, dtype="uint8"), "scales": sample(4000, 2) / 16, "shape": np.int64([-1, 32])}
    return model_of(f"(int64[1, 1] ids) => (y) {{ {body} }}", **weights)


def test_a_tied_table_is_uploaded_once_and_stays_packed(calls):
    model, feeds, uploads = tied_model(), {"ids": np.int64([[3999]])}, calls("upload")
    session = prepare(model)
    assert_close(session.run(feeds).y, onnx_runtime(model, feeds)[0])
    assert [layout.stored for _, layout in uploads if layout.dtype == "uint8"] == ["uint8"]
    runs = calls("run")
    session.explain(feeds)
    assert len(runs) == 2, "a conversion of the weight would be a third"
    with pytest.raises(InputError, match=r"ids\[0, 0\] = 4000 is outside"):
        session.run(np.int64([[4000]]))


def test_packed_weights_must_fit_one_binding(monkeypatch):
    monkeypatch.setattr(context, "device_limit", lambda capabilities, name: 128_000)
    prepare(tied_model())
    monkeypatch.setattr(context, "device_limit", lambda capabilities, name: 127_996)
    with pytest.raises(UnsupportedModelError, match="'codes' is larger than one binding"):
        prepare(tied_model())


def product(name, source, k, n, more=""):
    settings = f"K = {k}, N = {n}, block_size = 16"
    return f"{name} = com.microsoft.MatMulNBits <{settings}> ({source}, {name}_codes, {name}_scales{more})"


def layer(norm, up_extras="", outputs="y"):
    """A gated layer after `norm`, then a second norm and a product, as onnxruntime-genai writes them."""
    body = f"""{norm} {product("gate", "normed", 48, 32)} {product("up", "normed", 48, 32, up_extras)}
        sigmoid = Sigmoid(gate) silu = Mul(gate, sigmoid) gated = Mul(silu, up) {product("down", "gated", 32, 48)}
        last = com.microsoft.SkipSimplifiedLayerNormalization(total, down, gamma) {product("y", "last", 48, 20)}"""
    weights = {"gamma": sample(48), "bias": sample(32), "beta": sample(48, seed=1), "zeros": 8 + sample(32, 3)}
    for seed, (name, k, n) in enumerate([("gate", 48, 32), ("up", 48, 32), ("down", 32, 48), ("y", 48, 20)]):
        weights[f"{name}_codes"] = sample(n, k // 16, 8, dtype="uint8", seed=seed)
        weights[f"{name}_scales"] = sample(n, k // 16, seed=seed) / 32
    return model_of(f"(float[1, T, 48] x, float[1, T, 48] skip) => ({outputs}) {{ {body} }}", **weights)


SKIP_NORM = "normed, , , total = com.microsoft.SkipSimplifiedLayerNormalization <epsilon = 0.5> (x, skip, gamma{})"


@pytest.mark.parametrize(
    ("changes", "rows", "expected"),
    [
        ({}, 1, "Mlp Product Product"),
        ({}, 40, "Mlp Product Norm Product"),
        ({"norm": "normed = SimplifiedLayerNormalization(x, gamma) total = Identity(skip)"}, 1, "Mlp Product Product"),
        ({"up_extras": ", , , bias"}, 1, "Mlp Product Product"),
        ({"outputs": "y, normed, last"}, 1, "Norm Mlp Product Norm Product"),
        ({"norm": SKIP_NORM.format(", beta")}, 1, "Norm Mlp Product Product"),
        ({"up_extras": ", zeros"}, 1, "Norm Product Product SwiGLU Product Product"),
    ],
)
def test_a_layer_is_fused_as_far_as_its_nodes_allow(changes, rows, expected):
    model = layer(**{"norm": SKIP_NORM.format("")} | changes)
    session, feeds = prepare(model), {"x": sample(1, rows, 48), "skip": sample(1, rows, 48, seed=1)}
    for actual, wanted in zip(session.run(feeds), onnx_runtime(model, feeds), strict=True):
        assert_close(actual, wanted)
    short = {"MatMulNBits": "Product", "MatMulNBitsMlp": "Mlp", "SkipSimplifiedLayerNormalization": "Norm"}
    called = [call.op_id.rpartition(".")[2] for step in session.explain(feeds).steps for call in step.kernels]
    assert [short.get(name, name) for name in called] == expected.split()


@pytest.mark.parametrize(("shape", "calls"), [((20,), 1), ((1,), 2), ((3, 1, 20), 2)])
def test_only_a_vector_becomes_the_bias(shape, calls):
    weights = {"p_codes": sample(20, 3, 8, dtype="uint8"), "p_scales": sample(60) / 32, "zeros": 8 + sample(60)}
    body = f"{product('p', 'x', 48, 20, ', zeros')} y = Add(bias, p)"
    model, x = model_of(f"(float[1, 48] x) => (y) {{ {body} }}", bias=sample(*shape), **weights), sample(1, 48)
    session = prepare(model)
    assert_close(session.run(x).y, onnx_runtime(model, {"x": x})[0])
    assert sum(len(step.kernels) for step in session.explain({"x": x}).steps) == calls


@pytest.mark.slow
def test_minilm_in_4_bits(shared):
    model = runpy.run_path(str(shared / "skeleton.py"))["refill"](str(shared / "models" / "minilm_q4.onnx"))
    ids = np.int64([[101, 7592, 2088, 999, 102], [101, 2054, 102, 0, 0]])
    feeds = {"input_ids": ids, "attention_mask": np.int64(ids > 0), "token_type_ids": 0 * ids}
    assert_close(prepare(model).run(feeds)[0], onnx_runtime(model, feeds)[0], tolerance=1e-4)
