"""The kernels that move or make elements, against ONNX Runtime and NumPy."""

import numpy as np
import pytest
from support.builtins import kernel
from support.numeric import assert_same, runtime_node, sample

import hfkernels
from hfkernels import InputError

EXTREMES = [-(2**63), -(2**31) - 1, 2**32 + 1, 2**63 - 1]


def tensor(rng, dtype, rank=None, extents=(1, 2, 3, 5, 8, 16)):
    return sample(*rng.choice(extents, rng.integers(1, 5) if rank is None else rank).tolist(), dtype=dtype)


def some_axes(rng, rank):
    axes = rng.permutation(rank)[: rng.integers(1, rank + 1)]
    return axes - rank * rng.integers(0, 2, axes.size)


def draw_slice(rng, dtype):
    x = tensor(rng, dtype)
    axes = some_axes(rng, x.ndim)
    steps = rng.choice([1, 1, 1, 2, -1, -3], axes.size)
    lows, highs = rng.choice([0, 1, -7, *EXTREMES[:2]], axes.size), rng.choice([-1, 4, 9, EXTREMES[2]], axes.size)
    return [x, np.where(steps > 0, lows, highs), np.where(steps > 0, highs, lows), axes, steps], {}


def draw_expand(rng, dtype):
    x = tensor(rng, dtype, extents=(1, 1, 3, 8))
    shape = [rng.choice([1, 3, 8] if extent == 1 else [1, extent]) for extent in (1, *x.shape)]
    return [x, np.int64(shape[rng.integers(3) :])], {}


def draw_tile(rng, dtype):
    x = tensor(rng, dtype, extents=(1, 3, 8))
    return [x, rng.integers(1, 4, x.ndim)], {}


def draw_trilu(rng, dtype):
    return [tensor(rng, dtype, 3), np.int64(rng.choice([-20, -2, 0, 1, 3, 2**40]))], {"upper": int(rng.integers(2))}


def draw_reverse_sequence(rng, dtype):
    x, time = tensor(rng, dtype, rng.integers(2, 4)), int(rng.integers(2))
    return [x, rng.integers(1, x.shape[time] + 1, x.shape[1 - time])], {"time_axis": time, "batch_axis": 1 - time}


def draw_one_hot(rng, dtype):
    indices, depth = tensor(rng, "int64", 2) % 24 - 12, np.int64(rng.integers(1, 12))
    return [indices, depth, sample(2, dtype=dtype)], {"axis": int(rng.integers(-3, 3))}


def draw_depth_to_space(rng, dtype):
    side = int(rng.integers(1, 5))
    x = sample(2, side * side * 2, *rng.integers(1, 6, 2).tolist(), dtype=dtype)
    return [x], {"blocksize": side, "mode": str(rng.choice(["DCR", "CRD"]))}


def draw_space_to_depth(rng, dtype):
    side = int(rng.integers(1, 5))
    return [sample(2, 3, *(side * rng.integers(1, 6, 2)).tolist(), dtype=dtype)], {"blocksize": side}


def draw_eye_like(rng, dtype):
    return [tensor(rng, dtype, 2)], {"k": int(rng.integers(-6, 7))}


def draw_compress(rng, dtype):
    x = tensor(rng, dtype)
    return [x, rng.random(rng.integers(1, 20)) < 0.7], {"axis": int(some_axes(rng, x.ndim)[0])}


#: For each op, how to draw a call, and the dtypes in which ONNX Runtime has it.
DRAWS = {
    "Slice": (draw_slice, ["float16", "int64", "uint8"]),
    "Expand": (draw_expand, ["float16", "int64"]),
    "Tile": (draw_tile, ["int8", "float64"]),
    "Trilu": (draw_trilu, ["float32", "int64"]),
    "ReverseSequence": (draw_reverse_sequence, ["float16", "int16"]),
    "OneHot": (draw_one_hot, ["float32", "int64"]),
    "DepthToSpace": (draw_depth_to_space, ["float32"]),
    "SpaceToDepth": (draw_space_to_depth, ["float32"]),
    "EyeLike": (draw_eye_like, ["float32", "int32"]),
    "Compress": (draw_compress, ["float16", "int64"]),
}


