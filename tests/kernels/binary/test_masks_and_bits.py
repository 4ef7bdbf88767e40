"""Comparisons, selections, remainders and bitwise kernels against NumPy and ONNX Runtime."""

import numpy as np
import pytest
from support.builtins import kernel
from support.numeric import SPECIAL, any_floats, assert_close, assert_same, broadcasting_shapes, runtime_node, sample

from hfkernels import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")

COMPARISONS = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}


def edge_values(dtype):
    if np.dtype(dtype).kind == "f":
        return np.r_[SPECIAL, np.finfo(dtype).smallest_subnormal * np.float32([1, -1, 2])].astype(dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, -1, 2, -3, 7, 8, 31, 32, 33, 63, 64, 2**31, 2**32, 2**32 + 1, -(2**32), limits.min, limits.max]
    return np.r_[np.int64(values).astype(dtype), sample(6, dtype=dtype)]


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *((op, "float32") for op in COMPARISONS),
        ("Equal", "int64"),
        ("Less", "int64"),
        ("Less", "float16"),
        ("Greater", "uint32"),
        ("Greater", "int8"),
    ],
)
def test_comparisons_of_edge_values(op, dtype):
    x = edge_values(dtype)
    assert_same(kernel(op)(x[:, None], x), COMPARISONS[op](x[:, None], x))


@pytest.mark.parametrize(("fmod", "oracle"), [(0, np.mod), (1, np.fmod)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "int64"])
def test_remainders_of_edge_values(fmod, oracle, dtype):
    x = edge_values(dtype)
    if dtype == "float32":
        x = x[(x == 0) | ~(np.abs(x) < 1e-37)]  # A GPU may flush the difference of two subnormals.
    assert_same(kernel("Mod")(x[:, None], x, fmod=fmod), oracle(x[:, None], x))


def test_a_float_remainder_is_exact_for_any_bits():
    a, b = any_floats(20_000, 0), any_floats(20_000, 1)
    assert_same(kernel("Mod")(a, b, fmod=1), np.fmod(a, b))


@pytest.mark.parametrize(("direction", "oracle"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)])
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_shifts_by_any_amount(direction, oracle, dtype):
    x = edge_values(dtype)
    assert_same(kernel("BitShift")(x[:, None], x, direction=direction), oracle(x[:, None], x))


@pytest.mark.parametrize(
    ("op", "dtypes"),
    [
        ("BitwiseXor", ["int16", "int16"]),
        ("Less", ["float32", "float32"]),
        ("Xor", ["bool", "bool"]),
        ("Where", ["bool", "float32", "float32"]),
        ("Where", ["bool", "int64", "int64"]),
    ],
)
def test_operands_broadcast_as_in_onnx_runtime(op, dtypes):
    for shapes in broadcasting_shapes(len(dtypes), count=3, seed=len(op)):
        operands = [
            sample(*shape, seed=at) > 0 if dtype == "bool" else sample(*shape, dtype=dtype, seed=at)
            for at, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))
        ]
        assert_same(kernel(op)(*operands), runtime_node(op, *operands))


def test_where_ignores_the_side_that_it_does_not_take():
    condition, nans = np.arange(SPECIAL.size) % 3 > 0, np.full_like(SPECIAL, np.nan)
    assert_same(kernel("Where")(condition, SPECIAL, nans), np.where(condition, SPECIAL, nans))


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (3, -2), (0.5, None), (None, None)])
def test_clip_agrees_with_onnx_runtime(low, high):
    bounds = {name: np.float32(each) for name, each in {"min": low, "max": high}.items() if each is not None}
    expected = runtime_node("Clip", SPECIAL, bounds.get("min"), bounds.get("max"))
    np.testing.assert_array_equal(kernel("Clip")(SPECIAL, **bounds), expected)


@pytest.mark.parametrize("op", ["PRelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu"])
def test_activations_with_a_vector_agree_with_onnx_runtime(op):
    x, vector = 3 * sample(2, 6, 7), sample(7)
    assert_close(kernel(op)(x, vector), runtime_node(op, x, vector))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 1e-3)])
def test_swiglu_gates_over_a_wide_range(dtype, tolerance):
    gate, values = np.sinh(2 * sample(7, 143)).astype(dtype), sample(7, 143, seed=1).astype(dtype)
    gate[0, :3] = np.nan, np.inf, -60_000
    expected = np.float64(gate) * np.exp(-np.logaddexp(0, -1.5 * np.nan_to_num(np.float64(gate), posinf=1e9))) * values
    np.testing.assert_allclose(kernel("SwiGLU")(gate, values, alpha=1.5), expected, rtol=tolerance, atol=1e-7)


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("PRelu", [sample(3), sample(2, 3)], "does not broadcast to x"),
        ("Where", [sample(2) > 0, sample(3), sample(1)], "do not broadcast"),
        ("BiasGelu", [sample(2, 3), sample(1)], "as long as the last axis"),
        ("SwiGLU", [sample(2, 3), sample(3)], "must have the same shape"),
        ("Clip", [sample(3), sample(3)], "must have rank 0"),
    ],
)
def test_forbidden_shapes_are_refused(op, operands, message):
    with pytest.raises(InputError, match=message):
        kernel(op)(*operands)
