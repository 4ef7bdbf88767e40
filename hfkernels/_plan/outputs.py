"""The shape and dtype of each output that the caller did not describe."""

from collections.abc import Mapping
from typing import Any

from hfkernels._contract import Port
from hfkernels._dtypes import ONNX_CODES, OUTPUT_DTYPE_ATTRIBUTES, Shape, TensorType
from hfkernels._errors import InputError
from hfkernels._plan.call import Call
from hfkernels._plan.early_scope import EarlyScope
from hfkernels._plan.formulas import is_missing
from hfkernels._plan.messages import at_site, show
from hfkernels._plan.onnx_inference import infer_with_onnx, needs_values

_ONNX_DTYPES = {code: dtype for dtype, code in ONNX_CODES.items()}


def infer_outputs(call: Call, early: EarlyScope, values: Mapping[str, Any] | None) -> None:
    """Add the missing outputs to `call`, and check the shapes of those that the caller described."""
    manifest = call.contract.manifest
    ports = {name: manifest.outputs[name] for name in call.output_names if name not in manifest.inputs}
    shapes = {
        name: _shape(call, name, early.shape(port.shape)) for name, port in ports.items() if port.shape is not None
    }
    shapes |= _shapes_by_sidecar(call, early, [name for name in ports if name not in shapes], values)
    unknown = [name for name in ports if name not in shapes and name not in call.tensors]
    from_onnx = infer_with_onnx(call, unknown, values) if unknown else {}
    for name, port in ports.items():
        if name in call.tensors:
            _check_described(name, call.tensors[name].shape, shapes.get(name))
            continue
        shape, suggested = from_onnx.get(name) or (shapes[name], None)
        rule = call.contract.sidecar.outputs.get(name)
        stated = early.evaluate(rule.dtype) if rule else None
        dtype = str(stated or "") or _dtype(call, port, suggested) or infer_with_onnx(call, [name], values)[name].dtype
        call.add("output", name, port, TensorType(shape, dtype))


def _shape(call: Call, name: str, value: Any) -> Shape:
    try:
        return call.checked_shape(name, value)
    except InputError as error:
        # A call can make an extent negative or too large, but the manifest is what gives no list of integers.
        if not isinstance(value, list) or any(extent.__class__ is not int for extent in value):
            at_site(("outputs", name, "shape"), error)
        raise


def _shapes_by_sidecar(
    call: Call, early: EarlyScope, outputs: list[str], values: Mapping[str, Any] | None
) -> dict[str, Shape]:
    """Outputs that the caller described are checked against the contents that decide them, if all are on the host."""
    sidecar = call.contract.sidecar
    if sidecar.reads:
        ports = [name for name in sidecar.reads if name in call.tensors]
        undescribed = [name for name in outputs if name not in call.tensors]
        known = {name: values[name] for name in ports if name in values} if values else {}
        if unread := [name for name in ports if name not in known]:
            if not undescribed:
                return {}
            error = needs_values(undescribed, unread)
            raise error if values is None else InputError(*error.args)
        early.read(known)
    found = {name: early.shape_by_rule(sidecar.outputs[name]) for name in outputs if name in sidecar.outputs}
    return {name: call.checked_shape(name, shape) for name, shape in found.items() if not is_missing(shape)}


def _check_described(name: str, described: Shape, expected: Shape | None) -> None:
    if expected is not None and described != expected:
        raise InputError(f"the output {name!r} has shape {list(expected)} for these inputs, not {list(described)}")


def _dtype(call: Call, port: Port, suggested: str | None) -> str | None:
    if port.variable is None:
        return port.dtype or "float32"
    if port.variable in call.first_ports:
        return call.tensors[call.first_ports[port.variable]].dtype
    allowed = call.contract.allowed_dtypes(port)
    if chosen := _chosen_by_attribute(call, allowed):
        return chosen
    if len(allowed) == 1:
        return allowed[0]
    if suggested is not None:
        return suggested
    inputs = (call.tensors[name] for name in call.contract.manifest.inputs if name in call.tensors)
    for layout in inputs:
        if (dtype := layout.stored if layout.dtype == "int64" else layout.dtype) in allowed:
            return dtype
    return None


def _chosen_by_attribute(call: Call, allowed: tuple[str, ...]) -> str | None:
    if call.contract.manifest.domain != "ai.onnx":
        return None
    for attribute in OUTPUT_DTYPE_ATTRIBUTES:
        code = call.attrs.get(attribute)
        # 0 means "not set" only where it is the default, as for QuantizeLinear's `output_dtype`.
        if code or (code == 0 and call.contract.manifest.attributes[attribute].default != 0):
            if code.__class__ is not int or _ONNX_DTYPES.get(code) not in allowed:
                codes = ", ".join(f"{code} ({dtype})" for code, dtype in _ONNX_DTYPES.items() if dtype in allowed)
                raise InputError(f"the attribute {attribute!r} must be one of the ONNX codes {codes}, not {show(code)}")
            return _ONNX_DTYPES[code]
    return None
