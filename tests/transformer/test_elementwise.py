"""The elementwise kernels against NumPy and Python's `math`."""

import itertools
import math

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from support.transformer import assert_same, kernel, sample

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")

SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, 17, -17, 18, np.inf, -np.inf, np.nan])
UFUNCS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}


def any_floats(count, seed):
    return sample(count, dtype="uint32", seed=seed).view(np.float32)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), ()),
        ((3, 2, 2), (1,)),
        ((1, 1), (5, 8)),
        ((2, 3, 8), (8,)),
        ((2, 3, 8), (2, 3, 1)),
        ((2, 1, 3, 1), (4, 1, 5)),
        ((2, 3, 1, 2, 1, 3, 4), (3, 2, 1, 5, 3, 1)),
        ((0, 4), (1, 4)),
        ((4_300, 1), (251,)),
    ],
)
def test_broadcasting(left, right):
    a, b = sample(*left), sample(*right, seed=1)
    assert_same(kernel("Sub")(a, b), np.asarray(a - b))


@pytest.mark.parametrize("op", UFUNCS)
@pytest.mark.parametrize("dtype", ["float16", "uint8", "int16", "int64"])
def test_arithmetic_rounds_or_wraps_as_numpy(op, dtype):
    a, b = sample(400, dtype=dtype), sample(400, dtype=dtype, seed=1)
    assert_same(kernel(op)(a, b), UFUNCS[op](a, b))


def test_float_division_is_exact_for_any_bits():
    a, b = (np.float32(each).ravel() for each in np.meshgrid(SPECIAL, SPECIAL))
    a, b = np.r_[a, any_floats(200_000, 0), sample(50_000)], np.r_[b, any_floats(200_000, 1), sample(50_000, seed=1)]
    assert_same(kernel("Div")(a, b), a / b)


def test_half_division_is_exact():
    a, b = (sample(50_000, dtype="uint16", seed=seed).view(np.float16) for seed in (0, 1))
    assert_same(kernel("Div")(a, b), a / b)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_integer_division_truncates(dtype):
    a, b = sample(300, dtype=dtype), sample(300, dtype=dtype, seed=1)
    b >>= (np.arange(300) % (8 * b.itemsize)).astype(dtype)
    a[0], b[0] = np.iinfo(dtype).min, np.int64(-1).astype(dtype)
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    quotients = [(abs(x) // abs(y) * (1 if x * y > 0 else -1) if y else 0) % 2**64 for x, y in pairs]
    assert_same(kernel("Div")(a, b), np.uint64(quotients).astype(dtype))


def test_pow_has_the_special_cases_of_c():
    actual, expected = kernel("Pow")(SPECIAL[:, None], SPECIAL), np.power(SPECIAL[:, None], SPECIAL)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def test_pow_is_accurate_near_one_and_far_from_it():
    x = np.r_[np.exp(4 * sample(999)), 1 + 1e-4 * sample(999), np.float32([2, 2])]
    y = np.r_[sample(999, seed=1), 3e4 * sample(999, seed=1), np.float32([200, -200])]
    np.testing.assert_allclose(kernel("Pow")(x, y), np.float32(np.float64(x) ** y), rtol=1e-5)


def test_pow_squares_exactly_and_keeps_the_parity_of_huge_exponents():
    x = sample(8)
    assert_same(kernel("Pow")(x, np.float32(2), constantY=2), x * x)
    assert kernel("Pow")(np.float32(-1), np.int64([2**40, 2**40 + 1, -(2**40) - 1])).tolist() == [1, -1, -1]


def test_integer_powers():
    x, y = sample(60, dtype="int64") >> 50, np.arange(60)
    assert_same(kernel("Pow")(x, y), x**y)
    bases, exponents = np.int32([9, 2, 3, -1, 1, 5, -3, 10]), np.float32([0.5, 0.5, 19, -3, -2, -1, 3, 2.5])
    assert kernel("Pow")(bases, exponents).tolist() == [3, 1, 3**19, -1, 1, 0, -27, 316]


def test_sqrt():
    x = np.r_[SPECIAL, np.exp(10 * sample(999)), np.float32([1e-45, 3e-42, 1e-38])]
    np.testing.assert_allclose(kernel("Sqrt")(x), np.sqrt(x), rtol=5e-7)


def test_erf_is_accurate_relative_to_its_result():
    x = np.r_[SPECIAL, np.float32(np.linspace(-5, 5, 4001)), np.float32(np.logspace(-30, 0, 102))]
    np.testing.assert_allclose(kernel("Erf")(x), np.vectorize(math.erf)(x.tolist()), rtol=1e-6)


@pytest.mark.parametrize(
    ("approximate", "share"),
    [
        ("none", lambda x: math.erfc(-x / math.sqrt(2)) / 2),
        ("tanh", lambda x: 1 / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
    ],
)
def test_gelu_is_accurate_in_its_negative_tail(approximate, share):
    x = np.float32([*np.linspace(-8, 8, 2000), -1e30, 1e30, np.inf, np.nan])
    expected = [each * share(each) for each in x.tolist()]
    np.testing.assert_allclose(kernel("Gelu")(x, approximate=approximate), expected, rtol=3e-5)


def cast(x, dtype):
    return kernel("Cast")(x, to=np_dtype_to_tensor_dtype(np.dtype(dtype)))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        *itertools.product(["int64"], ["float32", "float16", "int8", "uint32", "bool"]),
        *itertools.product(["int32", "uint32"], ["int64", "float32"]),
        ("int16", "uint8"),
        ("uint8", "int8"),
    ],
)
def test_integers_cast_as_in_numpy(source, target):
    x = sample(2000, dtype=source)
    x >>= (np.arange(2000) % (8 * x.itemsize)).astype(source)
    # Just past a tie between two floats, by a bit that is far down.
    x[:3] = np.int64([2**62 + 2**38 + 1, 2**62 + 2**38, -(2**63)]).astype(source)
    assert_same(cast(x, target), x.astype(target))


def test_floats_cast_as_in_numpy():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = np.r_[SPECIAL, (halves[1:] + halves[:-1]) / 2, np.float32([65519.9, 65520]), any_floats(9_000, 0)]
    assert_same(cast(x, "float16"), x.astype(np.float16))
    assert_same(cast(x, "bool"), x.astype(bool))
    large = sample(999) * np.float32(np.logspace(-1, 18, 999))
    assert_same(cast(large, "int64"), large.astype(np.int64))
    assert_same(cast(np.float16([-3.75, 0.5, 127.5]), "int8"), np.int8([-3, 0, 127]))
    assert_same(cast(np.array([True, False]), "float32"), np.float32([1, 0]))
