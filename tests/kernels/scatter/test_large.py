"""The variants that are chosen for large tensors, and offsets that pass 32 bits."""

import numpy as np
import pytest
from support.builtins import DEFAULT_DEVICE, kernel
from support.indexing import assert_same, seeded
from support.indexing_oracles import ORACLES

from hfkernels import InputError, tensor
from hfkernels._dtypes import TensorType
from hfkernels._plan import Request, plan_call

SCATTER, ELEMENTS = "ai.onnx.Scatter", "ai.onnx.ScatterElements"


@pytest.mark.parametrize(
    ("shape", "picks", "axis", "dtype", "in_place", "variant"),
    [
        ((1023, 1027), (1000, 301), 1, "float16", False, "tile"),
        ((1024, 1025), (1024, 300), 1, "float32", True, "tile_in_place"),
        ((1025, 1027), (301, 1001), 0, "int64", False, "columns"),
        ((1025, 1028), (301, 1028), 0, "float16", True, "columns_in_place"),
        ((33, 129, 257), (30, 100, 101), 2, "int32", False, "bins"),
        # Windows of four rows: one full of updates, one half full, and a short one with none.
        ((9, 1_000_003), (6, 200_001), 1, "float16", False, "bins"),
        ((5, 300_001, 4), (5, 100_000, 3), 1, "int64", False, "bins"),
        ((2**20 + 1,), (300_001,), 0, "float16", True, "elect"),
    ],
)
def test_the_last_duplicate_wins_in_the_chosen_variant(shape, picks, axis, dtype, in_place, variant):
    rng = seeded(shape)
    data, updates = (rng.integers(-2000, 2000, size).astype(dtype) for size in (shape, picks))
    indices = rng.integers(-shape[axis], shape[axis], picks)
    coordinates = list(np.indices(picks))
    coordinates[axis] = indices % shape[axis]
    last = np.full(shape, -1)
    np.maximum.at(last, tuple(coordinates), np.arange(indices.size).reshape(picks))

    inputs = {"data": tensor(data), "indices": indices, "updates": updates}
    outputs = {"output": inputs["data"]} if in_place else None
    assert kernel(SCATTER).explain(inputs, {"axis": axis}, outputs=outputs).variant == variant
    got = kernel(SCATTER).run(inputs, {"axis": axis}, outputs=outputs)["output"].numpy()
    assert_same(got, np.where(last < 0, data, updates.ravel()[last]))


@pytest.mark.parametrize(("variant", "dtype"), [(None, "float32"), ("atomic", "float16"), ("atomic", "int32")])
@pytest.mark.parametrize(("rows", "width", "entries"), [(600_000, 1, 131_073), (9000, 1, 530_001), (999, 37, 3601)])
def test_batches_of_atomics_add_each_update_once(rows, width, entries, variant, dtype):
    # No count is a multiple of a batch, and the last update is not zero.
    rng = seeded(rows)
    data, indices = np.zeros((rows, width), dtype), rng.integers(0, rows, entries)
    updates = rng.integers(1, 4, (entries, width)).astype(dtype)
    got = kernel("ai.onnx.ScatterND").bind(variant=variant)(data, indices[:, None], updates, reduction="add")
    np.add.at(data, indices, updates)
    assert_same(got, data)


@pytest.mark.parametrize(("op", "attrs"), [(SCATTER, {}), (ELEMENTS, {"reduction": "max"})])
def test_a_slab_without_updates_stays_so_where_its_offset_would_wrap(op, attrs):
    # The updates of slab 4096 would start at 4096 * 2**20, which is 0 in 32 bits.
    data, picks = np.zeros((4097, 1, 2), np.int32), (1, 2**19, 2)
    got = kernel(op).bind(variant="columns")(data, np.zeros(picks, np.int32), np.ones(picks, np.int32), axis=1, **attrs)
    assert np.flatnonzero(got).tolist() == [0, 1]


