"""How a manifest's ports, args and attributes correspond to an ONNX op's inputs, outputs and attributes.

Each is matched, by its `onnx` name or its own, against the schema's inputs and then its attributes. Ports that are
left over take the remaining positions in order, which also covers variadic inputs and outputs.
Importing this module imports `onnx`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto, defs, helper, numpy_helper

from hfkernels._contract import Contract, Port
from hfkernels._errors import InputError

Array = np.ndarray[Any, np.dtype[Any]]

_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional
_VARIADIC = defs.OpSchema.FormalParameterOption.Variadic


class Slot(NamedTuple):
    """The input port, arg or attribute of a kernel that receives one input or attribute of a node."""

    kind: Literal["input", "arg", "attribute"]
    name: str


class NodeCall(NamedTuple):
    """A node, in the terms of the kernel that runs it."""

    #: For each port, the name of the graph's value.
    inputs: dict[str, str]
    args: dict[str, Any]
    attrs: dict[str, Any]
    outputs: dict[str, str]


@dataclass(frozen=True, slots=True, eq=False)
class OnnxMapping:
    """One kernel against one version of its op's schema."""

    contract: Contract
    schema: defs.OpSchema
    #: By position among the node's inputs; `None` where the kernel has no counterpart.
    inputs: tuple[Slot | None, ...]
    #: The port at each position among the node's outputs.
    outputs: tuple[str | None, ...]
    #: By the ONNX attribute's name.
    attributes: Mapping[str, Slot]

    @property
    def opset(self) -> onnx.OperatorSetIdProto:
        return helper.make_opsetid(self.schema.domain, self.schema.since_version)

    def to_node(
        self, inputs: Iterable[str], args: Mapping[str, Any], attrs: Mapping[str, Any], outputs: Iterable[str]
    ) -> tuple[NodeProto, dict[str, Array]]:
        """The node for a call with these ports supplied, and the args and attributes that became its inputs.

        The node's values are named after the ports, args and attributes; see `output_value` for its outputs.
        """
        supplied, wanted = set(inputs), set(outputs)
        defaults = {name: item.default for name, item in self.contract.manifest.attributes.items()}
        settings = {"arg": args, "attribute": defaults | dict(attrs)}
        names, constants = [], {}
        for position, slot in enumerate(self.inputs):
            name = ""
            if slot and slot.kind == "input":
                name = slot.name if slot.name in supplied else ""
            elif slot and self._is_given(position, value := settings[slot.kind].get(slot.name)):
                name = f"{slot.kind}.{slot.name}"
                constants[name] = self._input_array(position, value)
            names.append(name)
        results = [self.output_value(port) if port and port in wanted else "" for port in self.outputs]
        node = helper.make_node(self.schema.name, _trimmed(names), _trimmed(results), domain=self.schema.domain)
        for name, slot in self.attributes.items():
            if (value := settings[slot.kind].get(slot.name)) is not None and value != []:
                node.attribute.append(_attribute(name, value, self.schema.attributes[name].type))
        return node, constants

    def output_value(self, port: str) -> str:
        """The name that `to_node` gives an output: the port's own, unless an input has it too."""
        return f"output.{port}" if port in self.contract.manifest.inputs else port

    def from_node(self, node: NodeProto, constants: Mapping[str, Array]) -> NodeCall:
        """The call for a node. `constants` must hold each input that the kernel takes as an arg or an attribute."""
        call = NodeCall({}, {}, {}, {})
        settings = {"arg": call.args, "attribute": call.attrs}
        for position, value in enumerate(node.input):
            slot = self.inputs[position] if position < len(self.inputs) else None
            if not value or (slot is None and value in constants and not constants[value].size):
                continue
            if slot is None:
                name = _formal_name(self.schema.inputs, position, value)
                raise InputError(f"{self.contract.op_id} has no place for input {position} of the node, {name!r}")
            if slot.kind == "input":
                call.inputs[slot.name] = value
            elif value in constants:
                array = constants[value]
                if slot.kind == "arg" and array.size != 1:
                    raise InputError(f"{self.contract.op_id}: {slot.name} must be one number, not {array.size}")
                settings[slot.kind][slot.name] = array.item() if slot.kind == "arg" else array.tolist()
            else:
                raise InputError(
                    f"{self.contract.op_id} takes {slot.name!r} as an {slot.kind}, so {value!r} must be constant"
                )
        for attribute in node.attribute:
            if slot := self.attributes.get(attribute.name):
                settings[slot.kind][slot.name] = _attribute_value(attribute)
            elif not self._is_default(attribute):
                raise InputError(f"{self.contract.op_id} has no attribute {attribute.name!r}")
        for position, value in enumerate(node.output):
            port = self.outputs[position] if position < len(self.outputs) else None
            if value and port is None:
                name = _formal_name(self.schema.outputs, position, value)
                raise InputError(f"{self.contract.op_id} has no output for position {position} of the node, {name!r}")
            if value and port:
                call.outputs[port] = value
        return call

    def _is_given(self, position: int, value: object) -> bool:
        """Whether an input has a value. Manifests write an optional list that is absent as an empty one."""
        return value is not None and not (value == [] and self.schema.inputs[position].option == _OPTIONAL)

    def _is_default(self, attribute: AttributeProto) -> bool:
        declared = self.schema.attributes.get(attribute.name)
        if declared is None or not declared.default_value.type:
            return False
        return bool(_attribute_value(declared.default_value) == _attribute_value(attribute))

    def nearest_dtype(self, position: int, dtype: str) -> str:
        """`dtype` if the schema takes it at that input, else one that it does take. A kernel may take more."""
        formal = self.schema.inputs[min(position, len(self.schema.inputs) - 1)]
        candidates = (dtype, "float32", "int64") if "float" in dtype else (dtype, "int64", "float32")
        for candidate in (*candidates, "int32", "bool"):
            code = helper.np_dtype_to_tensor_dtype(np.dtype(candidate))
            if f"tensor({TensorProto.DataType.Name(code).lower()})" in formal.types:
                return candidate
        return dtype

    def _input_array(self, position: int, value: Any) -> Array:
        formal = self.schema.inputs[position]
        array = np.asarray(value, self.nearest_dtype(position, "float32"))
        # A few ops want a scalar as a 1-D tensor of one element, and their schemas say so only in the description.
        return array.reshape(1) if not array.ndim and "1-D" in (formal.description or "") else array


