"""GPU buffers, and the pool that reuses them.

Buffers are never destroyed, only dropped: wgpu aborts the process when queued work names a destroyed one.
A released buffer can be taken again at once, because all work on it goes through one ordered queue.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection

from hfkernels._errors import DeviceError, InputError
from hfkernels._gpu.native import Driver, Handle, Usage

TENSOR_USAGE = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST
_SMALLEST = 256
#: A binding is padded to one array element, so a shader may see this many bytes of a tensor that has fewer.
PADDED_BYTES = 64
#: A new buffer makes the pool drop idle ones of as many bytes, but never below this much idle memory.
_IDLE_SLACK = 32 << 20
#: After a wait, the pool keeps idle buffers of the sizes last used, plus up to this much of other sizes.
_IDLE_LIMIT = 1 << 30
#: Idle buffers of a size that nobody took during so many waits are dropped, down to the slack.
_WAITS_PER_SWEEP = 32
#: wgpu packs buffers into blocks of up to this size. A larger buffer gets its own block, so we round its size up less.
_LARGEST_BLOCK = 256 << 20


class Buffer:
    """A wgpu buffer. Inside a trace it may be a stand-in, which has no memory and whose `native` is None."""

    __slots__ = ("native", "shared", "size")

    def __init__(self, native: Handle, size: int, *, shared: bool = False) -> None:
        self.native = native
        self.size = size
        #: Other wgpu code holds it too, so it may be destroyed at any time and is never reused.
        self.shared = shared


def native_of(buffer: Buffer) -> Handle:
    if buffer.native is None:
        raise InputError("this tensor only stands for one inside record(); return it from the function to use it")
    return buffer.native


class Allocation:
    """A buffer on loan from the pool. It goes back when the last tensor or recording that holds this is dropped."""

    __slots__ = ("__weakref__", "_idle", "buffer")

    def __init__(self, buffer: Buffer, idle: list[Buffer]) -> None:
        self.buffer = buffer
        self._idle = idle

    def __del__(self) -> None:
        # This runs on any thread at any moment, so it takes no lock: one append is atomic.
        if not self.buffer.shared:
            self._idle.append(self.buffer)


class Pool(ABC):
    """Hands out buffers by size class."""

    def __init__(self, largest: int) -> None:
        self.largest = largest
        self._idle: defaultdict[int, list[Buffer]] = defaultdict(list)
        #: The size classes that were asked for since the last wait.
        self._taken: set[int] = set()

    def size_class(self, size: int) -> int:
        """Round up by at most an eighth, so that shapes which vary still share buffers."""
        if size > self.largest:
            raise DeviceError(f"a tensor of {size:,} bytes is past this device's maxBufferSize of {self.largest:,}")
        if size < PADDED_BYTES:
            # Shaders can read a tiny tensor's padding. Pool each size apart, so that no larger one leaves data there.
            return _SMALLEST + 4 + size
        step = max(_SMALLEST, 1 << max(0, size.bit_length() - (4 if size <= _LARGEST_BLOCK else 6)))
        return min(max(_SMALLEST, -(-size // step) * step), self.largest & ~3)

    def take(self, size_class: int) -> Allocation:
        self._taken.add(size_class)
        idle = self._idle[size_class]
        return Allocation(idle.pop() if idle else self._create(size_class), idle)

    @abstractmethod
    def _create(self, size: int) -> Buffer: ...


class DevicePool(Pool):
    """The pool of real buffers. Creating one drops idle ones, so that memory follows what is in use."""

    def __init__(self, driver: Driver, largest: int, on_drop: Callable[[set[Buffer]], None]) -> None:
        super().__init__(largest)
        self._driver = driver
        self._on_drop = on_drop
        # If only a reference cycle held a buffer, the garbage collector would release it in wgpu while also
        # returning it to the pool. This second reference prevents that.
        self._owned: set[Buffer] = set()
        self._taken_before: set[int] = set()
        self._dropped_sizes: set[int] = set()
        self._taken_since_sweep: set[int] = set()
        self._waits = 0
        #: For `take_unused`, by size class: the buffers that no queued command uses, and those that one still may.
        self._unused: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._cooling: defaultdict[int, list[Buffer]] = defaultdict(list)

    def take_unused(self, size_class: int) -> Allocation:
        """A small buffer that no queued command uses, so that it can be written without a submit."""
        unused = self._unused[size_class]
        return Allocation(unused.pop() if unused else self._allocate(size_class), self._cooling[size_class])

    def note_drained(self) -> None:
        for size, cooling in self._cooling.items():
            while cooling:
                self._unused[size].append(cooling.pop())

    def disown(self, buffer: Buffer) -> None:
        """Take a buffer out of the pool for good. It is released when nothing refers to it any more."""
        buffer.shared = True
        self._owned.discard(buffer)

    @property
    def total_bytes(self) -> int:
        return sum(buffer.size for buffer in self._owned)

    @property
    def idle_bytes(self) -> int:
        return sum(size * len(idle) for size, idle in self._idle.items())

    def trim(self, keep: int = _IDLE_LIMIT, sparing: Collection[int] = ()) -> None:
        """Drop idle buffers, largest first, until at most `keep` bytes are idle. Sizes in `sparing` do not count."""
        sizes = sorted((size for size in self._idle if size not in sparing), reverse=True)
        excess = sum(size * len(self._idle[size]) for size in sizes) - keep
        dropped = set()
        for size in sizes if excess > 0 else ():
            idle = self._idle[size]
            while idle and excess > 0:
                dropped.add(idle.pop(0))
                excess -= size
        if dropped:
            self._owned -= dropped
            self._dropped_sizes.update(buffer.size for buffer in dropped)
            self._on_drop(dropped)

    def trim_after_wait(self) -> None:
        """Trim all but the sizes in use. Otherwise a loop that waits on a huge tensor would allocate it each time."""
        self._taken, self._taken_before = set(), self._taken or self._taken_before
        self.trim(sparing=self._taken_before)
        self._taken_since_sweep |= self._taken_before
        self._waits += 1
        if self._waits % _WAITS_PER_SWEEP == 0:
            # Such as the caches that a text has outgrown. A size that came back after a drop will come back again.
            self.trim(_IDLE_SLACK, sparing=self._taken_since_sweep | self._dropped_sizes)
            self._taken_since_sweep = set()

    def _create(self, size: int) -> Buffer:
        # A loop may alternate between buffer sizes. If a size is asked for again after we dropped it, allow more idle
        # memory, so that the sizes stop evicting each other.
        self.trim(
            max(_IDLE_LIMIT, 2 * size) if size in self._dropped_sizes else max(_IDLE_SLACK, self.idle_bytes - size)
        )
        try:
            return self._allocate(size)
        except DeviceError:
            self.trim(0)
            return self._allocate(size)

    def _allocate(self, size: int) -> Buffer:
        buffer = Buffer(self._driver.create_buffer("tensor", size, TENSOR_USAGE), size)
        self._owned.add(buffer)
        return buffer
