"""wgpu and the C library under it. Hot paths call the library directly, which skips wgpu's struct building."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import wgpu
from wgpu.backends.wgpu_native import ffi, lib
from wgpu.backends.wgpu_native._api import libf as checked_lib

from hfkernels._errors import DeviceError

__all__ = ["Handle", "Usage", "checked_lib", "ffi", "lib", "translated_errors", "wgpu"]

#: A wgpu object or a C pointer to one.
Handle = Any

Usage = wgpu.BufferUsage


@contextmanager
def translated_errors(doing: str) -> Iterator[None]:
    """Turn wgpu's errors into a `DeviceError` that says what was being done."""
    try:
        yield
    except (wgpu.GPUError, wgpu.GPUPipelineError) as error:
        cause = str(error).split("Caused by:")[-1].strip()
        raise DeviceError(f"cannot {doing}: {cause}") from error


def _parse_c_types_quickly() -> None:
    """Show cffi only the typedefs that a type string names; re-parsing all of them costs a second at start-up."""
    parser = getattr(ffi, "_parser", None)
    if parser is None or not (hasattr(parser, "_parse") and hasattr(parser, "_declarations")):
        return
    parse = parser._parse

    def parse_with_named_typedefs(source: str) -> object:
        declarations = parser._declarations
        named = {f"typedef {word}" for word in re.findall(r"\w+", source)}
        # A copy, because other threads may be reading the real parser's declarations.
        narrowed = object.__new__(type(parser))
        narrowed.__dict__.update(parser.__dict__, _declarations={key: None for key in named if key in declarations})
        return parse.__func__(narrowed, source)

    parser._parse = parse_with_named_typedefs


_parse_c_types_quickly()