@lru_cache(maxsize=256)
def onnx_mapping(contract: Contract, opset: int | None = None) -> OnnxMapping | None:
    """The mapping for the op as of `opset` (default: the manifest's `sinceVersion`), if ONNX has such an op."""
    manifest = contract.manifest
    domain = "" if manifest.domain == "ai.onnx" else manifest.domain
    version = min(max(opset or manifest.since_version or defs.onnx_opset_version(), 0), 2**31 - 1)
    if manifest.conformance == "internal-lowering" or not defs.has(manifest.name, version, domain):
        return None
    return mapping_with_schema(contract, defs.get_schema(manifest.name, version, domain))


def mapping_without_schema(
    contract: Contract, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
) -> OnnxMapping:
    """The mapping for an op that ONNX does not define, such as one of `com.microsoft`.

    `inputs` and `outputs` name the op's, by position. They default to the manifest's ports, in their order.
    """
    manifest = contract.manifest

    def formals(names: Sequence[str] | None, ports: Mapping[str, Port]) -> list[Any]:
        names = names or [port.onnx or name for name, port in ports.items()]
        return [defs.OpSchema.FormalParameter(name, "tensor(float)", param_option=_OPTIONAL) for name in names]

    settings = dict.fromkeys([*manifest.attributes, *(arg.onnx or name for name, arg in manifest.args.items())])
    # Only the names matter: a node's attributes carry their own types.
    attributes = [defs.OpSchema.Attribute(name, defs.OpSchema.AttrType.INT, required=False) for name in settings]
    sides = {"inputs": formals(inputs, manifest.inputs), "outputs": formals(outputs, manifest.outputs)}
    return mapping_with_schema(
        contract, defs.OpSchema(manifest.name, manifest.domain, 1, "", attributes=attributes, **sides)
    )


def mapping_with_schema(contract: Contract, schema: defs.OpSchema) -> OnnxMapping:
    """The mapping for this op, whatever the kernel is called."""
    manifest = contract.manifest
    settings = {(arg.onnx or name).lower(): Slot("arg", name) for name, arg in manifest.args.items()}
    settings |= {name.lower(): Slot("attribute", name) for name in manifest.attributes}
    taken = {
        at: settings[formal.name.lower()] for at, formal in enumerate(schema.inputs) if formal.name.lower() in settings
    }
    ports = _place(manifest.inputs, schema.inputs, taken)
    inputs = tuple(Slot("input", port) if port else taken.get(at) for at, port in enumerate(ports))
    attributes = {name: settings[name.lower()] for name in schema.attributes if name.lower() in settings}
    return OnnxMapping(contract, schema, inputs, _place(manifest.outputs, schema.outputs, {}), attributes)


def _place(ports: Mapping[str, Port], formals: Sequence[Any], taken: Mapping[int, Slot]) -> tuple[str | None, ...]:
    """The port at each of the schema's positions."""
    by_name = {(port.onnx or name).lower(): name for name, port in ports.items()}
    placed = [None if formal.option == _VARIADIC else by_name.get(formal.name.lower()) for formal in formals]
    left = [name for name in ports if name not in placed]
    for at, formal in enumerate(formals):
        if formal.option == _VARIADIC:
            return (*placed[:at], *left)
        if placed[at] is None and at not in taken and left:
            placed[at] = left.pop(0)
    return tuple(placed)


def _formal_name(formals: Sequence[Any], position: int, fallback: str) -> str:
    return str(formals[position].name) if position < len(formals) else fallback


def _trimmed(names: list[str]) -> list[str]:
    while names and not names[-1]:
        names.pop()
    return names


def _attribute(name: str, value: Any, declared: Any) -> AttributeProto:
    kind = int(declared)
    if kind == AttributeProto.TENSOR:
        literal = value if isinstance(value, dict) else {"dtype": "float32", "shape": [-1], "values": value}
        value = numpy_helper.from_array(np.asarray(literal["values"], literal["dtype"]).reshape(literal["shape"]))
    elif kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind == AttributeProto.FLOATS:
        value = [float(item) for item in value]
    elif isinstance(value, list | dict) and kind not in (AttributeProto.INTS, AttributeProto.STRINGS):
        raise InputError(f"the attribute {name!r} takes a single value in ONNX, not a list")
    return helper.make_attribute(name, value, attr_type=kind)


def _attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        array = numpy_helper.to_array(value)
        # Expressions compute in doubles, so an integer that those would round is written as text.
        values = [str(each) if type(each) is int and abs(each) >= 2**53 else each for each in array.ravel().tolist()]
        return {"dtype": array.dtype.name, "shape": list(array.shape), "values": values}
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value.decode(errors="replace") if attribute.type == AttributeProto.STRING else value
