"""The indexing ops as plain loops. A scatter skips an index that is out of range, and a gather reads zero."""

import runpy
from collections import defaultdict

import numpy as np

from hfkernels._artifact import builtin_folder

_OPERATORS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def reduce_in_order(values, reduction):
    """One cell: `values` holds its original value, then its updates."""
    if reduction == "none":
        return values[-1]
    with np.errstate(all="ignore"):
        if reduction != "mean":
            return _OPERATORS[reduction].accumulate(values, dtype=values.dtype)[-1]
        if values.dtype.kind != "f":
            return sum(values.tolist()) // len(values)
        total = np.add.accumulate(values, dtype=np.float32)[-1]
        return total / np.float32(len(values)) if np.isfinite(total) else values.astype(np.float64).mean()


def _apply(data, updates, moves, reduction):
    sources = defaultdict(list)
    for cell, source in moves:
        sources[cell].append(updates[source])
    output = data.copy()
    for cell, values in sources.items():
        output[cell] = reduce_in_order(np.array([data[cell], *values], data.dtype), reduction)
    return output


def _wrapped(coordinates, sizes):
    pairs = [(int(index), size) for index, size in zip(coordinates, sizes, strict=False)]
    return tuple(index % size for index, size in pairs) if all(-size <= index < size for index, size in pairs) else None


def _element_moves(shape, indices, axis):
    for own in np.ndindex(indices.shape):
        coordinates = list(own)
        coordinates[axis] = indices[own]
        if (cell := _wrapped(coordinates, shape)) is not None:
            yield cell, own


def scatter_elements(data, indices, updates, axis=0, reduction="none"):
    return _apply(data, updates, _element_moves(data.shape, indices, axis), reduction)


def scatter_nd(data, indices, updates, reduction="none"):
    moves = (
        (row + within, entry + within)
        for entry in np.ndindex(indices.shape[:-1])
        if (row := _wrapped(indices[entry], data.shape)) is not None
        for within in np.ndindex(data.shape[len(row) :])
    )
    return _apply(data, updates, moves, reduction)


def gather_elements(data, indices, axis=0):
    output = np.zeros(indices.shape, data.dtype)
    for cell, own in _element_moves(data.shape, indices, axis):
        output[own] = data[cell]
    return output


def gather(data, indices, axis=0):
    axis %= data.ndim
    output = np.zeros(data.shape[:axis] + indices.shape + data.shape[axis + 1 :], data.dtype)
    before = (slice(None),) * axis
    for entry in np.ndindex(indices.shape):
        if (row := _wrapped([indices[entry]], data.shape[axis:])) is not None:
            output[before + entry] = data[before + row]
    return output


def gather_nd(data, indices, batch_dims=0):
    output = np.zeros(indices.shape[:-1] + data.shape[batch_dims + indices.shape[-1] :], data.dtype)
    for entry in np.ndindex(indices.shape[:-1]):
        if (row := _wrapped(indices[entry], data.shape[batch_dims:])) is not None:
            output[entry] = data[entry[:batch_dims] + row]
    return output


def tensor_scatter(past, update, write_indices=None, axis=-2, mode="linear"):
    output = past.copy()
    capacity, steps = past.shape[axis], update.shape[axis]
    for line in np.ndindex(past.shape[: axis % past.ndim]):
        start = 0 if write_indices is None else int(write_indices[line[0]])
        if start >= 0 and (mode == "circular" or start + steps <= capacity):
            for step in range(steps):
                output[(*line, (start + step) % capacity)] = update[(*line, step)]
    return output


def _from_repo(op, *ports):
    """The `reference.py` of an op that ONNX lacks."""
    reference = runpy.run_path(str(builtin_folder(op) / "reference.py"))["reference"]

    @np.errstate(all="ignore")
    def oracle(*inputs, **attrs):
        return reference(dict(zip(ports, inputs, strict=True)), attrs)["output"]

    return oracle


ORACLES = {
    "ai.onnx.Scatter": scatter_elements,
    "ai.onnx.ScatterElements": scatter_elements,
    "ai.onnx.ScatterND": scatter_nd,
    "ai.onnx.Gather": gather,
    "ai.onnx.GatherElements": gather_elements,
    "ai.onnx.GatherND": gather_nd,
    "ai.onnx.TensorScatter": tensor_scatter,
    "org.tensorflow.ScatterNd": _from_repo("org.tensorflow.ScatterNd", "indices", "updates"),
    "com.huawei.ascendc.Scatter": _from_repo("com.huawei.ascendc.Scatter", "dst", "src", "dstOffset"),
}
