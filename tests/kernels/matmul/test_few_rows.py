"""The products of a few rows with one or several weights, against NumPy."""

from functools import partial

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
    given, (gate, up) = operands(rows, k, [widths[1]] * 2, dtype)
    assert_close(get_builtin_kernel("org.hfkernels.GatedMatMul")(*given), gate / (1 + np.exp(-gate)) * up, dtype)


@pytest.mark.parametrize("seed", range(6))
def test_a_product_with_and_without_a_norm_under_any_tunables(seed):
    rng, dtype = np.random.default_rng(seed), ["float32", "float16"][seed % 2]
    rows, k, n = [1, 1, 6][seed % 3], int(rng.integers(1, 90)) * [4, 1][seed > 3], 4 * int(rng.integers(1, 12))
    (a, b), (product,) = operands([rows], k, [n], dtype)
    skip, scale = sample(rows, k, dtype=dtype, seed=1), sample(k, dtype=dtype, seed=2)
    tunables = {"BAND": int(rng.integers(0, 7)), "SLICES": int(rng.integers(0, 30)), "STEPS": int(rng.integers(0, 4))}
    run = partial(get_builtin_kernel("org.hfkernels.SingleMatMul").run, tunables=tunables)

    made = run({"a": a, "b": b, "norm_scale": scale, "skip": skip}, {"epsilon": 0.5}, outputs={"y": None, "sum": None})
    total = np.float64(a) + skip
    assert_close(made["sum"], total, dtype)
    assert_close(made["y"], total / np.sqrt(np.mean(total**2, -1, keepdims=True) + 0.5) * scale @ b, dtype)
    assert_close(run({"a": a, "b": b})["y"], product, dtype)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"norm_scale": (3,)}, "norm_scale must have the shape"),
        ({"skip": (1, 4)}, "skip needs norm_scale"),
        ({"skip": (2, 4), "norm_scale": (4,)}, "the shape of a"),
    ],
)
def test_other_inputs_that_do_not_suit(more, message):
    given = {name: sample(*shape) for name, shape in more.items()}
    with pytest.raises(InputError, match=message):
        get_builtin_kernel("org.hfkernels.SingleMatMul")(sample(1, 4), sample(4, 8), **given)


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        ("GatedMatMul", [(4, 6), (4, 6)], "multiple of 4"),
        ("GatedMatMul", [(4, 2), (4, 4)], "must have one shape"),
        ("GatedMatMul", [(5, 4), (5, 4)], "cannot be multiplied"),
        ("TripleMatMul", [(4, 4), (4, 6), (4, 6)], "multiple of 4"),
        ("TripleMatMul", [(4, 4), (4, 4), (3, 4)], "equally many rows"),
    ],
)
def test_weights_that_do_not_suit(op, shapes, message):
    with pytest.raises(InputError, match=message):
        get_builtin_kernel(f"org.hfkernels.{op}")(sample(1, 4), *(sample(*shape) for shape in shapes))
