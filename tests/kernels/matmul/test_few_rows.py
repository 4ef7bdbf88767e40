"""The products of a few rows with several weights, against NumPy."""

import numpy as np
import pytest
from support.numeric import assert_close, sample

from hfkernels import InputError, get_builtin_kernel

#: The rows, k, and the columns of three weights.
SIZES = [((), 300, (4, 4, 4)), ((1,), 576, (132, 44, 8)), ((2, 3), 33, (8, 260, 12)), ((0,), 4, (4, 4, 4))]


def operands(rows, k, widths, dtype):
    weights = [(sample(k, n, seed=seed) / k**0.5).astype(dtype) for seed, n in enumerate(widths)]
    a = sample(*rows, k, dtype=dtype)
    return [a, *weights], [np.float64(a) @ np.float64(weight) for weight in weights]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("rows", "k", "widths"), SIZES)
def test_both_kernels(rows, k, widths, dtype):
    given, products = operands(rows, k, widths, dtype)
    for actual, expected in zip(get_builtin_kernel("org.hfkernels.TripleMatMul")(*given), products, strict=True):
        assert_close(actual, expected, dtype)
    given, (gate, up) = operands(rows, k, [widths[1] + 2] * 2, dtype)
    assert_close(get_builtin_kernel("org.hfkernels.GatedMatMul")(*given), gate / (1 + np.exp(-gate)) * up, dtype)


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        ("GatedMatMul", [(4, 3), (4, 3)], "an even number of columns"),
        ("GatedMatMul", [(4, 2), (4, 4)], "must have one shape"),
        ("GatedMatMul", [(5, 2), (5, 2)], "cannot be multiplied"),
        ("TripleMatMul", [(4, 4), (4, 6), (4, 6)], "multiple of 4"),
        ("TripleMatMul", [(4, 4), (4, 4), (3, 4)], "equally many rows"),
    ],
)
def test_weights_that_do_not_suit(op, shapes, message):
    with pytest.raises(InputError, match=message):
        get_builtin_kernel(f"org.hfkernels.{op}")(sample(1, 4), *(sample(*shape) for shape in shapes))
