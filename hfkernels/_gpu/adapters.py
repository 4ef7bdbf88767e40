"""The adapters of this machine, and the capabilities that manifests are told they have."""

import ctypes
import os
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from hfkernels._errors import DeviceError
from hfkernels._gpu.native import Handle, set_instance_extras, wgpu
from hfkernels._plan.limits import DEFAULT_DEVICE_LIMITS, MAX_GRID
from hfkernels._plan.values import Capabilities
from hfkernels._wgsl import LANGUAGE_FEATURES

INSTALL_ADVICE = (
    "On Linux, install your GPU's Vulkan driver and the Vulkan loader (libvulkan1), or a software driver "
    "(mesa-vulkan-drivers on Debian and Ubuntu; mesa-lavapipe and libvulkan-loader from conda-forge). "
    "macOS needs a Metal GPU, and Windows a Vulkan or Direct3D 12 driver."
)
FXC_ADVICE = (
    "Direct3D 12 is using the FXC compiler, which has no float16 and no subgroups, and refuses some valid shaders. "
    "A Vulkan driver for the card has none of these limits. Nor has the DXC compiler: "
    "put the folder of its dxcompiler.dll (1.8.2502 or later) on PATH."
)

#: wgpu's name for each feature whose WGSL works here, and the name that manifests know it by.
FEATURES = {
    "shader-f16": "shader-f16",
    "subgroup": "subgroups",
    "timestamp-query": "timestamp-query",
    "shader-float32-atomic": "shader-float32-atomic",
}
_VENDORS = {0x1002: "amd", 0x106B: "apple", 0x10DE: "nvidia", 0x13B5: "arm", 0x5143: "qualcomm", 0x8086: "intel"}
_TYPES_BEST_FIRST = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
# The oldest Mesa seen to run loops past 65,535 iterations.
_MESA_WITH_LONG_LOOPS = 26
_WORKGROUP_LIMITS = ("maxComputeInvocationsPerWorkgroup", *(f"maxComputeWorkgroupSize{axis}" for axis in "XYZ"))
# wgpu takes the whole part of `model - 6` as the minor version, so this asks for 6.5. Float16 needs 6.2.
_SHADER_MODEL_6_5 = 11.0


@dataclass(frozen=True, slots=True)
class Adapter:
    """One GPU, or software driver, behind one graphics API."""

    name: str
    backend: str
    kind: str
    driver: str
    capabilities: Capabilities = field(repr=False)
    native: Handle = field(repr=False)

    @property
    def is_software(self) -> bool:
        return self.kind == "CPU"

    @property
    def may_cut_loops_short(self) -> bool:
        mesa = re.search(r"Mesa (\d+)\.", self.driver)
        return self.is_software and mesa is not None and int(mesa[1]) < _MESA_WITH_LONG_LOOPS

    @property
    def uses_fxc(self) -> bool:
        return _uses_fxc(self.native)

    def __str__(self) -> str:
        return f"{self.name} via {self.backend}"


def describe(adapter: Handle, features: Collection[str], limits: Mapping[str, int]) -> Adapter:
    """Describe a wgpu adapter. `features` and `limits` are its own, or those of a device that was opened on it."""
    info = adapter.info
    browser_limits = {re.sub(r"-(\w)", lambda m: m[1].upper(), name): value for name, value in limits.items()}
    browser_limits["maxComputeWorkgroupsPerDimension"] = min(
        browser_limits["maxComputeWorkgroupsPerDimension"], MAX_GRID
    )
    if info["backend_type"] == "Metal" or info.get("vendor") == "MoltenVK":
        # Metal allows a shader with many registers fewer threads than the device's limit, and silently skips a
        # dispatch with more. wgpu cannot ask how many, so only what WebGPU guarantees is offered.
        for name in browser_limits.keys() & _WORKGROUP_LIMITS:
            browser_limits[name] = min(browser_limits[name], DEFAULT_DEVICE_LIMITS["maxComputeInvocationsPerWorkgroup"])
    capabilities = Capabilities(
        features=frozenset(shown for name, shown in FEATURES.items() if name in features),
        language_features=frozenset(LANGUAGE_FEATURES),
        limits=browser_limits,
        adapter_info={
            "vendor": "apple" if info["device"].startswith("Apple") else _VENDORS.get(info["vendor_id"], ""),
            "architecture": info["architecture"].lower(),
            "isFallbackAdapter": info["adapter_type"] == "CPU",
        },
        float16_advice=FXC_ADVICE if _uses_fxc(adapter) else "",
    )
    return Adapter(
        info["device"], info["backend_type"], info["adapter_type"], info["description"], capabilities, adapter
    )


