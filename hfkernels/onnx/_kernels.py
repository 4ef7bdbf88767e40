"""A node as a call of its op's kernel, whose manifest says where each input and attribute goes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx import defs

from hfkernels._api.operators import Arguments, Operator
from hfkernels._errors import InputError
from hfkernels._graph import Compute, Context, Use, Value
from hfkernels._plan.adaptation import refused_dtypes, takes_int32_for_int64
from hfkernels._plan.onnx_mapping import NodeCall, OnnxMapping, mapping_with_schema, mapping_without_schema
from hfkernels.onnx._contrib import SIGNATURES
from hfkernels.onnx._reading import dtype_of, positional_proto

#: ONNX's names for the inputs whose contents decide a shape. They count for a kernel that says nothing of its own.
_DECIDE_SHAPES = frozenset(
    {"axes", "axis", "block_shape", "delta", "depth", "dft_length", "ends", "frame_length", "frame_step", "image_shape"}
    | {"K", "limit", "output_shape", "pads", "repeats", "scales", "shape", "size", "sizes", "split", "start", "starts"}
    | {"steps"}
)
_MAX_NODES = 256


class _PositionalCall(NamedTuple):
    #: Each input port, and the position of its value.
    inputs: list[tuple[str, int]]
    args: dict[str, Any]
    attrs: dict[str, Any]
    #: The port of each of the node's outputs.
    outputs: list[str | None]


class _MappedNode:
    """A node whose values are named by position. It is mapped once, unless an input's contents go into the call."""

    def __init__(self, mapping: OnnxMapping, proto: onnx.NodeProto) -> None:
        self._mapping, self._proto = mapping, proto
        self._kept: _PositionalCall | None = None

    def call(self, inputs: Sequence[Value]) -> _PositionalCall:
        if self._kept:
            return self._kept
        proto = self._proto
        arrays = {name: each for name, each in zip(proto.input, inputs, strict=True) if isinstance(each, np.ndarray)}
        named = self._mapping.from_node(proto, arrays)
        sources = [(port, _position(name)) for port, name in named.inputs.items()]
        ports = {name: port for port, name in named.outputs.items()}
        call = _PositionalCall(sources, named.args, named.attrs, [ports.get(name) for name in proto.output])
        if len(sources) == sum(map(bool, proto.input)):
            self._kept = call
        return call


class KernelCompute(NamedTuple):
    """A node's computation that is nothing but one call of its kernel."""

    kernel: "OpKernel"
    call: Callable[..., list[Value]]
    #: The node, with its values named by position. None if they are converted first.
    proto: onnx.NodeProto | None

    def __call__(self, context: Context, inputs: Sequence[Value]) -> list[Value]:
        return self.call(context, inputs=inputs)

    def ports(self) -> tuple[dict[str, int], dict[str, Any]] | None:
        """The position of each input port's value, and the attributes. None if the call takes anything else."""
        if self.proto is None or len(self.proto.output) != 1 or self.kernel.contract.sidecar.reads:
            return None
        try:
            call = self.kernel.mapping.from_node(self.proto, {})
        except InputError:
            return None
        is_whole = len(call.inputs) == sum(map(bool, self.proto.input)) and not call.args
        return ({port: _position(name) for port, name in call.inputs.items()}, call.attrs) if is_whole else None


