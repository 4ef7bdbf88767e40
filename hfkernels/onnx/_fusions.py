"""Finding the groups of nodes that one kernel can do at once.

A pattern is matched once per model. Whether the shapes suit the kernel is decided for each set of input shapes, and
where they do not, the nodes run one by one.
"""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any

import onnx_ir as ir

from hfkernels._errors import InputError
from hfkernels._graph import Compute, Context, Fusion, Node, Use, Value
from hfkernels.onnx._caches import appends_in_place
from hfkernels.onnx._chains import ChainCompute, Chained, Unit, find_chains
from hfkernels.onnx._inner_shapes import frozen, shape_compute, shape_needs
from hfkernels.onnx._kernels import KernelCompute, OpKernel
from hfkernels.onnx._patterns import MERGERS, RULES
from hfkernels.onnx._patterns.rule import NUMBERS, Binding, Group, Match, Merger, Rule, alone, require
from hfkernels.onnx._reading import attributes_of, dtype_of, op_id, schema_of
from hfkernels.onnx._sources import KernelSource

_logger = logging.getLogger("hfkernels.onnx")


#: For an op, another that soon follows it, and the kind of kernel that such a group most likely spells out.
_SIGNS = {"Softmax": ("MatMul", "an attention"), "ReduceMean": ("Sqrt", "a normalisation")}


