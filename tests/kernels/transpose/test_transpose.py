"""Transpose against NumPy."""

import pytest
from support.builtins import kernel
from support.numeric import assert_same, sample


@pytest.mark.parametrize(
    ("shape", "perm", "dtype", "variant"),
    [
        ((), None, "float32", "direct"),
        ((2, 5, 3, 8), [0, 2, 1, 3], "float16", "direct"),
        ((2, 3, 1, 2, 3, 2, 5), [6, 0, 1, -3, 5, 2, 3], "int64", "direct"),
        ((3, 5, 259), [1, 0, 2], "float16", "direct"),
        ((3, 2, 1, 257), [2, 1, 0, 3], "int64", "direct"),
        ((2, 5, 6, 2), [1, 0, 2, 3], "float32", "direct"),
        ((2, 97, 40), [0, 2, 1], "float32", "tiled"),
        ((65, 97), None, "float64", "tiled"),
        ((2, 40, 3, 33), [0, 2, 3, 1], "uint8", "tiled"),
        ((13, 2, 3, 35), [3, 2, 1, 0], "float16", "tiled"),
    ],
)
def test_transpose(shape, perm, dtype, variant):
    x, attrs = sample(*shape, dtype=dtype), {"perm": perm} if perm else {}
    assert kernel("Transpose").explain({"x": x}, attrs).variant == variant
    assert_same(kernel("Transpose")(x, **attrs), x.transpose(perm))


@pytest.mark.parametrize(
    ("shape", "perm", "dtype"),
    [((72, 136), [1, 0], "float16"), ((3, 12, 5, 44), [2, 3, 0, 1], "int32"), ((8, 3, 1, 8), [1, 3, 2, 0], "float16")],
)
def test_squares(shape, perm, dtype):
    x = sample(*shape, dtype=dtype)
    assert_same(kernel("Transpose").run({"x": x}, {"perm": perm}, variant="squares")["y"], x.transpose(perm))


@pytest.mark.parametrize(
    ("shape", "perm", "dtype"),
    [
        ((2, 9, 101, 3), [0, 3, 1, 2], "float32"),
        ((2, 3, 23, 47), [0, 2, 3, 1], "float16"),
        ((11, 3, 700), [2, 1, 0], "uint8"),
        ((50, 2, 5, 3, 2), [4, 2, 3, 1, 0], "int32"),
        ((37, 59, 3), [1, 0, 2], "float16"),
        ((9, 13, 11, 5), [1, 0, 2, 3], "float32"),
    ],
)
def test_patches(shape, perm, dtype):
    x = sample(*shape, dtype=dtype)
    assert_same(kernel("Transpose").run({"x": x}, {"perm": perm}, variant="patches")["y"], x.transpose(perm))
