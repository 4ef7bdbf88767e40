"""The Reduce ops, ArgMax, ArgMin, the global pools and the running totals, against ONNX Runtime and NumPy."""

import math

import numpy as np
import pytest
from support.builtins import kernel
from support.numeric import SPECIAL, assert_close, assert_same, runtime_node, sample

from hfkernels import InputError

INF, NAN = np.inf, np.nan


def random_reduction(seed):
    """A shape and some of its axes. One extent is long enough to be shared by many invocations."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 4, 8], rng.integers(1, 6))
    shape[rng.integers(shape.size)] = rng.choice([5, 36, 257, 2100])
    axes = rng.permutation(shape.size)[: rng.integers(1, shape.size + 1)]
    return tuple(shape.tolist()), (axes - shape.size * rng.integers(2)).tolist()


@pytest.mark.parametrize(
    ("seed", "op"), list(enumerate(["Sum", "SumSquare", "L1", "L2", "LogSum", "LogSumExp", "Max", "Min", "Prod"]))
)
def test_reductions_match_onnx_runtime(op, seed):
    shape, axes = random_reduction(seed)
    x = 1 + sample(*shape) / 200
    expected = runtime_node(f"Reduce{op}", x, np.int64(axes), keepdims=seed % 2)
    assert_close(kernel(f"Reduce{op}")(x, axes=axes, keepdims=seed % 2), expected, tolerance=3e-4)


@pytest.mark.parametrize(
    ("op", "dtype", "oracle"),
    [
        ("Sum", "int64", np.sum),
        ("Prod", "int64", np.prod),
        ("Min", "int64", np.min),
        ("Max", "int8", np.max),
    ],
)
def test_integers_are_reduced_in_all_their_bits(op, dtype, oracle):
    x = sample(6, 77, dtype=dtype) | 1
    assert_same(kernel(f"Reduce{op}")(x, axes=[1], keepdims=0), oracle(x, 1))


@pytest.mark.parametrize(
    ("op", "dtype", "identity"),
    [("Prod", "float32", 1), ("Max", "float32", -INF), ("LogSumExp", "float32", -INF), ("Min", "uint8", 255)],
)
def test_an_empty_axis_gives_the_identity(op, dtype, identity):
    assert_same(kernel(f"Reduce{op}")(np.zeros((2, 0, 3), dtype), axes=[1]), np.full((2, 1, 3), identity, dtype))


@pytest.mark.parametrize(
    ("op", "oracle"), [("ReduceMin", np.min), ("ReduceProd", np.prod), ("ReduceLogSumExp", np.logaddexp.reduce)]
)
def test_every_pair_of_special_values(op, oracle):
    pairs = np.stack(np.meshgrid(SPECIAL, SPECIAL), -1)
    with np.errstate(invalid="ignore"):
        assert_close(kernel(op)(pairs, axes=[2], keepdims=0), oracle(np.float64(pairs), 2))


@pytest.mark.parametrize(("dtype", "variant"), [("int32", "rows"), ("uint32", "rows"), ("int64", "split")])
def test_an_integer_mean_or_norm_is_right_where_its_sum_would_wrap(dtype, variant):
    limits = np.iinfo(dtype)
    x = sample(600, 4, dtype=dtype)
    x[:, :2] = limits.min, limits.max
    sums = [sum(column) for column in x.T.tolist()]
    means = [abs(total) // len(x) * (1 if total > 0 else -1) for total in sums]
    assert kernel("ReduceMean").bind(variant=variant)(x, axes=[0]).tolist() == [means]
    x //= 32
    norms = [math.isqrt(sum(value**2 for value in column)) for column in x.T.tolist()]
    assert kernel("ReduceL2").bind(variant=variant)(x, axes=[0]).tolist() == [norms]


def test_only_the_result_of_a_product_overflows():
    x = np.float32([[1e30, 1e30, 1e-30, 1e-30, 3], [1e30, -1e30, 1, 1, 1], [1e-30, 1e-30, 1, 1, 1]])
    assert_close(kernel("ReduceProd")(x, axes=[1], keepdims=0), [3, -INF, 0])


@pytest.mark.parametrize(
    ("op", "shape", "axis", "last", "dtype"),
    [
        ("ArgMax", (2, 40_000), 1, 0, "float16"),
        ("ArgMax", (3, 135, 8), -2, 1, "float32"),
        ("ArgMin", (5, 135), 1, 1, "float32"),
        ("ArgMin", (300, 3), 0, 0, "int64"),
    ],
)
def test_ties_go_to_the_first_or_last_index(op, shape, axis, last, dtype):
    x = (np.round(sample(*shape)).clip(-1, 1) * (2**33 if dtype == "int64" else 1)).astype(dtype)
    expected = runtime_node(op, x if dtype == "int64" else np.float32(x), axis=axis, select_last_index=last)
    assert_same(kernel(op)(x, axis=axis, select_last_index=last), expected)


def test_argmin_takes_a_nan_first_and_the_zeros_as_equal():
    pairs = np.stack(np.meshgrid(SPECIAL, SPECIAL), -1)
    assert_same(kernel("ArgMin")(pairs, axis=2, keepdims=0), pairs.argmin(2))


def test_argmax_refuses_an_empty_axis():
    with pytest.raises(InputError, match="is empty"):
        kernel("ArgMax")(sample(2, 0), axis=1)


@pytest.mark.parametrize(
    ("op", "shape", "attrs"),
    [("Average", (2, 5, 7, 7), {}), ("Max", (2, 3, 4, 5, 6), {}), ("Lp", (1, 3, 300), {"p": 3})],
)
def test_global_pools_match_onnx_runtime(op, shape, attrs):
    x = sample(*shape)
    assert_close(kernel(f"Global{op}Pool")(x, **attrs), runtime_node(f"Global{op}Pool", x, **attrs))


@pytest.mark.parametrize(
    ("shape", "axis", "exclusive", "reverse", "dtype"),
    [
        ((70, 132), -1, 1, 1, "int32"),
        ((2, 40_001), 1, 0, 0, "int64"),
        ((2, 1100, 12), 1, 1, 0, "float32"),
        ((40_000,), 0, 0, 1, "float32"),
    ],
)
def test_running_sums_match_onnx_runtime(shape, axis, exclusive, reverse, dtype):
    # Whole numbers add up exactly in any order.
    x = np.round(9 * sample(*shape)) if dtype == "float32" else sample(*shape, dtype=dtype) >> 16
    attrs = {"exclusive": exclusive, "reverse": reverse}
    np.testing.assert_array_equal(
        kernel("CumSum")(x, axis=axis, **attrs), runtime_node("CumSum", x, np.int64(axis), **attrs), strict=True
    )


def test_a_running_sum_of_halves_is_kept_in_float32():
    assert_close(kernel("CumSum")(np.ones(5000, np.float16), axis=0), np.arange(1, 5001), "float16")


def test_running_products_and_logarithms():
    x = 1 + sample(3, 301) / 9
    assert_close(kernel("CumProd")(x, axis=1), np.cumprod(np.float64(x), 1))
    assert_close(kernel("LogCumSumExp")(200 * x, axis=1), np.logaddexp.accumulate(np.float64(200 * x), 1))


@pytest.mark.parametrize(("shape", "axis"), [((5, 2478), 1), ((36, 5, 40), 0), ((3, 152, 35), 1)])
def test_lanes_that_take_several_chunks(shape, axis):
    x = np.round(4 * sample(*shape))
    found = kernel("ArgMax").bind(tunables={"BUSY_INVOCATIONS": 1})(x, axis=axis, keepdims=0)
    np.testing.assert_array_equal(found, x.argmax(axis))
