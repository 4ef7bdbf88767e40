"""A call's scalar args, attributes and tunables, checked against the manifest and made into plain values."""

import difflib
import math
import struct
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from hfkernels._artifact.limits import MAX_JSON_DEPTH
from hfkernels._contract import Arg, Manifest
from hfkernels._dtypes import ONNX_CODES, OUTPUT_DTYPE_ATTRIBUTES
from hfkernels._errors import InputError
from hfkernels._plan.messages import show

INTEGER_RANGES = {"u32": range(2**32), "i32": range(-(2**31), 2**31)}
_DTYPE_ATTRIBUTES = frozenset({*OUTPUT_DTYPE_ATTRIBUTES, "precision", "softmax_precision", "stash_type"})
_DTYPE_CODES = ONNX_CODES | {"uint16": 4, "float64": 11, "uint64": 13, "bfloat16": 16}


def check_names(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InputError(f"there is no {kind} {name!r} (it has: {', '.join(known) or 'none'}).{hint}")


def checked_args(manifest: Manifest, given: Mapping[str, object]) -> dict[str, Any]:
    check_names("arg", given, manifest.args)
    args = {}
    for name, arg in manifest.args.items():
        if given.get(name) is not None:
            args[name] = _checked_arg(name, arg, plain(f"arg {name!r}", given[name]))
        elif arg.required:
            raise InputError(f"the arg {name!r} ({arg.kind}) is required")
    return args


def _checked_arg(name: str, arg: Arg, value: Any) -> Any:
    if arg.kind in INTEGER_RANGES:
        bounds = INTEGER_RANGES[arg.kind]
        fits = value.__class__ is int and bounds[0] <= value <= bounds[-1]
        wanted = f"an integer from {bounds[0]} to {bounds[-1]}"
    elif arg.kind == "f32":
        fits, wanted = _is_number(value) and math.isfinite(value), "a finite number"
    elif arg.kind == "bool":
        fits, wanted = isinstance(value, bool), "True or False"
    elif arg.one_of is not None:
        fits, wanted = value in arg.one_of, f"one of {list(arg.one_of)}"
    else:
        fits, wanted = isinstance(value, str), "a string"
    if not fits:
        raise InputError(f"the arg {name!r} must be {wanted}, not {show(value)}")
    return value


def checked_attrs(manifest: Manifest, given: Mapping[str, object]) -> dict[str, Any]:
    """The defaults overlaid by the caller's values. An attribute with neither is absent."""
    check_names("attribute", given, manifest.attributes)
    attrs = {}
    for name, attribute in manifest.attributes.items():
        rule = manifest.attribute_constraints.get(name)
        choices = rule.values if rule else None
        if given.get(name) is not None:
            example = choices[0] if choices else attribute.default
            value = given[name]
            takes_code = _is_number(example) or (example is None and manifest.domain == "ai.onnx")
            if takes_code and name in _DTYPE_ATTRIBUTES and isinstance(value, str):
                value = _dtype_code(name, value)
            value = attrs[name] = _coerced(example, f"attribute {name!r}", value)
            if choices is not None and not any(_same(value, choice) for choice in choices):
                raise InputError(f"the attribute {name!r} must be one of {list(choices)}, not {show(value)}")
        elif rule and rule.required and attribute.default is None:
            raise InputError(f"the attribute {name!r} is required")
        elif attribute.has_default:
            attrs[name] = attribute.default
    return attrs


def _dtype_code(attribute: str, dtype: str) -> int:
    if dtype not in _DTYPE_CODES:
        known = ", ".join(_DTYPE_CODES)
        raise InputError(f"the attribute {attribute!r} takes a dtype ({known}) or its ONNX code, not {show(dtype)}")
    return _DTYPE_CODES[dtype]


def checked_tunables(manifest: Manifest, given: Mapping[str, object]) -> dict[str, Any]:
    """The caller's overrides. Undeclared names are allowed, because a template may test whether one is defined."""
    tunables = {}
    for name, value in given.items():
        declared = manifest.tunables.get(name)
        tunables[name] = _coerced(declared.default if declared else None, f"tunable {name!r}", value)
        if not isinstance(tunables[name], bool | int | float | str):
            raise InputError(f"the tunable {name!r} must be a number, a string or a boolean, not {show(value)}")
    return tunables


def _coerced(example: object, place: str, given: object) -> Any:
    """Give a value the type of `example`, a default or a listed value. Manifests declare no types for these."""
    value = plain(place, given)
    if _is_number(example) and isinstance(value, bool):
        return int(value)
    if isinstance(example, bool) and value in (0, 1):
        return bool(value)
    if isinstance(example, int | float | str) and isinstance(example, str) != isinstance(value, str):
        raise InputError(f"the {place} takes a value like {example!r}, not {show(value)}")
    return value


def plain(place: str, value: Any, levels: int = MAX_JSON_DEPTH) -> Any:
    """The value as JSON would carry it."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if value is None or isinstance(value, bool) or (value.__class__ is int and -(2**53) <= value <= 2**53):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float) and (isinstance(value, float) or value.bit_length() < 1024):
        number = float(value)
        is_negative_zero = number == 0 and math.copysign(1, number) < 0
        return int(number) if number.is_integer() and abs(number) <= 2**53 and not is_negative_zero else number
    if levels and isinstance(value, list | tuple | range):
        return [plain(place, item, levels - 1) for item in value]
    if levels and isinstance(value, Mapping):
        return {str(key): plain(place, item, levels - 1) for key, item in value.items()}
    raise InputError(f"the {place} must be made of numbers, strings and lists; it holds a {type(value).__name__}")


def _is_number(value: object) -> bool:
    return value.__class__ in (int, float)


def _same(value: Any, choice: Any) -> bool:
    if _is_number(value) and _is_number(choice):
        return value == choice or float32_bytes(value) == float32_bytes(choice)
    return type(value) is type(choice) and value == choice


def float32_bytes(number: float) -> bytes:
    try:
        return struct.pack("<f", float(number))
    except OverflowError:
        return struct.pack("<f", math.copysign(math.inf, number))
