"""Compiling a pass, and binding buffers to it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from hfkernels._gpu import CompileError
from hfkernels._gpu.native import (
    Driver,
    Handle,
    checked_lib,
    ffi,
    lib,
    pointer_of,
    release_bind_group,
    wgpu,
    wrap_shader_module,
)
from hfkernels._plan.limits import device_limit
from hfkernels._plan.values import Access, Capabilities, Dispatch
from hfkernels._wgsl import ShaderError, adapt

_MAX_PIPELINES = 1024
#: What WebGPU guarantees for maxDynamicUniformBuffersPerPipelineLayout.
_MAX_DYNAMIC_UNIFORMS = 8
_COMPILER_NOISE = re.compile(r"^cannot compile: (In wgpu\w+)?|^Shader '' parsing error:|^.*[│┌·].*$", re.MULTILINE)


def _dynamic_positions(accesses: Sequence[Access]) -> list[int]:
    """The uniforms whose offsets are given with each dispatch, so that the rounds of a loop share one bind group.

    With a group for each of 65,535 rounds, lavapipe crashes the process.
    """
    return [position for position, access in enumerate(accesses) if access == "uniform"][:_MAX_DYNAMIC_UNIFORMS]


def _placed(error: ShaderError | CompileError, dispatch: Dispatch) -> CompileError:
    """The error with the template's file and line. Rewriting keeps line numbers, so naga's are the dispatch's too."""
    if isinstance(error, ShaderError):
        problem, line = error.problem, error.line
    else:
        # naga's excerpt is dropped, since it shows rewritten text.
        parts = (part.strip(" =") for part in _COMPILER_NOISE.sub("", str(error)).splitlines())
        # It quotes the function before the statement at fault, so the last underlined line is the most exact.
        marked = re.findall(r"^ *(\d+) │.*\n *│[ │]*\^", str(error), re.MULTILINE)
        named = [*map(int, re.findall(r"wgsl:(\d+):", str(error)))]
        is_parse_error = "parsing error" in str(error)
        problem = "; ".join(filter(None, parts))
        line = next(iter(named if is_parse_error or not marked else [int(marked[-1])]), 0)
    lines = dispatch.wgsl.split("\n")
    if 0 < line <= len(lines):
        placed = CompileError(f"{dispatch.place(line)} (pass {dispatch.id}): {problem}\n    {lines[line - 1].strip()}")
        placed.line = line
    else:
        placed = CompileError(f"{dispatch.template} (pass {dispatch.id}): {problem}")
    placed.problem = problem
    return placed


class Pipeline(NamedTuple):
    #: A C handle that keeps the pipeline alive.
    handle: Handle
    layout: Handle
    dynamic: list[int]
    #: Whether the shader asks how long a binding is.
    reads_lengths: bool


class Pipelines:
    """A device's compiled shaders, the most recently used ones kept."""

    def __init__(self, driver: Driver, capabilities: Capabilities) -> None:
        self._device = driver.device
        self._errors = driver.errors
        self._capabilities = capabilities
        self._cached = lru_cache(_MAX_PIPELINES)(self._compile)
        self.layout = lru_cache(_MAX_PIPELINES)(self._create_layout)
        self.compiled = 0
        self.largest_binding = device_limit(capabilities, "maxStorageBufferBindingSize")

    def get(self, dispatch: Dispatch) -> Pipeline:
        accesses = tuple(binding.access for binding in dispatch.bindings)
        try:
            return self._cached(dispatch.wgsl, accesses, dispatch.needs_zeroed_workgroup_memory)
        except (ShaderError, CompileError) as error:
            raise _placed(error, dispatch) from error

    def bind_group(self, layout: Handle, ranges: Sequence[tuple[Handle, int, int]]) -> Handle:
        """A C handle that binds each `(buffer, offset, size)`, and is released when dropped."""
        entries = ffi.new("WGPUBindGroupEntry[]", len(ranges))
        for position, (buffer, offset, size) in enumerate(ranges):
            entry = entries[position]
            entry.binding, entry.buffer, entry.offset, entry.size = position, pointer_of(buffer), offset, size
        descriptor = ffi.new("WGPUBindGroupDescriptor *")
        descriptor.layout, descriptor.entryCount, descriptor.entries = pointer_of(layout), len(ranges), entries
        with self._errors("bind tensors"):
            group = checked_lib.wgpuDeviceCreateBindGroup(pointer_of(self._device), descriptor)
        return ffi.gc(group, release_bind_group)

    def _create_layout(self, accesses: tuple[Access, ...]) -> Handle:
        # Explicit, because an automatic layout leaves out the bindings that a shader does not use.
        dynamic = _dynamic_positions(accesses)
        entries = [
            {
                "binding": position,
                "visibility": wgpu.ShaderStage.COMPUTE,
                "buffer": {"type": access, "has_dynamic_offset": position in dynamic},
            }
            for position, access in enumerate(accesses)
        ]
        with self._errors("lay out the bindings"):
            return self._device.create_bind_group_layout(entries=entries)

    def _compile(self, wgsl: str, accesses: tuple[Access, ...], zero_workgroup_memory: bool) -> Pipeline:
        code = adapt(
            wgsl,
            zero_workgroup_memory=zero_workgroup_memory,
            features=self._capabilities.features,
            language_features=self._capabilities.language_features,
            limits=self._capabilities.limits,
        )
        layout = self.layout(accesses)
        with self._errors("compile", CompileError):
            pipeline = self._device.create_compute_pipeline(
                layout=self._device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": self._shader_module(code), "entry_point": "main"},
            )
        self.compiled += 1
        handle = ffi.gc(pointer_of(pipeline), lambda _, owner=pipeline: None)
        return Pipeline(handle, layout, _dynamic_positions(accesses), "arrayLength" in code)

    def _shader_module(self, code: str) -> Handle:
        text = ffi.from_buffer(code.encode(errors="replace"))
        source = ffi.new("WGPUShaderSourceWGSL *")
        source.chain.sType, source.code.data, source.code.length = lib.WGPUSType_ShaderSourceWGSL, text, len(text)
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(source, "chain")})
        checks = lib.WGPUShaderRuntimeChecks_BoundsChecks
        # wgpu's guard against endless loops puts a 64-bit counter in each, which stops unrolling. It is there for
        # C++ compilers, as under Metal, that may drop the bounds checks around a loop that never ends.
        if self._device.adapter.info["backend_type"] != "Vulkan":
            checks |= lib.WGPUShaderRuntimeChecks_ForceLoopBounding
        module = checked_lib.wgpuDeviceCreateShaderModuleTrusted(pointer_of(self._device), descriptor, checks)
        return wrap_shader_module(module, self._device)
