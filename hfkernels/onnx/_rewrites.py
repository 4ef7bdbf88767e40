"""Changes to a graph, before it is imported, that leave its results as they are and make less work."""

from collections.abc import Collection, Hashable
from functools import lru_cache

import onnx_ir as ir

from hfkernels._plan.onnx_inference import MAX_VALUE_ELEMENTS
from hfkernels.onnx._reading import array_of, attributes_of, op_id, schema_of

#: Two norms of one value are fused one by one, so they must not come to share their first nodes.
_START_A_NORM = frozenset({"Pow", "ReduceMean"})
_KINDS = ir.AttributeType
_PLAIN_ATTRIBUTES = frozenset({_KINDS.INT, _KINDS.INTS, _KINDS.FLOAT, _KINDS.FLOATS, _KINDS.STRING})


def merge_repeats(graph: ir.Graph, supplied: Collection[str]) -> None:
    """Compute once what each layer computes again: constants, shapes, masks and the tables of positions.

    Real numbers that come from fed real numbers are left alone, since a value with two readers can keep both from
    being fused. So are the ops whose kernels are `supplied`.
    """
    first: dict[Hashable, ir.Value] = {}
    data = set(filter(_may_be_real, graph.inputs))
    for node in graph:
        if op_id(node) == "ai.onnx.CastLike" and op_id(node) not in supplied:
            _name_the_dtype(node)
        if not data.isdisjoint(node.inputs) and any(map(_may_be_real, node.outputs)):
            data.update(node.outputs)
            key = None
        else:
            key = _computation(node)
        if len(node.outputs) != 1 or op_id(node) in supplied:
            continue
        result = node.outputs[0]
        if (given := _unchanged_input(node)) and result.is_graph_output():
            node.op_type = "Identity"
            node.attributes.clear()
            node.resize_inputs(1)
        elif result.name and not result.is_graph_output():
            same = given or (first.setdefault(key, result) if key else result)
            if same is not result:
                result.replace_all_uses_with(same)
                graph.remove(node, safe=True)


def _name_the_dtype(cast_like: ir.Node) -> None:
    """As a Cast, it does not read its second input, which can then lie inside a fusion."""
    match cast_like.inputs:
        case [_, ir.Value(dtype=ir.DataType() as dtype)]:
            cast_like.op_type, cast_like.attributes["to"] = "Cast", ir.AttrInt64("to", dtype)
            cast_like.resize_inputs(1)


def _may_be_real(value: ir.Value) -> bool:
    return value.dtype is None or value.dtype.is_floating_point()


def _unchanged_input(node: ir.Node) -> ir.Value | None:
    """The first input, if the node merely passes it on."""
    match op_id(node), node.inputs:
        case "ai.onnx.Cast", [ir.Value(dtype=ir.DataType() as dtype) as x]:
            return x if attributes_of(node).get("to") == dtype else None
        case "ai.onnx.Concat", [ir.Value(shape=ir.Shape() as shape) as x]:
            return x if attributes_of(node).get("axis") in range(-len(shape), len(shape)) else None
        case "ai.onnx.Mul", [ir.Value() as x, ir.Value() as factor]:
            tensor = ir.convenience.get_const_tensor(factor)
            is_one = tensor is not None and not tensor.shape and tensor.dtype == x.dtype and array_of(tensor) == 1
            return x if is_one else None
    return None


@lru_cache(maxsize=1024)
def _is_mergeable(op_type: str) -> bool:
    schema = schema_of("", op_type)
    return schema is not None and "seed" not in schema.attributes and op_type not in _START_A_NORM


def _computation(node: ir.Node) -> Hashable:
    """Equal for nodes that are sure to give the same result. None if the node is to stay."""
    if node.domain or not _is_mergeable(node.op_type):
        return None
    attributes: list[Hashable] = []
    for name, attribute in node.attributes.items():
        value = attribute.value
        if attribute.type in _PLAIN_ATTRIBUTES:
            # As text, 0.0 and -0.0 differ.
            attributes.append((name, repr(value)))
        elif attribute.type == _KINDS.TENSOR and value.size <= MAX_VALUE_ELEMENTS and not value.dtype.is_string():
            attributes.append((name, value.dtype, value.shape.numpy(), array_of(value).tobytes()))
        else:
            return None
    return node.op_type, tuple(node.inputs), frozenset(attributes)
