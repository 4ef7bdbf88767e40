"""Bringing a model into one form with ONNX's own passes, and reading its nodes."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx
import onnx_ir as ir
from onnx import defs
from onnx_ir.passes import common as passes

from hfkernels._api.arrays import Array
from hfkernels._errors import InputError
from hfkernels._plan.onnx_inference import MAX_VALUE_ELEMENTS

#: Before this opset, ops broadcast by rules of their own. ONNX's converter upgrades such models.
_OLDEST_OPSET = 7
#: Functions that each call the next twice make a graph of any size from a small file.
_MAX_INLINED_NODES = 1 << 18
_ONNX_ERRORS = (
    ir.passes.InvariantError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
    AssertionError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


@contextmanager
def as_input_error(what: str) -> Iterator[None]:
    """Turn what ONNX's libraries raise for a malformed model into an `InputError`."""
    try:
        yield
    except _ONNX_ERRORS as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InputError(f"{what}: {cause}") from error


def read_model(
    proto: onnx.ModelProto, kept_functions: Collection[str] = (), weights: Mapping[str, ir.TensorProtocol] | None = None
) -> ir.Model:
    """A sorted graph with every type that ONNX can infer. Local functions are inlined, except those with these ids.

    The inputs that `weights` names become constants.
    """
    with as_input_error("cannot read the model"):
        model = ir.from_proto(proto)
        if not model.graph.outputs:
            raise ValueError("its graph has no outputs")
        for value in model.graph.inputs:
            if weights and value.name and value.name in weights:
                value.const_value = weights[value.name]
                model.graph.register_initializer(value)
        _check_functions(model)
        passes.InlinePass(lambda function: _op_id(function.domain, function.name) not in kept_functions)(model)
        passes.TopologicalSortPass()(model)
        passes.RemoveInitializersFromInputsPass()(model)
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=MAX_VALUE_ELEMENTS + 1)(model)
        return _with_types(model)


def _check_functions(model: ir.Model) -> None:
    ops = {key: [node.op_identifier() for node in each.all_nodes()] for key, each in model.functions.items()}
    sizes: dict[ir.OperatorIdentifier, int] = {}
    try:
        for key in filter(ops.__contains__, TopologicalSorter(ops).static_order()):
            sizes[key] = sum(1 + sizes.get(op, 0) for op in ops[key])
    except CycleError as error:
        raise ValueError(f"its function {error.args[1][0][1]!r} calls itself") from None
    if sum(sizes.get(node.op_identifier(), 0) for node in model.graph.all_nodes()) > _MAX_INLINED_NODES:
        raise ValueError(f"its functions expand to more than {_MAX_INLINED_NODES:,} nodes")


def _with_types(model: ir.Model) -> ir.Model:
    # Weights become graph inputs meanwhile, because ONNX's C++ code would copy them and refuses over 2 GiB.
    graph, weights = model.graph, {}
    for name, value in list(graph.initializers.items()):
        if value.const_value is not None and value.const_value.size > MAX_VALUE_ELEMENTS:
            weights[name] = value.const_value
            value.type, value.shape = ir.TensorType(weights[name].dtype), ir.Shape(weights[name].shape.numpy())
            del graph.initializers[name]
            graph.inputs.append(value)
    # Before IR version 4, an initializer had to be an input too.
    model.ir_version = max(model.ir_version, 4)
    proto = ir.to_proto(model)
    if 0 < model.opset_imports.get("", _OLDEST_OPSET) < _OLDEST_OPSET:
        proto = onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
    # Inference stops at a domain that is not imported. The importer lists such nodes among the obstacles.
    imported = {opset.domain for opset in proto.opset_import}
    missing = {node.domain for node in graph.all_nodes()} - imported
    proto.opset_import.extend(onnx.helper.make_opsetid(domain, 0) for domain in missing)
    result = ir.from_proto(onnx.shape_inference.infer_shapes(proto))
    for value in result.graph.inputs:
        if value.name in weights:
            value.const_value = weights[value.name]
            result.graph.register_initializer(value)
    passes.RemoveInitializersFromInputsPass()(result)
    return result


