"""From the types of a stretch's inputs to what each of its steps does, without visiting each step.

Values that have been equal in every run so far share a *register*, and steps that compute the same function of the same
registers are of one *kind*: thirty layers need the kinds of one. For new inputs, one step is called for each kind
whose registers changed. If two values of a register turn out to differ, one pass over all steps parts them for good.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hfkernels._api.tensor import Tensor, device_layout_of
from hfkernels._graph.context import Context, Store
from hfkernels._graph.fragment import Fragment, fragment_of, key_of
from hfkernels._graph.graph import Value, collector_paused, leaves
from hfkernels._graph.steps import Step
from hfkernels._plan.onnx_inference import MAX_VALUE_ELEMENTS

#: Only the newest solution may hold a folded value with more elements than this.
_MAX_KEPT_ELEMENTS = 1 << 16


class Weight(NamedTuple):
    """In place of a constant's name, where a step only passes it to kernels. Weights of one type are then alike."""

    name: str


class _Output(NamedTuple):
    register: int
    #: Whether this is the first value to fill the register. Any other must equal that one.
    is_first: bool


class _Kind(NamedTuple):
    #: The first of its steps.
    step: Step
    inputs: tuple[int, ...]
    outputs: list[_Output]
    #: A bit for each register that it reads, and for each that it reads or fills.
    read: int
    touched: int


@dataclass(eq=False, slots=True)
class Partition:
    registers: dict[str | Weight, int] = field(default_factory=dict)
    inputs: list[_Output] = field(default_factory=list)
    kinds: list[_Kind] = field(default_factory=list)
    #: By step.
    kind_of: list[int] = field(default_factory=list)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Solution:
    partition: Partition
    #: By register.
    values: list[Value]
    keys: list[Hashable]
    #: By kind.
    fragments: list[Fragment]
    is_heavy: bool = False


class Solver:
    """Its callers hold a lock."""

    def __init__(self, steps: Sequence[Step], inputs: Sequence[str], store: Store, capacity: int) -> None:
        self.steps, self._inputs, self._store, self._capacity = steps, inputs, store, capacity
        self.weights: dict[Weight, Tensor] = {}
        #: What each step reads, in the order of its `names`.
        self.reads = [[self._source(step, name) for name in step.names] for step in steps]
        numbers: dict[Hashable, int] = {}
        self._signatures = [numbers.setdefault(step.signature or step, len(numbers)) for step in steps]
        #: From the least to the most recently used.
        self._solutions: dict[Hashable, Solution] = {}
        self._last: Solution | None = None

    def solve(self, inputs: Sequence[Value]) -> Solution:
        """`inputs` has a placeholder for each tensor that varies, and any other value as it is."""
        keys = tuple(map(key_of, inputs))
        solution = self._solutions.pop(keys, None)
        if solution is None:
            solution = self._last and self._advanced(self._last, inputs, keys)
            if solution is None:
                solution = self._from_scratch(inputs, keys)
                self._solutions.clear()
            self._solutions = {key: each for key, each in self._solutions.items() if not each.is_heavy}
            if len(self._solutions) >= self._capacity:
                del self._solutions[next(iter(self._solutions))]
        self._solutions[keys] = self._last = solution
        return solution

    def _source(self, step: Step, name: str) -> str | Weight:
        value = self._store.constants.get(name)
        resident = value if type(value) is Tensor else self._store.copies.get(id(value))
        # Kernels may take short lists as settings, and the host checks integers that are indices.
        if resident is None or name not in step.bound or math.prod(resident.shape) <= MAX_VALUE_ELEMENTS:
            return name
        if resident.dtype.kind in "iu" and resident.dtype.itemsize > 1:
            return name
        self.weights[Weight(name)] = resident
        return Weight(name)

    def _advanced(self, last: Solution, inputs: Sequence[Value], input_keys: Sequence[Hashable]) -> Solution | None:
        """None if the values of a register are no longer equal."""
        solution = Solution(last.partition, last.values.copy(), last.keys.copy(), last.fragments.copy())
        values, keys, fragments = solution.values, solution.keys, solution.fragments
        context, changed = Context(self._store, {}), 0

        def fill(outputs: Sequence[_Output], new_values: Sequence[Value], new_keys: Sequence[Hashable]) -> bool:
            nonlocal changed
            for (register, is_first), value, key in zip(outputs, new_values, new_keys, strict=True):
                if key != keys[register]:
                    if not is_first:
                        return False
                    values[register], keys[register] = value, key
                    changed |= 1 << register
                    solution.is_heavy |= _is_heavy(value)
            return True

        if not fill(last.partition.inputs, inputs, input_keys):
            return None
        for at, kind in enumerate(last.partition.kinds):
            if kind.touched & changed:
                if kind.read & changed:
                    fragments[at] = fragment_of(kind.step, [values[each] for each in kind.inputs], context)
                if not fill(kind.outputs, fragments[at].outputs, fragments[at].keys):
                    return None
        return solution

    @collector_paused()
    def _from_scratch(self, inputs: Sequence[Value], input_keys: Sequence[Hashable]) -> Solution:
        solution = Solution(partition := Partition(), [], [], [])
        registers, keys = partition.registers, solution.keys
        earlier: Mapping[str | Weight, int] = self._last.partition.registers if self._last else {}
        by_key: dict[Hashable, int] = {}

        def fill(name: str | Weight, value: Value, key: Hashable) -> _Output:
            registers[name] = by_key.setdefault((earlier.get(name), key), len(keys))
            if is_first := registers[name] == len(keys):
                solution.values.append(value)
                keys.append(key)
            return _Output(registers[name], is_first)

        # Constants come first, so that no other value is taken to decide their registers.
        for source in dict.fromkeys(source for sources in self.reads for source in sources):
            if type(source) is Weight:
                fill(source, where := device_layout_of(self.weights[source]), where)
            elif source in self._store.constants:
                fill(source, value := self._store.constants[source], key_of(value))
        constants = len(keys)
        partition.inputs = list(map(fill, self._inputs, inputs, input_keys))
        kinds: dict[Hashable, int] = {}
        known: dict[Hashable, Fragment] = {}
        context = Context(self._store, {})
        for step, signature, sources in zip(self.steps, self._signatures, self.reads, strict=True):
            read = tuple([registers[source] for source in sources])
            at = kinds.setdefault((signature, read), len(kinds))
            if at < len(partition.kinds):
                registers.update(
                    zip(step.outputs, [each.register for each in partition.kinds[at].outputs], strict=True)
                )
            else:
                call = (signature, *[keys[each] for each in read])
                if call not in known:
                    known[call] = fragment_of(step, [solution.values[each] for each in read], context)
                solution.fragments.append(known[call])
                outputs = list(map(fill, step.outputs, known[call].outputs, known[call].keys))
                partition.kinds.append(_Kind(step, read, outputs, _bits(read), _bits([*read, *dict(outputs)])))
            partition.kind_of.append(at)
        solution.is_heavy = any(map(_is_heavy, solution.values[constants:]))
        return solution


def _bits(registers: Sequence[int]) -> int:
    return sum(1 << register for register in set(registers))


def _is_heavy(value: Value) -> bool:
    if type(value) is tuple:
        return any(map(_is_heavy, leaves(value)))
    return type(value) in (Tensor, np.ndarray) and math.prod(value.shape) > _MAX_KEPT_ELEMENTS
