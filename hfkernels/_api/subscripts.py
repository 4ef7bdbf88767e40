"""Which elements a subscript such as `t[1:, None, [0, 2]]` selects, by NumPy's rules. This needs no GPU."""

import operator
import reprlib
from math import prod
from typing import Any, NamedTuple

import numpy as np

from hfkernels._api.arrays import UNTYPED, Array, as_array, first_entry, parse_shape
from hfkernels._api.tensor import Tensor
from hfkernels._dtypes import Shape
from hfkernels._errors import BadIndexError, InputError, WrongTypeError

_ALLOWED = "a Tensor takes integers, slices, None, ... and one array of integers as indices"


class Picks(NamedTuple):
    """An array of indices, and where it points in the region."""

    indices: Tensor | Array
    #: The region as three axes: all before the one that is indexed, that one, and all after it.
    folded: tuple[int, int, int]
    #: Whether the axes of `indices` come first in the result, not in place of the one that they index.
    go_first: bool


class Selection(NamedTuple):
    #: The positions on each axis of the tensor. An axis that an array indexes is whole.
    region: tuple[range, ...]
    #: The axes that have an integer or a slice other than `:`.
    cut: tuple[int, ...]
    picks: Picks | None
    #: That of the result.
    shape: Shape

    @property
    def extents(self) -> Shape:
        return tuple(map(len, self.region))


def select(shape: Shape, key: Any) -> Selection:
    parts = [_parsed(each) for each in (key if isinstance(key, tuple) else (key,))]
    arrays = [each for each in parts if isinstance(each, Tensor | np.ndarray)]
    ellipses = sum(each is ... for each in parts)
    used = sum(each is not None for each in parts) - ellipses
    if len(arrays) > 1 or ellipses > 1:
        raise BadIndexError(f"a subscript of a Tensor has at most one {'...' if ellipses > 1 else 'array'}")
    if used > len(shape):
        raise BadIndexError(f"too many indices: {used}, for a tensor of shape {list(shape)}")
    region, cut, place = list(map(range, shape)), [], 0
    result: list[int] = []
    axis = 0
    for part in parts if ellipses else [*parts, ...]:
        if part is None:
            result.append(1)
            continue
        if part is ...:
            result += shape[axis : axis + len(shape) - used]
            axis += len(shape) - used
            continue
        if isinstance(part, slice):
            region[axis] = _positions(part, shape[axis])
            result.append(len(region[axis]))
            cut += [axis] if part != slice(None) else []
        elif isinstance(part, int):
            if not -shape[axis] <= part < shape[axis]:
                raise BadIndexError(f"index {reprlib.repr(part)} is outside axis {axis}, of extent {shape[axis]}")
            region[axis] = range(part % shape[axis], part % shape[axis] + 1)
            cut.append(axis)
        else:
            _check_range(part, axis, shape[axis])
            place = len(result)
            result.append(shape[axis])
        axis += 1
    if not arrays:
        return Selection(tuple(region), tuple(cut), None, parse_shape(result))
    # Beside an array, NumPy takes integers as arrays too. If anything stands between them, their axes go first.
    places = [at for at, each in enumerate(parts) if isinstance(each, int | Tensor | np.ndarray)]
    before, after, (indices,) = result[:place], result[place + 1 :], arrays
    picks = Picks(indices, (prod(before), result[place], prod(after)), places[-1] - places[0] >= len(places))
    result = [*indices.shape, *before, *after] if picks.go_first else [*before, *indices.shape, *after]
    return Selection(tuple(region), tuple(cut), picks, parse_shape(result))


def _parsed(part: Any) -> Any:
    """None, `...`, a slice, an int, or an array or `Tensor` of integers."""
    if part is None or part is ... or isinstance(part, slice) or type(part) is int:
        return part
    try:
        indices = part if isinstance(part, Tensor) else as_array(part, "the index")
    except InputError as error:
        raise BadIndexError(f"{_ALLOWED}: {error}") from None
    if type(part) in UNTYPED and not indices.size:
        indices = indices.astype("int64")
    if indices.dtype.kind not in "iu":
        hint = ": np.flatnonzero() gives the positions of a mask" if indices.dtype.kind == "b" else ""
        raise BadIndexError(f"{_ALLOWED}, not {indices.dtype}{hint}")
    return indices if indices.shape or isinstance(indices, Tensor) else operator.index(indices)


def _positions(part: slice, extent: int) -> range:
    try:
        positions = range(extent)[part]
    except TypeError:
        raise WrongTypeError(f"the bounds of a slice are integers or None, not {reprlib.repr(part)}") from None
    except ValueError:
        raise InputError("the step of a slice cannot be 0") from None
    # A step that is never taken may be too large for a kernel.
    return positions if len(positions) > 1 else range(positions.start, positions.start + len(positions))


def _check_range(indices: Tensor | Array, axis: int, extent: int) -> None:
    """Resident indices are not read back, as in any call of a kernel."""
    if indices.size and not extent:
        raise BadIndexError(f"axis {axis} is empty, so every index is outside it")
    if not isinstance(indices, Tensor) and (outside := (indices < -extent) | (indices >= extent)).any():
        raise BadIndexError(f"{first_entry(indices, outside, 'index')[0]} is outside axis {axis}, of extent {extent}")
