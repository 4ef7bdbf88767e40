"""Softmax, LayerNormalization and ReduceMean against NumPy in float64."""

import numpy as np
import pytest
from support.builtins import kernel
from support.numeric import assert_close, assert_same, sample


def softmax(x, axis=-1):
    with np.errstate(invalid="ignore"):
        powers = np.exp(np.float64(x) - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((2100, 128), -1, "float32"),
        ((3, 5001), 1, "float32"),
        ((3, 700, 132), 1, "float16"),
        ((3, 70, 45), -2, "float32"),
        ((300, 1), 1, "float32"),
        ((5, 2048), 1, "float16"),
    ],
)
def test_softmax(shape, axis, dtype):
    x = 4 * sample(*shape, dtype=dtype) - 200
    assert_close(kernel("Softmax")(x, axis=axis), softmax(x, axis), dtype)


def test_softmax_of_masked_and_undefined_rows():
    lowest, inf = np.finfo(np.float32).min, np.inf
    x = np.float32([[1, lowest, 2], [lowest] * 3, [-inf, 0, -inf], [-inf] * 3, [inf, 0, 0], [0, np.nan, 1]])
    assert_close(kernel("Softmax")(x), softmax(x))


@pytest.mark.parametrize(
    ("shape", "axis", "scale", "bias", "dtype"),
    [
        ((37, 384), -1, (384,), (384,), "float32"),
        ((3, 4, 5, 8), 2, (4, 1, 8), (3, 1, 1, 8), "float32"),
        ((2, 3001), 1, (), (2, 1), "float32"),
        ((9, 1024), -1, (1024,), None, "float16"),
    ],
)
def test_layer_normalization(shape, axis, scale, bias, dtype):
    inputs = {"x": sample(*shape, dtype=dtype) + 30, "scale": sample(*scale, dtype=dtype)}
    inputs |= {} if bias is None else {"b": sample(*bias, dtype=dtype, seed=1)}
    x, axes = np.float64(inputs["x"]), tuple(range(axis % len(shape), len(shape)))
    mean, inverse = x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + 0.01) ** -0.5
    wanted = {"mean": None, "invStdDev": None} if axis > 0 else {}
    results = kernel("LayerNormalization").run(inputs, {"axis": axis, "epsilon": 0.01}, outputs=wanted)
    assert_close(results["y"], (x - mean) * inverse * inputs["scale"] + inputs.get("b", 0), dtype)
    for name in wanted:
        assert_close(results[name], mean if name == "mean" else inverse)


def normalized(x, epsilon=1e-12):
    inputs = {"x": x, "scale": np.ones(x.shape[-1], x.dtype)}
    return kernel("LayerNormalization").run(inputs, {"epsilon": epsilon}, outputs={"mean": None, "invStdDev": None})


@pytest.mark.parametrize(
    ("length", "dtype"), [(768, "float32"), (3, "float32"), (50_001, "float32"), (768, "float16"), (4099, "float16")]
)
def test_layer_normalization_of_a_constant_row_is_zero(length, dtype):
    largest = np.finfo(dtype).max
    constants = np.array([1000.1, -0.1, 0, 1 / 3, 54321.7, largest, -largest, np.finfo(dtype).tiny], dtype)[:, None]
    results = normalized(np.repeat(constants, length, 1))
    assert not results["y"].any()
    np.testing.assert_array_equal(results["mean"], constants)
    np.testing.assert_allclose(results["invStdDev"], 1e6, rtol=1e-6)


@pytest.mark.parametrize("length", [768, 50_001])
def test_layer_normalization_keeps_a_small_spread_beside_a_large_mean(length):
    x = np.float32(np.c_[[1000.1, -3e7, 1000.1, 1000.1, 1]] + np.c_[[1e-3, 4, 0, 0, 1]] * sample(5, length))
    x[2, 0] = x[3, -1] = np.nextafter(x[2, 0], np.inf, dtype=np.float32)
    x[4, 0] = 1e6
    exact = np.float64(x)
    mean, inverse = exact.mean(1, keepdims=True), (exact.var(1, keepdims=True) + 1e-12) ** -0.5
    results = normalized(x)
    np.testing.assert_allclose(results["y"], (exact - mean) * inverse, rtol=1e-5, atol=2e-6)
    np.testing.assert_allclose(results["mean"], mean, rtol=1e-5)
    np.testing.assert_allclose(results["invStdDev"], inverse, rtol=1e-5)


def test_layer_normalization_at_the_edges():
    inf, nan = np.inf, np.nan
    results = normalized(np.float32([[inf, 1, 2], [1, -inf, 2], [inf] * 3, [nan] * 3, [3e30, -1e30, 1e30]]))
    np.testing.assert_array_equal(results["y"], [[nan] * 3] * 4 + [[0] * 3])
    np.testing.assert_allclose(results["mean"].ravel(), [inf, -inf, inf, nan, 1e30], rtol=1e-6)
    assert np.isnan(normalized(sample(2, 0))["mean"]).all()


@pytest.mark.parametrize(
    ("shape", "axes", "keepdims", "variant"),
    [
        ((), [], 1, "rows"),
        ((33, 384), [-1], 1, "rows"),
        ((5, 50, 41), [1], 0, "rows"),
        ((2, 3, 2, 3, 1, 3, 2, 4), [-1, 0, 3, 4], 0, "rows"),
        ((0, 3), [1], 1, "rows"),
        ((301, 1000), [], 0, "split"),
        ((3, 3001, 5), [0, 1], 1, "split"),
    ],
)
def test_reduce_mean(shape, axes, keepdims, variant):
    x = np.asarray(sample(*shape) + 1)
    assert kernel("ReduceMean").explain({"x": x}, {"axes": axes}).variant == variant
    expected = x.mean(tuple(axes) or None, np.float64, keepdims=bool(keepdims))
    assert_close(kernel("ReduceMean")(x, axes=axes, keepdims=keepdims), expected)


def test_a_row_that_needs_no_split_can_still_be_given_one():
    x = sample(3, 512)
    results = kernel("ReduceMean").run({"x": x}, {"axes": [1]}, variant="split")
    assert_close(results["y"], x.mean(1, np.float64, keepdims=True))


def test_reduce_mean_at_the_edges():
    mean = kernel("ReduceMean")
    assert_same(mean(np.int32([[-7, 0], [7, 0]]), axes=[1], keepdims=0), np.int32([-3, 3]))
    assert_same(mean(np.full(70_000, 60_000, np.float16), keepdims=0), np.asarray(np.float16(60_000)))
    assert_same(mean(sample(2, 3), noop_with_empty_axes=1), sample(2, 3))
    assert_same(mean(sample(2, 0), axes=[1]), np.full((2, 1), np.nan, np.float32))
