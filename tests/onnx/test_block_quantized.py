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


@pytest.mark.slow
def test_minilm_in_4_bits(shared):
    model = runpy.run_path(str(shared / "skeleton.py"))["refill"](str(shared / "models" / "minilm_q4.onnx"))
    ids = np.int64([[101, 7592, 2088, 999, 102], [101, 2054, 102, 0, 0]])
    feeds = {"input_ids": ids, "attention_mask": np.int64(ids > 0), "token_type_ids": 0 * ids}
    assert_close(prepare(model).run(feeds)[0], onnx_runtime(model, feeds)[0], tolerance=1e-4)
