"""Subgroup functions that naga lacks, or types more strictly than WGSL does."""

from hfkernels._wgsl.expressions import is_collective
from hfkernels._wgsl.inputs import SUBGROUP_INPUTS
from hfkernels._wgsl.module import Module

_TAKE_A_LANE = ("quadBroadcast", "subgroupBroadcast", *(f"subgroupShuffle{way}" for way in ("", "Up", "Down", "Xor")))


def subgroup_calls(module: Module) -> list[int]:
    return [at for at, _ in module.calls(*filter(is_collective, module.source.vocabulary()))]


def subgroup_uses(module: Module) -> list[int]:
    """The tokens that name a subgroup function or input."""
    inputs = [index for index in module.source.places(*SUBGROUP_INPUTS) if module.source.words[index - 2] == "builtin"]
    return sorted(subgroup_calls(module) + inputs)


def adapt_subgroups(module: Module, features: frozenset[str]) -> None:
    source = module.source
    if "subgroups" not in features and (uses := subgroup_uses(module)):
        raise source.error(uses[0], f"`{source.words[uses[0]]}` needs a device with the feature subgroups")
    if any(module.calls("subgroupElect")):
        source.add_helper("fn subgroupElect() -> bool { return subgroupExclusiveAdd(1u) == 0u; }")
    for _, arguments in module.calls(*_TAKE_A_LANE):
        if len(arguments) == 2:
            source.wrap(arguments[1], "u32(", ")")
