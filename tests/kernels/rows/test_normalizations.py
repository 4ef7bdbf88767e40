"""The normalisations that are not in test_rows.py, against ONNX Runtime and NumPy."""

import numpy as np
import pytest
from support.builtins import kernel
from support.numeric import assert_close, assert_same, runtime_node, sample

from hfkernels import InputError


def vectors(length, count, dtype="float32"):
    return [sample(length, dtype=dtype, seed=seed) for seed in range(count)]


@pytest.mark.parametrize(
    ("op", "shape", "attrs"),
    [
        ("Softmax", (1, 40_000), {}),
        ("LogSoftmax", (3, 700, 8), {"axis": 1}),
        ("Hardmax", (4, 5, 132), {}),
        ("LpNormalization", (9, 33, 3), {"axis": -2, "p": 1}),
        ("LpNormalization", (9, 384), {}),
    ],
)
def test_ops_of_one_input_match_onnx_runtime(op, shape, attrs):
    x = np.round(4 * sample(*shape))
    np.testing.assert_allclose(kernel(op)(x, **attrs), runtime_node(op, x, **attrs), rtol=5e-5, atol=1e-12, strict=True)


@pytest.mark.parametrize(("shape", "size"), [((2, 19, 3, 4), 5), ((1, 3, 3, 3), 9)])
def test_lrn_matches_onnx_runtime(shape, size):
    x, attrs = sample(*shape), {"size": size, "alpha": 2.0, "beta": 0.6, "bias": 1.5}
    assert_close(kernel("LRN")(x, **attrs), runtime_node("LRN", x, **attrs))


@pytest.mark.parametrize(
    ("op", "shape", "weights", "dtype"),
    [("Softmax", (300, 5), 0, "float32"), ("LayerNormalization", (70, 37), 2, "float16")],
)
def test_short_rows_that_are_stored_together(op, shape, weights, dtype):
    inputs = [sample(*shape, dtype=dtype), *vectors(shape[1], weights, dtype)]
    assert_close(kernel(op).bind(tunables={"STAGED_FROM": 0})(*inputs), runtime_node(op, *inputs), dtype)


def test_mean_variance_normalization_beside_a_large_mean():
    x = sample(3, 2, 5, 4) + 3000
    x[:, 1] = 1000.1
    deviations = x - x.mean((0, 2, 3), np.float64, keepdims=True)
    expected = deviations / (deviations.std((0, 2, 3), keepdims=True) + 1e-9)
    assert_close(kernel("MeanVarianceNormalization")(x), expected)


def test_log_softmax_keeps_a_tiny_logarithm():
    x = np.float32([[0, -18, -18], [-np.inf, 40, 10]])
    expected = [-np.log1p(2 * np.exp(-18.0)), -np.log1p(np.exp(-30.0))]
    np.testing.assert_allclose(kernel("LogSoftmax")(x).max(1), expected, rtol=1e-5)


def test_lp_normalization_of_zeros_and_of_extreme_lengths():
    x = np.float32([[0, 0], [3e30, -4e30], [3e-30, 4e-30], [3e38, 0]])
    assert_close(kernel("LpNormalization")(x), [[0, 0], [0.6, -0.8], [0.6, 0.8], [1, 0]])


@pytest.mark.parametrize(
    ("op", "shape", "attrs"),
    [
        ("InstanceNormalization", (2, 3, 7, 7), {}),
        ("GroupNormalization", (3, 6, 5), {"num_groups": 3, "epsilon": 0.1}),
        ("GroupNormalization", (1, 4, 128, 132), {"num_groups": 2}),
    ],
)
def test_ops_with_channel_weights_match_onnx_runtime(op, shape, attrs):
    inputs = [sample(*shape) + 1, *vectors(shape[1], 2)]
    assert_close(kernel(op)(*inputs, **attrs), runtime_node(op, *inputs, **attrs), tolerance=1e-4)


@pytest.mark.parametrize("shape", [(4, 5, 7, 7), (2, 3, 4, 6), (1400, 3), (9,), (2, 3, 2)])
def test_batch_normalization_matches_onnx_runtime(shape):
    *others, variance = vectors((*shape, 1)[1], 4)
    inputs = [sample(*shape), *others, abs(variance)]
    assert_close(kernel("BatchNormalization")(*inputs), runtime_node("BatchNormalization", *inputs))


def test_batch_normalization_in_training():
    x, (scale, b, mean, variance) = sample(5, 3, 12) + 1000, vectors(3, 4)
    inputs = {"x": x, "scale": scale, "b": b, "inputMean": mean, "inputVar": variance}
    wanted = dict.fromkeys(["runningMean", "runningVar"])
    results = kernel("BatchNormalization").run(inputs, {"training_mode": 1}, outputs=wanted)
    own_mean, own_variance = x.mean((0, 2), np.float64), x.var((0, 2), np.float64)
    assert_close(results["y"], (x - own_mean[:, None]) * (scale / np.sqrt(own_variance + 1e-5))[:, None] + b[:, None])
    assert_close(results["runningMean"], 0.9 * mean + 0.1 * own_mean)
    assert_close(results["runningVar"], 0.9 * variance + 0.1 * own_variance)


def test_a_constant_channel_gives_its_bias():
    scale, bias = vectors(2, 2)
    y = kernel("InstanceNormalization")(np.full((1, 2, 49), 1000.1, np.float32), scale, bias, epsilon=1e-12)
    assert_same(y, np.broadcast_to(bias[:, None], y.shape))


def test_rms_normalization_squares_halves_in_float32():
    x, scale = 900 * sample(5, 3, 64, dtype="float16"), sample(3, 64, dtype="float16")
    expected = x / np.sqrt(np.mean(np.float64(x) ** 2, (1, 2), keepdims=True)) * scale
    assert_close(kernel("RMSNormalization")(x, scale, axis=1), expected, "float16")


def test_simplified_layer_normalization_matches_onnx_runtime():
    inputs = sample(2, 7, 576), sample(576)
    expected = runtime_node("SimplifiedLayerNormalization", *inputs, epsilon=0.1)
    assert_close(kernel("SimplifiedLayerNormalization")(*inputs, epsilon=0.1), expected)


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "message"),
    [
        ("InstanceNormalization", [(3,), (3,), (3,)], {}, "a batch and a channel axis"),
        ("InstanceNormalization", [(1, 3, 2), (2,), (3,)], {}, "scale must have one element for each of the 3"),
        ("GroupNormalization", [(1, 6, 2), (6,), (6,)], {"num_groups": 4}, "divides the 6 channels"),
        ("GroupNormalization", [(1, 6, 2), (6,), (6,)], {"num_groups": 0}, "divides the 6 channels"),
        ("LRN", [(1, 3, 2)], {"size": 0}, "size must be a positive integer"),
        ("MeanVarianceNormalization", [(2, 3)], {}, "axes must be a list of different axes"),
        ("BatchNormalization", [(1, 3), (3,), (3,), (3,), (2,)], {}, "inputVar must have one element"),
    ],
)
def test_forbidden_shapes_are_refused(op, shapes, attrs, message):
    with pytest.raises(InputError, match=message):
        kernel(op)(*(sample(*shape) for shape in shapes), **attrs)
