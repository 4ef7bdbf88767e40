"""Making a shader that reads bytes from a word each read them four to a word, as weights are stored."""

import re
from functools import lru_cache

from hfkernels._wgsl.limits import bounded_recursion, read_within_limits
from hfkernels._wgsl.module import Declaration, Module
from hfkernels._wgsl.source import ShaderError, Source, is_name

_INTEGERS = re.compile(r"array<(?:(?P<scalar>[iu]32)|vec(?P<lanes>[24])<(?P<lane>[iu]32)>)>")


@lru_cache(maxsize=256)
def reading_packed(wgsl: str, binding: int, is_signed: bool) -> str | None:
    """None unless that binding is an array of integers which the shader only indexes. Line numbers do not change."""
    try:
        with bounded_recursion():
            module = read_within_limits(wgsl).module
            array = next((each for each in module.globals.values() if _is_bound_at(module, each, binding)), None)
            return _rewritten(module, array, is_signed) if array else None
    except ShaderError:
        # Compiling the shader as it is will report this.
        return None


def _is_bound_at(module: Module, declaration: Declaration, binding: int) -> bool:
    return list(map(module.source.spell, module.attribute(declaration, "binding"))) == [str(binding)]


def _rewritten(module: Module, array: Declaration, is_signed: bool) -> str | None:
    source, uses = module.source, module.references(array)
    match = _INTEGERS.fullmatch("".join(source.words[at] for at in array.type))
    if not match or not all(source.opens(at + 1, "[") and not _has_address_taken(source, at) for at in uses):
        return None
    load = source.fresh(f"unpack{array.at}")
    source.replace(array.type, "array<u32>")
    for at in uses:
        source.replace(range(at, at + 2), f"{load}(u32(")
        source.replace(range(closer := source.partner[at + 1], closer + 1), "))")
    scalar, lanes = match["scalar"] or match["lane"], int(match["lanes"] or 1)
    result = scalar if lanes == 1 else f"vec{lanes}<{scalar}>"
    # Each byte goes to the top of the word and back, which extends its sign if the word has one.
    word = f"{'i32' if is_signed else 'u32'}({array.name}[{load}_at / {4 // lanes}u])"
    first = f"{8 * lanes}u * ({load}_at % {4 // lanes}u)"
    values = ", ".join(f"{scalar}(({load}_word << ({24 - 8 * lane}u - {first})) >> 24u)" for lane in range(lanes))
    source.add_helper(
        f"fn {load}({load}_at: u32) -> {result} {{ let {load}_word = {word}; return {result}({values}); }}"
    )
    return source.render()


def _has_address_taken(source: Source, at: int) -> bool:
    while source.words[at - 1] == "(":
        at -= 1
    before = source.words[at - 2]
    follows_an_operand = before in (")", "]") or before[:1].isdigit() or (is_name(before) and before != "return")
    return source.words[at - 1] == "&" and not follows_an_operand
