"""Limits on one call: the planner's own, and the device's."""

import math
from collections.abc import Sequence

from hfkernels._dtypes import STORED_BYTES, Layout, Shape
from hfkernels._errors import DeviceError, InputError
from hfkernels._plan.messages import show
from hfkernels._plan.values import Capabilities

MAX_RANK = 32
#: Shaders index with `u32`.
MAX_ELEMENTS = 2**32 - 1
#: The product of the non-zero extents of an empty tensor. NumPy refuses an empty array too if this is huge.
MAX_EMPTY_VOLUME = 2**53
MAX_GRID = 65535
MAX_REPEAT = 65535
MAX_PASSES = 131072
#: Bindings, uniform fields and derived values, summed over the unrolled passes. Those that a repeat group reuses
#: from its previous round count for less.
MAX_PASS_WORK = 3_000_000
MAX_SHADERS = 1024
MAX_WGSL_CHARACTERS = 32 << 20
MAX_SCRATCH_BYTES = 16 << 30
MAX_MASK_PERIOD = 65536

#: What WebGPU guarantees; a device's own limits are laid over these.
DEFAULT_DEVICE_LIMITS = {
    "maxBufferSize": 256 << 20,
    "maxStorageBufferBindingSize": 128 << 20,
    "maxStorageBuffersPerShaderStage": 8,
    "maxUniformBuffersPerShaderStage": 12,
    "maxUniformBufferBindingSize": 65536,
    "maxComputeWorkgroupStorageSize": 16384,
    "maxComputeInvocationsPerWorkgroup": 256,
    "maxComputeWorkgroupSizeX": 256,
    "maxComputeWorkgroupSizeY": 256,
    "maxComputeWorkgroupSizeZ": 64,
    "maxComputeWorkgroupsPerDimension": MAX_GRID,
}


def device_limit(capabilities: Capabilities, name: str) -> int:
    limit = capabilities.limits.get(name, DEFAULT_DEVICE_LIMITS.get(name, 0))
    return min(limit, MAX_GRID) if name == "maxComputeWorkgroupsPerDimension" else limit


def shape_within_limits(name: str, shape: object) -> Shape:
    """`shape` as a tuple, if it is a list of extents within the limits."""
    if not isinstance(shape, list | tuple):
        raise InputError(f"the shape of {name!r} comes to {show(shape)}, which is not a list")
    if len(shape) > MAX_RANK:
        raise InputError(f"{name!r} would have rank {len(shape)}; the limit is {MAX_RANK}")
    if not all(extent.__class__ is int and extent >= 0 for extent in shape):
        raise InputError(f"{name!r} would have shape {show(list(shape))}; extents must be whole and not negative")
    if _too_large(shape):
        raise InputError(f"{name!r} would have shape {show(list(shape))}; the limit is {MAX_ELEMENTS:,} elements")
    return tuple(shape)


def _too_large(shape: Sequence[int]) -> bool:
    elements = math.prod(shape)
    return elements > MAX_ELEMENTS if elements else math.prod(filter(None, shape)) > MAX_EMPTY_VOLUME


def byte_size(layout: Layout) -> int:
    """The tensor's bytes on the GPU, padded to a whole word."""
    size = math.prod(layout.shape) * (each := STORED_BYTES[layout.stored])
    return size if each % 4 == 0 else (size + 3) // 4 * 4


def check_fits(name: str, layout: Layout, capabilities: Capabilities, limit_name: str) -> None:
    size, limit = byte_size(layout), device_limit(capabilities, limit_name)
    if size > limit:
        raise DeviceError(
            f"{name!r} ({layout.dtype} {list(layout.shape)}) takes {size:,} bytes on the GPU, and this device's "
            f"{limit_name} is {limit:,}. Split the work into smaller calls."
        )