def _op_id(domain: str, name: str) -> str:
    return f"{domain or 'ai.onnx'}.{name}"


def op_id(node: ir.Node) -> str:
    return _op_id(node.domain, node.op_type)


@lru_cache(maxsize=1024)
def schema_of(domain: str, op_type: str, opset: int | None = None) -> defs.OpSchema | None:
    """The op as of `opset`, or at its newest. ONNX Runtime's optimiser writes ops into opsets that predate them."""
    if not defs.has(op_type, domain):
        return None
    if opset is not None and defs.has(op_type, opset, domain):
        return defs.get_schema(op_type, opset, domain)
    return defs.get_schema(op_type, domain)


def positional_proto(node: ir.Node) -> onnx.NodeProto:
    """The node, with its values named by their positions: i0, i1, ... and o0, o1, ..."""
    inputs = ["" if value is None else f"i{at}" for at, value in enumerate(node.inputs)]
    outputs = [f"o{at}" if value.name else "" for at, value in enumerate(node.outputs)]
    proto = onnx.helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    proto.attribute.extend(map(attribute_proto, node.attributes.values()))
    return proto


def attribute_proto(attribute: ir.Attr) -> onnx.AttributeProto:
    """As `ir.to_proto`, which takes far longer to find out what it is given than to convert it."""
    return (ir.serde.serialize_reference_attribute if attribute.is_ref() else ir.serde.serialize_attribute)(attribute)


def attributes_of(node: ir.Node) -> dict[str, Any]:
    values = {name: attribute.value for name, attribute in node.attributes.items()}
    return {name: array_of(value) if isinstance(value, ir.TensorProtocol) else value for name, value in values.items()}


def array_of(tensor: ir.TensorProtocol) -> Array:
    with as_input_error(f"cannot read the model's tensor {tensor.name!r}"):
        if isinstance(tensor, ir.serde.TensorProtoTensor) and _lacks_data(tensor):
            raise ValueError(f"it has too little data for its shape, {list(tensor.shape)}")
        return tensor.numpy()


def _lacks_data(tensor: ir.serde.TensorProtoTensor) -> bool:
    """For the cases that onnx-ir would fill with zeros: no data at all, or too few values of under a byte."""
    proto = tensor.raw
    lists = proto.float_data, proto.int32_data, proto.int64_data, proto.uint64_data, proto.double_data
    if not (proto.HasField("raw_data") or any(lists) or proto.string_data):
        return tensor.size > 0
    is_narrow = not tensor.dtype.is_string() and tensor.dtype.bitwidth < 8
    return is_narrow and len(proto.raw_data or proto.int32_data) < tensor.nbytes


def dtype_of(value: ir.Value | None) -> str | None:
    """NumPy's name for the dtype, or ONNX's for strings. None if it is not known."""
    dtype = value and (value.const_value.dtype if value.const_value is not None else value.dtype)
    if not dtype:
        return None
    return "string" if dtype == ir.DataType.STRING else dtype.numpy().name


def static_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    """None unless every extent is known."""
    if value is not None and value.const_value is not None:
        return tuple(value.const_value.shape.numpy())
    return value.shape.numpy() if value is not None and value.shape is not None and value.shape.is_static() else None


def constant_value(array: Array, name: str) -> ir.Value:
    tensor = ir.tensor(array)
    return ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(array.shape), const_value=tensor)


def type_of(value: ir.Value) -> onnx.TypeProto:
    if (tensor := value.const_value) is not None:
        return onnx.helper.make_tensor_type_proto(tensor.dtype, tensor.shape.numpy())
    return ir.serde.serialize_value(value, name="value").type


def copy_type(source: ir.Value, target: ir.Value) -> None:
    target.type = target.type or source.type
    target.shape = source.shape if target.shape is None else target.shape
