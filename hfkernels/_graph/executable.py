"""A placed graph on a device, with its constants folded and its weights uploaded."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set

import numpy as np

from hfkernels._api.arrays import Array
from hfkernels._api.tensor import Tensor, allocation_of, device_layout_of, prefix_of, wrap_prefix
from hfkernels._errors import InputError
from hfkernels._graph.context import PACKED_DTYPES, Context, Store
from hfkernels._graph.graph import TENSOR_TYPES, Use, Value
from hfkernels._graph.growth import frozen
from hfkernels._graph.journal import Journal, StepReport
from hfkernels._graph.placement import Placed, UnsupportedModelError, oversized_weight
from hfkernels._graph.program import Program
from hfkernels._graph.steps import MAX_HOST_ELEMENTS, FixedStep, FusedStep, NodeStep, Values
from hfkernels._plan.onnx_inference import may_decide_shapes

#: A list of up to this many bytes, such as zero points, is stored a word each unless its readers ask otherwise.
_MAX_UNPACKED = 4096


class Executable:
    """Threads may share it."""

    def __init__(
        self, placed: Placed, constants: Mapping[str, Callable[[], Array]], store: Store, cached_shapes: int
    ) -> None:
        """`constants` has a function that reads each one. It is called only for those that the graph needs."""
        self.program = placed.program
        self._store = store
        #: How many steps were run once, here.
        self.folded = 0
        programs = list(self.program.with_bodies())
        known = Values({}, {name: constants[name]() for name, _ in self.program.captured})
        for program in programs:
            self._fold(program, known)
        self._load_weights(programs, known)
        for program in reversed(programs):
            program.divide(store, placed.varying, cached_shapes)

    def run(self, feeds: Sequence[Tensor | Array]) -> list[Tensor | Array]:
        """The outputs, each with memory of its own. They are resident if any feed is."""
        if is_recorded := self._store.device.is_tracing:
            # A recording must see later writes to a cache, so it needs the cache's own memory.
            for each in feeds:
                if isinstance(each, Tensor) and prefix_of(each):
                    allocation_of(each)
        # Inside record(), the calls themselves must reach the caller's trace.
        results = self.program.run(Context(self._store, {} if is_recorded else None), {}, feeds)
        if not TENSOR_TYPES.issuperset(map(type, results)):
            raise InputError("an output of the model is not a tensor")
        if Tensor not in map(type, feeds):
            return list(map(_own_array, results))
        fed = {prefix_of(each) or allocation_of(each) for each in feeds if type(each) is Tensor}
        taken: set[object] = set()
        return [self._own_tensor(each, fed, taken) for each in results]

    def report(self, feeds: Sequence[Value], is_timed: bool) -> list[StepReport]:
        """Run the steps one by one, without a tape, and tell what each did."""
        journal = Journal(is_timed)
        self.program.run(Context(self._store, {}, journal), {}, feeds)
        return journal.finished()

    def _own_tensor(self, value: Tensor | Array, fed: Set[object], taken: set[object]) -> Tensor:
        if not isinstance(value, Tensor):
            return self._store.copy(value)
        if prefix := prefix_of(value):
            # Nothing writes to these rows, so any number of tensors may share them.
            return wrap_prefix(prefix, device_layout_of(value))
        memory = allocation_of(value)
        if memory in fed:
            return frozen(self._store.copy(value))
        if memory in taken or memory in self._store.kept:
            return self._store.copy(value)
        taken.add(memory)
        return value

    def _fold(self, program: Program, known: Values) -> None:
        """Run the steps that read only constants, and take them out of the program."""
        left = []
        for step in program.steps:
            if isinstance(step, FixedStep) and all(name in known for name, _ in step.reads):
                step.is_constant = True
                try:
                    step.run(Context(self._store, {}), known)
                    self.folded += 1
                    continue
                except InputError:
                    # A fault in a body counts only if the body runs.
                    if program is self.program:
                        raise
            left.append(step)
        program.steps = left

    def _load_weights(self, programs: Sequence[Program], known: Values) -> None:
        store = self._store
        #: For each weight, whether to pack it if it has 8 bits.
        on_gpu: dict[str, bool] = {}
        on_host = {name for program in programs for name in program.outputs}
        obstacles = []
        for step in _node_steps(programs):
            node = step.node
            for position, (name, use) in enumerate(zip(step.inputs, node.uses, strict=True)):
                value: Value = known.get(name)
                is_operand = isinstance(value, np.ndarray | Tensor) and use is Use.DATA and node.compute is not None
                if not is_operand or (not node.varies and math.prod(value.shape) <= MAX_HOST_ELEMENTS):
                    on_host.add(name)
                elif not store.is_oversized(value, position in node.packs):
                    is_packed = position in node.packs or math.prod(value.shape) > _MAX_UNPACKED
                    on_gpu[name] = on_gpu.get(name, True) and is_packed
                elif position in node.splits:
                    on_host.add(name)
                else:
                    obstacles.append(oversized_weight(name, node, store.largest_binding))
        if obstacles:
            raise UnsupportedModelError(obstacles)
        for name, value in known.items():
            if name not in on_gpu or may_decide_shapes(value.shape):
                if name in on_gpu or name in on_host:
                    store.constants[name] = value
            elif isinstance(value, Tensor):
                # Kernels folded it, and they do not pack.
                is_packed = on_gpu[name] and value.dtype.name in PACKED_DTYPES
                store.constants[name] = store.upload_weight(value.numpy(), True) if is_packed else value
            elif name in on_host or value.size <= MAX_HOST_ELEMENTS:
                store.constants[name], store.copies[id(value)] = value, store.upload_weight(value, on_gpu[name])
            else:
                store.constants[name] = store.upload_weight(value, on_gpu[name])


def _node_steps(programs: Sequence[Program]) -> Iterator[NodeStep]:
    for program in programs:
        for step in program.steps:
            yield from (
                each for each in (step.parts if isinstance(step, FusedStep) else [step]) if isinstance(each, NodeStep)
            )


def _own_array(value: Tensor | Array) -> Array:
    return value.numpy() if isinstance(value, Tensor) else np.array(value, order="C")
