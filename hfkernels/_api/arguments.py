"""The arguments of `Kernel.run`, split into the tensors and a hashable description of all the rest."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hfkernels._api.arrays import UNTYPED, Array, as_array, checked_shape, dtype_name
from hfkernels._api.input_types import port_dtypes, type_python_values
from hfkernels._api.tensor import Tensor, allocation_of, layout_on
from hfkernels._contract import Contract
from hfkernels._dtypes import Layout, TensorType
from hfkernels._errors import InputError
from hfkernels._plan.onnx_inference import may_decide_shapes
from hfkernels._plan.values import Request

if TYPE_CHECKING:
    from hfkernels._gpu.device import Device

_OPTIONS_OF_RUN = ("outputs", "tunables", "variant", "check_indices")


class CallType(NamedTuple):
    """All that a plan can depend on. A `Layout` stands for a resident tensor."""

    device: Device
    inputs: tuple[tuple[str, Layout | TensorType], ...]
    outputs: tuple[tuple[str, Layout | TensorType | None], ...]
    #: Args, attributes and tunables as JSON, which unlike a tuple tells 1 from True and 0.0 from -0.0.
    settings: str
    variant: str | None
    aliases: frozenset[tuple[str, str]]

    def request(self, contract: Contract) -> Request:
        resident = [name for name, each in self.inputs if isinstance(each, Layout)]
        dtypes = port_dtypes(contract, {name: each.dtype for name, each in self.inputs}, resident)
        inputs = {name: TensorType(each.shape, dtypes[name]) for name, each in self.inputs}
        outputs = {name: each and TensorType(each.shape, each.dtype) for name, each in self.outputs}
        args, attrs, tunables = json.loads(self.settings)
        return Request(inputs, args, attrs, outputs, tunables, self.variant, self.aliases)


class Arguments(NamedTuple):
    type: CallType
    inputs: dict[str, Tensor | Array]
    #: Resident tensors to write into.
    targets: dict[str, Tensor]

    def shape_values(self) -> dict[str, Array]:
        return {
            name: value
            for name, value in self.inputs.items()
            if not isinstance(value, Tensor) and may_decide_shapes(value.shape)
        }


def parse_arguments(
    contract: Contract,
    device: Device,
    inputs: object,
    attrs: object,
    outputs: object,
    tunables: object,
    variant: object,
) -> Arguments:
    if not (variant is None or isinstance(variant, str)):
        raise InputError(f"variant must be a variant's id, not {reprlib.repr(variant)}")
    operands, args = _split_inputs(contract, as_mapping(inputs, "inputs"))
    input_types = tuple(
        (name, layout_on(device, value, name) if isinstance(value, Tensor) else _host_type(value))
        for name, value in operands.items()
    )
    wanted = _with_ports_updated_in_place(contract, as_mapping(outputs, "outputs"), operands)
    targets = {name: value for name, value in wanted.items() if isinstance(value, Tensor)}
    output_types = tuple((name, _output_type(device, name, value)) for name, value in wanted.items())
    settings = _to_json([args, as_mapping(attrs, "attrs"), as_mapping(tunables, "tunables")])
    call_type = CallType(device, input_types, output_types, settings, variant, _aliases(operands, targets))
    return Arguments(call_type, operands, targets)


def sort_names(
    contract: Contract, positional: tuple[Any, ...], named: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of a plain call as the `inputs` and `attrs` of `run`."""
    manifest, op_id = contract.manifest, contract.op_id
    if len(positional) > len(manifest.inputs):
        ports = ", ".join(manifest.inputs)
        raise InputError(f"{op_id} takes {len(manifest.inputs)} inputs by position ({ports}), not {len(positional)}")
    inputs, attrs = dict(zip(manifest.inputs, positional, strict=False)), {}
    for name, value in named.items():
        if name in manifest.attributes:
            if manifest.is_ambiguous(name):
                raise InputError(f"{name!r} is both an input and an attribute of {op_id}: use run(inputs, attrs)")
            attrs[name] = value
        elif not (contract.input_name(name) or _arg_name(contract, name)):
            known = ", ".join([*manifest.inputs, *manifest.args, *manifest.attributes])
            hint = "; that is an option of run()" if name in _OPTIONS_OF_RUN else ""
            raise InputError(f"{op_id} has no input or attribute {name!r} (it has: {known}){hint}")
        elif name in inputs:
            raise InputError(f"{op_id} got the input {name!r} twice")
        else:
            inputs[name] = value
    return inputs, attrs


