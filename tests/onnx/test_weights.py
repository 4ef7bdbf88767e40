"""Weights stay as small on the GPU as they are in the file, and one that no binding holds is split."""

import gc

import numpy as np
import pytest
from support.numeric import assert_close, onnx_runtime, parse_model, sample

from hfkernels import InputError
from hfkernels._gpu import open_device
from hfkernels._graph import context
from hfkernels.onnx import UnsupportedModelError, prepare


def bytes_in_use():
    pool = open_device(None)._memory
    return pool.total_bytes - pool.idle_bytes


@pytest.mark.parametrize(
    ("widening", "stored", "size"),
    [
        ("w = DequantizeLinear(q, scale)", "int8", 1),
        ("t = Transpose(q) w = DequantizeLinear(t, scale)", "uint8", 1),
        ("n = QuantizeLinear(q, scale, zero) w = DequantizeLinear(n, scale, zero)", "float32", 1),
        ("c = Cast <to = 1> (q) w = Mul(c, scale)", "int8", 1),
        ("w = Cast <to = 1> (q)", "float16", 2),
    ],
)
def test_small_weights_stay_small(widening, stored, size):
    weights = {"q": sample(300, 300, dtype=stored), "scale": np.float32(0.01), "zero": np.int8(0)}
    model, x = parse_model(f"(float[1, 300] x) => (y) {{ {widening} y = MatMul(x, w) }}", **weights), sample(1, 300)
    gc.collect()
    before = bytes_in_use()
    session = prepare(model)
    assert bytes_in_use() - before <= 1.2 * size * 300 * 300
    assert_close(session.run(x).y, onnx_runtime(model, {"x": x})[0], tolerance=1e-4)


@pytest.mark.parametrize(
    ("feed", "shape", "dtype", "body"),
    [
        (np.int64([89, 0, -2]), (90, 100), "int8", "y = Gather(w, x)"),
        (np.int64([89, 3]), (91, 101), "uint8", "rows = Gather(w, x) y = DequantizeLinear(rows, scale, zero)"),
        (sample(2, 96, dtype="uint8"), (96, 100), "int8", "y = MatMulInteger(x, w, , zero)"),
        (sample(3, 91, dtype="uint8"), (91, 101), "uint8", "y = MatMulInteger(x, w)"),
        (
            sample(1, 32, 4, 4, dtype="int8"),
            (33, 32, 3, 3),
            "int8",
            "y = QLinearConv(x, scale, zero, w, scale, zero, step, zero)",
        ),
    ],
)
def test_kernels_read_8_bit_weights_where_they_lie(calls, feed, shape, dtype, body):
    weights = {"w": sample(*shape, dtype=dtype), "zero": np.array(3, dtype)}
    weights |= {"scale": np.float32(0.25), "step": np.float32(128)}
    model = parse_model(f"({feed.dtype}{list(feed.shape)} x) => (y) {{ {body} }}", **weights)
    gc.collect()
    before = bytes_in_use()
    session, plans = prepare(model), calls("prepare")
    assert bytes_in_use() - before <= 1.3 * weights["w"].size
    np.testing.assert_array_equal(session.run(feed).y, onnx_runtime(model, {"x": feed})[0])
    assert {each.stored for plan, *_ in plans for each in plan.inputs.values() if each.shape == shape} == {"uint8"}
    assert "convert" not in [plan.variant for plan, *_ in plans]


def test_a_packed_weight_is_widened_for_a_kernel_that_writes_to_it():
    w, updates = sample(90, 50, dtype="int8"), sample(1, 50, dtype="int8")
    model = parse_model("(int8[1, 50] x) => (y) { y = ScatterND(w, at, x) }", w=w, at=np.int64([[7]]))
    np.testing.assert_array_equal(prepare(model).run(updates).y, np.concatenate([w[:7], updates, w[8:]]))


@pytest.fixture
def small_bindings(monkeypatch):
    """No weight of more than 2,000 floats fits a binding."""
    monkeypatch.setattr(context, "device_limit", lambda capabilities, name: 8000)


@pytest.mark.parametrize(
    ("declared", "feed", "body"),
    [
        ("int64[2, 2]", np.int64([[0, 89], [-1, 7]]), "y = Gather(w, x)"),
        ("int64[2, 1]", np.int64([[49], [3]]), "y = Gather <axis = 1> (w, x)"),
        ("float[2, 1, 90]", sample(2, 1, 90), "p = MatMul(x, w) y = Add(p, narrow)"),
        ("float[50]", sample(50), "y = MatMul(w, x)"),
        ("float[2, 50]", sample(2, 50), "t = Transpose(w) y = MatMul(x, t)"),
        ("float[2, 50]", sample(2, 50), "y = Gemm <transB = 1> (x, w, wide)"),
        ("uint8[1, 90]", sample(1, 90, dtype="uint8"), "y = MatMulInteger(x, bytes, , zeros)"),
        ("int64[1]", np.int64([5]), "q = Cast <to = 1> (half) y = Gather(q, x)"),
    ],
)
def test_a_weight_larger_than_a_binding_is_split(small_bindings, calls, declared, feed, body):
    weights = {"w": sample(90, 50), "half": sample(90, 50, dtype="float16"), "narrow": sample(50), "wide": sample(90)}
    weights |= {"bytes": sample(90, 50, dtype="uint8"), "zeros": sample(50, dtype="uint8")}
    model, uploads = parse_model(f"({declared} x) => (y) {{ {body} }}", **weights), calls("upload")
    (expected,) = onnx_runtime(model, {"x": feed})
    assert_close(prepare(model).run(feed).y, expected, expected.dtype)
    assert max(array.nbytes for array, *_ in uploads) <= 8000


