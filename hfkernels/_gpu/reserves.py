"""Memory with spare room along one axis, so that a tensor can grow without being copied.

Rows that a tensor holds are never written again. A longer tensor shares them and adds rows of its own, so every
tensor keeps its value for as long as it lives.
"""

import struct
import weakref
from itertools import groupby
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from hfkernels._dtypes import STORED_BYTES, Layout
from hfkernels._plan.limits import MAX_GRID, byte_size
from hfkernels._plan.values import Binding, Dispatch, Plan

if TYPE_CHECKING:
    from hfkernels._gpu.memory import Allocation

#: A count of rows: one for the whole tensor, or one for each entry of its first axis.
Rows = tuple[int, ...]

_WORKGROUP = 256
_COPY_ROWS = f"""struct Sizes {{ first: u32, words: u32, source_line: u32, result_line: u32, kept: u32 }};
@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> result: array<u32>;
@group(0) @binding(2) var<uniform> sizes: Sizes;
@compute @workgroup_size({_WORKGROUP})
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {{
  let own = id.x + id.y * grid.x * {_WORKGROUP}u;
  if (own >= sizes.words) {{ return; }}
  let w = sizes.first + own;
  let within = w % sizes.result_line;
  var word = 0u;
  if (within < sizes.kept) {{ word = source[w / sizes.result_line * sizes.source_line + within]; }}
  result[w] = word;
}}
"""


class Room(NamedTuple):
    """The layout of the whole memory, spare rows included, and the axis along which the rows lie."""

    layout: Layout
    axis: int


class Prefix:
    """The rows of a reserve that one tensor holds. If the tensor has more than `filled`, the others are zeros."""

    __slots__ = ("__weakref__", "_claims", "allocation", "filled", "room")

    def __init__(
        self, allocation: "Allocation", room: Room, filled: Rows, claims: "list[weakref.ref[Prefix]] | None" = None
    ) -> None:
        self.allocation, self.room, self.filled = allocation, room, filled
        #: The prefixes of this memory, from the shortest to the longest. Some may be gone.
        self._claims = [] if claims is None else claims
        self._claims.append(weakref.ref(self))

    def extended(self, filled: Rows) -> "Prefix | None":
        """Claim the next rows, unless a tensor that is still alive has them. The caller holds the device's lock."""
        claims = self._claims
        while (longest := claims[-1]()) is None:
            claims.pop()
        if longest.filled != self.filled:
            return None
        # A loop drops its older tensors. Without this, the list would grow with each of its steps.
        while len(claims) > 1 and claims[-2]() is None:
            del claims[-2]
        return Prefix(self.allocation, self.room, filled, claims)

    def is_whole(self, layout: Layout) -> bool:
        """Whether a tensor of this layout lies in the memory as any other would."""
        return layout == self.room.layout and self.filled == (layout.shape[self.room.axis],)


def row_bytes(room: Room) -> int:
    return prod(room.layout.shape[room.axis + 1 :]) * STORED_BYTES[room.layout.stored]


def rows_plan(source: Room, result: Layout, kept: Rows) -> Plan:
    """A plan that copies the first `kept` rows into a layout with another number of rows, and zeros the rest."""
    row = row_bytes(source) // 4
    lines = source.layout.shape[source.axis] * row, result.shape[source.axis] * row
    buffers = (
        Binding("read-only-storage", "source", max(4, byte_size(source.layout))),
        Binding("storage", "result", byte_size(result)),
    )
    dispatches, first = [], 0
    for rows, entries in groupby(kept) if byte_size(result) else ():
        words = byte_size(result) // 4 // len(kept) * len(list(entries))
        groups = -(-words // _WORKGROUP)
        sizes = Binding("uniform", uniform=struct.pack("<5I12x", first, words, *lines, rows * row))
        grid = min(groups, MAX_GRID), -(-groups // MAX_GRID), 1
        dispatches.append(Dispatch("copy", "copy of rows", _COPY_ROWS, (*buffers, sizes), grid))
        first += words
    return Plan("copy", {"source": source.layout}, {"result": result}, {}, frozenset(), frozenset(), tuple(dispatches))
