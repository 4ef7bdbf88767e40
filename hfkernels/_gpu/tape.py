"""A fixed order of work on buffers that stay bound, whose sizes, uniforms and grids may change between runs.

Each piece of work may run at many places, as a layer's does. Changing it costs time for those places alone, and none
for them if only its uniforms changed.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hfkernels._dtypes import Layout
from hfkernels._gpu.memory import PADDED_BYTES, Allocation, Buffer, Pool, native_of
from hfkernels._gpu.native import Driver, Handle, Usage
from hfkernels._gpu.queue import Command, Queue
from hfkernels._gpu.task import Site
from hfkernels._gpu.trace import Trace
from hfkernels._gpu.transfer import Transfers

#: No buffer of a tape is smaller, so that short lists can grow without being bound again.
_LEAST_BYTES = 4096


class Work:
    """A trace whose buffers go by numbers: the caller's ports, then uploads, scratch memory and captured buffers."""

    def __init__(self, trace: Trace, buffers: Sequence[Buffer], used: Sequence[int]) -> None:
        """Of the caller's `buffers`, those at the positions `used` are its ports."""
        ports = [buffers[at] for at in used]
        uploads = trace.uploads or {}
        scratch = sorted(trace.stand_ins.difference(buffers, uploads), key=lambda buffer: -buffer.size)
        own = [*ports, *uploads, *scratch]
        numbers = {buffer: number for number, buffer in enumerate([*own, *trace.captured])}
        self.tasks = [(task, [numbers[buffer] for buffer in bound]) for task, bound in trace.tasks]
        self.sizes = [buffer.size for buffer in own]
        self.uploads: list[tuple[NDArray[Any], Layout]] = list(uploads.values())
        self.scratch = len(scratch)
        self.captured = list(trace.captured.values())
        self.uniforms = b"".join([task.uniforms for task, _ in self.tasks])
        #: Work of the same outline has the same commands.
        self.outline = [(task.outline, bound) for task, bound in self.tasks], len(uploads), self.scratch, self.captured
        self.touched_bytes = sum(task.touched_bytes for task, _ in self.tasks)


class Entry(NamedTuple):
    """One place on a tape: the number of the work that runs there, and the cell that holds each of its ports."""

    work: int
    cells: Sequence[Hashable]


