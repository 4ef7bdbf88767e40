"""TensorFlow.js's scatterND in NumPy. An index that is out of range is skipped."""

import numpy as np


def reference(inputs, attrs):
    indices, updates = inputs["indices"], inputs["updates"]
    tuples = indices[:, None] if indices.ndim == 1 else indices
    output = np.zeros(attrs["shape"], updates.dtype)
    for entry in np.ndindex(tuples.shape[:-1]):
        row = tuple(tuples[entry])
        if all(0 <= index < size for index, size in zip(row, output.shape, strict=False)):
            output[row] += updates[entry]
    return {"output": output}
