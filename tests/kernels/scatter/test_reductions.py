"""Order, rounding and collisions."""

import numpy as np
import pytest
from support.builtins import kernel
from support.indexing import AS_LARGE, any_bits, assert_same, check_variants, seeded
from support.indexing_oracles import ORACLES, reduce_in_order

ELEMENTS = "ai.onnx.ScatterElements"
IN_ORDER = {"DETERMINISTIC": True}


def rough(rng, shape, dtype, reduction):
    """Floats for which every order rounds differently."""
    values = rng.uniform(0.5, 1.7, shape) if reduction == "mul" else rng.normal(size=shape) * 10 ** rng.uniform(-7, 3)
    return values.astype(dtype)


@pytest.mark.parametrize("reduction", ["add", "mul", "mean"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_deterministic_floats_have_onnx_s_bytes(dtype, reduction):
    rng = seeded(dtype, reduction)
    for shape, picks, axis in [((70,), (700,), 0), ((9, 5, 4), (9, 60, 4), 1), ((300, 3), (300, 5), 1)]:
        data, updates = (rough(rng, size, dtype, reduction) for size in (shape, picks))
        inputs = [data, rng.integers(0, shape[axis], picks, np.int32), updates]
        ran = check_variants(ELEMENTS, inputs, {"axis": axis, "reduction": reduction}, tunables=IN_ORDER)
        assert ran == {"direct", "sorted"}


def test_deterministic_rows():
    rng = seeded("rows")
    indices, updates = rng.integers(0, 20, (400, 1)), rough(rng, (400, 6), "float32", "add")
    data = rough(rng, (20, 6), "float32", "add")
    check_variants("ai.onnx.ScatterND", [data, indices, updates], {"reduction": "add"}, tunables=IN_ORDER)
    check_variants("org.tensorflow.ScatterNd", [indices, updates], {"shape": [20, 6]}, tunables=IN_ORDER)


@pytest.mark.parametrize("reduction", ["add", "mul"])
def test_one_float16_update_is_rounded_rightly_over_the_whole_range(reduction):
    data = np.arange(2**16, dtype=np.uint16).view(np.float16)
    updates = seeded(reduction).permutation(data)
    with np.errstate(all="ignore"):
        want = data + updates if reduction == "add" else data * updates
    inputs = [data[:, None], np.zeros((2**16, 1), np.int32), updates[:, None]]
    check_variants(ELEMENTS, inputs, {"axis": 1, "reduction": reduction}, want=want[:, None])


@pytest.mark.parametrize(
    ("dtype", "values", "reduction", "want"),
    [
        ("float32", [3e38, 3e38, 3e38, 3e38], "mean", 3e38),
        ("float32", [3e38, 3e38, -np.inf], "mean", -np.inf),
        ("float32", [np.inf, 1, -np.inf], "mean", np.nan),
        ("float16", [65504] * 5, "mean", 65504),
        ("int64", [2**63 - 1] * 3, "mean", 2**63 - 1),
        ("int64", [-(2**63), -(2**63), -(2**63) + 1], "mean", -(2**63)),
        ("uint32", [2**32 - 1, 2**32 - 2], "mean", 2**32 - 2),
        ("int8", [-1, 0, 0], "mean", -1),
        ("float32", [-0.0, -0.0, -0.0], "add", -0.0),
        ("float32", [-0.0, 0.0, -0.0], "max", 0.0),
        ("float32", [0.0, -0.0, 0.0], "min", -0.0),
        ("float32", [-np.inf, -np.nan, np.inf], "max", np.nan),
        ("float16", [np.nan, -np.inf], "min", np.nan),
    ],
)
def test_extremes(dtype, values, reduction, want):
    values = np.array(values, dtype)
    inputs = [values[:1], np.zeros(len(values) - 1, np.int32), values[1:]]
    check_variants(ELEMENTS, inputs, {"reduction": reduction}, want=np.array([want], dtype))


@pytest.mark.parametrize("variant", ["tile", "atomic"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_nan_that_max_gives_does_not_depend_on_who_met_it(dtype, variant):
    marked = np.array([np.nan], dtype).view(f"u{np.dtype(dtype).itemsize}") | 0x55
    updates = np.append(marked.view(dtype).repeat(2), np.ones(1, dtype))
    got = kernel(ELEMENTS).bind(variant=variant)(
        np.full(2, -np.inf, dtype), np.int32([0, 1, 1]), updates, reduction="max"
    )
    assert np.isnan(got).all()
    assert_same(got[:1], got[1:])


@pytest.mark.parametrize("variant", ["tile", "atomic", "sorted"])
@pytest.mark.parametrize("reduction", ["add", "max"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_reduction_leaves_the_bits_of_other_cells_alone(dtype, reduction, variant):
    data = any_bits(seeded(dtype), 301, dtype)
    indices = np.arange(0, 301, 3, dtype=np.int32).repeat(3)
    got = kernel(ELEMENTS).bind(variant=variant)(data, indices, np.ones(len(indices), dtype), reduction=reduction)
    assert_same(np.delete(got, indices), np.delete(data, indices))


@pytest.mark.parametrize(
    ("dtype", "reduction", "tunables"),
    [
        ("float32", "none", None),
        ("float32", "add", None),
        ("float32", "add", IN_ORDER),
        ("float32", "mul", None),
        ("float16", "max", None),
        ("int16", "min", None),
        ("int8", "add", None),
        ("int64", "mean", None),
    ],
)
def test_a_million_updates_to_one_cell(dtype, reduction, tunables):
    rng, count = seeded(dtype, reduction), 10**6
    if np.dtype(dtype).kind != "f":
        updates = any_bits(rng, count, dtype)
    elif reduction in ("add", "mul") and not tunables:
        updates = rng.choice([-1, 1, 1], count).astype(dtype)
    else:
        updates = rng.normal(size=count).astype(dtype)
    data = np.array([1, 2, 3], dtype)
    got = kernel(ELEMENTS).bind(tunables=tunables)(data, np.ones(count, np.int32), updates, reduction=reduction)
    assert_same(got, np.array([1, reduce_in_order(np.append(data[1], updates), reduction), 3], dtype))


@pytest.mark.parametrize("cells", [7, 5000])
@pytest.mark.parametrize(("dtype", "variant"), [("float32", "atomic"), ("float16", "atomic"), ("float32", "tile")])
def test_no_update_is_lost_under_contention(dtype, variant, cells):
    rng = seeded(dtype, cells)
    indices, updates = rng.integers(0, cells, 60000, np.int32), rng.choice([-1, 1], 60000).astype(dtype)
    got = kernel(ELEMENTS).bind(variant=variant)(np.zeros(cells, dtype), indices, updates, reduction="add")
    np.testing.assert_array_equal(got, np.bincount(indices, updates, cells))


@pytest.mark.parametrize("cells", [1000, 5_000_000], ids=["a slot for each cell", "hashed"])
def test_the_last_duplicate_wins_across_batches(cells):
    count = 2**20 + 70000
    indices = seeded(cells).integers(0, cells, count, np.int32)
    updates, want = np.arange(1, count + 1, dtype=np.int32), np.zeros(cells, np.int32)
    np.maximum.at(want, indices, updates)
    assert_same(kernel("ai.onnx.Scatter").bind(variant="elect")(np.zeros_like(want), indices, updates), want)


@pytest.mark.parametrize("reduction", ["add", "max"])
@pytest.mark.parametrize(("count", "width"), [(203, 2), (203, 7), (203, 34), (4099, 3), (4099, 6)])
def test_float16_rows_are_reduced_in_pairs_and_spare_their_neighbours(count, width, reduction):
    rng = seeded(width)
    indices, data = rng.choice([1, 2, 4, 9, 11], (count, 1)), any_bits(rng, (11, width), "float16")
    data[[1, 2, 4, 9]] = 1
    inputs = [data, indices, rng.integers(-3, 4, (count, width)).astype("float16")]
    pairs = kernel("ai.onnx.ScatterND").bind(variant="atomic", tunables=AS_LARGE, check_indices=False)
    assert_same(pairs(*inputs, reduction=reduction), ORACLES["ai.onnx.ScatterND"](*inputs, reduction=reduction))
