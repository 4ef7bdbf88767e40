"""Makes WGSL that was written for browsers run rightly on wgpu, whose compiler is naga."""

from collections.abc import Mapping

from hfkernels._wgsl.constants import Constants
from hfkernels._wgsl.directives import LANGUAGE_FEATURES, adapt_directives
from hfkernels._wgsl.module import Module
from hfkernels._wgsl.source import ShaderError, Source
from hfkernels._wgsl.statements import reset_loop_variables
from hfkernels._wgsl.types import Types
from hfkernels._wgsl.workgroup import check_workgroup_limits, zero_workgroup_variables

__all__ = ["LANGUAGE_FEATURES", "ShaderError", "adapt", "browser_problems"]


def adapt(
    wgsl: str,
    *,
    zero_workgroup_memory: bool,
    features: frozenset[str],
    language_features: frozenset[str],
    limits: Mapping[str, int],
) -> str:
    """Text that wgpu runs as a browser runs `wgsl`, with every line where it was.

    Features and limits are in the browser's spelling. Raises `ShaderError` for what cannot run here.
    """
    module = Module(Source(wgsl))
    types = Types(module, Constants(module))
    adapt_directives(module, features, language_features)
    reset_loop_variables(module)
    for entry in module.entry_points:
        check_workgroup_limits(types, entry, limits)
        if zero_workgroup_memory:
            zero_workgroup_variables(types, entry)
    return module.source.render()


def browser_problems(wgsl: str) -> list[tuple[int, str]]:
    """What a browser would refuse, by line."""
    try:
        Module(Source(wgsl))
    except ShaderError as error:
        return [(error.line, error.problem)]
    return []
