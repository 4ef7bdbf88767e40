"""From an ONNX model to a graph of the graph core, in which each node has its computation or its obstacles."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import onnx
import onnx_ir as ir
from onnx import defs

from hfkernels._api.arrays import Array
from hfkernels._errors import InputError
from hfkernels._graph import Branch, Compute, Context, Graph, Loop, Node, Obstacle, Use, Value, oversized_weight
from hfkernels._plan.onnx_inference import MAX_VALUE_ELEMENTS, may_decide_shapes
from hfkernels.onnx import _control, _definitions, _tables, _variadic, _weights
from hfkernels.onnx._caches import extends_cache, with_cache
from hfkernels.onnx._contrib import contrib_function
from hfkernels.onnx._fusions import Fuser
from hfkernels.onnx._host import numpy_compute, reference_compute
from hfkernels.onnx._kernels import OpKernel
from hfkernels.onnx._opsets import invalidity, modernize
from hfkernels.onnx._phase import phase_function
from hfkernels.onnx._positions import with_checked_positions
from hfkernels.onnx._precision import narrow_float64, widen_sums_of_squares
from hfkernels.onnx._reading import (
    array_of,
    as_input_error,
    attribute_proto,
    attributes_of,
    constant_value,
    copy_type,
    dtype_of,
    op_id,
    schema_of,
    static_shape,
)
from hfkernels.onnx._rewrites import merge_repeats
from hfkernels.onnx._shortcuts import with_shortcut
from hfkernels.onnx._sources import KernelSource
from hfkernels.onnx._views import VIEWS, View

#: Ops that the kernel of another op computes: that op, and how.
_ON_SEQUENCES: dict[str, tuple[str, Callable[..., Value]]] = {
    "ai.onnx.ConcatFromSequence": ("Concat", _variadic.joined),
    "ai.onnx.SplitToSequence": ("Split", _variadic.split_to_sequence),
}
#: Ops whose first input may be a sequence or an optional.
_TAKE_CONTAINERS = frozenset(
    f"ai.onnx.{name}"
    for names in (
        ["Identity", "Optional", "OptionalGetElement", "OptionalHasElement"],
        ["ConcatFromSequence", "SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength"],
    )
    for name in names
)
_INDEX_DTYPES = frozenset({"int32", "int64"})


class Importer:
    """Imports a model's graph, and through it the bodies and definitions of its nodes."""

    def __init__(self, source: KernelSource, largest_binding: float) -> None:
        self._source, self._largest_binding = source, largest_binding
        #: For each constant's name, a function that reads it.
        self.constants: dict[str, Callable[[], Array]] = {}
        #: Those that belong to no node.
        self.obstacles: list[Obstacle] = []
        #: How many nodes were made constants at once.
        self.folded = 0
        self._names: dict[ir.Value, str] = {}
        self._taken: dict[str, int] = {}
        self._varying: set[str] = set()
        #: The model's inputs, and views of them.
        self._feeds: set[str] = set()
        #: The values that the host could work out from the model's integer inputs.
        self._from_fed_integers: set[str] = set()
        #: The inputs of the model and of its bodies. Those of a definition are values like any other.
        self._inputs: set[str] = set()
        self._has_cache = False

    def model(self, model: ir.Model) -> Graph:
        self._feeds.update(self._define(value) for value in model.graph.inputs)
        return self._graph(model.graph, model)

    def oversized(self, graph: Graph) -> Iterator[Obstacle]:
        """The weights that no binding holds, as far as that shows before they are folded."""
        weights = {name: value for value, name in self._names.items() if name not in self._varying}
        for node in graph.needed_nodes():
            for at, name in enumerate(node.inputs if node.varies and node.compute else ()):
                is_whole = node.uses[at] is Use.DATA and at not in node.splits
                if is_whole and _weights.stored_bytes(weights.get(name), at in node.packs) > self._largest_binding:
                    yield oversized_weight(name, node, self._largest_binding)
            for body in node.bodies:
                yield from self.oversized(body)

    def _graph(self, graph: ir.Graph, model: ir.Model) -> Graph:
        inputs = [self._names.get(value) or self._define(value) for value in graph.inputs]
        self._varying.update(inputs)
        self._inputs.update(inputs)
        narrow_float64(graph)
        with as_input_error("cannot read the model"):
            merge_repeats(graph, self._source.supplied)
        self._has_cache |= any(map(extends_cache, graph))
        imported = {node: self._nodes(node, model) for node in graph}
        outputs = [self._name(value) for value in graph.outputs]
        widen_sums_of_squares(imported, partial(self._kernel_of, "Cast", is_own=True))
        with as_input_error("cannot read the model"):
            fusions = Fuser(model, imported, self._name, self._varying, self._source).fusions()
        return Graph(inputs, [node for nodes in imported.values() for node in nodes], outputs, fusions)

    def _define(self, value: ir.Value) -> str:
        """Give the value a name that no other has. Bodies and definitions may repeat the names around them."""
        self._names[value] = self._unique(value.name) if value.name else ""
        return self._names[value]

    def _unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._taken[wanted] += 1
            name = f"{wanted}#{self._taken[wanted]}"
        self._taken[name] = 1
        return name

    def _name(self, value: ir.Value | None) -> str:
        if value is None or value in self._names:
            return "" if value is None else self._names[value]
        name = self._names[value] = self._unique(value.name or "?")
        if value.const_value is None:
            self.obstacles.append(Obstacle(f"nothing defines the value {value.name!r}"))
            self._varying.add(name)
        else:
            self.constants[name] = partial(array_of, value.const_value)
        return name

    def _nodes(self, node: ir.Node, model: ir.Model, label: str = "") -> list[Node]:
        """What computes the node: most often one node, none if it is a constant, several if it is a definition."""
        label = label or f"{node.op_type} node {node.name or next((v.name for v in node.outputs if v.name), '')!r}"
        opset = model.opset_imports.get(node.domain, 0)
        try:
            if problem := invalidity(node, opset):
                raise InputError(problem)
            nodes = self._valid_nodes(node, modernize(node, opset), model, label)
        except InputError as error:
            nodes = [replace(self._plain(node, label), varies=True, obstacles=[str(error)])]
        self._varying.update(name for each in nodes if each.varies for name in each.outputs if name)
        return nodes

    def _plain(self, node: ir.Node, label: str, uses: Sequence[Use] = (Use.DATA,)) -> Node:
        """The node without a computation. The last of `uses` holds for any further inputs."""
        inputs = list(map(self._name, node.inputs))
        uses = [uses[min(at, len(uses) - 1)] for at in range(len(inputs))]
        varies = any(name in self._varying and use is not Use.SHAPE for name, use in zip(inputs, uses, strict=True))
        outputs = [self._names[value] if value in self._names else self._define(value) for value in node.outputs]
        made = Node(op_id(node), label, inputs, uses, outputs, varies, has_small_inputs=_has_small_inputs(node))
        made.containers = (0,) if made.op_id in _TAKE_CONTAINERS else ()
        return made

    def _valid_nodes(self, node: ir.Node, schema: defs.OpSchema | None, model: ir.Model, label: str) -> list[Node]:
        op = op_id(node)
        if op == "ai.onnx.Constant":
            node.outputs[0].const_value = _constant_tensor(node)
            return []
        if op in ("ai.onnx.If", "ai.onnx.Loop", "ai.onnx.Scan"):
            return self._branch(node, model, label) if op == "ai.onnx.If" else self._loop(node, model, label)
        if schema and (definition := _definitions.old_meaning(node, schema) or phase_function(node)):
            return self._expanded(node, definition, model, label)
        if op in _ON_SEQUENCES:
            other, function = _ON_SEQUENCES[op]
            return [self._computed(node, label, partial(function, self._kernel_of(other)))]
        if op not in self._source.supplied:
            if _bypass(node) or self._fold(node):
                return []
            if mixed := _definitions.mixed_dequantization(node):
                return self._expanded(node, mixed, model, label)
            if op in VIEWS:
                return self._view(node, label, VIEWS[op])
        if op == _tables.GATHER:
            _tables.repack(node)
            (made,) = self._operation(node, schema, model, label)
            return [_tables.reading_through_reshape(node, made, self._name)]
        return self._operation(node, schema, model, label)

    def _fold(self, node: ir.Node) -> bool:
        """Make constants of the outputs if NumPy has them at once. Patterns can then match them as numbers."""
        tensors = [None if value is None else value.const_value for value in node.inputs]
        if not all(tensor is not None and tensor.size <= MAX_VALUE_ELEMENTS for tensor in tensors):
            return False
        if not (host := numpy_compute(node)):
            return False
        arrays = [array_of(tensor) for tensor in tensors if tensor is not None]
        with suppress(InputError):
            if host.work_of(arrays) <= MAX_VALUE_ELEMENTS:
                folded = constant_value(host(arrays)[0], "")
                node.outputs[0].const_value = folded.const_value
                copy_type(folded, node.outputs[0])
                self.folded += 1
                return True
        return False

    def _view(self, node: ir.Node, label: str, view: View) -> list[Node]:
        attributes = attributes_of(node)
        made = self._plain(node, label, view.uses)
        made.compute = lambda _, inputs: _as_outputs(view.function(*inputs, **attributes))
        made.is_view, made.signature = True, _signature(node)
        if made.inputs[:1] and made.inputs[0] in self._feeds:
            self._feeds.add(made.outputs[0])
        if made.op_id == "ai.onnx.Dropout" and all(v is None or v.const_value is not None for v in node.inputs[1:]):
            # Refuse training mode now, not at the first run.
            settings = [value and value.const_value for value in node.inputs[1:]]
            view.function(ir.tensor(0).numpy(), *(each and array_of(each) for each in settings))
        return [made]

    def _computed(self, node: ir.Node, label: str, function: Callable[..., Value], *uses: Use) -> Node:
        """A node whose `function` takes the context, its inputs and its attributes."""
        attributes = attributes_of(node)

        def compute(context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
            return _as_outputs(function(context, *inputs, **attributes))

        return replace(self._plain(node, label, uses or (Use.DATA, Use.HOST)), compute=compute)

    def _kernel_of(self, op_type: str, is_own: bool = False) -> OpKernel:
        """The kernel of another op than the node's. With `is_own`, it is the runtime that needs it, not the model."""
        found = self._source.find(f"ai.onnx.{op_type}", schema_of("", op_type), is_own=is_own)
        if isinstance(found, str):
            raise InputError(f"it needs ai.onnx.{op_type}: {found}")
        return found

    def _operation(self, node: ir.Node, schema: defs.OpSchema | None, model: ir.Model, label: str) -> list[Node]:
        """The node on its kernel. Failing that by its definition, or on the host if no feed reaches it."""
        made = self._plain(node, label)
        # Nothing says that an op of another domain gives the same results twice.
        made.varies |= schema is None or "seed" in schema.attributes
        found = self._source.find(made.op_id, schema, is_own=not made.varies)
        keeps_small = not made.varies and _weights.widens_a_weight(node, self._largest_binding)
        if isinstance(found, str):
            made.obstacles = [found if schema or node.domain else "ONNX does not define this op"]
        elif len(node.inputs) > len(found.mapping.inputs) and (definition := _definitions.long_sum(node)):
            return self._expanded(node, definition, model, label)
        else:
            made = self._on_kernel(node, made, found, has_schema=schema is not None)
        if not (made.varies or made.compute):
            _weights.check_host_work(node)
        if keeps_small and made.compute:
            return [replace(made, varies=True, packs=(0,))]
        made.host = None if made.op_id in self._source.supplied else numpy_compute(node)
        if made.host and made.varies and self._reads_fed_integers(node, made):
            made.reads_fed_integers = True
            self._from_fed_integers.update(made.outputs)
            if self._has_cache and dtype_of(node.outputs[0]) == "bool":
                # A decoder's mask has a new shape in each run. NumPy builds a small one sooner than kernels are set up.
                made.uses = [
                    Use.HOST if name in self._varying else use for name, use in zip(made.inputs, made.uses, strict=True)
                ]
                made.varies = False
        if made.compute or (made.host and not made.varies):
            made.signature = made.signature or _signature(node)
            if self._has_cache and self._source.is_builtin(made.op_id):
                made = with_checked_positions(node, made, self._name, self._varying, self._feeds)
            return [made]
        try:
            opset = model.opset_imports[node.domain]
            definition = _definitions.onnx_function(node, schema, opset) if schema else contrib_function(node)
            if definition := definition or _definitions.noise_of_shape(node):
                return self._expanded(node, definition, model, label)
        except InputError as error:
            if isinstance(found, str):
                made.obstacles = [f"{found}, and {error}"]
        if schema and "seed" not in schema.attributes and (not made.varies or _has_lists(node)):
            made.host, made.has_lists = made.host or reference_compute(node, schema), _has_lists(node)
        return [made]

    def _reads_fed_integers(self, node: ir.Node, made: Node) -> bool:
        varying = [(name, value) for name, value in zip(made.inputs, node.inputs, strict=True) if name in self._varying]
        return all(
            name in self._from_fed_integers or (name in self._feeds and dtype_of(value) in (*_INDEX_DTYPES, "bool"))
            for name, value in varying
        )

    def _on_kernel(self, node: ir.Node, made: Node, kernel: OpKernel, has_schema: bool) -> Node:
        ports, checked = kernel.mapping, node
        if made.op_id in _variadic.ASSOCIATIVE and len(node.inputs) > len(ports.inputs):
            checked = _shortened(node, node.inputs[:2])
            regrouped = self._computed(
                node,
                made.label,
                lambda context, *xs, **named: _variadic.combined(kernel, context, xs, **named),
                Use.DATA,
            )
        elif made.op_id == "ai.onnx.Split" and len(node.outputs) > len(ports.outputs):
            checked = _shortened(node, node.inputs)
            regrouped = self._computed(node, made.label, partial(_variadic.split_into, len(node.outputs), kernel))
        # Only the host can tell whether an int64 fits in int32, so a value that kernels compute is never narrowed.
        known = [at for at, name in enumerate(made.inputs) if name in self._feeds or name not in self._varying]
        narrowed = [at for at in kernel.can_narrow(checked) if at in known]
        if obstacles := list(kernel.obstacles(checked, narrowed)):
            return replace(made, obstacles=obstacles)
        if checked is not node:
            return regrouped
        if not has_schema:
            kernel.infer_dtypes(node)
        compute, uses = kernel.compute(node, narrowed), kernel.uses(len(node.inputs))
        if made.op_id not in self._source.supplied:
            compute = with_shortcut(node, compute)
            if made.op_id == "ai.onnx.Cast" and {dtype_of(node.inputs[0]), dtype_of(node.outputs[0])} <= _INDEX_DTYPES:
                compute = partial(_cast_indices, compute)
        cached = None
        if made.varies and self._source.is_builtin(made.op_id):
            fed = [at for at, name in enumerate(made.inputs) if name in self._inputs]
            cached = with_cache(node, kernel, compute, uses, partial(self._kernel_of, is_own=True), fed)
            compute, uses = cached or (compute, uses)
        for at in _weights.SPLITTABLE.get(made.op_id, ()):
            if made.inputs[at] not in self._varying and _weights.stored_bytes(node.inputs[at]) > self._largest_binding:
                compute = _weights.in_parts(node, at, compute, partial(self._kernel_of, is_own=True))
                made.splits += (at,)
        made.signature = _signature(node), kernel, *narrowed, made.splits, cached and cached[0].func
        return replace(made, compute=compute, uses=uses, is_eager=kernel.measures, packs=kernel.packed())

    def _expanded(self, node: ir.Node, definition: onnx.FunctionProto, around: ir.Model, label: str) -> list[Node]:
        """The nodes of the definition, or an error if one of them cannot run."""
        model = _definitions.expanded(node, definition, around.opset_imports)
        for outer, inner in zip(filter(None, node.inputs), model.graph.inputs, strict=True):
            self._names[inner], inner.const_value = self._name(outer), outer.const_value
        nodes = [each for inner in model.graph for each in self._nodes(inner, model, label)]
        results = dict(zip((value for value in node.outputs if value.name), model.graph.outputs, strict=True))
        nodes = Graph([], nodes, [self._name(inner) for inner in results.values()]).needed_nodes()
        if lacking := {f"{each.op_id} ({reason})" for outer in nodes for each, reason in outer.all_obstacles()}:
            raise InputError(f"its definition needs {', '.join(sorted(lacking))}")
        for outer, inner in results.items():
            self._names[outer], outer.const_value = self._name(inner), inner.const_value
            copy_type(inner, outer)
        return nodes

    def _branch(self, node: ir.Node, model: ir.Model, label: str) -> list[Node]:
        branches = _control.branches_of(node)
        made = self._plain(node, label, [Use.HOST])
        made.control, made.bodies = Branch(), [self._graph(branch, model) for branch in branches]
        made.varies |= any(name in self._varying for body in made.bodies for name in body.outputs)
        for outer, inner in zip(node.outputs, branches[0].outputs, strict=True):
            outer.type = outer.type or inner.type
        return [made]

    def _loop(self, node: ir.Node, model: ir.Model, label: str) -> list[Node]:
        """A Loop or a Scan: the loop itself, then a node for each output that joins what the rounds gave."""
        nodes, made = [], self._plain(node, label, [Use.HOST, Use.HOST, Use.DATA])
        body = _control.loop_body(node) if node.op_type == "Loop" else _control.scan_body(node)
        states = len(body.inputs) - 2
        if node.op_type == "Scan":
            scanned, length = made.inputs[states:], self._unique("length")
            count = partial(_control.scan_length, _control.per_scan(node, "scan_input_axes", len(scanned)))
            nodes.append(Node(made.op_id, label, scanned, [Use.SHAPE] * len(scanned), [length], False, count))
            made.inputs = [length, "", *made.inputs[:states]]
        made.inputs += [""] * (2 - len(made.inputs))
        made.uses, made.varies = [Use.HOST, Use.HOST, *[Use.DATA] * states], True
        made.containers = tuple(range(2, 2 + states))
        stacked, made.bodies = made.outputs[states:], [self._graph(body, model)]
        made.control, made.outputs = Loop(len(stacked)), [*made.outputs[:states], *map(self._unique, stacked)]
        nodes.append(made)
        axes, directions = (_control.per_scan(node, f"scan_output_{n}", len(stacked)) for n in ("axes", "directions"))
        for at, name in enumerate(stacked):
            stack = _control.stacking(
                self._kernel_of("Concat"), body.outputs[1 + states + at], axes[at], directions[at]
            )
            nodes.append(
                Node(made.op_id, label, [made.outputs[states + at]], [Use.DATA], [name], compute=stack, containers=(0,))
            )
        for outer, inner in zip(node.outputs, body.outputs[1:], strict=True):
            outer.type = outer.type or inner.type
        return nodes


def _bypass(node: ir.Node) -> bool:
    """If the node changes nothing, let its readers read its input. Patterns then need not spell it."""
    if op_id(node) == "ai.onnx.Cast":
        changes_nothing = dtype_of(node.inputs[0]) == dtype_of(node.outputs[0]) is not None
    else:
        changes_nothing = op_id(node) == "ai.onnx.Identity"
    if not changes_nothing or (given := node.inputs[0]) is None or node.outputs[0].is_graph_output():
        return False
    node.outputs[0].replace_all_uses_with(given)
    node.replace_input_with(0, None)
    return True


def _signature(node: ir.Node) -> Hashable:
    """All that its computation takes from the node itself."""
    dtypes = [dtype_of(value) for value in (*node.inputs, *node.outputs)]
    attributes = [attribute_proto(each).SerializeToString() for each in node.attributes.values()]
    return node.domain, node.op_type, *dtypes, *attributes


def _cast_indices(cast: Compute, context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    results = cast(context, inputs)
    context.check_through(results[0], inputs[0])
    return results


def _as_outputs(result: Value) -> Sequence[Value]:
    return result if type(result) is list else [result]


def _constant_tensor(node: ir.Node) -> ir.TensorProtocol:
    attributes: Mapping[str, ir.Attr] = node.attributes
    if len(attributes) != 1:
        raise InputError("it must have one attribute")
    # onnxruntime-genai declares wrong shapes here, and onnx-ir would log each.
    node.outputs[0].shape = None
    tensor = ir.convenience.get_const_tensor(node.outputs[0], propagate_shape_type=True)
    assert tensor is not None
    return tensor


def _has_small_inputs(node: ir.Node) -> bool:
    """Whether each input is known to be a scalar or a short list, as a shape is."""
    shapes = [static_shape(value) for value in node.inputs if value is not None]
    return all(shape is not None and may_decide_shapes(shape) for shape in shapes)


def _has_lists(node: ir.Node) -> bool:
    """Whether no input that is left to a feed is known to be more than a short list."""
    shapes = [value.shape for value in node.inputs if value is not None and value.const_value is None]
    return all(may_decide_shapes(tuple(n if isinstance(n, int) else 1 for n in shape or ())) for shape in shapes)


def _shortened(node: ir.Node, inputs: Sequence[ir.Value | None]) -> ir.Node:
    """A node of the same op and types, with only these inputs and one output. It is part of no graph."""
    copies = [value and ir.Value(name="x", type=value.type, const_value=value.const_value) for value in inputs]
    output = ir.Value(name="y", type=node.outputs[0].type)
    return ir.Node(node.domain, node.op_type, copies, list(node.attributes.values()), outputs=[output])
