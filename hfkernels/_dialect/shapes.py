"""The built-in functions on shapes and lists."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise, zip_longest

from hfkernels._dialect.errors import DialectError, shorten
from hfkernels._dialect.limits import SLOW, spend_items
from hfkernels._dialect.numeric import as_number
from hfkernels._dialect.operators import strictly_equal
from hfkernels._dialect.text import printed
from hfkernels._dialect.values import LISTS, SAFE_INTEGER, Value, is_number, kind_of, position


def _list(value: Value, function: str, steps_each: int = 2) -> Sequence[Value]:
    if not isinstance(value, LISTS):
        raise DialectError(f"{function} needs a list, not {kind_of(value)}")
    spend_items(len(value), steps_each)
    return value


def _whole(value: Value) -> int | None:
    """The value as an int if it is a whole number, whatever its tag."""
    if value.__class__ is int:
        return value
    return int(value) if is_number(value) and value.is_integer() else None


def _wrapped(axis: Value, rank: Value) -> int | None:
    axis, rank = _whole(axis), _whole(rank)
    return axis % rank if axis is not None and rank is not None and rank > 0 else None


def _product(extents: Sequence[Value]) -> float:
    total: float = 1
    for extent in extents:
        if extent.__class__ is int and 0 <= extent <= SAFE_INTEGER and total <= SAFE_INTEGER:
            total *= extent
        else:
            total = as_number(total) * as_number(extent)
    return total if total <= SAFE_INTEGER else float(total)


def _product_around(name: str, select: Callable[[Sequence[Value], int], Sequence[Value]]) -> Callable[..., float]:
    def product(shape: Value, axis: Value) -> float:
        if not _list(shape, name, 4):
            return 1
        index = _wrapped(axis, len(shape))
        return math.nan if index is None else _product(select(shape, index))

    return product


def _dim(shape: Value, axis: Value) -> Value:
    if type(shape) not in LISTS:
        _list(shape, "dim")
    index = _wrapped(axis, len(shape))
    return None if index is None else shape[index]


def _count(value: Value) -> int:
    return max(position(as_number(value)), 0)


def _size(value: Value, function: str) -> int:
    size = _whole(value)
    if size is None or size < 0:
        raise DialectError(f"{function} needs a count that is a non-negative integer, not {_shown(value)}")
    spend_items(size, 5)
    return size


def _shown(value: Value) -> str:
    return shorten(printed(value), 80) or kind_of(value)


def _same(left: Value, right: Value) -> bool:
    return left == right if left.__class__ is int and right.__class__ is int else strictly_equal(left, right)


def _same_shape(left: Value, right: Value) -> bool:
    return len(_list(left, "sameShape", 4)) == len(_list(right, "sameShape", 4)) and all(map(_same, left, right))


def _broadcastable(source: Value, target: Value) -> bool:
    if len(_list(source, "broadcastable", SLOW)) > len(_list(target, "broadcastable")):
        return False
    return all(_same(a, 1) or _same(a, b) for a, b in zip(reversed(source), reversed(target), strict=False))


def _broadcast_shape(left: Value, right: Value) -> list[Value]:
    result = []
    for a, b in zip_longest(*(reversed(_list(side, "broadcastShape", SLOW)) for side in (left, right)), fillvalue=1):
        if not (_same(a, b) or _same(a, 1) or _same(b, 1)):
            raise DialectError(f"shapes {_shown(left)} and {_shown(right)} do not broadcast")
        result.append(b if _same(a, 1) else a)
    return result[::-1]


def _matmul_shape(left: Value, right: Value) -> list[Value]:
    left, right = _list(left, "matmulShape"), _list(right, "matmulShape")
    if not left or not right or not _same(left[-1], right[-2 if len(right) > 1 else 0]):
        raise DialectError(f"shapes {_shown(left)} and {_shown(right)} do not fit a matrix product")
    return [*_broadcast_shape(left[:-2], right[:-2]), *left[-2:-1], *(right[-1:] if len(right) > 1 else ())]


def _axis_in_range(axis: Value, rank: int, function: str) -> int:
    index = _whole(axis)
    if index is None or not -rank <= index < rank:
        raise DialectError(f"{function}: axis {_shown(axis)} is out of range for rank {rank}")
    return index % rank


def _move_axis(shape: Value, source: Value, target: Value) -> list[Value]:
    moved = list(_list(shape, "moveAxis"))
    source, target = (_axis_in_range(axis, len(moved), "moveAxis") for axis in (source, target))
    moved.insert(target, moved.pop(source))
    return moved


def _permute_shape(shape: Value, perm: Value) -> list[Value]:
    rank = len(_list(shape, "permuteShape"))
    axes = [_axis_in_range(axis, rank, "permuteShape") for axis in _list(perm, "permuteShape", SLOW)]
    if len(axes) != rank or len(set(axes)) != rank:
        raise DialectError(f"{_shown(perm)} is not a permutation of {rank} axes")
    return [shape[axis] for axis in axes]


def _find_axis(axes: Value, axis: Value, rank: Value, function: str) -> int | None:
    wanted = _wrapped(axis, rank)
    wrapped = [_wrapped(candidate, rank) for candidate in _list(axes, function, SLOW)]
    return wrapped.index(wanted) if wanted is not None and wanted in wrapped else None


def _axis_value(values: Value, axes: Value, axis: Value, rank: Value, fallback: Value = None) -> Value:
    index = _find_axis(axes, axis, rank, "axisValue")
    return values[index] if index is not None and index < len(_list(values, "axisValue")) else fallback


def _is_unique_int_list(items: Value, low: Value, high: Value, modulus: Value = 0) -> bool:
    if not isinstance(items, LISTS):
        return False
    low, high, modulus = as_number(low), as_number(high), as_number(modulus)
    if not all(_whole(item) is not None and low <= item < high for item in _list(items, "isUniqueIntList", 3 * SLOW)):
        return False
    numbers = sorted(as_number(item) % modulus if modulus > 0 else item for item in items)
    return all(a != b for a, b in pairwise(numbers))


SHAPE_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "numel": lambda shape: _product(_list(shape, "numel", 4)),
    "dim": _dim,
    "outer": _product_around("outer", lambda shape, axis: shape[:axis]),
    "inner": _product_around("inner", lambda shape, axis: shape[axis + 1 :]),
    "rows": _product_around("rows", lambda shape, axis: [*shape[:axis], *shape[axis + 1 :]]),
    "prefix": lambda items, count: _list(items, "prefix")[: _count(count)],
    "suffix": lambda items, count: _list(items, "suffix")[_count(count) :],
    "fill": lambda value, count: [value] * _size(count, "fill"),
    "sameShape": _same_shape,
    "broadcastable": _broadcastable,
    "broadcastShape": _broadcast_shape,
    "matmulShape": _matmul_shape,
    "moveAxis": _move_axis,
    "permuteShape": _permute_shape,
    "reversedAxes": lambda rank: list(reversed(range(_size(rank, "reversedAxes")))),
    "hasAxis": lambda axes, axis, rank: _find_axis(axes, axis, rank, "hasAxis") is not None,
    "axisValue": _axis_value,
    "isUniqueIntList": _is_unique_int_list,
}
