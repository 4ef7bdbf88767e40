"""Tasks: GPU work that is compiled for one device, and lacks only the buffers to run on."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, NamedTuple

from hfkernels._gpu.memory import PADDED_BYTES, Buffer, Pool, native_of
from hfkernels._gpu.native import Driver, Handle, Usage, checked_lib, pointer_of
from hfkernels._gpu.pipelines import Pipeline, Pipelines
from hfkernels._gpu.queue import Command, Launch, Queue, clear_command, copy_command
from hfkernels._plan.limits import byte_size
from hfkernels._plan.values import Binding, Plan

_UNIFORM_ALIGNMENT = 256


class Site(NamedTuple):
    """Where a task's uniforms lie, and the bind groups that its commands may reuse or add to."""

    uniforms: Buffer | None
    offset: int
    groups: dict[tuple[object, ...], Handle]
    #: Whether to bind whole buffers where a shader cannot tell, so that one group serves tensors of many sizes.
    is_roomy: bool = False


class _Pass(NamedTuple):
    pipeline: Pipeline
    #: The slot of each binding. -1 is the uniform buffer.
    slots: tuple[int, ...]
    #: For each uniform, where it starts among the task's, and its size.
    uniforms: tuple[tuple[int, int], ...]
    #: The size of each binding that is a tensor.
    sizes: tuple[int, ...]
    grid: tuple[int, int, int]


class Task:
    """Copies, clears and dispatches on numbered buffers, called slots: those that the caller gives, then new ones."""

    def __init__(self) -> None:
        #: Size classes of the new slots. The first `returned` are results, and the rest are scratch memory.
        self.new_sizes: list[int] = []
        self.returned = 0
        self.written: set[int] = set()
        self.touched_bytes = 0
        #: Whether wgpu has accepted these commands before. Copies and clears need no trial.
        self.is_validated = True
        self.uniforms = b""
        self._copies: list[tuple[int, int, int]] = []
        self._clears: list[tuple[int, int]] = []

    @property
    def outline(self) -> object:
        """Tasks of equal outlines have the same commands at a roomy site."""
        return self._copies, self._clears

    def commands(self, buffers: Sequence[Buffer], site: Site | None = None) -> list[Command]:
        commands = [
            copy_command(native_of(buffers[source]), 0, native_of(buffers[target]), 0, size)
            for source, target, size in self._copies
        ]
        return commands + [clear_command(native_of(buffers[slot]), 0, size) for slot, size in self._clears]

    def copy(self, source: int, target: int, size: int) -> "Task":
        self.written.add(target)
        if size:
            self._copies.append((source, target, size))
        return self

    def clear(self, slot: int, size: int) -> "Task":
        self.written.add(slot)
        self._clears.append((slot, max(size, PADDED_BYTES)))
        return self


@lru_cache
def clearing(size: int) -> Task:
    return Task().clear(0, size)


@lru_cache
def copying(size: int) -> Task:
    return Task().copy(0, 1, size)


