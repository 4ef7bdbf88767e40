"""What a node's computation may ask of the run that it is part of: kernel calls, uploads and read-backs."""

import threading
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakSet

import numpy as np

from hfkernels._api.arrays import Array, as_carrier, dtype_name, host_type
from hfkernels._api.indices import check_indices
from hfkernels._api.operators import Arguments, Operator
from hfkernels._api.recording import untraced
from hfkernels._api.tensor import (
    DeviceLayout,
    Tensor,
    allocation_of,
    converted,
    device_layout_of,
    prefix_of,
    tensor,
    wrap,
    wrap_prefix,
)
from hfkernels._dtypes import STORED, Layout, Shape
from hfkernels._errors import InputError
from hfkernels._gpu import open_device
from hfkernels._gpu.reserves import Prefix, Rows
from hfkernels._graph.graph import Value, leaves
from hfkernels._graph.growth import Growth, grown, growth_to
from hfkernels._graph.journal import Journal
from hfkernels._plan.limits import byte_size, device_limit
from hfkernels._plan.onnx_inference import MAX_VALUE_ELEMENTS
from hfkernels._plan.values import IndexRange

if TYPE_CHECKING:
    from hfkernels._gpu.memory import Allocation
    from hfkernels._gpu.trace import Trace

PACKED_DTYPES = ("int8", "uint8")


class IndexCheck(NamedTuple):
    """The range that one operand of a traced step must be in, once it is reshaped to `shape`."""

    operand: int
    shape: Shape
    rule: IndexRange


