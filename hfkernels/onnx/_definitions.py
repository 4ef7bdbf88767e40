"""Ops that are stated in terms of other ops: by ONNX's own functions, and by ours in ONNX's text form."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import onnx
import onnx.inliner
import onnx_ir as ir
from onnx import defs, helper

from hfkernels.onnx._reading import as_input_error, dtype_of, positional_proto, type_of

_DOMAIN = "hfkernels.definition"


@lru_cache(maxsize=256)
def function(signature: str, body: str, opset: int = 21) -> onnx.FunctionProto:
    """The text holds nothing of a model but numbers: attributes come in as `@name`."""
    header = f'<domain: "{_DOMAIN}", opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    return onnx.parser.parse_function(f"{header} definition {signature} {{ {body} }}")


def old_meaning(node: ir.Node, schema: defs.OpSchema) -> onnx.FunctionProto | None:
    """The definition of a node whose op has meant something else since the model's opset."""
    op, version = node.op_type if not node.domain else "", schema.since_version
    if op in ("Softmax", "LogSoftmax", "Hardmax") and version < 13 and node.attributes.get_int("axis") != -1:
        rows = f"flat = Flatten <axis: int = @axis> (x) rows = {op} <axis = -1> (flat)"
        return function("<axis> (x) => (y)", f"{rows} shape = Shape(x) y = Reshape <allowzero = 1> (rows, shape)")
    if op == "Resize" and version < 11 and node.attributes.get_string("mode") == "nearest":
        # The position was rounded up along an axis that shrinks, and down along one that grows.
        scales = "one = Constant <value_float = 1.0> () down = Min(scales, one) up = Max(scales, one)"
        body = f"{scales} less = {_old_resize('x', 'down', 'ceil')} y = {_old_resize('less', 'up', 'floor')}"
        return function("<mode> (x, scales) => (y)", body)
    if op == "Upsample" or (op == "Resize" and version < 11):
        return function("<mode> (x, scales) => (y)", f"y = {_old_resize('x', 'scales', 'floor')}")
    return None


def _old_resize(x: str, scales: str, rounding: str) -> str:
    attributes = f'mode: string = @mode, coordinate_transformation_mode = "asymmetric", nearest_mode = "{rounding}"'
    return f"Resize <{attributes}> ({x}, , {scales})"


def mixed_dequantization(node: ir.Node) -> onnx.FunctionProto | None:
    """For a DequantizeLinear whose result has another dtype than its scale. Kernels have one dtype for both."""
    if node.domain or node.op_type != "DequantizeLinear":
        return None
    if {dtype_of(node.inputs[1]), dtype_of(node.outputs[0])} != {"float16", "float32"}:
        return None
    wide = "wide = DequantizeLinear <axis: int = @axis, block_size: int = @block_size> (x, factor, zero)"
    body = f"factor = Cast <to = 1> (scale) {wide} y = Cast <to: int = @output_dtype> (wide)"
    return function("<axis, block_size, output_dtype> (x, scale, zero) => (y)", body)


def noise_of_shape(node: ir.Node) -> onnx.FunctionProto | None:
    """RandomNormal or RandomUniform, as the op that takes its shape from a tensor."""
    settings = {"RandomNormal": ("mean", "scale"), "RandomUniform": ("low", "high")}.get(node.op_type)
    if node.domain or not settings:
        return None
    passed = ", ".join(f"{name}: float = @{name}" for name in (*settings, "seed"))
    body = "extents = Constant <value_ints: ints = @shape> () like = ConstantOfShape(extents)"
    body += f" y = {node.op_type}Like <dtype: int = @dtype, {passed}> (like)"
    return function(f"<dtype, seed, shape, {', '.join(settings)}> () => (y)", body)


def long_sum(node: ir.Node) -> onnx.FunctionProto | None:
    """For more operands than one kernel call takes: a Mean, or a Sum whose partial sums must not be float16."""
    if node.domain or not (node.op_type == "Mean" or (node.op_type == "Sum" and dtype_of(node.inputs[0]) == "float16")):
        return None
    count = len(node.inputs)
    widened = " ".join(f"w{at} = Cast <to = 1> (x{at})" for at in range(count))
    total = f"total = Sum({', '.join(f'w{at}' for at in range(count))})"
    mean = f"count = Constant <value_float = {count}.0> () mean = Div(total, count)"
    result = f"{mean} y = CastLike(mean, x0)" if node.op_type == "Mean" else "y = CastLike(total, x0)"
    return function(f"({', '.join(f'x{at}' for at in range(count))}) => (y)", f"{widened} {total} {result}")


def onnx_function(node: ir.Node, schema: Any, opset: int) -> onnx.FunctionProto | None:
    """The function by which ONNX defines the op, if it does so for inputs of these types."""
    by_types = schema.has_context_dependent_function
    versions = schema.context_dependent_function_opset_versions if by_types else schema.function_opset_versions
    if not versions:
        return None
    version = max((each for each in versions if each <= opset), default=min(versions))
    with as_input_error("ONNX cannot state it in other ops"):
        if by_types:
            types = [b"" if value is None else type_of(value).SerializeToString() for value in node.inputs]
            call = positional_proto(node).SerializeToString()
            text = schema.get_context_dependent_function_with_opset_version(version, call, types)
        else:
            text = schema.get_function_with_opset_version(version)
    return onnx.FunctionProto.FromString(text) if text else None


def expanded(node: ir.Node, definition: onnx.FunctionProto, opsets: Mapping[str, int]) -> ir.Model:
    """The definition for this node, as a typed graph of the inputs and outputs that the node does not leave out."""
    call = positional_proto(node)
    call.domain, call.op_type = _DOMAIN, "definition"
    # The inliner gives a function's unwanted outputs names of their own only if they are listed as left out.
    del call.input[len(definition.input) :], call.output[len(definition.output) :]
    call.output.extend([""] * (len(definition.output) - len(call.output)))
    inputs = [helper.make_value_info(f"i{at}", type_of(v)) for at, v in enumerate(node.inputs) if v is not None]
    outputs = [helper.make_empty_tensor_value_info(name) for name in call.output if name]
    versions = {**opsets, **{each.domain: each.version for each in definition.opset_import}, _DOMAIN: 1}
    imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    graph = helper.make_graph([call], "definition", inputs, outputs)
    model = helper.make_model(graph, functions=[definition], opset_imports=imports)
    model.functions[0].domain, model.functions[0].name = call.domain, call.op_type
    with as_input_error("it does not fit its definition"):
        return ir.from_proto(onnx.shape_inference.infer_shapes(onnx.inliner.inline_local_functions(model)))
