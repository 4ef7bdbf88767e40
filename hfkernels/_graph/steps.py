"""Steps: nodes as they were placed. Running one reads its inputs from a dict, and stores its outputs there."""

import logging
import math
from collections.abc import Hashable, Mapping, Sequence, Set
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hfkernels._api.recording import untraced
from hfkernels._api.tensor import Tensor
from hfkernels._errors import InputError
from hfkernels._graph.context import Context, is_short_list
from hfkernels._graph.graph import TENSOR_TYPES, Fusion, Node, Use, Value, map_leaves
from hfkernels._graph.journal import Place, StepReport
from hfkernels._plan.onnx_inference import may_decide_shapes

if TYPE_CHECKING:
    from hfkernels._graph.program import Program

_logger = logging.getLogger("hfkernels.onnx")

#: Work on more values than this goes to a kernel if there is one, even though the host knows them.
MAX_HOST_ELEMENTS = 1 << 16


class Values(dict[str, Value]):
    """The values of one run by name. The constants can be read through it, and are not copied."""

    def __init__(self, constants: Mapping[str, Value], others: Mapping[str, Value]) -> None:
        super().__init__(others)
        self._constants = constants

    def __missing__(self, name: str) -> Value:
        return self._constants[name]


class When(Enum):
    """When a step's computation is called."""

    #: When its inputs change. It runs at once, and later runs reuse its results.
    ONCE = auto()
    #: When the types of its inputs change. Its kernel calls go on a tape, which every run plays.
    REPLAYED = auto()
    #: On every run, between two stretches.
    EAGER = auto()


class Step:
    def __init__(self, label: str, when: When, reads: Sequence[tuple[str, Use]], outputs: Sequence[str]) -> None:
        self.label, self.when, self.outputs = label, when, outputs
        self.reads = [(name, use) for name, use in reads if name]
        #: The inputs whose contents only kernels read.
        self.bound: Set[str] = frozenset()

    @cached_property
    def names(self) -> list[str]:
        """What it reads, each once. It is not asked before `reads` is final."""
        return list(dict.fromkeys([name for name, _ in self.reads]))

    @property
    def signature(self) -> Hashable | None:
        """Steps with equal signatures compute the same function of their `names`. None promises nothing."""
        return None

    def run(self, context: Context, values: Values) -> None:
        raise NotImplementedError

    def _report(self, context: Context, op_id: str, place: Place, note: str = "", fused: Sequence[str] = ()) -> None:
        if context.journal:
            report = StepReport(self.label, op_id, place, self.when is not When.ONCE, tuple(fused), note)
            context.journal.begin(self, report)


class ReadBack(Step):
    """Brings a value that varies to the host. This waits for the GPU, unless the value was fed as an array."""

    def __init__(self, name: str, output: str) -> None:
        super().__init__(f"reading {name!r}", When.EAGER, [(name, Use.SHAPE)], [output])

    def run(self, context: Context, values: Values) -> None:
        self._report(context, "", "read-back")
        value = values[self.reads[0][0]]
        # A stretch may keep the result, so it must not share memory with a feed.
        values[self.outputs[0]] = map_leaves(np.array, value)