def _uses_fxc(adapter: Handle) -> bool:
    """Judged by the adapter's features, because the caller's own wgpu code may have chosen the compiler."""
    return adapter.info["backend_type"] == "D3D12" and not {"shader-f16", "subgroup"} & set(adapter.features)


@cache
def list_adapters() -> list[Adapter]:
    """Best first. OpenGL is left out: it lacks float16 and subgroups, and its drivers are slow to load."""
    with suppress(RuntimeError):  # The caller's own wgpu code has already made the instance.
        set_instance_extras(backends=["Primary"], **(_dxc_options() if sys.platform == "win32" else {}))
    found = [describe(each, each.features, each.limits) for each in wgpu.gpu.enumerate_adapters_sync()]
    return _best_first([adapter for adapter in found if adapter.backend != "OpenGL"])


def _dxc_options() -> dict[str, object]:
    """The options that make Direct3D 12 compile with DXC, if wgpu's folder or one on PATH has it."""
    for folder in (Path(wgpu.__file__).with_name("resources"), *map(Path, os.get_exec_path())):
        library = folder / "dxcompiler.dll"
        # A relative entry of PATH would run whatever library lies in the current folder.
        if folder.is_absolute():
            with suppress(OSError):  # It is not there, or is for another processor.
                ctypes.CDLL(str(library))
                return {"dx12_compiler": "dxc", "dxc_path": str(library), "dxc_max_shader_model": _SHADER_MODEL_6_5}
    return {}


def _best_first(adapters: list[Adapter]) -> list[Adapter]:
    """Windows lists a card once for each API, not always as the same kind. Its Vulkan adapter goes first."""

    def card(adapter: Adapter) -> tuple[int, int]:
        return adapter.native.info["vendor_id"], adapter.native.info["device_id"]

    def rank(adapter: Adapter) -> tuple[int, bool]:
        twins = (each for each in adapters if each.backend == "Vulkan" and card(each) == card(adapter))
        kind = next(twins, adapter).kind if adapter.backend == "D3D12" else adapter.kind
        return _TYPES_BEST_FIRST.index(kind if kind in _TYPES_BEST_FIRST else "Unknown"), adapter.backend == "D3D12"

    return sorted(adapters, key=rank)


def adapters_to_try(wanted: str) -> list[Adapter]:
    """The adapters that `wanted` selects, best first.

    "" selects all, "software" the software drivers, "gpu" or "hardware" the others, and any other text the best one
    with that in its name.
    """
    adapters = list_adapters()
    if not adapters:
        raise DeviceError(f"no GPU adapter was found. {INSTALL_ADVICE}")
    if not wanted:
        return adapters
    known = "; ".join(map(str, adapters))
    if wanted.lower() in ("gpu", "hardware"):
        if hardware := [adapter for adapter in adapters if not adapter.is_software]:
            return hardware
        raise DeviceError(f"no hardware GPU was found, only software adapters ({known}). {INSTALL_ADVICE}")
    if wanted.lower() == "software":
        if software := [adapter for adapter in adapters if adapter.is_software]:
            return software
        raise DeviceError(f"no software adapter was found, only GPUs ({known}). {INSTALL_ADVICE}")
    if named := [adapter for adapter in adapters if wanted.lower() in str(adapter).lower()]:
        return named[:1]
    raise DeviceError(f"no adapter has {wanted!r} in its name (found: {known})")
