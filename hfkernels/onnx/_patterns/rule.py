"""What a rule is made of: spellings to match in a graph, and a function from the matched values to a kernel call."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol

import onnx_ir as ir
from onnxscript.rewriter.pattern import OpsetPatternBuilder, OrValue, Pattern

from hfkernels._api.arrays import Array
from hfkernels._errors import InputError
from hfkernels._graph import Context, Value
from hfkernels._plan.onnx_inference import MAX_VALUE_ELEMENTS
from hfkernels.onnx._kernels import OpKernel
from hfkernels.onnx._reading import op_id

#: Takes inputs by the op's positions and attributes by name, and returns the first output.
#: With `also=[...]`, it returns a list of the first output and those at these positions.
KernelCall = Callable[..., Value]
#: The variables that stand for one number, which no feed reaches.
NUMBERS = frozenset(
    {
        "epsilon",
        "q_factor",
        "q_divisor",
        "k_factor",
        "factor",
        "divisor",
        "fill",
        "cap",
        "cap_factor",
        "cap_divisor",
        "slope",
    }
)


@dataclass
class Group:
    """The nodes that a spelling matched."""

    last: ir.Node
    nodes: set[ir.Node]
    #: The value that each of the pattern's variables matched.
    bound: dict[str, ir.Value]
    attributes: dict[str, Any]
    #: The result of `last`, then any inner values that the fused kernel gives too.
    outputs: list[ir.Value]
    #: The kernel that stands for it.
    op_id: str = ""


class Surroundings(Protocol):
    """What a rule may ask about the graph around a group."""

    def varies(self, value: ir.Value) -> bool:
        """Whether a feed's contents reach it."""

    def free_producer(self, value: ir.Value) -> ir.Node | None:
        """The node that makes it on every run, unless that belongs to another group or graph."""

    def is_read_outside(self, value: ir.Value, nodes: set[ir.Node]) -> bool:
        """Whether it must exist even if these nodes are fused."""

    def group_of(self, value: ir.Value) -> Group | None:
        """The rule's group whose result it is, unless a chain or a merger has taken that."""

    def appends_in_place(self, node: ir.Node) -> bool:
        """Whether it is a Concat that extends a cache."""


class Binding(NamedTuple):
    """What a pattern matched in a graph."""

    #: The name of the value for each variable.
    names: Mapping[str, str]
    #: The variables that no feed reaches.
    fixed: Set[str]
    attributes: Mapping[str, Any]
    #: That of the group's result, if it is known.
    dtype: str | None
    #: The kernel of an ONNX op, by its type.
    kernel_of: Callable[[str], OpKernel]
    #: What its matches keep for later ones: a decoder has a new match for each token.
    kept: dict[Hashable, Any]


class Match:
    """The values that a pattern's variables matched. A value that does not suit the fusion raises `InputError`."""

    def __init__(self, binding: Binding, context: Context, values: Mapping[str, Value]) -> None:
        self._names, self._fixed, self.attributes, self.dtype, self._kernel_of, self._kept = binding
        self.context, self._values = context, values

    def part(self, role: str) -> "Match":
        """The match of one of the groups that were `merged`."""
        if role not in self._kept:
            start = len(prefix := f"{role}.")
            names = {variable[start:]: name for variable, name in self._names.items() if variable.startswith(prefix)}
            attributes = {name[start:]: value for name, value in self.attributes.items() if name.startswith(prefix)}
            fixed = {variable for variable in names if prefix + variable in self._fixed}
            self._kept[role] = Binding(names, fixed, attributes, self.dtype, self._kernel_of, {})
        return Match(self._kept[role], self.context, self._values)

    def remembered(self, function: Callable[["Match"], int]) -> int:
        """Its result, which is worked out again only if a shape or what `array` gives has changed."""
        key: list[object] = []
        for variable, name in self._names.items():
            key.append(shape := self._values[name].shape)
            if variable in self._fixed and math.prod(shape) <= MAX_VALUE_ELEMENTS:
                key.append(self.context.on_host(self._values[name]).tobytes())
        earlier_key, result = self._kept.get(function, (None, 0))
        if key != earlier_key:
            self._kept[function] = key, (result := function(self))
        return int(result)

    def call(self, op_type: str, *inputs: Value, **attributes: Any) -> Value:
        """Run another op, to bring an operand into the form that the fused kernel takes."""
        return self._kernel_of(op_type)(self.context, *inputs, **attributes)[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, variable: str) -> bool:
        return variable in self._names

    def tensor(self, variable: str) -> Value:
        """None if the spelling has no such variable."""
        return self._values[self._names[variable]] if variable in self else None

    def array(self, variable: str) -> Array:
        is_known = variable in self._fixed and math.prod(self.tensor(variable).shape) <= MAX_VALUE_ELEMENTS
        require(is_known, f"{variable} is not known on the host")
        array: Array = self.context.on_host(self.tensor(variable))
        return array

    def number(self, variable: str, rank: int) -> float:
        """1 if the spelling has no such variable. It must not add to the `rank` of what it is combined with."""
        if variable not in self:
            return 1.0
        array = self.array(variable)
        require(array.size == 1 and array.ndim <= rank, f"{variable} is not one number")
        require(math.isfinite(array.item()), f"{variable} is not finite")
        return float(array.item())


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise InputError(otherwise)