class NodeStep(Step):
    """A node that kernels or views compute. `inputs` and `outputs` may name host copies of the node's."""

    def __init__(self, node: Node, when: When, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__(node.label, when, list(zip(inputs, node.uses, strict=True)), outputs)
        self.node, self.inputs = node, inputs
        if when is When.REPLAYED and node.compute:
            self.bound = set(inputs) - {name for name, use in self.reads if use is Use.HOST}

    @property
    def signature(self) -> Hashable | None:
        return _signature(self.node.signature, self.names, [self])

    def run(self, context: Context, values: Values) -> None:
        inputs = [values[name] if name else None for name in self.inputs]
        try:
            for at, value in enumerate(inputs):
                if type(value) not in TENSOR_TYPES and self.inputs[at] and at not in self.node.containers:
                    raise InputError(f"input {at} must be a tensor")
            results = self._results(context, inputs, values)
        except InputError as error:
            raise InputError(f"{self.label}: {error}") from error
        for at, name in enumerate(self.outputs):
            if name:
                values[name] = results[at]

    def _results(self, context: Context, inputs: list[Value], values: Values) -> Sequence[Value]:
        return self._by_compute(context, inputs)

    def _by_compute(self, context: Context, inputs: list[Value]) -> Sequence[Value]:
        assert self.node.compute is not None
        if context.journal:
            self._report(context, self.node.op_id, self._place(), self.node.note)
        return self.node.compute(context, self._with_host_inputs(context, inputs))

    def _place(self) -> Place:
        if self.node.is_view:
            return "view" if self.when is When.REPLAYED else "host"
        return "kernel" if Use.DATA in self.node.uses or Use.SHAPE not in self.node.uses else "host"

    def _with_host_inputs(self, context: Context, inputs: list[Value]) -> list[Value]:
        if Tensor not in map(type, inputs):
            return inputs
        uses = zip(inputs, self.node.uses, strict=True)
        return [context.on_host(value) if use is Use.HOST else value for value, use in uses]


class HostStep(NodeStep):
    """A node that the host computes."""

    def _results(self, context: Context, inputs: list[Value], values: Values) -> Sequence[Value]:
        if self.node.host is None:
            return super()._results(context, inputs, values)
        if context.journal:
            self._report(context, self.node.op_id, "host", f"by {self.node.host.by}")
        return self.node.host(_on_host(context, inputs))

    def _is_heavy(self, context: Context, inputs: list[Value]) -> bool:
        assert self.node.host is not None
        return _has_large(inputs) or self.node.host.work_of(_on_host(context, inputs)) > MAX_HOST_ELEMENTS


class ListStep(HostStep):
    """A node without a kernel that works out a shape or the like from feeds. It never takes on heavy work."""

    def _results(self, context: Context, inputs: list[Value], values: Values) -> Sequence[Value]:
        if _has_large(inputs):
            raise InputError(f"{self.node.obstacles[0]}, and the host takes at most {MAX_HOST_ELEMENTS:,} values")
        return super()._results(context, inputs, values)


class FeedStep(HostStep):
    """Arithmetic on fed integers that only the host reads, such as the sum of a mask. Heavy work goes to kernels."""

    def _results(self, context: Context, inputs: list[Value], values: Values) -> Sequence[Value]:
        if _has_large(inputs) or self._is_heavy(context, inputs := _on_host(context, inputs)):
            results = self._by_compute(Context(context.store, {}, context.journal), inputs)
        else:
            results = super()._results(context, inputs, values)
        # A stretch may keep them, so they must not share memory with a feed.
        return [np.array(each) for each in results]


class FixedStep(HostStep):
    """A node that does not vary. The host computes it if it is small, else kernels do, outside the tape."""

    #: Set if it reads only constants. It then runs once per model, and weights are best rearranged before their upload.
    is_constant = False

    def _results(self, context: Context, inputs: list[Value], values: Values) -> Sequence[Value]:
        node = self.node
        if node.is_view:
            return self._by_compute(context, inputs)
        # Most of these steps are arithmetic on shapes, which a decoder does for each token.
        if node.host and node.host.keeps_lists_short and not context.journal and all(map(is_short_list, inputs)):
            return node.host(inputs)
        if node.host and (node.compute is None or self._suits_host(context, inputs)):
            if node.compute is None and self._is_heavy(context, inputs):
                _logger.warning("%s has no kernel, so the host computes it: %s", self.label, node.obstacles[0])
            return super()._results(context, inputs, values)
        with untraced():
            results = self._by_compute(context, inputs)
        # A short list may decide a later shape, and as an array it is compared by its contents.
        is_list = [isinstance(each, Tensor) and may_decide_shapes(each.shape) for each in results]
        return [
            context.on_host(r) if short else context.store.keep(r) for r, short in zip(results, is_list, strict=True)
        ]

    def _suits_host(self, context: Context, inputs: list[Value]) -> bool:
        assert self.node.host is not None
        if self.is_constant and not any(isinstance(each, Tensor) for each in inputs):
            # Unless it makes more than it is given, as a broadcast does.
            given = sum({id(each): each.size for each in inputs if each is not None}.values())
            return self.node.host.work_of(inputs) <= max(given, MAX_HOST_ELEMENTS)
        return not self._is_heavy(context, inputs)


class ControlStep(NodeStep):
    """A branch or a loop."""

    def __init__(self, node: Node, when: When, inputs: Sequence[str], bodies: Sequence["Program"]) -> None:
        super().__init__(node, when, inputs, node.outputs)
        self.bodies = bodies
        self._own_reads = self.reads
        self.update_reads()

    def update_reads(self) -> None:
        """Folding changes what the bodies read."""
        self.reads = [*self._own_reads, *(read for body in self.bodies for read in body.captured)]

    def _results(self, context: Context, inputs: list[Value], values: Values) -> Sequence[Value]:
        assert self.node.control is not None
        self._report(context, self.node.op_id, "control")
        bodies = [body.bound(context, values) for body in self.bodies]
        return self.node.control.run(context, self._with_host_inputs(context, inputs), bodies)


class FusedStep(Step):
    """One computation in place of the steps in `parts`. If the values do not suit it, `replaced` run instead.

    Those are the parts, or the smaller fusions that already stood for some of them.
    """

    def __init__(self, fusion: Fusion, parts: Sequence[NodeStep], replaced: Sequence[Step]) -> None:
        self.fusion, self.parts, self.replaced = fusion, parts, replaced
        self._inner = {name for part in parts for name in part.outputs} - set(fusion.outputs)
        made = self._inner.union(fusion.outputs)
        reads = [(name, use) for part in parts for name, use in part.reads if name not in made]
        super().__init__(parts[-1].label, When.REPLAYED, reads, fusion.outputs)
        self.bound = set(self.names).difference(*(set(part.names) - part.bound for part in parts))

    @property
    def signature(self) -> Hashable | None:
        made = [name for part in self.parts for name in part.outputs]
        own = self.fusion.signature and (self.fusion.signature, *map(made.index, self.outputs))
        return _signature(own, self.names, self.parts)

    def run(self, context: Context, values: Values) -> None:
        if context.journal:
            note = next((part.node.note for part in self.parts if part.node.note), "")
            self._report(context, self.fusion.op_id, "kernel", note, list(dict.fromkeys(p.label for p in self.parts)))
        try:
            values.update(zip(self.outputs, self.fusion.compute(context, values), strict=True))
        except InputError as error:
            _logger.info("%s is not fused into %s: %s", self.label, self.fusion.op_id, error)
            for step in self.replaced:
                step.run(context, values)
            if context.journal:
                del context.journal.reports[self]
                last = context.journal.reports.get(self.replaced[-1]) or context.journal.reports[self.parts[-1]]
                last.note = last.note or f"not fused into {self.fusion.op_id}: {error}"
            for name in self._inner:
                values.pop(name, None)


def _has_large(inputs: Sequence[Value]) -> bool:
    for each in inputs:
        if _has_large(each) if type(each) is tuple else each is not None and math.prod(each.shape) > MAX_HOST_ELEMENTS:
            return True
    return False


def _on_host(context: Context, inputs: list[Value]) -> list[Value]:
    return list(map(context.on_host, inputs)) if Tensor in map(type, inputs) else inputs


def _signature(own: Hashable | None, names: Sequence[str], parts: Sequence[NodeStep]) -> Hashable | None:
    """`own`, the signatures of the parts' nodes, and which of `names` or of their outputs each of them reads."""
    if own is None or any(part.node.signature is None for part in parts):
        return None
    numbers = {name: at for at, name in enumerate([*names, *(name for part in parts for name in part.outputs), ""])}
    return own, *[
        (part.node.signature, part.when, *map(numbers.get, part.inputs), *map(bool, part.outputs)) for part in parts
    ]