class Store:
    """What all runs of a graph share: its constants, and their copies on the GPU."""

    def __init__(self, device: object) -> None:
        self.device, self._device_name = open_device(device), device
        self.largest_binding = device_limit(self.device.capabilities, "maxStorageBufferBindingSize")
        self.constants: dict[str, Value] = {}
        #: The resident copy of each constant that is also kept as an array, by the array's `id`.
        self.copies: dict[int, Tensor] = {}
        #: Memory that outlives a run, and so must never be handed to the caller.
        self.kept: WeakSet[Allocation] = WeakSet()
        self._parts: dict[tuple[int, int], tuple[Array, list[Tensor]]] = {}
        self._lock = threading.Lock()

    def keep(self, value: Value) -> Value:
        self.kept.update(allocation_of(each) for each in leaves(value) if isinstance(each, Tensor))
        return value

    def upload(self, array: Array, is_packed: bool = False) -> Tensor:
        """With `is_packed`, 8-bit values lie four to a word. Shaders are rewritten to read them so."""
        layout = layout_of(array, is_packed)
        return wrap(self.device.upload(as_carrier(array), layout), DeviceLayout(layout, self.device))

    def upload_weight(self, array: Array, is_packed: bool) -> Tensor:
        weight = self.upload(array, is_packed)
        self.keep(weight)
        return weight

    def resident(self, value: Tensor | Array) -> Tensor:
        return value if isinstance(value, Tensor) else self.upload(value)

    def type_of(self, array: Array) -> DeviceLayout:
        return DeviceLayout(layout_of(array), self.device)

    def copy(self, source: Tensor | Array) -> Tensor:
        return tensor(source, device=self._device_name)

    def is_oversized(self, value: Value, is_packed: bool = False) -> bool:
        """Whether it is an array that no kernel could bind."""
        is_array = isinstance(value, np.ndarray) and host_type(value).dtype in STORED
        return is_array and byte_size(layout_of(value, is_packed)) > self.largest_binding

    def parts(self, weight: Array, axis: int) -> list[Tensor]:
        """An oversized weight, cut along `axis` into as few tensors as fit. They are uploaded once."""
        with self._lock, untraced():
            if (id(weight), axis) not in self._parts:
                extent = weight.shape[axis]
                most = max(1, self.largest_binding * extent // byte_size(layout_of(weight)))
                # Kernels are fastest on extents that are multiples of 4.
                step = most - most % 4 or most
                pieces = np.split(weight, range(step, extent, step), axis)
                self._parts[id(weight), axis] = weight, [self.upload_weight(piece, True) for piece in pieces]
            return self._parts[id(weight), axis][1]


def layout_of(array: Array, is_packed: bool = False) -> Layout:
    shape, dtype = host_type(array)
    return Layout(shape, dtype, "uint8" if is_packed and dtype in PACKED_DTYPES else STORED[dtype_name(dtype)])


class Context:
    """One run, or one step of it while that is being traced."""

    def __init__(
        self,
        store: Store,
        operands: Mapping["Allocation", int] | None = None,
        journal: Journal | None = None,
        trace: "Trace | None" = None,
    ) -> None:
        self.store, self.journal, self._trace = store, journal, trace
        #: Whether steps run as they come. If not, each stretch of them goes on a tape.
        self.is_direct = operands is not None
        #: The checks that each run must make.
        self.checks: list[IndexCheck] = []
        #: For the memory of each cache that the traced step extends, the operand that holds its past, and how.
        self.growths: dict[Allocation, tuple[int, Growth]] = {}
        #: The position of each operand of the traced step.
        self._operands = operands or {}
        #: For a tensor that holds another's integers in a new dtype, that other one.
        self._origins: dict[Allocation, Tensor | Array] = {}
        self._uploaded: dict[int, tuple[Array, Tensor]] = {}

    def resident(self, value: Tensor | Array) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if (copy := self.store.copies.get(id(value))) is not None:
            return copy
        if value.size <= MAX_VALUE_ELEMENTS or self._trace:
            # Not worth keeping: a loop makes new ones in every round, and a trace gets only a stand-in.
            return self.store.upload(value)
        if id(value) not in self._uploaded:
            self._uploaded[id(value)] = value, self.store.upload(value)
        return self._uploaded[id(value)][1]

    def on_host(self, value: Value) -> Value:
        """The contents of a value that does not vary. They exist even while a step is being traced."""
        if not isinstance(value, Tensor):
            return value
        with untraced():
            return value.numpy()

    def call(self, operator: Operator, arguments: Arguments[Tensor | Array]) -> dict[str, Tensor]:
        """Call a kernel. Its outputs are resident, and its indices are checked wherever the host can know them.

        Only a tensor from `grow` may be given as an output.
        """
        given = arguments.inputs
        if any(map(self.store.is_oversized, given.values())):
            raise InputError(f"an input is larger than one binding ({self.store.largest_binding:,} bytes)")
        # A short list may decide an output's shape, so the planner must be able to read it.
        inputs = {port: value if is_short_list(value) else self.resident(value) for port, value in given.items()}
        for port in inputs.keys() & operator.contract.manifest.outputs.keys():
            # The kernel updates this port in place, and other nodes may still read the value.
            inputs[port] = self.store.copy(self.resident(inputs[port]))
        prepared = operator.prepare(arguments._replace(inputs=inputs))
        for port, rule in prepared.index_ranges.items():
            if port in given:
                self._check(given[port], rule)
        run = partial(prepared.run, inputs, arguments.outputs, check_indices=False, resident=True)
        if self.journal:
            self.journal.add_call(operator.contract.op_id, prepared, run)
        return run()

    def grow(self, past: Value, axis: int, length: int, kept: Rows, filled: Rows) -> tuple[Tensor, Tensor] | None:
        """A cache of `length` rows along `axis` that starts with `kept` rows of `past`, which is an input of a graph.

        It comes as all its memory, in which the caller must write the rows from `kept` to `filled` and no others, and
        as the tensor to pass on. None means that the caller must make an ordinary tensor.
        """
        past, device = self.resident(past), self.store.device
        layout = device_layout_of(past).layout
        where = DeviceLayout(layout._replace(shape=(*past.shape[:axis], length, *past.shape[axis + 1 :])), device)
        if (growth := growth_to(where, axis, kept, filled, self.store.largest_binding)) is None:
            return None
        if not device.is_tracing:
            with device.lock:
                prefix = grown(past, growth)
        elif self._trace and not prefix_of(past) and allocation_of(past) in self._operands:
            prefix = Prefix(self._trace.take_apart(growth.room.layout), growth.room, growth.filled)
            self.growths[prefix.allocation] = self._operands[allocation_of(past)], growth
        else:
            return None
        return wrap(prefix.allocation, DeviceLayout(growth.room.layout, device)), wrap_prefix(prefix, where)

    def with_room(self, value: Value, axis: int) -> Tensor | None:
        """All the memory of a cache from `grow`, to read it without a copy. Rows past its own may hold anything."""
        prefix = prefix_of(value)
        if prefix is None or prefix.room.axis != axis or prefix.filled != (value.shape[axis],):
            return None
        return wrap(prefix.allocation, DeviceLayout(prefix.room.layout, self.store.device))

    def narrowed(self, value: Tensor | Array, port: str) -> Tensor:
        """An int64 tensor as int32. A value that does not fit is an error, wherever the host can know it."""
        limits = np.iinfo(np.int32)
        self._check(value, IndexRange(port, (limits.min,), (limits.max,), (None,)))
        return converted(self.resident(value), Layout(value.shape, "int32", "int32"))

    def check_through(self, result: Tensor, source: Tensor | Array) -> None:
        """`result` is `source` in another integer dtype, so as indices it can be checked wherever `source` can."""
        if not isinstance(source, Tensor) or allocation_of(source) in self._operands:
            self._origins[allocation_of(result)] = source
        elif allocation_of(source) in self._origins:
            self._origins[allocation_of(result)] = self._origins[allocation_of(source)]

    def operand_origins(self) -> Iterator[tuple["Allocation", int]]:
        """The memory of each tensor that holds an operand's integers in another dtype, with that operand."""
        for memory, origin in self._origins.items():
            if isinstance(origin, Tensor):
                yield memory, self._operands[allocation_of(origin)]

    def _check(self, indices: Tensor | Array, rule: IndexRange) -> None:
        if isinstance(indices, Tensor) and allocation_of(indices) in self._origins:
            indices = self._origins[allocation_of(indices)].reshape(indices.shape)
        if not isinstance(indices, Tensor):
            check_indices(indices, rule)
        elif (allocation := allocation_of(indices)) in self._operands:
            self.checks.append(IndexCheck(self._operands[allocation], indices.shape, rule))
        elif allocation in self.store.kept:
            check_indices(self.on_host(indices), rule)


def is_short_list(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.ndim <= 1 and value.size <= MAX_VALUE_ELEMENTS