@pytest.mark.parametrize("op", [SCATTER, ELEMENTS])
@pytest.mark.parametrize("variant", ["columns", "columns_in_place"])
def test_a_strip_whose_count_would_wrap_is_refused(op, variant):
    picks = (2**22, 1)
    types = {"data": ((1, 2**22), "int32"), "indices": (picks, "int32"), "updates": (picks, "int32")}
    request = Request({name: TensorType(*each) for name, each in types.items()}, variant=variant)
    with pytest.raises(InputError, match="stripFits"):
        plan_call(kernel(op)._contract, request, DEFAULT_DEVICE)


@pytest.mark.parametrize(("dtype", "reduction"), [("int32", "none"), ("int32", "add"), ("float16", "add")])
@pytest.mark.parametrize(("shape", "picks"), [((1, 1_100_003), (1, 9001)), ((7, 5003), (5, 4100))])
def test_bins_take_busy_and_quiet_cells_from_several_chunks(shape, picks, dtype, reduction):
    # With the shaders for small tensors, a bin of the first shape is two tiles.
    rng = seeded(shape)
    data, updates = (rng.integers(-3, 4, size).astype(dtype) for size in (shape, picks))
    indices = (shape[1] ** rng.random(picks)).astype(np.int32) * rng.choice(np.int32([-1, 1]), picks)
    inputs, attrs = [data, indices, updates], {"axis": 1, "reduction": reduction}
    got = kernel(ELEMENTS).bind(variant="bins", tunables={"LARGE_CELLS": 2**30})(*inputs, **attrs)
    assert_same(got, ORACLES[ELEMENTS](*inputs, **attrs))


@pytest.mark.parametrize("variant", ["bands", "binned_bands"])
@pytest.mark.parametrize(
    ("shape", "dtype", "large"),
    [
        ((1_100_003, 3), "float16", False),  # A bin is two tiles, and the last word is half used.
        ((4008, 3), "float16", True),
        ((2056, 51), "float16", True),
        ((12, 9001), "float32", True),
        ((3001, 8), "float32", True),
    ],
)
def test_bands_take_the_last_of_each_row(shape, dtype, large, variant):
    rng, count = seeded(shape), min(5000, 300_000 // shape[1])
    data, updates = (rng.integers(-2000, 2000, size, np.int16).astype(dtype) for size in (shape, (count, shape[1])))
    indices = (shape[0] ** rng.random(count)).astype(np.int32) * rng.choice(np.int32([-1, 1]), count)
    bound = kernel("ai.onnx.ScatterND").bind(variant=variant, tunables={"LARGE_CELLS": 0 if large else 2**30})
    got = bound(data, indices[:, None], updates)
    for row, update in zip(indices, updates, strict=True):
        data[row] = update
    assert_same(got, data)


def test_tall_slabs_are_swept_a_few_columns_at_a_time():
    # Each slab is over 16 MiB, and its last sweep is narrower than the others.
    rng, picks = seeded("sweep"), (2, 37, 99)
    data = np.arange(2 * 43_000 * 101, dtype=np.int32).reshape(2, -1, 101)
    indices, updates = rng.integers(0, 43_000, picks), rng.integers(1, 9, picks, np.int32)
    slabs, _, columns = np.indices(picks)
    assert_same(kernel("ai.onnx.GatherElements")(data, indices, axis=1), data[slabs, indices, columns])
    got = kernel(ELEMENTS).bind(variant="atomic")(data, indices, updates, axis=1, reduction="add")
    np.add.at(data, (slabs, indices, columns), updates)
    assert_same(got, data)


def test_few_updates_on_a_short_axis_take_small_strips():
    rng, picks = seeded("short"), (9, 1001)
    data, updates = (rng.integers(-9, 9, size).astype("float16") for size in ((130, 1001), picks))
    inputs = [data, rng.integers(-130, 130, picks), updates]
    got = kernel(ELEMENTS).bind(variant="columns", tunables={"LARGE_CELLS": 0})(*inputs, reduction="add")
    assert_same(got, ORACLES[ELEMENTS](*inputs, reduction="add"))
