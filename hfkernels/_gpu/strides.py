"""A stretch of an array's elements in row-major order, copied without flattening the array first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def copy_stretch(target: NDArray[Any], array: NDArray[Any], start: int) -> None:
    """Fill the flat `target` with the elements of `array` from number `start` on, cast to its dtype."""
    if not target.size:
        return
    if array.ndim <= 1 or array.flags.c_contiguous:
        np.copyto(target, array.reshape(-1)[start : start + target.size], casting="unsafe")
        return
    row_size = array[0].size
    row, within = divmod(start, row_size)
    if within:
        copy_stretch(target[: row_size - within], array[row], within)
        target, row = target[row_size - within :], row + 1
    count = target.size // row_size
    rows = array[row : row + count]
    np.copyto(target[: rows.size].reshape(rows.shape), rows, casting="unsafe")
    if rows.size < target.size:
        copy_stretch(target[rows.size :], array[row + count], 0)
