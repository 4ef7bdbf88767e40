"""A pass's bindings: their sizes and uniform bytes for the runtime, and their declarations for the shader."""

import math
import re
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from hfkernels._contract.manifest import UniformField
from hfkernels._contract.recipes import Buffer, ShaderPass, Uniform
from hfkernels._dialect import Symbol, is_truthy, lifted
from hfkernels._dtypes import Layout
from hfkernels._errors import InputError, ManifestError
from hfkernels._plan.arguments import INTEGER_RANGES, float32_bytes
from hfkernels._plan.call import WGSL_ELEMENTS, Call
from hfkernels._plan.formulas import Scope, evaluate, is_missing
from hfkernels._plan.limits import byte_size, check_fits
from hfkernels._plan.messages import clipped, from_formula, show
from hfkernels._plan.values import Binding

#: A tensor that is smaller than one array element of its binding is padded, up to the size of the widest vector.
_MAX_PADDED_BYTES = 32
_ARRAY = re.compile(r"array<(?P<item>.+),(?P<length>[1-9][0-9]*)[iu]?>")
_MATRIX = re.compile(r"mat(?P<columns>[234])x(?P<rows>[234])(?P<scalar>[fh]|<f16>|<f32>)")
_ELEMENT = re.compile(
    r"""(?: (?: atomic | vec(?P<lanes>[234]) ) < )?  (?P<scalar> f16 | [fiu]32 | [iu]64 )  (?P<close> > )?
        | vec (?P<short_lanes>[234]) (?P<suffix>[fhiu])""",
    re.VERBOSE,
)


def bind(step: ShaderPass, call: Call, tensors: Mapping[str, Layout], scope: Scope) -> tuple[tuple[Binding, ...], str]:
    """The bindings of one run of `step`, and the text of `env.wgsl.resourceDeclarations`."""
    _check_conflicts(step)
    bindings, lines = [], list(step.structs)
    for index, entry in enumerate(step.bindings):
        if isinstance(entry, Uniform):
            words = [_uniform_word(field, call, scope) for field in entry.fields]
            binding = Binding("uniform", "", 4 * len(words), _packed(words), _fresh_fields(entry, call, scope))
            declaration = f"var<uniform> {entry.name}: {entry.struct_name}"
        else:
            binding, declaration = _bind_buffer(entry, call, tensors, scope)
        bindings.append(binding)
        lines.append(f"@group(0) @binding({index}) {declaration};")
    return tuple(bindings), "\n".join(lines)


def rebind(
    step: ShaderPass, earlier: tuple[Binding, ...], fields: Mapping[int, list[int]], call: Call, scope: Scope
) -> tuple[Binding, ...]:
    """The bindings of an earlier round of `step`, with the uniform fields in `fields` evaluated again."""
    bindings = list(earlier)
    for index, positions in fields.items():
        entry, before = step.bindings[index], earlier[index]
        words = _unpacked(before.uniform)
        assert isinstance(entry, Uniform)
        for at in positions:
            words[at] = _uniform_word(entry.fields[at], call, scope)
        bindings[index] = Binding("uniform", "", before.size, _packed(words), before.fresh)
    return tuple(bindings)


class Words(tuple[int, ...]):
    """In place of a uniform's bytes while some of its words are symbols."""

    __slots__ = ()


def _packed(words: list[int]) -> Any:
    return Words(words) if Symbol in map(type, words) else struct.pack(f"<{len(words)}I", *words)


def _unpacked(uniform: bytes | Words) -> list[int]:
    return list(uniform if isinstance(uniform, Words) else struct.unpack(f"<{len(uniform) // 4}I", uniform))


def _fresh_fields(entry: Uniform, call: Call, scope: Scope) -> tuple[tuple[str, int], ...]:
    conditions = call.contract.sidecar.fresh
    return tuple(
        (field.name, 4 * at)
        for at, field in enumerate(entry.fields)
        if field.name in conditions and is_truthy(evaluate(conditions[field.name], scope))
    )