def test_a_split_table_still_checks_its_indices(small_bindings):
    session = prepare(parse_model("(int64[1] x) => (y) { y = Gather(w, x) }", w=sample(90, 50)))
    with pytest.raises(InputError, match=r"x\[0\] = 90 is outside \[-90, 89\]"):
        session.run(np.int64([90]))


def test_an_op_that_cannot_take_parts_is_refused_at_prepare(small_bindings):
    with pytest.raises(InputError, match=r"ai\.onnx\.Add: 'w' is larger than one binding of this device \(8,000 bytes"):
        prepare(parse_model("(float[50] x) => (y) { y = Add(x, w) }", w=sample(90, 50)))


def test_a_refusal_lists_an_oversized_weight_with_the_other_obstacles(small_bindings):
    body = "t = Transpose(w) a = Add(x, t) b = MatMul(a, w) y = Det(b) unread = Mul(x, t)"
    with pytest.raises(UnsupportedModelError) as refusal:
        prepare(parse_model(f"(float[90] x) => (y) {{ {body} }}", w=sample(90, 50)))
    assert [each.op_id for each in refusal.value.obstacles] == ["ai.onnx.Det", "ai.onnx.Add"]


@pytest.mark.parametrize(("scale", "code", "zero"), [("float16", 1, ", zero"), ("float32", 10, "")])
def test_a_dequantized_value_may_have_another_dtype_than_its_scale(scale, code, zero):
    weights = {"scale": np.array([0.1, 0.7, 30], scale), "zero": np.int8([1, -2, 3])}
    text = f"(int8[2, 3] x) => (y) {{ y = DequantizeLinear <output_dtype = {code}> (x, scale{zero}) }}"
    model, x = parse_model(text, 23, **weights), sample(2, 3, dtype="int8")
    expected = (x - np.float64(weights["zero"] if zero else 0)) * weights["scale"]
    assert_close(prepare(model).run(x).y, expected, "float32" if code == 1 else "float16")


def test_a_weight_is_quantised_to_a_dtype_that_no_kernel_has():
    weights = {"w": np.float32([3e9, -3e9, 7, 300]), "scale": np.float32(2), "zero": np.uint16(10)}
    body = "q = QuantizeLinear(w, scale, zero) d = DequantizeLinear(q, scale, zero) y = Add(x, d)"
    model = parse_model(f"(float x) => (y) {{ {body} }}", 21, **weights)
    assert prepare(model).run(np.float32(0)).y.tolist() == [2 * (65535 - 10), -20, 8, 300]


def test_the_reference_folds_only_the_plain_form_of_an_op_that_it_misreads():
    text, w = (
        "() => (y) {{ y = AveragePool <kernel_shape = [2], strides = [2]{}> (w) }}",
        np.float64([[[1, 2, 4, 8, 9]]]),
    )
    assert prepare(parse_model(text.format(", ceil_mode = 0"), w=w)).run([]).y.tolist() == [[[1.5, 6]]]
    with pytest.raises(UnsupportedModelError, match="is float64"):
        prepare(parse_model(text.format(", ceil_mode = 1"), w=w))


@pytest.mark.parametrize(("declared", "code"), [("int32", 7), ("int64", 6)])
def test_ids_are_checked_through_a_cast(declared, code):
    table, body = sample(70, 2), f"c = Cast <to = {code}> (x) ids = Unsqueeze(c, axes) y = Gather(w, ids)"
    session = prepare(parse_model(f"({declared}[2] x) => (y) {{ {body} }}", w=table, axes=[0]))
    assert_close(session.run(np.array([69, -70], declared)).y, table[None, [69, 0]])
    with pytest.raises(InputError, match=r"= 70 is outside \[-70, 69\]"):
        session.run(np.array([0, 70], declared))


def test_intermediates_that_grow_along_a_model_leave_no_idle_buffers():
    body = " ".join(f"v{at + 1} = Tile(v{at}, twice)" for at in range(8))
    session = prepare(parse_model(f"(float[2048] v0) => (y) {{ {body} y = ReduceMax(v8) }}", twice=[2]))
    pool, x = open_device(None)._memory, sample(2048)
    gc.collect()
    pool.trim(0)
    before = pool.total_bytes
    assert session.run(x).y == x.max()
    assert pool.total_bytes - before <= 1.1 * (256 + 128) * x.nbytes


def test_each_weight_is_widened_only_when_it_is_needed():
    """ONNX Runtime's quantiser puts the DequantizeLinear of every weight at the start of the graph."""
    weights = {f"q{at}": sample(128, 128, dtype="int8", seed=at) for at in range(12)}
    widened = " ".join(f"d{at} = DequantizeLinear(q{at}, scale) w{at} = Transpose(d{at})" for at in range(12))
    layers = " ".join(f"x{at + 1} = MatMul(x{at}, w{at})" for at in range(12))
    model = parse_model(f"(float[1, 128] x0) => (x12) {{ {widened} {layers} }}", scale=np.float32(1e-3), **weights)
    session, x = prepare(model), sample(1, 128)
    gc.collect()
    before = bytes_in_use()
    assert_close(session.run(x)[0], onnx_runtime(model, {"x0": x})[0], tolerance=1e-4)
    assert bytes_in_use() - before <= 3 * 4 * 128 * 128
