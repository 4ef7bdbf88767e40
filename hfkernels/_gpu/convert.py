"""Plans that change how a resident integer tensor is stored, for a port that wants another form, or that need not."""

import struct
from dataclasses import replace
from math import prod

from hfkernels._dtypes import Layout
from hfkernels._plan.limits import MAX_GRID, byte_size
from hfkernels._plan.values import Binding, Dispatch, Plan
from hfkernels._wgsl.packed import reading_packed

_WORKGROUP = 256

# Each reads element i as the low and high words of a signed 64-bit value.
_LOAD = {
    "int32": "vec2(source[i], u32(i32(source[i]) >> 31u))",
    "uint32": "vec2(source[i], 0u)",
    "uint8": "vec2(extractBits(source[i / 4u], 8u * (i % 4u), 8u), 0u)",
    "int8": "vec2(u32(extractBits(i32(source[i / 4u]), 8u * (i % 4u), 8u)), "
    "0u - extractBits(source[i / 4u], 8u * (i % 4u) + 7u, 1u))",
    "int64": "vec2(source[2u * i], source[2u * i + 1u])",
    # These two are stored as int16 and int64 would be. A uint64 of 2**63 or more reads as the largest int64.
    "uint16": "vec2(source[i] & 0xffffu, 0u)",
    "uint64": "select(vec2(source[2u * i], source[2u * i + 1u]), vec2(0xffffffffu, 0x7fffffffu), "
    "i32(source[2u * i + 1u]) < 0)",
}
# Each gives word w of the result.
_STORE = {
    "int32": "let v = load(w); return select(0x7fffffffu + (v.y >> 31u), v.x, v.y == u32(i32(v.x) >> 31u));",
    "uint32": "let v = load(w); return select(select(0xffffffffu, BELOW_ZERO, i32(v.y) < 0), v.x, v.y == 0u);",
    "int64": "return load(w / 2u)[w % 2u];",
    "uint8": "var word = 0u; "
    "for (var b = 0u; b < 4u && 4u * w + b < sizes.elements; b++) { word |= load(4u * w + b).x << (8u * b); } "
    "return word;",
}
_SHADER = """struct Sizes {{ elements: u32, words: u32 }};
@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> result: array<u32>;
@group(0) @binding(2) var<uniform> sizes: Sizes;
const BELOW_ZERO = {below_zero}u;
fn load(i: u32) -> vec2<u32> {{ return {load}; }}
fn result_word(w: u32) -> u32 {{ {store} }}
@compute @workgroup_size({workgroup})
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {{
  let w = id.x + id.y * grid.x * {workgroup}u;
  if (w < sizes.words) {{ result[w] = result_word(w); }}
}}
"""


def _form_of(source: Layout) -> str:
    is_packed = source.stored == "uint8"
    return (
        source.dtype
        if source.dtype in ("uint16", "uint64") or (is_packed and source.dtype == "int8")
        else source.stored
    )


def conversion_plan(source: Layout, result: Layout, *, clamp: bool = False) -> Plan:
    """A plan that copies `source` into the layout `result`. Values that do not fit saturate.

    In an unsigned result, a negative value becomes the largest one, so that a bad index stays out of range.
    With `clamp` it becomes zero.
    """
    words = byte_size(result) // 4
    groups = -(-words // _WORKGROUP)
    dispatch = Dispatch(
        id="convert",
        template="storage conversion",
        wgsl=_SHADER.format(
            load=_LOAD[_form_of(source)],
            store=_STORE[result.stored],
            below_zero=0 if clamp else 0xFFFFFFFF,
            workgroup=_WORKGROUP,
        ),
        bindings=(
            Binding("read-only-storage", "source", byte_size(source)),
            Binding("storage", "result", byte_size(result)),
            Binding("uniform", uniform=struct.pack("<4I", prod(source.shape), words, 0, 0)),
        ),
        grid=(min(groups, MAX_GRID), -(-groups // MAX_GRID), 1),
    )
    dispatches = (dispatch,) if words else ()
    return Plan("convert", {"source": source}, {"result": result}, {}, frozenset(), frozenset(), dispatches)


def with_packed_input(plan: Plan, name: str, source: Layout) -> Plan:
    """The plan with shaders that read this input's bytes four to a word. It is unchanged if one of them cannot."""
    if source.dtype != plan.inputs[name].dtype or name in plan.outputs or name in plan.copied:
        return plan
    dispatches = []
    for dispatch in plan.dispatches:
        wgsl, bindings = dispatch.wgsl, list(dispatch.bindings)
        for at, binding in enumerate(bindings):
            if binding.resource == name:
                if binding.access == "storage" or not (wgsl := reading_packed(wgsl, at, source.dtype == "int8") or ""):
                    return plan
                bindings[at] = binding._replace(size=max(4, byte_size(source)))
        dispatches.append(replace(dispatch, wgsl=wgsl, bindings=tuple(bindings)))
    return replace(plan, inputs={**plan.inputs, name: source}, dispatches=tuple(dispatches))