def in_packs(op):
    """The kernel as it runs on large tensors."""
    return kernel(op).bind(tunables={"PACKED_FROM_BYTES": 0})


@pytest.mark.parametrize("op", DRAWS)
def test_random_calls_agree_with_onnx_runtime(op, rounds=4):
    draw, dtypes = DRAWS[op]
    rng = np.random.default_rng(1)
    for at in range(rounds):
        inputs, attrs = draw(rng, dtypes[at % len(dtypes)])
        assert_same(in_packs(op)(*inputs, **attrs), runtime_node(op, *inputs, **attrs))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_crops_and_then_pads_as_numpy_does(mode, rounds=3):
    rng = np.random.default_rng(2)
    for at in range(rounds):
        x = tensor(rng, ["float16", "int64", "float32"][at % 3], rng.integers(1, 4), (3, 4, 8, 13))
        axes = some_axes(rng, x.ndim)
        pads = np.zeros((x.ndim, 2), int)
        pads[axes] = rng.choice([-1, 0, 1, 2, 8, 17], (axes.size, 2))
        cropped = x[tuple(slice(-min(a, 0), extent + min(b, 0)) for (a, b), extent in zip(pads, x.shape, strict=True))]
        value = {"constant_values": x.flat[0]} if mode == "constant" else {}
        expected = np.pad(cropped, pads.clip(0), mode, **value)
        assert_same(in_packs("Pad")(x, *value.values(), pads=pads[axes].T.ravel(), axes=axes, mode=mode), expected)


def test_four_packs_for_each_invocation():
    x, tunables = sample(131, 40, dtype="float16"), {"PACKED_FROM_BYTES": 0, "SEVERAL_PACKS_FROM_BYTES": 0}
    assert_same(kernel("Pad").bind(tunables=tunables)(x, pads=[0, 2, 0, 1]), np.pad(x, [(0, 0), (2, 1)]))


def test_concat_and_split_undo_each_other(rounds=6):
    rng = np.random.default_rng(3)
    for at in range(rounds):
        sizes = rng.choice([0, 1, 2, 8, 40], 9 - at % 9) * rng.choice([1, 4])
        axis = int(rng.integers(-3, 3))
        whole = sample(sizes.sum(), 2, rng.choice([1, 3, 4]), dtype=["float16", "int64", "uint8"][at % 3])
        whole = np.moveaxis(whole, 0, axis)
        parts = np.split(whole, sizes.cumsum()[:-1], axis)
        assert_same(kernel("Concat")(*parts, axis=axis), whole)
        for actual, expected in zip(split(whole, len(sizes), sizes, axis=axis), parts, strict=True):
            assert_same(actual, expected)


def split(x, parts, sizes=None, **attrs):
    inputs = {"input": x} if sizes is None else {"input": x, "split": sizes}
    return kernel("Split").run(inputs, attrs, outputs=dict.fromkeys(f"y{at}" for at in range(parts))).values()


def test_the_last_of_uneven_parts_is_smaller():
    assert [part.tolist() for part in split(np.arange(7), 3, num_outputs=3)] == [[0, 1, 2], [3, 4, 5], [6]]


def test_axes_past_the_eighth():
    x = sample(3, 2, *[1] * 7, 3)
    assert_same(kernel("Slice")(x, [1], [3]), x[1:3])
    assert_same(kernel("Pad")(x, pads=[-1, 2], axes=[0], mode="edge"), x[[1, 2, 2, 2]])
    assert_same(kernel("NonZero")(x > 0), np.int64(np.nonzero(x > 0)))


