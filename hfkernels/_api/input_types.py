"""The dtype under which each input meets its port."""

from collections.abc import Collection, Mapping

from hfkernels._api.arrays import Array, cast, first_entry
from hfkernels._contract import Contract
from hfkernels._dtypes import INTEGERS, STORED
from hfkernels._errors import InputError

_INDEX_TYPES = ("int64", "int32", "uint32")
_DEFAULTS_BEST_FIRST = ("float32", "float16", *_INDEX_TYPES)


def port_dtypes(contract: Contract, given: Mapping[str, str], resident: Collection[str]) -> dict[str, str]:
    """Data keeps its dtype, but a port that is only for integers takes any, to be checked or saturated later."""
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


def type_python_values(contract: Contract, name: str, values: Array, typed: Mapping[str, str]) -> Array:
    """Give a list or scalar the dtype that `typed` inputs bound, else float32 or the port's integer type."""
    allowed = contract.allowed_dtypes(name)
    bound = [typed[other] for other in _same_type(contract, name, typed) if typed[other] in STORED]
    if set(allowed) <= INTEGERS and values.dtype.kind in "iu" and (len(allowed) == 1 or {*allowed} <= {*_INDEX_TYPES}):
        # Left wide, so that a bad index is reported as one and not as a failed cast.
        return values
    if values.dtype.kind == "b" and set(allowed) <= set(_INDEX_TYPES):
        raise InputError(f"{name} takes integers, not booleans: np.flatnonzero() gives the positions of a mask")
    if bound:
        return cast(values, bound[0], name)
    if values.dtype.kind == "b" and "bool" in allowed:
        return values
    dtype = next((each for each in _DEFAULTS_BEST_FIRST if each in allowed), allowed[0])
    result = cast(values, dtype, name)
    if values.dtype.kind in "iu" and (rounded := result.astype(values.dtype) != values).any():
        entry, _ = first_entry(values, rounded, name)
        raise InputError(f"{entry} would be rounded as {dtype}: pass a NumPy array of the dtype that you mean")
    return result


def _same_type(contract: Contract, name: str, among: Collection[str]) -> list[str]:
    ports = contract.manifest.inputs
    variable = ports[name].variable
    return [other for other in among if other == name or (variable and ports[other].variable == variable)]