def as_mapping(value: object, what: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, (dict, Mapping)):
        raise InputError(f"{what} must be a mapping by name, not {type(value).__name__}")
    return dict(value)


def _split_inputs(contract: Contract, given: dict[str, Any]) -> tuple[dict[str, Tensor | Array], dict[str, Any]]:
    manifest = contract.manifest
    operands: dict[str, Tensor | Array] = {}
    args, untyped = {}, []
    for spelled, value in given.items():
        name = spelled if spelled in manifest.args else contract.input_name(spelled) or _arg_name(contract, spelled)
        if name is None:
            known = ", ".join([*manifest.inputs, *manifest.args]) or "none"
            raise InputError(f"{contract.op_id} has no input {spelled!r} (it has: {known})")
        if name in operands or name in args:
            raise InputError(f"{contract.op_id} got the input {name!r} twice")
        if value is None:
            continue
        if name in manifest.args:
            args[name] = value
        elif isinstance(value, Tensor):
            allocation_of(value, name)
            operands[name] = value
        else:
            operands[name] = as_array(value, name)
            if type(value) in UNTYPED:
                untyped.append(name)
    if untyped:
        typed = {name: value.dtype.name for name, value in operands.items() if name not in untyped}
        # Floats first, so that a list of integers beside them cannot bind their type variable to bool or an integer.
        for name in sorted(untyped, key=lambda each: "fiub".find(operands[each].dtype.kind)):
            operands[name] = type_python_values(contract, name, np.asarray(operands[name]), typed)
            typed[name] = operands[name].dtype.name
    return operands, args


def _arg_name(contract: Contract, name: str) -> str | None:
    """The manifest's name for an arg that is given by that name or by its ONNX one."""
    return next((own for own, arg in contract.manifest.args.items() if name in (own, arg.onnx)), None)


def _with_ports_updated_in_place(
    contract: Contract, outputs: dict[str, Any], operands: Mapping[str, Tensor | Array]
) -> dict[str, Any]:
    for name in operands.keys() & contract.manifest.outputs.keys():
        value = operands[name]
        if isinstance(outputs.get(name), Tensor) and outputs[name] is not value:
            raise InputError(f"{name} is updated in place, so its output can only be the tensor given as its input")
        if isinstance(value, Tensor):
            outputs[name] = value
    return outputs


def _host_type(array: Array) -> TensorType:
    return TensorType(array.shape, _name_of(array.dtype))


@lru_cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works `dtype.name` out anew each time, which takes microseconds."""
    return dtype.name


def _output_type(device: Device, name: str, value: object) -> Layout | TensorType | None:
    if value is None:
        return None
    if isinstance(value, Tensor):
        return layout_on(device, value, f"the output {name}")
    if isinstance(value, (tuple, list)) and len(value) == 2:
        return TensorType(checked_shape(value[0]), dtype_name(value[1]))
    raise InputError(f"outputs[{name!r}] must be (shape, dtype), a Tensor or None, not {type(value).__name__}")


def _aliases(operands: Mapping[str, Tensor | Array], targets: Mapping[str, Tensor]) -> frozenset[tuple[str, str]]:
    if not targets:
        return frozenset()
    written = {allocation_of(value, f"the output {name}"): name for name, value in targets.items()}
    if len(written) < len(targets):
        raise InputError(f"the outputs {', '.join(targets)} must be different tensors")
    return frozenset(
        (name, output)
        for name, value in operands.items()
        if isinstance(value, Tensor) and (output := written.get(allocation_of(value, name), name)) != name
    )


def _plain(value: object) -> object:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"one is a {type(value).__name__}")


_ENCODER = json.JSONEncoder(default=_plain)


def _to_json(settings: object) -> str:
    try:
        return _ENCODER.encode(settings)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"args, attributes and tunables must be numbers, strings or lists of them: {error}") from None