class OpKernel:
    """A kernel that is called as the ONNX op is: by the positions of its inputs and the names of its attributes."""

    def __init__(self, op_id: str, operator: Operator, schema: defs.OpSchema | None) -> None:
        self.operator, self.contract = operator, operator.contract
        if schema is None:
            self.mapping = mapping_without_schema(self.contract, *SIGNATURES.get(op_id, ()))
        else:
            self.mapping = mapping_with_schema(self.contract, schema)
        #: Whether the kernel must run before the size of an output is known.
        self.measures = bool(self.contract.sidecar.measures)
        self._nodes: dict[object, _MappedNode] = {}

    def __call__(
        self,
        context: Context,
        *inputs: Value,
        outputs: int = 1,
        unwanted: Collection[int] = (),
        into: Sequence[Value] = (),
        **attributes: Any,
    ) -> list[Value]:
        """`into` has, for each output, the tensor to write it into or None."""
        given = tuple([value is not None for value in inputs])
        key = (given, len(into) or outputs, tuple(unwanted), repr(attributes))
        if (node := self._nodes.get(key)) is None:
            names = [f"i{at}" if is_given else "" for at, is_given in enumerate(given)]
            wanted = ["" if at in unwanted else f"o{at}" for at in range(len(into) or outputs)]
            node = _MappedNode(self.mapping, onnx.helper.make_node("", names, wanted, **attributes))
            if all(map(_is_spelled_out, attributes.values())):
                if len(self._nodes) >= _MAX_NODES:
                    self._nodes.clear()
                self._nodes[key] = node
        return self._call(context, node, inputs, outputs=into)

    def compute(self, node: ir.Node, narrowed: Collection[int] = ()) -> Compute:
        """The node's computation. The int64 inputs at the positions `narrowed` go to the kernel as int32."""
        proto = positional_proto(node)
        # If `output_dtype` is 0, ONNX infers the dtype and a kernel may not. So always pass the inferred one.
        for attribute in proto.attribute:
            if attribute.name == "output_dtype" and attribute.name in self.mapping.attributes:
                attribute.i = attribute.i or int(node.outputs[0].dtype or 0)
        mapped = _MappedNode(self.mapping, proto)
        call = partial(self._call, node=mapped, narrowed=narrowed)
        # mypy takes no named tuple for a callable.
        return KernelCompute(self, call, None if narrowed else proto)  # type: ignore[return-value]

    def _call(
        self,
        context: Context,
        node: _MappedNode,
        inputs: Sequence[Value],
        narrowed: Collection[int] = (),
        outputs: Sequence[Value] = (),
    ) -> list[Value]:
        sources, args, attrs, made = node.call(inputs)
        given = {port: context.narrowed(inputs[at], port) if at in narrowed else inputs[at] for port, at in sources}
        targets = {port: outputs[at] if outputs else None for at, port in enumerate(made) if port}
        results = context.call(self.operator, Arguments(given, args, attrs, targets))
        return [results[port] if port else None for port in made]

    def uses(self, count: int) -> list[Use]:
        """What the kernel needs of each of a node's `count` inputs."""
        manifest, sidecar, formals = self.contract.manifest, self.contract.sidecar, self.mapping.schema.inputs
        ports = {at: slot.name for at, slot in enumerate(self.mapping.inputs) if slot and slot.kind == "input"}
        read = set(sidecar.reads)
        if not (read or sidecar.outputs) and any(port.shape is None for port in manifest.outputs.values()):
            names = ["shape"] if manifest.name == "ConstantOfShape" else [formal.name for formal in formals]
            read = {ports[at] for at, name in enumerate(names) if name in _DECIDE_SHAPES and at in ports}
        return [Use.DATA if at in ports and ports[at] not in read else Use.HOST for at in range(count)]

    def packed(self) -> tuple[int, ...]:
        """The positions of the inputs whose bytes the kernel reads four to a word."""
        ports = self.contract.manifest.inputs
        return tuple(at for at, s in enumerate(self.mapping.inputs) if s and s.kind == "input" and ports[s.name].layout)

    def can_narrow(self, node: ir.Node) -> list[int]:
        """The positions of the int64 inputs whose ports take only int32, as that of the published Cast does."""
        return [
            at
            for at, (value, slot) in enumerate(zip(node.inputs, self.mapping.inputs, strict=False))
            if dtype_of(value) == "int64" and slot and slot.kind == "input"
            if takes_int32_for_int64(self.contract, slot.name)
        ]

    def obstacles(self, node: ir.Node, narrowed: Collection[int] = ()) -> Iterator[str]:
        """Why the kernel cannot run the node, as far as that shows without shapes."""
        try:
            call = self._call_of(node)
        except InputError as error:
            yield str(error)
            return
        inputs = {port: dtype_of(node.inputs[_position(name)]) for port, name in call.inputs.items()}
        inputs |= {port: "int32" for port, name in call.inputs.items() if _position(name) in narrowed}
        outputs = {port: dtype_of(node.outputs[_position(name)]) for port, name in call.outputs.items()}
        known = ({port: dtype for port, dtype in side.items() if dtype} for side in (inputs, outputs))
        for port, dtype in refused_dtypes(self.contract, *known).items():
            yield f"{port} is {dtype}, and the kernel takes {', '.join(self.contract.allowed_dtypes(port))}"

    def infer_dtypes(self, node: ir.Node) -> None:
        """Give the node's outputs the dtypes that follow from the manifest, for an op that ONNX does not know."""
        call, manifest = self._call_of(node), self.contract.manifest
        bound = {manifest.inputs[port].dtype: node.inputs[_position(name)] for port, name in call.inputs.items()}
        for port, name in call.outputs.items():
            allowed, output = self.contract.allowed_dtypes(port), node.outputs[_position(name)]
            dtype = allowed[0] if len(allowed) == 1 else dtype_of(bound.get(manifest.outputs[port].dtype))
            if dtype and output.type is None:
                output.type = ir.TensorType(ir.DataType.from_numpy(np.dtype(dtype)))

    def _call_of(self, node: ir.Node) -> NodeCall:
        # Real values are not known yet. `from_node` needs only to see which exist, and which constants are empty.
        sizes = [1 if value is None or value.const_value is None else value.const_value.size for value in node.inputs]
        slots = [*self.mapping.inputs, *[None] * len(sizes)]
        stand_ins = {f"i{at}": np.zeros(1 if slots[at] else min(size, 1)) for at, size in enumerate(sizes)}
        return self.mapping.from_node(positional_proto(node), stand_ins)


def _is_spelled_out(value: object) -> bool:
    """Whether its `repr` tells it from every other value. That of an array does not."""
    items = value if isinstance(value, (list, tuple)) else [value]
    return all(item is None or type(item) in (int, float, bool, str) for item in items)


def _position(name: str) -> int:
    return int(name[1:])
