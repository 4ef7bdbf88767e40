"""The unary kernels and Cast against NumPy and Python's `math`."""

import itertools
import math

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from support.builtins import kernel
from support.numeric import SPECIAL, any_floats, assert_same, sample

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")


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


def test_dawn_takes_every_cast(dawn_validator):
    """An attribute chooses the result's dtype, so the sweep of all kernels does not vary it."""
    dtypes, shaders = kernel("Cast")._contract.manifest.type_constraints, {}
    for source, target in itertools.product(dtypes["T"], dtypes["U"]):
        attrs = {"to": np_dtype_to_tensor_dtype(np.dtype(target))}
        (dispatch,) = kernel("Cast").explain({"x": np.ones(8, source)}, attrs).plan.dispatches
        shaders[dispatch.wgsl] = f"{source} to {target}"
    assert dawn_validator.errors(shaders) == {}


@pytest.mark.parametrize(
    ("op", "function"), [("Erf", math.erf), ("Gelu", lambda x: x * math.erfc(-x / math.sqrt(2)) / 2)]
)
def test_the_fits_for_halves_are_at_most_one_unit_off(op, function):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    expected = np.float16([function(each) for each in x.tolist()])
    np.testing.assert_allclose(np.float32(kernel(op)(x)), np.float32(expected), rtol=2**-10, atol=2**-24)