def test_scalars_and_empty_tensors():
    scalar, empty = np.float32(2), sample(0, 3)
    assert_same(kernel("Expand")(scalar, np.int64([])), scalar)
    assert_same(kernel("Expand")(scalar, [0, 3]), empty)
    assert_same(kernel("Tile")(empty, [2, 1]), empty)
    assert_same(kernel("Slice")(empty, [-1], [-9], [0], [-1]), empty)
    assert_same(kernel("Pad")(empty, scalar, pads=[1, 0, 0, 0]), np.full((1, 3), scalar))
    assert_same(kernel("ConstantOfShape")(np.int64([]), value=2), scalar)
    assert_same(kernel("Compress")(empty, [True, False, True], axis=1), sample(0, 2))
    assert kernel("NonZero")(scalar).shape == (0, 1)
    assert kernel("NonZero")(empty).shape == (2, 0)


def test_a_new_shape_compiles_nothing():
    def shaders(op, inputs, **attrs):
        return [each.wgsl for each in kernel(op).explain(inputs, attrs).plan.dispatches]

    first, second = (
        shaders("Slice", {"data": x, "starts": [1], "ends": [len(x)]})
        + shaders("Pad", {"data": x}, pads=[0, len(x), 0, 1])
        + shaders("Concat", {"a": x, "b": x}, axis=1)
        + shaders("NonZero", {"x": x, "size": len(x)})
        for x in (sample(3, 5), sample(6, 7))
    )
    assert first == second


@pytest.mark.parametrize(
    ("dtype", "bounds", "expected"),
    [
        ("int64", (2**62 + 1, 2**62 + 6, 2), [2**62 + 1, 2**62 + 3, 2**62 + 5]),
        ("int32", (-(2**31), 2**31 - 1, 2**31 - 1), [-(2**31), -1, 2**31 - 2]),
        ("int16", (3, -4, -3), [3, 0, -3]),
        ("float16", (2048, 2052, 1), [2048, 2048, 2050, 2052]),
        ("float32", (1, 0, 1), []),
    ],
)
def test_range(dtype, bounds, expected):
    assert_same(kernel("Range")(*np.array(bounds, dtype)), np.array(expected, dtype))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("float32", [np.nan, -np.inf, -0.0]),
        ("float16", [np.nan, -np.inf, 0.1]),
        ("int64", [-1, 2**53 - 1, str(2**63 - 1), str(-(2**53) - 1)]),
        ("int8", [-128]),
        ("bool", [True, False]),
    ],
)
def test_constant_of_shape_keeps_every_bit(dtype, values):
    for value in values:
        filled = kernel("ConstantOfShape")([3], value={"dtype": dtype, "shape": [1], "values": [value]})
        assert_same(filled, np.array([value] * 3, dtype))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("float32", [0, -0.0, np.nan, 1e-45]), ("float16", [0, -0.0, np.nan, 6e-8]), ("int64", [0, 0, 2**32, -(2**63)])],
)
def test_non_zero_goes_by_the_bits(dtype, values):
    x = np.random.default_rng(4).choice(np.array(values, dtype), (7, 2501))
    assert_same(kernel("NonZero")(x), np.int64(np.nonzero(x)))


@pytest.mark.parametrize("dtype", ["float16", "int32", "int64"])
def test_dense_tiles_and_spare_slots(dtype):
    x = sample(20_001, dtype=dtype)
    x[9000::3] = 0
    size = np.count_nonzero(x)
    for room in 5000, size + 17_000:
        padded = [np.pad(each, (0, 17_000))[:room] for each in (np.flatnonzero(x), x[x != 0])]
        assert_same(kernel("NonZero")(x, size=room)[0], padded[0])
        assert_same(kernel("Compress")(x, x != 0, size=room), padded[1])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_rows_of_whole_packs(dtype):
    x = sample(2, 16, 3, 32, dtype=dtype)
    for start in 0, 1:
        assert_same(in_packs("Slice")(x, [start], [32], [3], [2]), x[..., start::2])
    for side, mode in (2, "CRD"), (4, "DCR"):
        order = (0, 1, 4, 2, 5, 3) if mode == "CRD" else (0, 3, 4, 1, 5, 2)
        blocks = x.reshape(2, *((-1, side, side) if mode == "CRD" else (side, side, -1)), 3, 32).transpose(order)
        assert_same(in_packs("DepthToSpace")(x, blocksize=side, mode=mode), blocks.reshape(2, -1, 3 * side, 32 * side))
    labels, values = np.arange(48).reshape(3, 16) % 7, np.array([2, 5], dtype)
    expected = values[np.int64(labels[:, None] == np.arange(5)[:, None])]
    assert_same(in_packs("OneHot")(labels, np.int64(5), values, axis=1), expected)


