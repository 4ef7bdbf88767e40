"""The graph that a front end builds. Values go by names, which are unique across a graph and all its bodies."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from hfkernels._api.tensor import Tensor
from hfkernels._errors import InputError

if TYPE_CHECKING:
    from hfkernels._graph.context import Context
    from hfkernels._graph.control import Control

#: A `Tensor`, an array, a tuple of values (a sequence), or None (an input that is left out, or an empty optional).
Value = Any
TENSOR_TYPES = frozenset({Tensor, np.ndarray})
_NUMPY_ERRORS = ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError
#: From a node's inputs to its outputs, by position. Any tensor among them may be resident or on the host.
Compute = Callable[["Context", Sequence[Value]], Sequence[Value]]


@dataclass(frozen=True, slots=True)
class HostCompute:
    """A node's computation on the host, from arrays to arrays."""

    compute: Callable[[Sequence[Value]], Sequence[Value]]
    #: About how many values it would read or make. It is asked only about arrays.
    work: Callable[[Sequence[Value]], int]
    #: What computes it, for reports.
    by: str
    #: Whether the work is small for any short lists, whatever they hold.
    keeps_lists_short: bool = False

    def __call__(self, inputs: Sequence[Value]) -> Sequence[Value]:
        try:
            with np.errstate(all="ignore"):
                return self.compute(inputs)
        except _NUMPY_ERRORS as error:
            raise InputError(str(error)) from error

    def work_of(self, inputs: Sequence[Value]) -> int:
        try:
            return self.work(inputs)
        except _NUMPY_ERRORS as error:
            raise InputError(str(error)) from error


class Use(Enum):
    """What a node needs of an input."""

    #: Its contents, on the GPU.
    DATA = auto()
    #: Its contents, on the host: it holds a shape, a condition or the like.
    HOST = auto()
    #: Only its shape, or the length of a sequence.
    SHAPE = auto()


@dataclass(eq=False, slots=True)
class Node:
    op_id: str
    #: How errors name the node.
    label: str
    #: An empty name is an input or output that is left out.
    inputs: list[str]
    uses: list[Use]
    outputs: list[str]
    #: Whether the outputs can differ between runs with the same shapes, as they do if a feed's contents reach them.
    #: A node that does not vary is computed once: per model if it reads only constants, else per set of shapes.
    varies: bool = True
    #: The computation by kernels or views. If there is none, `obstacles` says why.
    compute: Compute | None = None
    obstacles: list[str] = field(default_factory=list)
    #: Nodes with equal signatures compute the same function of their inputs, by position. None promises nothing.
    #: Whatever replaces `compute` must replace this too.
    signature: Hashable | None = None
    #: For a node that does not vary, or whose inputs are small and whose outputs only the host reads.
    host: HostCompute | None = None
    has_small_inputs: bool = False
    #: Whether its inputs are integers that are fed, or that `host` computations make of such.
    reads_fed_integers: bool = False
    #: Whether its inputs may turn out small. Without `compute`, `host` then serves if it only leads to a shape or such.
    has_lists: bool = False
    #: Whether `compute` calls no kernel, and so works on arrays as well as on tensors.
    is_view: bool = False
    #: The inputs that may be sequences or empty optionals. Any other must be a tensor.
    containers: tuple[int, ...] = ()
    #: Whether `compute` reads a value back, as it must if contents decide an output's size. It is never replayed.
    is_eager: bool = False
    #: The inputs that are planned with four bytes to a word, so that a binding holds four times as many.
    packs: tuple[int, ...] = ()
    #: The inputs that `compute` can take in parts, if they are weights larger than one binding.
    splits: tuple[int, ...] = ()
    #: What a report should say of it, such as why it is not fused.
    note: str = ""
    #: For a branch or a loop, in place of `compute`. Its bodies may read any value that is defined before the node.
    control: Control | None = None
    bodies: list[Graph] = field(default_factory=list)

    def all_obstacles(self) -> Iterator[tuple[Node, str]]:
        """What keeps this node from running, or a node of its bodies, unless only the host reads its outputs."""
        if self.compute is None and (self.varies or self.host is None):
            yield from ((self, reason) for reason in self.obstacles)
        for body in self.bodies:
            for node in body.needed_nodes():
                yield from node.all_obstacles()

    def all_inputs(self) -> Iterator[str]:
        yield from self.inputs
        for body in self.bodies:
            yield from body.outputs
            for node in body.nodes:
                yield from node.all_inputs()


@dataclass(frozen=True, slots=True)
class Fusion:
    """One computation that can stand for a group of nodes. Of their outputs, others read only `outputs`."""

    op_id: str
    nodes: Sequence[Node]
    outputs: Sequence[str]
    #: Reads values by name. It raises `InputError` if they do not suit it, and the nodes then run one by one.
    compute: Callable[[Context, Mapping[str, Value]], Sequence[Value]]
    #: Fusions with equal signatures compute the same function of their nodes' inputs, by position.
    signature: Hashable | None = None


@dataclass(eq=False, slots=True)
class Graph:
    #: Every input varies.
    inputs: list[str]
    #: Each comes after those that it reads from.
    nodes: list[Node]
    outputs: list[str]
    #: One that shares nodes with an earlier one holds all of that one's.
    fusions: list[Fusion] = field(default_factory=list)

    def needed_nodes(self) -> list[Node]:
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(filter(None, node.outputs)):
                nodes.append(node)
                needed.update(node.all_inputs())
        return nodes[::-1]


def leaves(value: Value) -> Iterator[Value]:
    """The tensors and arrays in a value."""
    if type(value) is tuple:
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield value


def map_leaves(function: Callable[[Value], Value], value: Value) -> Value:
    if type(value) is tuple:
        return tuple([map_leaves(function, item) for item in value])
    return None if value is None else function(value)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many lasting objects. Python would search them all for cycles again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
