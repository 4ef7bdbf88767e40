"""Taking a function out of one shader, so that it can be pasted into another."""

import struct
from typing import NamedTuple

from hfkernels._wgsl.module import Declaration, Module
from hfkernels._wgsl.source import Source


class Function(NamedTuple):
    name: str
    #: Its declaration, and those of all that it needs.
    text: str
    parameters: int


def extract(wgsl: str, name: str, uniform: bytes, suffix: str) -> Function | None:
    """The function `name`, with `suffix` after each module-scope name, and the values that it reads from `uniform`.

    None if there is no such function, or if it reads any other variable.
    """
    source = Source(wgsl)
    module = Module(source)
    if (function := module.globals.get(name)) is None:
        return None
    needed = [function, *module.reachable(function)]
    variables = [each for each in needed if each.kind == "var"]
    if any(each.address_space != "uniform" for each in variables) or len(variables) > 1:
        return None
    for each in needed:
        source.append(each.at, suffix)
        for at in module.references(each):
            source.append(at, f"{suffix}()" if each in variables else suffix)
    texts = [
        _as_function(module, each, uniform, suffix) if each in variables else source.spell(each.span) for each in needed
    ]
    return Function(name + suffix, "\n".join(texts), len(function.parts))


def _as_function(module: Module, variable: Declaration, uniform: bytes, suffix: str) -> str:
    """A function that gives the uniform's value. Its words go through a variable, since no constant may be infinite."""
    words, layout = module.source.words, module.globals[module.source.words[variable.type.start]]
    bits = ", ".join(f"{word}u" for (word,) in struct.iter_unpack("<I", uniform))
    fields = ", ".join(f"bitcast<{words[field.type.start]}>(words[{at}])" for at, field in enumerate(layout.parts))
    own = layout.name + suffix
    return f"fn {variable.name}{suffix}() -> {own} {{ var words = array({bits}); return {own}({fields}); }}"