def any_of(*spellings: Any) -> Any:
    """The first spelling that matches. A later failure does not try the next, so the most general one goes last."""
    return OrValue(list(spellings))


def both_orders(op: Any, a: Any, b: Any) -> list[Any]:
    return [op(a, b), op(b, a)]


def either(op: Any, a: Any, b: Any) -> Any:
    return any_of(*both_orders(op, a, b))


@cache
def _patterns(spellings: Callable[[Any], list[Any]]) -> list[Pattern]:
    """A pattern for each spelling, since a pattern must end in one op."""
    return [Pattern(_picking(spellings, at)) for at in range(len(spellings(OpsetPatternBuilder(""))))]


def _picking(spellings: Callable[[Any], list[Any]], at: int) -> Callable[[Any], Any]:
    return lambda op: spellings(op)[at]


@dataclass(frozen=True, eq=False)
class Rule:
    op_id: str
    #: Every match holds this op, at most `reach` nodes before its last one.
    anchor: str
    reach: int
    #: The longest come first.
    spellings: Callable[[Any], list[Any]]
    #: Gives the group's result, or a list if the group has several outputs.
    run: Callable[[KernelCall, Match], Value]
    #: Does what a pattern cannot say: it may add to the group, or give the reason why that must not be fused.
    complete: Callable[[Group, Surroundings], str | None] = lambda group, around: None
    #: For a group that is one plain call, so that a chain can take it in: each port's variable, and the attributes.
    as_call: Callable[[Group], tuple[Mapping[str, str], Mapping[str, Any]] | None] = lambda group: None

    @cached_property
    def patterns(self) -> list[Pattern]:
        return _patterns(self.spellings)


class Merger(NamedTuple):
    """One kernel for several of the rules' groups, and nodes between them. Where it does not suit, those run."""

    op_id: str
    #: Takes a rule's group, or a lone node as `alone` gives it. Returns what it has `merged` with that, or None.
    gather: Callable[[Group, Surroundings], Group | None]
    run: Callable[[KernelCall, Match], Value]


def alone(node: ir.Node, *variables: str) -> Group:
    """A node as a group, with these names for its inputs."""
    bound = {variable: value for variable, value in zip(variables, node.inputs, strict=False) if value}
    return Group(node, {node}, bound, {}, [node.outputs[0]], op_id(node))


def merged(last: Group, parts: Mapping[str, Group], more_outputs: Sequence[ir.Value] = ()) -> Group:
    """`last`, which keeps its variables, with the other groups by their roles."""
    group = Group(last.last, set(last.nodes), dict(last.bound), dict(last.attributes), [*last.outputs, *more_outputs])
    for role, part in parts.items():
        group.nodes |= part.nodes
        group.bound |= {f"{role}.{variable}": value for variable, value in part.bound.items()}
        group.attributes |= {f"{role}.{name}": value for name, value in part.attributes.items()}
    group.bound = {variable: value for variable, value in group.bound.items() if value.producer() not in group.nodes}
    return group
