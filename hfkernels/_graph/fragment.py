"""What one step does for given input types: its outputs' types, and the kernel calls that make them."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hfkernels._api.tensor import DeviceLayout, Tensor, allocation_of, device_layout_of, prefix_of, wrap, wrap_prefix
from hfkernels._gpu.reserves import Prefix, Room, Rows
from hfkernels._graph.context import Context, IndexCheck, Store
from hfkernels._graph.graph import Value, map_leaves
from hfkernels._graph.growth import Growth
from hfkernels._graph.steps import FixedStep, Step, Values

if TYPE_CHECKING:
    from hfkernels._gpu.memory import Allocation
    from hfkernels._gpu.tape import Work

#: Larger arrays are told apart by identity, not by their contents.
_MAX_COMPARED_ELEMENTS = 4096


class Roomy(NamedTuple):
    """Stands for a cache that has spare room, as a plain `DeviceLayout` stands for any other tensor."""

    where: DeviceLayout
    room: Room
    filled: Rows


#: What stands for a tensor whose contents do not matter to a step's computation.
PLACEHOLDERS = frozenset({DeviceLayout, Roomy})


def key_of(value: Value) -> Hashable:
    """Values with equal keys are the same to every computation. A key holds only while its value is alive."""
    if type(value) in PLACEHOLDERS:
        return value  # type: ignore[no-any-return]
    if type(value) is np.ndarray and value.size <= _MAX_COMPARED_ELEMENTS:
        return value.shape, value.dtype, value.tobytes()
    return ("sequence", *map(key_of, value)) if type(value) is tuple else id(value)


class Form(NamedTuple):
    """How a step's tensors relate, at any sizes. Its ports are the placeholders that it reads, then new ones."""

    #: For each output, the port of each placeholder in it.
    outputs: tuple[tuple[int, ...], ...]
    #: For each new port, that of the cache which it extends, or None.
    new: tuple[int | None, ...]
    #: Each port that holds another's integers in a new dtype, with that other one.
    origins: tuple[tuple[int, int], ...]
    #: The port of each index check.
    checked: tuple[int, ...]
    #: The ports that its work is given, in order. Empty if it has no work.
    used: tuple[int, ...]


class Fragment(NamedTuple):
    outputs: list[Value]
    keys: list[Hashable]
    #: None if only the host was involved.
    form: Form | None = None
    work: "Work | None" = None
    #: The bytes of each port.
    sizes: Sequence[int] = ()
    checks: Sequence[IndexCheck] = ()
    #: By new port.
    growths: dict[int, Growth] | None = None


def fragment_of(step: Step, inputs: Sequence[Value], context: Context) -> Fragment:
    """Call the step's computation on stand-ins. `inputs` has a value or a placeholder for each of `step.names`."""
    if type(step) is not FixedStep:
        return _Tracer(step, context.store).fragment(inputs)
    values = Values({}, {})
    for name, each in zip(step.names, inputs, strict=True):
        values[name] = each if type(each) is np.ndarray else map_leaves(_hollow, each)
    step.run(context, values)
    outputs = list(map(values.get, step.outputs))
    return Fragment(outputs, list(map(key_of, outputs)))


def _hollow(leaf: Value) -> Value:
    """A tensor without memory, for a step that reads only its shape."""
    if type(leaf) not in PLACEHOLDERS:
        return leaf
    return wrap(None, leaf.where if type(leaf) is Roomy else leaf)  # type: ignore[arg-type]


class _Tracer:
    def __init__(self, step: Step, store: Store) -> None:
        self._step, self._store = step, store
        self._trace = store.device.new_trace(defers_uploads=True)
        self._ports: dict[Allocation, int] = {}
        self._sources: list[int] = []

    def fragment(self, inputs: Sequence[Value]) -> Fragment:
        from hfkernels._gpu.tape import Work

        step, ports = self._step, self._ports
        given = {name: map_leaves(self._stand_in, each) for name, each in zip(step.names, inputs, strict=True)}
        operands = dict(ports)
        context, values = Context(self._store, operands, trace=self._trace), Values({}, given)
        self._trace.capture(lambda: step.run(context, values))
        growths = {ports.setdefault(memory, len(ports)): each for memory, each in context.growths.items()}
        outputs, sources = [], []
        for name in step.outputs:
            self._sources = []
            outputs.append(map_leaves(self._described, values.get(name)))
            sources.append(tuple(self._sources))
        buffers = [each.buffer for each in ports]
        # A cache that is only extended is left out: binding it would take a copy without its spare room.
        pasts = {past for past, _ in growths.values()}
        bound = {buffer for _, each in self._trace.tasks for buffer in each}
        used = [at for at, each in enumerate(buffers) if bound and (at not in pasts or each in bound)]
        form = Form(
            tuple(sources),
            tuple([growths[port][0] if port in growths else None for port in range(len(operands), len(ports))]),
            tuple([(ports[each], origin) for each, origin in context.operand_origins() if each in ports]),
            tuple([check.operand for check in context.checks]),
            tuple(used),
        )
        return Fragment(
            outputs,
            list(map(key_of, outputs)),
            form,
            Work(self._trace, buffers, used) if used else None,
            [buffer.size for buffer in buffers],
            context.checks,
            {port: growth for port, (_, growth) in growths.items()},
        )

    def _stand_in(self, leaf: Value) -> Value:
        if type(leaf) not in PLACEHOLDERS:
            return leaf
        memory = self._trace.take_apart(leaf.room.layout if type(leaf) is Roomy else leaf.layout)
        self._ports[memory] = len(self._ports)
        if type(leaf) is Roomy:
            return wrap_prefix(Prefix(memory, leaf.room, leaf.filled), leaf.where)
        return wrap(memory, leaf)

    def _described(self, leaf: Value) -> Value:
        if type(leaf) is not Tensor:
            return leaf
        where, prefix = device_layout_of(leaf), prefix_of(leaf)
        memory = prefix.allocation if prefix else allocation_of(leaf)
        if memory.buffer.native is not None:
            return self._store.keep(leaf)
        if memory.buffer in (self._trace.uploads or ()):
            memory = allocation_of(self._trace.capture(lambda: self._store.copy(leaf)))
        self._sources.append(self._ports.setdefault(memory, len(self._ports)))
        return Roomy(where, prefix.room, prefix.filled) if prefix else where
