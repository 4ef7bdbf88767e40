"""A request that has been checked against the contract, and the scope in which expressions see it."""

import math
from functools import lru_cache

from hfkernels._contract import Contract, Port
from hfkernels._dialect import NameSet, builtin_functions
from hfkernels._dtypes import CARRIERS, Layout, Shape, TensorType
from hfkernels._errors import InputError
from hfkernels._plan.adaptation import logical_dtype, stored_dtype, wrong_dtype
from hfkernels._plan.arguments import check_names, checked_args, checked_attrs, checked_tunables
from hfkernels._plan.formulas import Scope
from hfkernels._plan.limits import DEFAULT_DEVICE_LIMITS, MAX_GRID, device_limit, shape_within_limits
from hfkernels._plan.values import Capabilities, Request

#: The WGSL type of each stored element.
WGSL_ELEMENTS = {
    "float32": "f32",
    "float16": "f16",
    "int32": "i32",
    "uint32": "u32",
    "int64": "vec2<u32>",
    "uint8": "u32",
}


class Call:
    """The tensors and settings of one call. Outputs that the caller did not describe are added as they are inferred."""

    checked_shape = staticmethod(shape_within_limits)
    #: Whether ONNX's shape inference is first given a name for each extent that is a symbol, in place of its value.
    names_extents = False

    def __init__(self, contract: Contract, request: Request, capabilities: Capabilities) -> None:
        manifest = contract.manifest
        self.contract, self.request, self.capabilities = contract, request, capabilities
        check_names("input", request.inputs, manifest.inputs)
        check_names("output", request.outputs, manifest.outputs)
        self.args = checked_args(manifest, request.args)
        self.attrs = checked_attrs(manifest, request.attrs)
        self.tunables = checked_tunables(manifest, request.tunables)
        self.tensors: dict[str, Layout] = {}
        #: For each type variable in use, the first port that has it.
        self.first_ports: dict[str, str] = {}

        for name, port in manifest.inputs.items():
            if name in request.inputs:
                self.add("input", name, port, request.inputs[name])
            elif not port.optional:
                raise InputError(f"the input {name!r} is required (the inputs are: {', '.join(manifest.inputs)})")
        self.output_names = manifest.output_names(request.inputs, request.outputs)
        for name, described in request.outputs.items():
            if name in manifest.inputs:
                self._check_in_place(name, described)
            elif described is not None:
                self.add("output", name, manifest.outputs[name], described)

    def _check_in_place(self, name: str, described: TensorType | None) -> None:
        given = self.request.inputs.get(name)
        if given is None or (described and (tuple(described.shape), described.dtype) != given):
            raise InputError(f"{name!r} is updated in place: as an output it is the input of that name")

    def add(self, kind: str, name: str, port: Port, tensor: TensorType) -> None:
        shape = self.checked_shape(name, tensor.shape)
        if kind == "input" and isinstance(port.rank, int) and len(_port_shape(port, shape)) != port.rank:
            raise InputError(f"the input {name!r} must have rank {port.rank}, but its shape is {list(shape)}")
        if (dtype := logical_dtype(self.contract, port, tensor.dtype)) is None:
            raise wrong_dtype(kind, name, tensor.dtype, self.contract.allowed_dtypes(port))
        if port.variable and (first := self.first_ports.setdefault(port.variable, name)) != name:
            bound = self.tensors[first].dtype
            if dtype != bound:
                fix = f"cast it with .astype({bound!r})" if kind == "input" else f"make it {bound}"
                raise InputError(f"the {kind} {name!r} is {dtype}, but must match {first!r}, which is {bound}: {fix}")
        self.tensors[name] = Layout(shape, dtype, stored_dtype(port, dtype))

    def check_aliases(self) -> None:
        """Check that a tensor given as both an input and an output suits both ports. Needs the outputs to be known."""
        targets: dict[str, str] = {name: name for name in self.output_names}
        for source, target in sorted(self.request.aliases):
            if source not in self.tensors or target not in self.output_names:
                raise InputError(f"{source!r} and {target!r} are not an input and an output of this call")
            if targets.setdefault(source, target) != target:
                raise InputError(f"one tensor cannot be written as both {targets[source]!r} and {target!r}")
            given, written = self.tensors[source], self.tensors[target]
            if (given.dtype, math.prod(given.shape)) != (written.dtype, math.prod(written.shape)):
                raise InputError(
                    f"{source!r} cannot also be the output {target!r}, {written.dtype} {list(written.shape)}"
                )

    @property
    def has_float16(self) -> bool:
        return any(layout.dtype == "float16" for layout in self.tensors.values())

    def shape(self, name: str) -> Shape:
        """A tensor's shape as expressions and ONNX see it."""
        return _port_shape(self.contract.manifest.inputs.get(name), self.tensors[name].shape)

    def element_types(self) -> dict[str, str]:
        """The WGSL element of each type variable in use."""
        return {variable: WGSL_ELEMENTS[self.tensors[name].stored] for variable, name in self.first_ports.items()}

    def scope(self) -> Scope:
        """The base scope, with the tensors known so far."""
        manifest = self.contract.manifest
        shapes, ranks, tensor_dtypes = {}, {}, {}
        for name, (_, dtype, stored) in self.tensors.items():
            shape = self.shape(name)
            for key in (self.contract.port_aliases.get(name, name), name):
                shapes[key], ranks[key] = list(shape), len(shape)
                tensor_dtypes[key] = stored if dtype == "int64" else CARRIERS.get(dtype, dtype)
        bound = [(variable, self.tensors[name]) for variable, name in self.first_ports.items()]
        supplied = self.tensors.keys() | self.request.outputs.keys()
        return _device_scope(self.capabilities) | {
            "shapes": shapes,
            "ranks": ranks,
            "tensorDtypes": tensor_dtypes,
            "dtypes": self.element_types(),
            "logicalDtypes": {variable: CARRIERS.get(layout.dtype, layout.dtype) for variable, layout in bound},
            "present": {name: name in supplied for name in (*manifest.inputs, *manifest.outputs)},
            "args": self.args,
            "attrs": self.attrs,
            "tunables": {name: tunable.default for name, tunable in manifest.tunables.items()} | self.tunables,
            "repeat": {},
            "derive": {},
        }


def _port_shape(port: Port | None, shape: Shape) -> Shape:
    """A scalar port sees the shape [1] as []. Exporters often write the first, and guards and ONNX need the second."""
    return () if port is not None and port.rank == 0 and shape == (1,) else shape


@lru_cache(maxsize=16)
def device_view(capabilities: Capabilities) -> dict[str, object]:
    """The value of `device` in expressions."""
    known = {key: value for key, value in capabilities.adapter_info.items() if value is not None}
    return {
        "features": NameSet(capabilities.features),
        "wgslLanguageFeatures": NameSet(capabilities.language_features),
        "limits": {name: device_limit(capabilities, name) for name in (*DEFAULT_DEVICE_LIMITS, *capabilities.limits)},
        "adapterInfo": {"vendor": "", "architecture": "", "isFallbackAdapter": False} | known,
    }


@lru_cache(maxsize=16)
def _device_scope(capabilities: Capabilities) -> Scope:
    functions = builtin_functions("shader-f16" in capabilities.features)
    return {**functions, "device": device_view(capabilities), "DISPATCH_FOLD_WIDTH": MAX_GRID}
