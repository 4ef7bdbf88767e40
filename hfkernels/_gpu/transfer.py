"""Moving arrays to and from the GPU, in chunks through reused staging buffers.

The host fills or empties one chunk while the GPU copies another, and casts to or from the stored element as it does.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hfkernels._errors import DeviceError
from hfkernels._gpu.native import Driver, Handle, Usage, checked_lib, ffi, lib, pointer_of
from hfkernels._gpu.queue import SMALL_WRITE_BYTES, Queue, Signal, copy_command
from hfkernels._parallel import map_slices

_CHUNK_BYTES = 32 << 20
_CHUNKS_IN_FLIGHT = 2
#: Up to this size, wgpu's own upload is quicker than a submit of ours.
_DIRECT_UPLOAD_BYTES = 2 << 20


class _Chunk(NamedTuple):
    #: Its elements in the array, in row-major order.
    first: int
    elements: int
    #: Its bytes on the GPU.
    offset: int
    size: int


class _Staging:
    """A buffer that the host can map."""

    def __init__(self, driver: Driver, queue: Queue, size: int, *, for_reading: bool) -> None:
        usage = Usage.MAP_READ | Usage.COPY_DST if for_reading else Usage.MAP_WRITE | Usage.COPY_SRC
        self.buffer = driver.create_buffer("staging", size, usage)
        self._errors = driver.errors
        self.size = size
        self._queue = queue
        self._mode = lib.WGPUMapMode_Read if for_reading else lib.WGPUMapMode_Write

    def request_map(self, size: int) -> None:
        self._granted = Signal("WGPUBufferMapCallback")
        with self._errors("map a staging buffer"):
            checked_lib.wgpuBufferMapAsync(pointer_of(self.buffer), self._mode, 0, size, self._granted.info)

    def exchange(self, array: NDArray[Any], chunk: _Chunk, stored: np.dtype[Any]) -> None:
        """Wait for the mapping, copy one chunk between `array` and the buffer, and unmap it."""
        if self._queue.wait_for(self._granted) != lib.WGPUMapAsyncStatus_Success:
            raise DeviceError("cannot map a staging buffer: the device was lost or is out of memory")
        pointer = lib.wgpuBufferGetMappedRange(pointer_of(self.buffer), 0, chunk.size)
        mapped = np.frombuffer(ffi.buffer(pointer, chunk.size), stored)

        # After a Ctrl-C, other threads may still be copying. This closure holds `self`, which keeps the memory mapped.
        def copy(part: slice) -> None:
            if self._mode == lib.WGPUMapMode_Read:
                np.copyto(array[chunk.first :][part], mapped[part], casting="unsafe")
            else:
                copy_stretch(mapped[part], array, chunk.first + part.start)

        map_slices(copy, chunk.elements, stored.itemsize)
        if self._mode == lib.WGPUMapMode_Write:
            mapped[chunk.elements :] = 0
        with self._errors("unmap a staging buffer"):
            checked_lib.wgpuBufferUnmap(pointer_of(self.buffer))


class Transfers:
    """A device's uploads and downloads. Its callers hold the device's lock."""

    def __init__(self, driver: Driver, queue: Queue) -> None:
        self._driver = driver
        self._queue = queue
        self._rings: dict[bool, list[_Staging]] = {False: [], True: []}
        # wgpu takes upload memory in blocks of 64 MiB, and frees a spare block once it is empty. If our two chunks
        # filled one exactly, each small upload would allocate and free another, at 3 ms on NVIDIA. This leaves room.
        self._spacer = _Staging(driver, queue, 4, for_reading=False)

    def upload(
        self, array: NDArray[Any], stored: np.dtype[Any], target: Handle, least: int, *, unused: bool = False
    ) -> None:
        """Write the array, then zeros up to `least` bytes. `unused` says that no queued command uses the target."""
        size = max(least, _padded(array.size * stored.itemsize))
        if not size:
            return
        if size <= SMALL_WRITE_BYTES:
            self._queue.write(target, array.astype(stored, copy=False).tobytes().ljust(size, b"\0"), unused=unused)
            return
        if size <= _DIRECT_UPLOAD_BYTES:
            if array.dtype != stored or array.nbytes != size or not array.flags.c_contiguous:
                padded = np.zeros(size // stored.itemsize, stored)
                copy_stretch(padded[: array.size], array, 0)
                array = padded
            self._queue.write(target, array.reshape(-1).data.cast("B"))
            return
        with self._ring(size, _CHUNKS_IN_FLIGHT, for_reading=False) as ring:
            for chunk in _chunks(array, stored):
                staging = ring[0]
                staging.request_map(chunk.size)
                staging.exchange(array, chunk, stored)
                self._queue.add([copy_command(staging.buffer, 0, target, chunk.offset, chunk.size)])
                self._queue.flush()
                ring.append(ring.pop(0))

    def download(self, source: Handle, stored: np.dtype[Any], array: NDArray[Any]) -> None:
        """Fill a flat array."""
        chunks = list(_chunks(array, stored))
        depth = min(len(chunks), _CHUNKS_IN_FLIGHT)
        with self._ring(_padded(array.size * stored.itemsize), depth, for_reading=True) as ring:
            for position in range(-depth, len(chunks)):
                staging = ring[position % depth]
                if position >= 0:
                    staging.exchange(array, chunks[position], stored)
                if position + depth < len(chunks):
                    _, _, offset, size = chunks[position + depth]
                    self._queue.add([copy_command(source, offset, staging.buffer, 0, size)])
                    self._queue.flush()
                    staging.request_map(size)

    @contextmanager
    def _ring(self, size: int, depth: int, *, for_reading: bool) -> Iterator[list[_Staging]]:
        """Lend staging buffers. An interrupted transfer drops them: one may still be mapped, and wgpu would abort."""
        size = min(_CHUNK_BYTES, 1 << size.bit_length())
        ring = [staging for staging in self._rings[for_reading] if staging.size >= size]
        self._rings[for_reading] = []
        while len(ring) < depth:
            ring.append(_Staging(self._driver, self._queue, size, for_reading=for_reading))
        yield ring
        self._rings[for_reading] = ring


def _padded(size: int) -> int:
    return (size + 3) & ~3


def _chunks(array: NDArray[Any], stored: np.dtype[Any]) -> Iterator[_Chunk]:
    step = _CHUNK_BYTES // stored.itemsize
    for first in range(0, array.size, step):
        elements = min(step, array.size - first)
        yield _Chunk(first, elements, first * stored.itemsize, _padded(elements * stored.itemsize))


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
