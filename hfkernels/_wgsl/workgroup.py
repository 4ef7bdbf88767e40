"""Workgroup memory: browsers zero it and limit its size, and wgpu does neither."""

import math
from collections.abc import Iterator, Mapping

from hfkernels._wgsl.module import Declaration, Module
from hfkernels._wgsl.types import Type, Types, round_up


def workgroup_size(types: Types, entry: Declaration) -> list[int]:
    sizes = [types.positive(size, "workgroup size") for size in types.module.attribute(entry, "workgroup_size")]
    if not 1 <= len(sizes) <= 3:
        raise types.module.source.error(entry.at, f"`{entry.name}` needs a @workgroup_size of one to three numbers")
    return sizes + [1] * (3 - len(sizes))


def check_workgroup_limits(types: Types, entry: Declaration, limits: Mapping[str, int]) -> None:
    sizes = workgroup_size(types, entry)
    needs = {f"maxComputeWorkgroupSize{axis}": size for axis, size in zip("XYZ", sizes, strict=True)}
    needs["maxComputeInvocationsPerWorkgroup"] = math.prod(sizes)
    needs["maxComputeWorkgroupStorageSize"] = sum(
        round_up(types.written(variable.type).size, 16) for variable in _variables(types.module, entry)
    )
    for name, needed in needs.items():
        if needed > limits.get(name, needed):
            problem = f"`{entry.name}` needs a {name} of {needed}, and this device's is {limits[name]}"
            raise types.module.source.error(entry.at, problem)


def zero_workgroup_variables(types: Types, entry: Declaration) -> None:
    """Start the entry point with a call in which all invocations share the zeroing, then meet at a barrier."""
    source = types.module.source
    lane, cell = source.fresh("lane"), source.fresh("cell")
    invocations = math.prod(workgroup_size(types, entry))
    loops = []
    for variable in _variables(types.module, entry):
        for place, count, leaf in _leaves(variable.name, types.written(variable.type), cell, 1):
            # Assigning a whole array in one statement would be shorter, but takes drivers seconds to compile.
            store = f"atomicStore(&{place}, 0);" if leaf.kind == "atomic" else f"{place} = {leaf.name}();"
            loops.append(f"for (var {cell} = {lane}; {cell} < {count}u; {cell} += {invocations}u) {{ {store} }}")
    if loops:
        function = source.fresh(f"zero_{entry.name}")
        source.add_helper(f"fn {function}({lane}: u32) {{ {' '.join(loops)} workgroupBarrier(); }}")
        index = builtin_input(types.module, entry, "local_invocation_index", "u32")
        source.append(entry.value.start, f" {function}({index});")


def _variables(module: Module, entry: Declaration) -> list[Declaration]:
    return [used for used in module.reachable(entry) if used.address_space == "workgroup"]


def _leaves(place: str, held: Type, cell: str, count: int) -> Iterator[tuple[str, int, Type]]:
    """Each part that is stored whole: where it is, given a flat index `cell`, and how many there are of it."""
    if held.kind == "array" and held.element:
        position = cell if count == 1 else f"{cell} / {count}u"
        if held.element.kind in ("array", "struct"):
            position += f" % {held.length}u"
        yield from _leaves(f"{place}[{position}]", held.element, cell, count * held.length)
    elif held.kind == "struct":
        for name, member in held.members:
            yield from _leaves(f"{place}.{name}", member, cell, count)
    elif held.size:
        yield place, count, held


def builtin_input(module: Module, entry: Declaration, builtin: str, type_name: str) -> str:
    """An expression for a builtin value at the top of an entry point, which gains a parameter if it has to."""
    source = module.source
    for expression, holder in entry_inputs(module, entry):
        if builtin_of(module, holder) == builtin:
            return expression
    name = source.fresh(builtin)
    source.append(entry.at + 1, f"@builtin({builtin}) {name}: {type_name}, ")
    return name


def builtin_of(module: Module, declaration: Declaration) -> str:
    return "".join(module.source.words[span.start] for span in module.attribute(declaration, "builtin"))


def entry_inputs(module: Module, entry: Declaration) -> Iterator[tuple[str, Declaration]]:
    """Each parameter, or each member of one that is a struct, with the expression that reads it."""
    for parameter in entry.parts:
        named = module.resolve(parameter.type.start)
        while named and named.kind == "alias":
            named = module.resolve(named.value.start)
        if named and named.kind == "struct":
            yield from ((f"{parameter.name}.{member.name}", member) for member in named.parts)
        else:
            yield parameter.name, parameter