class Fuser:
    """Searches one graph. `imported` holds what computes each node, and `varying` the names that a feed reaches."""

    def __init__(
        self,
        model: ir.Model,
        imported: Mapping[ir.Node, Sequence[Node]],
        name_of: Callable[[ir.Value], str],
        varying: Set[str],
        source: KernelSource,
    ) -> None:
        self._model, self._imported, self._name_of = model, imported, name_of
        self._varying, self._source = varying, source
        self._order = {node: position for position, node in enumerate(imported)}
        # A node whose kernel the caller supplied is fused into no other.
        self._free = {node for node, made in imported.items() if made and op_id(node) not in source.supplied}
        self._missed: dict[ir.Node, str] = {}
        #: The rules' groups that a chain may take in, by their last nodes.
        self._units: dict[ir.Node, Unit] = {}
        #: Those that a merger may take in, likewise.
        self._matched: dict[ir.Node, Group] = {}

    def fusions(self) -> list[Fusion]:
        by_last = {last: fusion for rule in RULES for last, fusion in self._by_rule(rule)}
        self._note_misses()
        transposes = self._transposes()
        for group in find_chains(self._all_units(), transposes, self.is_read_outside):
            for node in group.nodes:
                by_last.pop(node, None)
                self._matched.pop(node, None)
            last = self._in_order(group.nodes)[-1]
            by_last[last] = self._chained(group, last, transposes)
        return [*by_last.values(), *(fusion for merger in MERGERS for fusion in self._by_merger(merger))]

    def varies(self, value: ir.Value) -> bool:
        return self._name_of(value) in self._varying

    def free_producer(self, value: ir.Value) -> ir.Node | None:
        return node if (node := value.producer()) in self._free and self.varies(value) else None

    def is_read_outside(self, value: ir.Value, nodes: set[ir.Node]) -> bool:
        return value.is_graph_output() or not set(value.consumers()) - self._shape_readers(value, nodes) <= nodes

    def group_of(self, value: ir.Value) -> Group | None:
        node = value.producer()
        return self._matched.get(node) if node and value is node.outputs[0] else None

    def appends_in_place(self, node: ir.Node) -> bool:
        return node in self._free and appends_in_place(self._imported[node][0].compute)

    def _note_misses(self) -> None:
        for node in (node for node in self._free if self.varies(node.outputs[0])):
            if node.op_type in _SIGNS:
                follower, kind = _SIGNS[node.op_type]
                if any(each.op_type == follower for each in self._after([node], 3)):
                    self._missed.setdefault(node, f"not fused into {kind} kernel: no known spelling matches")
        for node in self._in_order(self._free & self._missed.keys()):
            for made in self._imported[node]:
                made.note = "" if made.is_view else self._missed[node]
            _logger.info("%s is %s", self._imported[node][0].label, self._missed[node])

    def _all_units(self) -> list[Unit]:
        """Those of the rules, and one for each other node that is a plain call of a built-in kernel on every run."""
        units = dict(self._units)
        for node in self._free:
            made, *others = self._imported[node]
            if others or not (made.varies and isinstance(made.compute, KernelCompute)) or made.op_id != op_id(node):
                continue
            is_own = self._source.is_builtin(made.op_id) and any(map(self._varying.__contains__, made.inputs))
            if is_own and set(made.uses) == {Use.DATA} and (call := made.compute.ports()):
                inputs = {port: value for port, at in call[0].items() if (value := node.inputs[at])}
                units[node] = Unit({node}, made.compute.kernel.operator, inputs, call[1], node.outputs[0])
        return [units[node] for node in self._in_order(units)]

    def _transposes(self) -> dict[ir.Node, Compute]:
        """The Transpose nodes that a chain may read through."""
        made = {node: self._imported[node][0] for node in self._free if op_id(node) == "ai.onnx.Transpose"}
        is_own = self._source.is_builtin("ai.onnx.Transpose")
        return {node: each.compute for node, each in made.items() if is_own and each.varies and each.compute}

    def _chained(self, chained: Chained, last: ir.Node, transposes: Mapping[ir.Node, Compute]) -> Fusion:
        group = Group(last, chained.nodes, {}, {}, [last.outputs[0]])
        parts, compute = self._take(group), ChainCompute(chained, self._name_of, transposes, self._source.device)
        signature = compute.signature([name for part in parts for name in part.inputs])
        return Fusion(compute.op_id, parts, [self._name_of(last.outputs[0])], compute, signature)

    def _take(self, group: Group) -> list[Node]:
        """Keep the group's nodes from any other, and give what computes them."""
        self._free -= group.nodes
        self._move_shape_readers(group, self._inner_values(group))
        return [part for node in self._in_order(group.nodes) for part in self._imported[node]]

    def _by_rule(self, rule: Rule) -> Iterator[tuple[ir.Node, Fusion]]:
        for group in self._groups(rule):
            reason = rule.complete(group, self)
            if isinstance(kernel := self._kernel_for(rule.op_id, group) if reason is None else reason, str):
                for node in group.nodes:
                    if kernel and node.op_type == rule.anchor:
                        self._missed.setdefault(node, f"not fused into {rule.op_id}: {kernel}")
                continue
            self._matched[group.last] = group
            is_own = all(map(self._source.is_builtin, [rule.op_id, *map(op_id, group.nodes)]))
            if (call := rule.as_call(group)) and is_own and not _assumed_ranks(group):
                inputs = {port: group.bound[variable] for port, variable in call[0].items()}
                self._units[group.last] = Unit(group.nodes, kernel.operator, inputs, call[1], group.outputs[0])
            yield group.last, self._fusion(rule, kernel, group)

    def _by_merger(self, merger: Merger) -> Iterator[Fusion]:
        for last in self._in_order(self._free | self._matched.keys()):
            if not self.varies(last.outputs[0]) or not (last in self._free or last in self._matched):
                continue
            if (group := merger.gather(self._matched.get(last) or alone(last), self)) is None:
                continue
            inner = [self._matched[node] for node in group.nodes if node in self._matched]
            op_ids = {merger.op_id, *map(op_id, group.nodes), *(each.op_id for each in inner)}
            # A kernel of the Hub or of the caller is never displaced.
            if not all(map(self._source.is_builtin, op_ids)):
                continue
            if isinstance(kernel := self._kernel_for(merger.op_id, group), str):
                continue
            # Asked again, because only finding the kernel tells whether the Hub has one.
            if self._source.is_builtin(merger.op_id):
                for each in inner:
                    del self._matched[each.last]
                self._move_shape_readers(group, group.outputs[1:])
                yield self._fusion(merger, kernel, group)

    def _fusion(self, rule: Rule | Merger, kernel: OpKernel, group: Group) -> Fusion:
        parts = self._take(group)
        names = {variable: self._name_of(value) for variable, value in group.bound.items()}
        fixed = {variable for variable, name in names.items() if name not in self._varying}
        dtype, outputs = dtype_of(group.outputs[0]), list(map(self._name_of, group.outputs))
        binding = Binding(names, fixed, group.attributes, dtype, partial(_own_kernel, self._source), {})
        ranks = [(self._name_of(value), rank) for value, rank in _assumed_ranks(group)]
        compute = partial(_run, rule, kernel, binding, ranks)
        return Fusion(rule.op_id, parts, outputs, compute, _signature(rule, binding, parts))

    def _kernel_for(self, fused_id: str, group: Group) -> OpKernel | str:
        """Or why the group is not fused."""
        for value in self._inner_values(group):
            if self.is_read_outside(value, group.nodes):
                return f"{value.name!r} is read outside the group"
        domain, _, op_type = fused_id.rpartition(".")
        schema = schema_of(domain.removeprefix("ai.onnx"), op_type)
        return self._source.find_fused(fused_id, schema, map(op_id, group.nodes))

    def _in_order(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        return sorted(nodes, key=self._order.__getitem__)

    def _inner_values(self, group: Group) -> list[ir.Value]:
        return [value for node in self._in_order(group.nodes) for value in node.outputs if value not in group.outputs]

    def _groups(self, rule: Rule) -> Iterator[Group]:
        """The search runs backwards, so that it finds a whole group before a shorter spelling can take its start."""
        anchors = [node for node in self._free if node.op_type == rule.anchor]
        for last in reversed(self._in_order(self._after(anchors, rule.reach).union(anchors))):
            for pattern in rule.patterns if self.varies(last.outputs[0]) else ():
                if last not in self._free or last.graph is None:
                    break
                if match := pattern.match(self._model, last.graph, last, check_nodes_are_removable=False):
                    bound = {name: value for name, value in match.bindings.items() if isinstance(value, ir.Value)}
                    nodes = set(match.nodes)
                    is_whole = nodes <= self._free and not any(value.producer() in nodes for value in bound.values())
                    if is_whole and all(self._may_be_a_number(bound[name]) for name in NUMBERS & bound.keys()):
                        attributes = {name: a.value for name, a in match.bindings.items() if isinstance(a, ir.Attr)}
                        yield Group(last, nodes, bound, attributes, [last.outputs[0]], rule.op_id)

    def _after(self, nodes: Iterable[ir.Node], reach: int) -> set[ir.Node]:
        found: set[ir.Node] = set()
        for _ in range(reach):
            nodes = {reader for node in nodes for reader in node.successors()} & self._free - found
            found |= nodes
        return found

    def _may_be_a_number(self, value: ir.Value) -> bool:
        return not self.varies(value) and (value.const_value is None or value.const_value.size == 1)

    def _shape_readers(self, value: ir.Value, nodes: set[ir.Node]) -> set[ir.Node]:
        """The Shape nodes that read an inner value, if its shape can be worked out without computing it."""
        readers = {each for each in value.consumers() if each in self._free and op_id(each) == "ai.onnx.Shape"}
        if not readers or (needs := shape_needs(value, nodes)) is None:
            return set()
        is_fed = any(use is Use.HOST and self.varies(each) for each, use in needs.items())
        return set() if is_fed else {each for each in readers if self._imported[each][0].is_view}

    def _move_shape_readers(self, group: Group, values: Iterable[ir.Value]) -> None:
        """Let them read the group's inputs, since these values will not exist, or too late for the group's own use."""
        for value in values:
            for reader in self._shape_readers(value, group.nodes):
                (made,), needs = self._imported[reader], shape_needs(value, group.nodes) or {}
                made.inputs, made.uses = list(map(self._name_of, needs)), list(needs.values())
                made.compute = made.signature = shape_compute(value, list(needs), **attributes_of(reader))


def _assumed_ranks(group: Group) -> list[tuple[ir.Value, int]]:
    """The group's inputs whose rank only a `perm` tells. Its Transpose never runs, so each run must check that."""
    transposes = (node for node in group.nodes if op_id(node) == "ai.onnx.Transpose" and "perm" in node.attributes)
    return [
        (source, len(node.attributes["perm"].value))
        for node in transposes
        if (source := node.inputs[0]) is not None and source.shape is None and source.producer() not in group.nodes
    ]


def _signature(rule: Rule | Merger, binding: Binding, parts: Sequence[Node]) -> Hashable:
    read = [name for part in parts for name in part.inputs]
    positions = frozenset((variable, read.index(name)) for variable, name in binding.names.items())
    return rule, frozen(binding.attributes), binding.dtype, frozenset(binding.fixed), positions


def _own_kernel(source: KernelSource, op_type: str) -> OpKernel:
    if isinstance(found := source.find(f"ai.onnx.{op_type}", schema_of("", op_type), is_own=True), str):
        raise InputError(f"it needs ai.onnx.{op_type}: {found}")
    return found


def _run(
    rule: Rule | Merger,
    kernel: OpKernel,
    binding: Binding,
    ranks: Sequence[tuple[str, int]],
    context: Context,
    values: Mapping[str, Value],
) -> list[Value]:
    def call(*inputs: Value, also: Sequence[int] = (), **attributes: Any) -> Value:
        count = max(also, default=0) + 1
        made = kernel(context, *inputs, outputs=count, unwanted=set(range(1, count)) - set(also), **attributes)
        return [made[at] for at in (0, *also)] if also else made[0]

    for name, rank in ranks:
        require(len(values[name].shape) == rank, "perm is no order of the axes")
    results = rule.run(call, Match(binding, context, values))
    return results if type(results) is list else [results]
