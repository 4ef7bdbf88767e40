"""The rules for which dtypes a port accepts, and for what must happen to a tensor before the port can read it.

This module only decides. `_api.arrays` converts data on the host, and `_gpu.convert` on the GPU.
"""

from collections.abc import Collection, Mapping

import numpy as np

from hfkernels._contract import Contract, Port
from hfkernels._dtypes import CARRIERS, INTEGERS, STORED, Layout, TensorType
from hfkernels._errors import InputError

_INDEX_TYPES = ("int64", "int32", "uint32")
_DEFAULTS_BEST_FIRST = ("float32", "float16", *_INDEX_TYPES)


def python_value_dtype(contract: Contract, name: str, kind: str, others: Mapping[str, str]) -> tuple[str | None, bool]:
    """The dtype for a Python list or scalar of this NumPy `kind` (None keeps NumPy's), and whether that is a guess.

    It follows any of the `others` that has the same type variable, and is otherwise float32 or the port's integer type.
    """
    allowed = contract.allowed_dtypes(name)
    if set(allowed) <= INTEGERS and kind in "iu" and (len(allowed) == 1 or {*allowed} <= {*_INDEX_TYPES}):
        # Not cast yet, so that a bad index is reported as a bad index and not as a failed cast.
        return None, False
    if kind == "b" and set(allowed) <= set(_INDEX_TYPES):
        raise InputError(f"{name} takes integers, not booleans: np.flatnonzero() gives the positions of a mask")
    if bound := [others[other] for other in _same_type(contract, name, others) if others[other] in STORED]:
        return bound[0], False
    if kind == "b" and "bool" in allowed:
        return None, False
    return next((each for each in _DEFAULTS_BEST_FIRST if each in allowed), allowed[0]), True


def input_dtypes(contract: Contract, given: Mapping[str, str], resident: Collection[str] = ()) -> dict[str, str]:
    """The dtype that each input is planned with: its own, except that an integer-only port converts any integer."""
    dtypes = dict(given)
    for name, dtype in given.items():
        allowed = contract.allowed_dtypes(name)
        if dtype not in INTEGERS or not allowed:
            continue
        if set(allowed) <= set(_INDEX_TYPES):
            agreed = {given[other] for other in _same_type(contract, name, given)}
            if len(agreed) > 1 or dtype not in allowed:
                dtypes[name] = min(allowed, key=_INDEX_TYPES.index)
        elif len(allowed) == 1 and allowed[0] in INTEGERS and name not in resident:
            dtypes[name] = allowed[0]
    return dtypes


def logical_dtype(contract: Contract, port: Port, dtype: str) -> str | None:
    """The dtype that `port` treats such a tensor as, or None if it refuses it."""
    allowed = contract.allowed_dtypes(port)
    if dtype in allowed:
        return dtype
    if dtype == port.storage and "int64" in allowed:
        return "int64"
    if CARRIERS.get(dtype) in allowed and port.dtype in contract.sidecar.moved and not port.storage:
        return dtype
    return None


def stored_dtype(port: Port, dtype: str) -> str:
    """The element that the port's buffer holds: a port may store int64 in 32 bits, or pack bytes four to a word."""
    return (port.storage if dtype == "int64" else None) or ("uint8" if port.layout else STORED[dtype])


def refused_dtypes(contract: Contract, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> dict[str, str]:
    """The ports that cannot work in the dtypes given for them, with those dtypes. Needs no shapes and no device."""
    ports = contract.manifest.inputs | contract.manifest.outputs
    dtypes = {**inputs, **outputs, **input_dtypes(contract, inputs)}
    return {name: dtype for name, dtype in dtypes.items() if logical_dtype(contract, ports[name], dtype) != dtype}


def takes_int32_for_int64(contract: Contract, name: str) -> bool:
    """Whether the port lacks int64 but can be given the values as int32, with no effect on another port's dtype."""
    ports = contract.manifest.inputs | contract.manifest.outputs
    allowed = contract.allowed_dtypes(name)
    is_alone = [each.dtype for each in ports.values()].count(ports[name].dtype) == 1
    return is_alone and "int32" in allowed and "int64" not in allowed and name not in contract.sidecar.indices


def needs_conversion(source: Layout, target: Layout) -> bool:
    """Whether the same values have different bits in the two layouts."""
    changes_sign = source.dtype != target.dtype and source.dtype in ("uint16", "uint64")
    return source.stored != target.stored or changes_sign


def narrowed_dtype(source: Layout | TensorType, port: Layout) -> str | None:
    """The integer type that a host input's values must fit, or None if every value of its dtype fits the port."""
    if isinstance(source, Layout) or source.dtype not in INTEGERS:
        return None
    bound = port.stored if port.dtype == "int64" else port.dtype
    return None if source.dtype == bound or np.can_cast(source.dtype, bound) else bound


def wrong_dtype(kind: str, name: str, dtype: str, allowed: tuple[str, ...], condition: str = "") -> InputError:
    family = ("float32", "float16") if "float" in dtype else _INDEX_TYPES
    nearest = next((other for other in (*family, "float32") if other in allowed), allowed[0])
    fix = f": cast it, for example with .astype({nearest!r})" if kind == "input" else ""
    return InputError(f"the {kind} {name!r} is {dtype}, but{condition} it must be {' or '.join(allowed)}{fix}")


def _same_type(contract: Contract, name: str, among: Collection[str]) -> list[str]:
    ports = contract.manifest.inputs
    variable = ports[name].variable
    return [other for other in among if other == name or (variable and ports[other].variable == variable)]