class PlanTask(Task):
    """A plan as a task. The caller gives its inputs, then the outputs in `given_outputs`, each in the plan's order."""

    def __init__(
        self, plan: Plan, given_outputs: Collection[str], driver: Driver, pipelines: Pipelines, pool: Pool, queue: Queue
    ) -> None:
        super().__init__()
        self.is_validated = False
        self._driver, self._pipelines, self._queue = driver, pipelines, queue
        self._own_uniforms: Buffer | None = None
        slots = self._assign_slots(plan, given_outputs, pool)
        offsets = self._join_uniforms(plan)
        self._fresh = [(name, start + at) for binding, start in offsets.items() for name, at in binding.fresh]
        self._passes = []
        for dispatch in plan.dispatches:
            used, uniforms, sizes = [], [], []
            for binding in dispatch.bindings:
                if binding.access == "uniform":
                    used.append(-1)
                    uniforms.append((offsets[binding], len(binding.uniform)))
                    continue
                used.append(slots[binding.resource])
                sizes.append(binding.size)
                if binding.access == "storage":
                    self.written.add(used[-1])
            self._passes.append(
                _Pass(pipelines.get(dispatch), tuple(used), tuple(uniforms), tuple(sizes), dispatch.grid)
            )
            self.touched_bytes += sum(sizes)

    @property
    def outline(self) -> object:
        passes = [each if each.pipeline.reads_lengths else (*each[:3], each.grid) for each in self._passes]
        return self._copies, self._clears, self._fresh, passes

    def commands(self, buffers: Sequence[Buffer], site: Site | None = None) -> list[Command]:
        site = site or Site(self._uploaded_uniforms(), 0, {})
        commands = super().commands(buffers) if self._copies or self._clears else []
        if self._fresh:
            commands.insert(0, partial(self._draw_fresh_fields, site))
        for pipeline, slots, uniforms, sizes, grid in self._passes:
            starts = [site.offset + start for start, _ in uniforms]
            bound = [buffers[slot] if slot >= 0 else site.uniforms for slot in slots]
            is_exact = pipeline.reads_lengths or not site.is_roomy
            # A uniform is bound at 0 and moved by each launch, as far as WebGPU allows that.
            moved = len(pipeline.dynamic)
            key = (pipeline.layout, is_exact and sizes, *[size for _, size in uniforms], *starts[moved:], *bound)
            if (group := site.groups.get(key)) is None:
                ranges = zip([0] * moved + starts[moved:], [size for _, size in uniforms], strict=True)
                group = site.groups[key] = self._bind(pipeline, slots, bound, ranges, sizes if is_exact else None)
            commands.append(Launch(pipeline.handle, group, starts[:moved], *grid))
        return commands

    def _bind(
        self,
        pipeline: Pipeline,
        slots: Sequence[int],
        buffers: Sequence[Any],
        uniforms: Iterator[tuple[int, int]],
        sizes: Sequence[int] | None,
    ) -> Handle:
        """Without `sizes`, each tensor's whole buffer is bound."""
        largest, exact = self._pipelines.largest_binding, iter(sizes or ())
        ranges = [
            (native_of(buffer), *(next(uniforms) if slot < 0 else (0, next(exact, min(buffer.size, largest) & ~3))))
            for slot, buffer in zip(slots, buffers, strict=True)
        ]
        return self._pipelines.bind_group(pipeline.layout, ranges)

    def _draw_fresh_fields(self, site: Site, encoder: Handle) -> None:
        """Commands are encoded anew for every run, replays included, so each run gets bits of its own."""
        words = {name: os.urandom(4) for name, _ in self._fresh}
        data = b"".join(words[name] for name, _ in self._fresh)
        bits = self._driver.device.create_buffer_with_data(data=data, usage=Usage.COPY_SRC)
        # A copy from the host takes microseconds, so fields that lie side by side share one.
        assert site.uniforms is not None
        start, uniforms = 0, pointer_of(site.uniforms.native)
        for shift, run in groupby(offset - 4 * at for at, (_, offset) in enumerate(self._fresh)):
            size = 4 * len(list(run))
            checked_lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder, pointer_of(bits), start, uniforms, site.offset + start + shift, size
            )
            start += size

    def _assign_slots(self, plan: Plan, given_outputs: Collection[str], pool: Pool) -> dict[str, int]:
        given = [*plan.inputs, *(name for name in plan.outputs if name in given_outputs)]
        slots = {name: slot for slot, name in enumerate(given)}
        results = {name: layout for name, layout in plan.outputs.items() if name not in given_outputs}
        copies = {name: layout for name, layout in plan.inputs.items() if name in plan.copied}
        self.returned = len(results)
        for slot, (name, layout) in enumerate({**results, **plan.intermediates, **copies}.items(), len(given)):
            size = byte_size(layout)
            self.new_sizes.append(pool.size_class(size))
            if name in copies:
                self.copy(slots[name], slot, size)
            elif name in plan.zeroed:
                self.clear(slot, size)
            slots[name] = slot
        return slots

    def _join_uniforms(self, plan: Plan) -> dict[Binding, int]:
        offsets: dict[Binding, int] = {}
        data = bytearray()
        for dispatch in plan.dispatches:
            for binding in dispatch.bindings:
                if binding.access == "uniform" and binding not in offsets:
                    offsets[binding] = len(data)
                    data += binding.uniform + bytes(-len(binding.uniform) % _UNIFORM_ALIGNMENT)
        self.uniforms = bytes(data)
        return offsets

    def _uploaded_uniforms(self) -> Buffer | None:
        """Made at the first use, since a task that runs only on a tape never needs it."""
        if self.uniforms and self._own_uniforms is None:
            native = self._driver.create_buffer("uniforms", len(self.uniforms), Usage.UNIFORM | Usage.COPY_DST)
            self._queue.write(native, self.uniforms, unused=True)
            self._own_uniforms = Buffer(native, len(self.uniforms))
        return self._own_uniforms
