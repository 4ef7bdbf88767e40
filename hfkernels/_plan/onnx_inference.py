"""Output shapes from ONNX's shape inference, for the ops whose manifests have no expression for them."""

import importlib.util
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hfkernels._dialect import Symbol
from hfkernels._dtypes import Shape, TensorType
from hfkernels._errors import InputError
from hfkernels._plan.call import Call
from hfkernels._plan.messages import clipped
from hfkernels._plan.values import NeedsValues

if TYPE_CHECKING:
    from hfkernels._plan.onnx_mapping import OnnxMapping

#: Tensors up to this size may hold shapes, axes or pads, so shape inference may need their contents.
MAX_VALUE_ELEMENTS = 64


def may_decide_shapes(shape: Shape) -> bool:
    """Whether an input can hold shapes, axes or pads, as Reshape's `shape` does: a scalar or a short list."""
    return len(shape) <= 1 and math.prod(shape) <= MAX_VALUE_ELEMENTS


def _what_to_pass(names: Sequence[str]) -> str:
    described = ", ".join(f"{name!r}: (shape, dtype)" for name in names)
    return f"pass outputs={{{described}}} to kernel.run"


def _unstated(names: Sequence[str]) -> str:
    return f"the manifest does not fully describe the output {', '.join(map(repr, names))}"


def needs_values(names: Sequence[str], unread: Sequence[str]) -> NeedsValues:
    """The error for outputs whose shapes depend on the contents of inputs, of which `unread` could be read."""
    advice = f"keep {' and '.join(map(repr, unread))} on the host, not in a Tensor, or " if unread else ""
    cause = f"{_unstated(names)}, and it depends on the contents of the inputs"
    error = NeedsValues(f"{cause}: {advice}{_what_to_pass(names)}")
    error.ports = tuple(unread)
    return error


def infer_with_onnx(call: Call, names: Sequence[str], values: Mapping[str, Any] | None) -> dict[str, TensorType]:
    """The type of each output in `names`, or an error that says what to pass or install."""
    unstated = _unstated(names)
    # A plain folder named onnx on the path is found too, but has no origin.
    if (found := importlib.util.find_spec("onnx")) is None or found.origin is None:
        raise InputError(f"{unstated}: install hfkernels[onnx] to have it inferred, or {_what_to_pass(names)}")
    from hfkernels._plan.onnx_mapping import onnx_mapping

    mapping = onnx_mapping(call.contract)
    if mapping is None:
        raise InputError(f"{unstated}, and ONNX has no rule for this op: {_what_to_pass(names)}")
    inputs = {name: call.shape(name) for name in call.request.inputs}
    reads = call.contract.sidecar.reads
    small = [name for name, shape in inputs.items() if (name in reads if reads else may_decide_shapes(shape))]
    known = {name: values[name] for name in small if name in values} if values else {}
    for by_name in (True, False) if call.names_extents else (False,):
        inferred = _infer(mapping, call, known, _what_to_pass(names), by_name=by_name)
        if all(name in inferred for name in names):
            return {name: inferred[name] for name in names}

    error = needs_values(names, [name for name in small if name not in known])
    raise error if error.ports and values is None else InputError(*error.args)


def _infer(
    mapping: "OnnxMapping", call: Call, values: Mapping[str, Any], advice: str, *, by_name: bool
) -> dict[str, TensorType]:
    """The outputs whose every extent ONNX can tell."""
    import numpy as np
    from onnx import checker, helper, numpy_helper, shape_inference

    shapes: dict[str, tuple[Any, ...]] = {name: call.shape(name) for name in call.request.inputs}
    symbols: dict[str, Any] = {
        f"n{id(n)}": n for shape in shapes.values() for n in shape if by_name and type(n) is Symbol
    }

    def spelled(shape: Shape) -> list[int | str]:
        return [f"n{id(n)}" if f"n{id(n)}" in symbols else int(n) for n in shape]

    try:
        node, arrays = mapping.to_node(call.request.inputs, call.args, call.attrs, call.output_names)
        # Shapes do not depend on dtypes, so a dtype that ONNX's schema refuses is replaced by one that it takes.
        tensors = {
            name: (mapping.nearest_dtype(at, call.tensors[name].dtype), shapes[name])
            for at, name in enumerate(node.input)
            if name in call.request.inputs
        }
        arrays |= {
            name: np.asarray(values[name], dtype).reshape(shape)
            for name, (dtype, shape) in tensors.items()
            if name in values
        }
        tensors |= {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), spelled(shape))
            for name, (dtype, shape) in tensors.items()
        }
        data = {name: numpy_helper.from_array(array) for name, array in arrays.items()}
        results = shape_inference.infer_node_outputs(mapping.schema, node, types, data, opset_imports=[mapping.opset])
    except (
        shape_inference.InferenceError,
        checker.ValidationError,
        ArithmeticError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"ONNX's rules give no output shape: {clipped(str(error))}. If the call is right, {advice}"
        ) from error
    inferred = {}
    for name in call.output_names:
        result = results.get(mapping.output_value(name))
        tensor = result.tensor_type if result else None
        if tensor and tensor.elem_type and tensor.HasField("shape"):
            extents = tensor.shape.dim
            if all(extent.HasField("dim_value") or extent.dim_param in symbols for extent in extents):
                dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
                inferred[name] = TensorType(
                    tuple(symbols.get(each.dim_param, each.dim_value) for each in extents), dtype
                )
    return inferred
