"""Random calls against plain loops, through every variant that takes them."""

import numpy as np
import pytest
from support.indexing import (
    AS_LARGE,
    MOVED_ONLY,
    NUMBERS,
    WIDTHS,
    any_bits,
    check_variants,
    element_call,
    order_free,
    seeded,
    some_indices,
    some_shape,
)

REDUCTIONS = ["add", "mul", "max", "min", "mean"]


def tuple_call(rng, dtype, index_dtype, tuple_size, reduction="none"):
    shape = some_shape(rng, max(tuple_size + int(rng.integers(0, 3)), 1), 1500)
    entries = some_shape(rng, int(rng.integers(0, 3)), min(3000 // max(np.prod(shape[tuple_size:]), 1), 100))
    data, updates = (order_free(rng, size, dtype, reduction) for size in (shape, entries + shape[tuple_size:]))
    return [data, some_indices(rng, (*entries, tuple_size), shape[:tuple_size], index_dtype), updates]


@pytest.mark.parametrize(
    ("dtype", "index_dtype", "tunables"),
    [(*pair, None) for pair in WIDTHS] + [(*pair, AS_LARGE) for pair in WIDTHS[:2]],
)
def test_scatter(dtype, index_dtype, tunables):
    rng, ran = seeded(dtype, tunables), set()
    for _ in range(25):
        ran |= check_variants("ai.onnx.Scatter", *element_call(rng, dtype, index_dtype), tunables=tunables)
    assert ran == {"tile", "columns", "direct", "bins", "elect"}


@pytest.mark.parametrize(("rank", "reduction"), [(2, "none"), (2, "add"), (3, "mean"), (8, "none")])
def test_indices_smaller_than_data(rank, reduction):
    rng = seeded(rank)
    for _ in range(12):
        inputs, attrs = element_call(rng, "float32", "int32", reduction, rank, cropped=True)
        check_variants("ai.onnx.ScatterElements", inputs, attrs | {"reduction": reduction})
        check_variants("ai.onnx.GatherElements", inputs[:2], attrs)


@pytest.mark.parametrize(
    ("dtype", "reduction"),
    [(dtype, name) for dtype in [*NUMBERS, "bool"] for name in REDUCTIONS if (dtype, name) != ("bool", "mean")],
)
def test_scatter_elements_reductions(dtype, reduction):
    rng, ran = seeded(dtype, reduction), set()
    # These reduce with the code of `tile` and are slow to compile, so they take only a part of the matrix.
    skip = set() if dtype == "float32" or (dtype, reduction) == ("int8", "add") else {"columns", "bins"}
    skip -= {"bins"} if (dtype, reduction) == ("float16", "max") else set()
    for rank in (1, 2, 2, 3, 3, 4, 6):
        inputs, attrs = element_call(rng, dtype, "int32", reduction, rank)
        ran |= check_variants("ai.onnx.ScatterElements", inputs, attrs | {"reduction": reduction}, skip=skip)
    unordered = set() if dtype == "int64" or reduction == "mean" else {"tile", "columns", "bins", "atomic"} - skip
    assert ran - {"float_atomic", "float_sums"} == {"direct", "sorted"} | unordered


def test_float16_sums_in_large_tiles():
    rng = seeded("float16")
    data, updates = (order_free(rng, size, "float16", "add") for size in ((5, 30, 8), (5, 20, 8)))
    inputs = [data, some_indices(rng, updates.shape, 30, "int32"), updates]
    check_variants("ai.onnx.ScatterElements", inputs, {"axis": 1, "reduction": "add"}, tunables=AS_LARGE)


@pytest.mark.parametrize("tunables", [None, AS_LARGE], ids=["small", "large"])
@pytest.mark.parametrize(
    ("shape", "picks", "axis"),
    [
        ((4, 4097), (4, 1500), 1),
        ((9, 1022), (7, 90), 1),
        ((2, 3300, 12), (2, 150, 12), 1),
        ((1700, 11), (90, 11), 0),
        ((3, 700, 40), (2, 50, 13), 1),
    ],
)
def test_rows_and_columns_that_span_tiles(shape, picks, axis, tunables):
    rng = seeded(shape)
    for reduction in ("none", "add"):
        data, updates = (order_free(rng, size, "float32", reduction) for size in (shape, picks))
        inputs = [data, some_indices(rng, picks, shape[axis], "int32"), updates]
        check_variants("ai.onnx.ScatterElements", inputs, {"axis": axis, "reduction": reduction}, tunables=tunables)


def test_long_rows_in_the_largest_tiles():
    rng = seeded("long rows")
    data, updates = (any_bits(rng, size, "float32") for size in ((100, 33001), (100, 60)))
    inputs = [data, some_indices(rng, updates.shape, 33001, "int32"), updates]
    assert "tile" in check_variants("ai.onnx.Scatter", inputs, {"axis": 1})


@pytest.mark.parametrize(
    ("dtype", "index_dtype", "tuple_size", "reduction"),
    [
        ("float32", "int64", 1, "none"),
        ("float16", "int32", 2, "none"),
        ("int64", "int64", 3, "none"),
        ("uint8", "int32", 0, "none"),
        ("int32", "int32", 8, "mean"),
        ("float32", "int64", 1, "add"),
        ("float16", "int64", 1, "add"),
        ("int8", "int32", 2, "mul"),
        ("float32", "int32", 0, "max"),
        ("int64", "int64", 2, "min"),
    ],
)
def test_scatter_nd(dtype, index_dtype, tuple_size, reduction):
    rng = seeded(dtype, tuple_size, reduction)
    for _ in range(12):
        inputs = tuple_call(rng, dtype, index_dtype, tuple_size, reduction)
        check_variants("ai.onnx.ScatterND", inputs, {"reduction": reduction})


@pytest.mark.parametrize("tunables", [None, AS_LARGE], ids=["small", "large"])
@pytest.mark.parametrize("shape", [(9000, 4), (3000, 3), (3, 9001)])
def test_slices_that_span_tiles(shape, tunables):
    rng, count = seeded(shape), max(4000 // shape[1], 2)
    data, updates = (any_bits(rng, size, "float32") for size in (shape, (count, shape[1])))
    indices = some_indices(rng, (count, 1), shape[:1], "int64")
    check_variants("ai.onnx.ScatterND", [data, indices, updates], {}, tunables=tunables)


@pytest.mark.parametrize(("dtype", "tuple_size"), [("float32", 1), ("int64", 3), ("bool", 2)])
def test_tensorflow_scatter_nd(dtype, tuple_size):
    rng = seeded(dtype)
    for _ in range(12):
        data, indices, updates = tuple_call(rng, dtype, "int32", tuple_size, "add")
        if indices.ndim == 1:
            indices, updates = indices[None], updates[None]
        if indices.shape[1:] == (1,) and rng.random() < 0.5:
            indices = indices[:, 0]
        check_variants("org.tensorflow.ScatterNd", [indices, updates], {"shape": list(data.shape)})


@pytest.mark.parametrize("mode", ["linear", "circular"])
@pytest.mark.parametrize(("dtype", "index_dtype"), WIDTHS)
def test_tensor_scatter(dtype, index_dtype, mode):
    rng, ran = seeded(dtype, mode), set()
    for _ in range(20):
        shape = some_shape(rng, int(rng.integers(2, 6)))
        axis = int(rng.integers(1, len(shape)))
        steps = int(rng.integers(0, shape[axis] + 1))
        inputs = [any_bits(rng, size, dtype) for size in (shape, (*shape[:axis], steps, *shape[axis + 1 :]))]
        if rng.random() < 0.75:
            starts = 3 * shape[axis] if mode == "circular" else shape[axis] - steps + 1
            inputs.append(some_indices(rng, shape[:1], starts, index_dtype))
        attrs = {"axis": axis - len(shape) * int(rng.integers(2)), "mode": mode}
        ran |= check_variants("ai.onnx.TensorScatter", inputs, attrs)
    assert len(ran) == 4


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16", "uint8", "float64"])
def test_ascend_scatter(dtype):
    rng, size = seeded(dtype), np.dtype(dtype).itemsize
    period = min(256 // size, 128)
    for _ in range(15):
        dst, src = any_bits(rng, some_shape(rng, 2), dtype), any_bits(rng, 1200, dtype)
        offsets = rng.integers(0, dst.size + 2, 1200) * size + (rng.random(1200) < 0.1)
        offsets[::17] = 2**32 - size
        repeats = {"repeatTime": int(rng.integers(0, 4)), "srcRepStride": int(rng.integers(0, 12))}
        choices = [
            {},
            {"count": int(rng.integers(0, 300))},
            {"repeatTime": 2},
            repeats | {"mask": int(rng.integers(1, period + 1))},
            repeats | {"mask": rng.integers(1, 2**32, rng.integers(1, period // 32 + 1)).tolist()},
        ]
        attrs = choices[rng.integers(5)] | {"dstBaseAddr": int(rng.integers(0, dst.size // 2 + 1)) * size}
        check_variants("com.huawei.ascendc.Scatter", [dst, src, offsets.astype(np.uint32)], attrs)


@pytest.mark.parametrize("dtype", [*NUMBERS, "bool", *MOVED_ONLY])
def test_every_dtype_moves_by_its_bits(dtype):
    rng = seeded(str(dtype))
    data, updates = any_bits(rng, (5, 7), dtype), any_bits(rng, (3, 7), dtype)
    index_dtype = "int64" if dtype == "float16" or data.itemsize == 8 else "int32"
    indices = rng.integers(-5, 5, (3, 7)).astype(index_dtype)
    offsets = rng.integers(0, 35, 21, np.uint32) * data.itemsize
    for op, inputs in {
        "ai.onnx.Scatter": [data, indices, updates],
        "ai.onnx.ScatterElements": [data, indices, updates],
        "ai.onnx.ScatterND": [data, indices[:, :1], updates],
        "ai.onnx.Gather": [data, indices],
        "ai.onnx.GatherElements": [data, indices],
        "ai.onnx.GatherND": [data, indices[:, :1]],
        "ai.onnx.TensorScatter": [data[None], updates[None], np.array([1], index_dtype)],
        "com.huawei.ascendc.Scatter": [data, updates, offsets],
    }.items():
        check_variants(op, inputs, {}, check_indices=True)