def _check_conflicts(step: ShaderPass) -> None:
    resources = [buffer.resource for buffer in step.buffers]
    for buffer in step.buffers:
        if buffer.access == "storage" and resources.count(buffer.resource) > 1:
            raise ManifestError(f"{buffer.resource!r} is bound as writable and once more, which WebGPU forbids")


def _bind_buffer(entry: Buffer, call: Call, tensors: Mapping[str, Layout], scope: Scope) -> tuple[Binding, str]:
    layout = tensors.get(entry.resource)
    if layout is None:
        raise InputError(f"the variant that was chosen needs the optional tensor {entry.resource!r}")
    check_fits(entry.resource, layout, call.capabilities, "maxStorageBufferBindingSize")
    element = _looked_up(entry.element_type, scope) if entry.element_type else WGSL_ELEMENTS[layout.stored]
    stride = _element_bytes(element) if isinstance(element, str) and len(element) <= 64 else None
    if stride is None:
        raise ManifestError(
            f"binding {entry.name!r}: {show(element)} is not a WGSL scalar, vector, matrix, atomic or sized array"
        )
    size = max(byte_size(layout), stride, 4)
    if stride > max(byte_size(layout), _MAX_PADDED_BYTES):
        raise InputError(f"{entry.resource!r}, of shape {list(layout.shape)}, is too small for one {element}")
    if entry.length is not None:
        length = _looked_up(entry.length, scope)
        if length.__class__ is not int or length < 1:
            raise ManifestError(f"binding {entry.name!r}: the length {show(length)} is not a positive integer")
        if length * stride > size or not math.prod(layout.shape):
            raise InputError(
                f"{entry.resource!r}, of shape {list(layout.shape)}, is too small for {length} x {element}"
            )
        element = f"{element}, {length}u"
    mode = "read_write" if entry.access == "storage" else "read"
    return Binding(entry.access, entry.resource, size), f"var<storage, {mode}> {entry.name}: array<{element}>"


def _looked_up(value: int | str, scope: Scope) -> object:
    if not (isinstance(value, str) and value.startswith("$")):
        return value
    if value[1:] not in scope:
        raise ManifestError(f"a binding refers to {value}, which is neither a derive nor a type variable in use")
    return scope[value[1:]]


@lru_cache(maxsize=128)
def _element_bytes(element: str) -> int | None:
    """The stride of an array of `element`, or `None` if that is not a plain type."""
    element = re.sub(" ?([<>,]) ?", r"\1", element)
    if match := _ARRAY.fullmatch(element):
        return (item := _element_bytes(match["item"])) and item * int(match["length"])
    if match := _MATRIX.fullmatch(element):
        return _element_bytes(f"array<vec{match['rows']}{match['scalar']},{match['columns']}>")
    match = _ELEMENT.fullmatch(element)
    if not match or ("<" in element) != bool(match["close"]):
        return None
    lanes = int(match["lanes"] or match["short_lanes"] or 1)
    bits = int(match["scalar"][1:]) if match["scalar"] else 16 if match["suffix"] == "h" else 32
    return (4 if lanes == 3 else lanes) * bits // 8


def _float32_word(number: float, _: None) -> int:
    return int.from_bytes(float32_bytes(number), "little")


def _uniform_word(field: UniformField, call: Call, scope: Scope) -> Any:
    value: Any = evaluate(field.value, scope) if field.value is not None else call.args.get(field.name)
    if is_missing(value):
        value = evaluate(field.default, scope)
    if is_missing(value) and (field.internal if field.required is None else not field.required):
        value = 0
    if field.type == "f32":
        if value.__class__ in (int, float) and value == value:
            return lifted(_float32_word, value, None)
    elif value.__class__ is int or (value.__class__ is float and value % 1 == 0):
        bounds, whole = INTEGER_RANGES[field.type], value if value.__class__ is int else int(value)
        if bounds.start <= whole < bounds.stop:
            return whole if whole >= 0 else whole + 2**32
    source = "" if field.value is None else f" (`{clipped(str(field.value))}`)"
    problem = f"the uniform {field.name!r}{source} comes to {show(value)}, which is not a valid {field.type}"
    raise from_formula(field.value, InputError(problem))
