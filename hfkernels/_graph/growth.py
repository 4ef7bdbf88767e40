"""Caches that grow by a few rows in each run: how much room they get, and when they stay where they are."""

from math import prod
from typing import NamedTuple

import numpy as np

from hfkernels._api.tensor import (
    DeviceLayout,
    Tensor,
    allocation_of,
    contents_of,
    device_layout_of,
    prefix_of,
    wrap_prefix,
)
from hfkernels._dtypes import Shape
from hfkernels._gpu.reserves import Prefix, Room, Rows, row_bytes
from hfkernels._graph.graph import Value
from hfkernels._plan.limits import byte_size

#: A short cache gets this many rows, as far as they fit in `_FIRST_BYTES`.
_FIRST_ROWS = 128
_FIRST_BYTES = 1 << 20


class Growth(NamedTuple):
    """A longer cache: it keeps `kept` rows of the shorter one, and kernels write those from there to `filled`."""

    where: DeviceLayout
    room: Room
    kept: Rows
    filled: Rows


def growth_to(where: DeviceLayout, axis: int, kept: Rows, filled: Rows, largest_binding: float) -> Growth | None:
    """None if such a cache cannot have spare room."""
    layout, length = where.layout, where.layout.shape[axis]
    if not byte_size(layout) or row_bytes(Room(layout, axis)) % 4:
        return None
    each_row = byte_size(layout) // length
    # 128, 192, 256, 384, ...: all moves together then copy about three times the final cache.
    step = 1 << max(0, length.bit_length() - 2)
    rows = max(-(-length // step) * step, min(_FIRST_ROWS, _FIRST_BYTES // each_row))
    rows = min(rows, int(largest_binding // each_row))
    if rows < length:
        return None
    room = Room(layout._replace(shape=(*layout.shape[:axis], rows, *layout.shape[axis + 1 :])), axis)
    return Growth(where, room, _shortest(kept), _shortest(filled))


def _shortest(rows: Rows) -> Rows:
    return rows[:1] if len(set(rows)) == 1 else rows


def grown(past: Tensor, growth: Growth) -> Prefix:
    """Memory for the longer cache: that of `past` if its next rows are free, else a copy. Hold the device's lock."""
    (_, device), room, kept, filled = growth
    prefix = prefix_of(past)
    if prefix and prefix.room == room and prefix.filled == kept and (longer := prefix.extended(filled)):
        return longer
    if not any(kept):
        return Prefix(device.zeros(room.layout), room, filled)
    if prefix and prefix.room.axis == room.axis:
        source, kept = (prefix.allocation, prefix.room), tuple(np.minimum(kept, prefix.filled).tolist())
    else:
        source = contents_of(past), Room(device_layout_of(past).layout, room.axis)
    return Prefix(device.copy_rows(*source, room.layout, kept), room, filled)


def reshaped_for_reading(value: Value, shape: Shape) -> Value:
    """A cache in a shape that leaves its rows as they are, for a kernel of the same step to read. Otherwise None."""
    if (prefix := prefix_of(value)) is None or len(prefix.filled) > 1:
        return None
    (layout, device), (room, axis) = device_layout_of(value), prefix.room
    outline = prod(layout.shape[:axis]), layout.shape[axis], prod(layout.shape[axis + 1 :])
    if outline != (prod(shape[:-2]), *shape[-2:]):
        return None
    whole = Room(room._replace(shape=(*shape[:-2], room.shape[axis], shape[-1])), len(shape) - 2)
    where = DeviceLayout(layout._replace(shape=shape), device)
    return wrap_prefix(Prefix(prefix.allocation, whole, prefix.filled), where)


def frozen(own: Tensor) -> Tensor:
    """The same tensor as a cache, which a model can pass through without a copy. Nothing else may hold its memory."""
    where = device_layout_of(own)
    room = Room(where.layout, 0)
    if where.device.is_tracing or not own.shape or row_bytes(room) % 4:
        return own
    return wrap_prefix(Prefix(allocation_of(own), room, own.shape[:1]), where)