def test_non_zero_over_more_tiles_than_lanes():
    x = np.random.default_rng(5).random(257 * 8192 + 3) < 0.01
    assert_same(kernel("NonZero")(x), np.int64(np.nonzero(x)))


def test_each_call_is_counted_anew_and_a_recording_needs_a_size():
    non_zero = kernel("NonZero")
    one, two = (hfkernels.tensor(np.float32(values)) for values in ([0, 5, 0], [1, 0, 1]))
    assert [non_zero(each).numpy().tolist() for each in (one, two)] == [[[1]], [[0, 2]]]
    assert non_zero(one, size=3).numpy().tolist() == [[1, 0, 0]]
    with pytest.raises(InputError, match="pass 'size'"):
        hfkernels.record(non_zero, one)


X, IMAGE = sample(2, 3), sample(1, 3, 2, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("Slice", [X, [0], [1], [0], [0]], {}, "no step may be 0"),
        ("Slice", [X, [0, 0], [1, 1], [1, -1]], {}, "different axes"),
        ("Slice", [X, [0], [1, 1]], {}, "one length"),
        ("Expand", [X, [2, 2]], {}, "does not broadcast"),
        ("Tile", [X, [2]], {}, "each of the 2 axes"),
        ("Tile", [X, [1, -1]], {}, "not be negative"),
        ("Pad", [X], {"pads": [1, 1]}, "two numbers for each of 2 axes"),
        ("Pad", [X], {"pads": [-2, 0, -1, 0]}, "remove more than the 2 elements"),
        ("Pad", [X], {"pads": [-2, 0, 1, 0], "mode": "edge"}, "needs an element to repeat"),
        ("Trilu", [X[0]], {}, "at least two axes"),
        ("ReverseSequence", [X, [1, 2]], {}, "each of 3 sequences"),
        ("ReverseSequence", [X, [1, 2, 3]], {}, "sequence_lens"),
        ("OneHot", [[1], 0, [0.0, 1.0]], {}, "at least 1"),
        ("OneHot", [[1], 2, [0.0, 1.0]], {"axis": 2}, r"in \[-2, 1\]"),
        ("Range", [0.0, 1.0, 0.0], {}, "delta may not be 0"),
        ("Range", [0.0, np.inf, 1.0], {}, "finite"),
        ("Range", [0.0, 1e30, 1.0], {}, "output"),
        ("ConstantOfShape", [[2, -1]], {}, "output"),
        ("ConstantOfShape", [[2]], {"value": "1; }"}, "must be a number"),
        ("ConstantOfShape", [[2]], {"value": {"dtype": "int64", "values": [2**53 + 1]}}, "as text"),
        ("DepthToSpace", [IMAGE], {"blocksize": 2}, "square of blocksize"),
        ("SpaceToDepth", [IMAGE], {"blocksize": 2}, "multiples of blocksize"),
        ("SpaceToDepth", [IMAGE], {"blocksize": 0}, "positive integer"),
        ("Concat", [X, X.T], {"axis": 0}, "only along axis 0"),
        ("Concat", [X[0], X], {"axis": 0}, "only along axis 0"),
        ("Concat", [X], {"axis": 0, "d": X}, "none left out"),
        ("Split", [X, [1, 1]], {}, "count the 1 outputs"),
        ("Split", [X, [1]], {}, "add up to the extent of the axis, 2"),
        ("Compress", [X, [True]], {"axis": 2}, "an axis of input"),
    ],
)
def test_a_forbidden_call_is_refused(op, inputs, attrs, message):
    with pytest.raises(InputError, match=message):
        kernel(op)(*inputs, **attrs)
