"""Checking what a user passes to a `Kernel`, and turning it into `Arguments`."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from hfkernels._api.arrays import UNTYPED, Array, as_array, cast, dtype_name, first_entry, parse_shape
from hfkernels._api.operators import Arguments
from hfkernels._api.tensor import Tensor, allocation_of
from hfkernels._contract import Contract
from hfkernels._dtypes import TensorType
from hfkernels._errors import InputError
from hfkernels._plan.adaptation import python_value_dtype

_OPTIONS_OF_RUN = ("outputs", "tunables", "variant", "check_indices")


def parse_arguments(
    contract: Contract,
    inputs: object,
    attrs: object,
    outputs: object = None,
    tunables: object = None,
    variant: object = None,
) -> Arguments[Tensor | Array]:
    if not (variant is None or isinstance(variant, str)):
        raise InputError(f"variant must be a variant's id, not {reprlib.repr(variant)}")
    operands, args = _split_inputs(contract, as_mapping(inputs, "inputs"))
    wanted = as_mapping(outputs, "outputs")
    for name, value in wanted.items():
        wanted[name] = _output(name, value, operands.get(name) if name in contract.manifest.outputs else None)
    return Arguments(operands, args, as_mapping(attrs, "attrs"), wanted, as_mapping(tunables, "tunables"), variant)


def sort_names(
    contract: Contract, positional: tuple[Any, ...], named: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Sort the arguments of `kernel(...)` into the `inputs` and `attrs` that `run` takes."""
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


def inputs_by_port(contract: Contract, given: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs and args that are not None, each under its manifest name."""
    manifest, found = contract.manifest, {}
    for spelled, value in given.items():
        name = spelled if spelled in manifest.args else contract.input_name(spelled) or _arg_name(contract, spelled)
        if name is None:
            known = ", ".join([*manifest.inputs, *manifest.args]) or "none"
            raise InputError(f"{contract.op_id} has no input {spelled!r} (it has: {known})")
        if name in found:
            raise InputError(f"{contract.op_id} got the input {name!r} twice")
        if value is not None:
            found[name] = value
    return found


def _split_inputs(contract: Contract, given: dict[str, Any]) -> tuple[dict[str, Tensor | Array], dict[str, Any]]:
    """The tensors and the scalar args, each under its manifest name."""
    manifest = contract.manifest
    operands: dict[str, Tensor | Array] = {}
    args, untyped = {}, []
    for name, value in inputs_by_port(contract, given).items():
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
        # The first list sets the dtype of its type variable. Floats go first, so that add([1], [0.5]) works in floats.
        for name in sorted(untyped, key=lambda each: "fiub".find(operands[each].dtype.kind)):
            operands[name] = _cast_python_values(contract, name, np.asarray(operands[name]), typed)
            typed[name] = operands[name].dtype.name
    return operands, args


def _arg_name(contract: Contract, name: str) -> str | None:
    """The manifest's name for an arg, given either that name or the arg's ONNX name."""
    return next((own for own, arg in contract.manifest.args.items() if name in (own, arg.onnx)), None)


def _cast_python_values(contract: Contract, name: str, values: Array, others: Mapping[str, str]) -> Array:
    dtype, is_guess = python_value_dtype(contract, name, values.dtype.kind, others)
    result = values if dtype is None else cast(values, dtype, name)
    if is_guess and values.dtype.kind in "iu" and (rounded := result.astype(values.dtype) != values).any():
        entry, _ = first_entry(values, rounded, name)
        raise InputError(f"{entry} would be rounded as {dtype}: pass a NumPy array of the dtype that you mean")
    return result


def _output(name: str, value: object, same_input: Tensor | Array | None) -> Tensor | TensorType | None:
    """`same_input` is the input of that name, if the kernel updates it in place."""
    if isinstance(value, Tensor) and same_input is not None and value is not same_input:
        raise InputError(f"{name} is updated in place, so its output can only be the tensor given as its input")
    if isinstance(same_input, Tensor):
        return same_input
    if value is None or isinstance(value, Tensor):
        return value
    if isinstance(value, (tuple, list)) and len(value) == 2:
        return TensorType(parse_shape(value[0]), dtype_name(value[1]))
    raise InputError(f"outputs[{name!r}] must be (shape, dtype), a Tensor or None, not {type(value).__name__}")
