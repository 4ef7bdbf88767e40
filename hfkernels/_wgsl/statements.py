"""Statements that naga gets wrong."""

from hfkernels._wgsl.module import Module


def reset_loop_variables(module: Module) -> None:
    """naga zeroes a `var` with no initialiser once per call, where WGSL does so each time that it is reached."""
    source = module.source
    for local in module.locals:
        if local.kind == "var" and local.type and not local.value:
            source.append(local.type[-1], f" = {source.spell(local.type)}()")
