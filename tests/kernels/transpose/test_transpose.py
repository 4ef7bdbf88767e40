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
        ((65, 97), None, "float64", "tiled"),
        ((2, 40, 3, 33), [0, 2, 3, 1], "uint8", "tiled"),
        ((9, 2, 3, 35), [3, 2, 1, 0], "float16", "tiled"),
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