class Tape:
    """The cells 0 to `given - 1` are the caller's on each run, and `fixed` ones always. The tape owns the others.

    Its callers hold the device's lock.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        given: int,
        fixed: Mapping[Hashable, Allocation],
        parts: tuple[Driver, Pool, Queue, Transfers],
    ) -> None:
        self._entries, self._given_count, self._fixed = entries, given, fixed
        self._driver, self._pool, self._queue, self._transfers = parts
        self._places: defaultdict[int, list[int]] = defaultdict(list)
        self._readers: defaultdict[Hashable, set[int]] = defaultdict(set)
        #: For each piece of work, the cells that the tape owns, and the port whose size each must hold.
        self._owned: defaultdict[int, set[tuple[Hashable, int]]] = defaultdict(set)
        for place, (work, cells) in enumerate(entries):
            self._places[work].append(place)
            for port, cell in enumerate(cells):
                self._readers[cell].add(place)
                if cell not in fixed and cell not in range(given):
                    self._owned[work].add((cell, port))
        self.release()

    def release(self) -> None:
        """Let go of all memory, until the next run."""
        self._works: dict[int, Work] = {}
        self._loaded: object = None
        self._given: list[Buffer | None] = [None] * self._given_count
        self._memory: dict[Hashable, Allocation] = dict(self._fixed)
        #: The most bytes that each owned cell had to hold since the last `trim`.
        self._peaks: dict[Hashable, int] = {}
        self._uniforms: Buffer | None = None
        self._offsets: dict[int, int] = {}
        self._groups: dict[tuple[object, ...], Handle] = {}
        self._commands: list[list[Command]] = [[] for _ in self._entries]
        self._stale = set(range(len(self._entries)))
        self._all: list[Command] = []
        self.touched_bytes = 0
        #: Whether wgpu has accepted all its bind groups.
        self.is_validated = False

    def commands(self, works: Mapping[int, Work], given: list[Buffer]) -> list[Command]:
        """The commands of one run, which must be queued before the next call. `works` must never be changed."""
        try:
            if works is not self._loaded:
                self._load(works)
            if given != self._given:
                for cell, buffer in enumerate(given):
                    if buffer is not self._given[cell]:
                        self._stale.update(self._readers[cell])
                self._given = list(given)
            if self._stale:
                self._bind()
        except BaseException:
            self.release()
            raise
        return self._all

    def trim(self) -> None:
        """Give back each buffer of which no run since the last call needed half."""
        for cell in [cell for cell in self._memory if cell not in self._fixed]:
            if 2 * self._peaks.get(cell, 0) < self._memory[cell].buffer.size:
                # In this order, a Ctrl-C leaves no command on a buffer that went back to the pool.
                self._works, self._loaded = {}, None
                del self._memory[cell]
        self._peaks = {}
        self._make_room(self._works)

    def forget(self, buffers: set[Buffer]) -> None:
        """Drop what keeps these buffers alive."""
        self._groups = {key: group for key, group in self._groups.items() if buffers.isdisjoint(key)}
        for cell, buffer in enumerate(self._given):
            if buffer in buffers:
                self._given[cell] = None
                self._stale.update(self._readers[cell])
        if self._stale:
            self._all = []
            for place in self._stale:
                self._commands[place] = []

    def _load(self, works: Mapping[int, Work]) -> None:
        has_new_uniforms, loaded = False, self._works.get
        changed = [(number, work, earlier) for number, work in works.items() if work is not (earlier := loaded(number))]
        self._make_room(
            {
                number: work
                for number, work, earlier in changed
                if earlier is None or work.sizes != earlier.sizes or work.scratch != earlier.scratch
            }
        )
        for number, work, earlier in changed:
            if earlier is None or work.outline != earlier.outline:
                self._stale.update(self._places[number])
            for at, (array, layout) in enumerate(work.uploads):
                if earlier is None or at >= len(earlier.uploads) or array is not earlier.uploads[at][0]:
                    target = native_of(self._memory["upload", number, at].buffer)
                    self._transfers.upload(array, np.dtype(layout.stored), target, PADDED_BYTES)
            has_new_uniforms |= earlier is None or work.uniforms != earlier.uniforms
        self._works, self._loaded = dict(works), works
        self.touched_bytes = sum(work.touched_bytes * len(self._places[number]) for number, work in works.items())
        if has_new_uniforms:
            self._write_uniforms()

    def _own_cells(self, number: int, work: Work) -> Iterator[Hashable]:
        """Scratch memory lives only while its work runs, so all work shares it."""
        yield from (("upload", number, at) for at in range(len(work.uploads)))
        yield from (("scratch", at) for at in range(work.scratch))

    def _make_room(self, works: Mapping[int, Work]) -> None:
        """Each cell gets a buffer only once its largest tenant is known, since an outgrown one would lie idle."""
        needed: dict[Hashable, int] = {}
        for number, work in works.items():
            first = len(work.sizes) - len(work.uploads) - work.scratch
            own = [(cell, at) for at, cell in enumerate(self._own_cells(number, work), first)]
            for cell, _ in own:
                self._readers[cell].update(self._places[number])
            for cell, at in chain(self._owned[number], own):
                needed[cell] = max(work.sizes[at], needed.get(cell, _LEAST_BYTES))
        for cell, size in needed.items():
            held = self._memory.get(cell)
            self._peaks[cell] = max(size, self._peaks.get(cell, 0))
            if held is None or held.buffer.size < size:
                if held is not None:
                    # What has grown will most likely grow again, and each new buffer must be bound.
                    size = max(size, min(held.buffer.size * 3 // 2, self._pool.largest))
                    del held, self._memory[cell]
                self._memory[cell] = self._pool.take(self._pool.size_class(size))
                self._stale.update(self._readers[cell])

    def _write_uniforms(self) -> None:
        data = bytearray()
        for number, work in self._works.items():
            if self._offsets.get(number) != len(data):
                self._offsets[number] = len(data)
                self._stale.update(self._places[number])
            data += work.uniforms
        if data and (self._uniforms is None or self._uniforms.size < len(data)):
            size = len(data) * 3 // 2
            self._uniforms = Buffer(self._driver.create_buffer("uniforms", size, Usage.UNIFORM | Usage.COPY_DST), size)
            self._stale.update(range(len(self._entries)))
        if data and self._uniforms:
            self._queue.write(self._uniforms.native, memoryview(data))

    def _bind(self) -> None:
        # Those in use stay alive in their commands.
        if len(self._groups) > 4 * len(self._all) + 256:
            self._groups = {}
        known, memory, given = len(self._groups), self._memory, self._given
        for place in self._stale:
            number, cells = self._entries[place]
            work, offset, commands = self._works[number], self._offsets[number], []
            buffers: list[Any] = [
                memory[cell].buffer if cell in memory else given[cell]  # type: ignore[call-overload]
                for cell in chain(cells, self._own_cells(number, work))
            ]
            buffers += [each.buffer for each in work.captured]
            for task, used in work.tasks:
                site = Site(self._uniforms, offset, self._groups, is_roomy=True)
                commands += task.commands([buffers[at] for at in used], site)
                offset += len(task.uniforms)
            self._commands[place] = commands
        self._stale = set()
        self._all = list(chain.from_iterable(self._commands))
        self.is_validated &= len(self._groups) == known
