"""The adapters of this machine, and what manifests may know of a device."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from hfkernels._errors import DeviceError
from hfkernels._gpu.native import Handle, set_instance_extras, wgpu
from hfkernels._plan.limits import MAX_GRID
from hfkernels._plan.values import Capabilities
from hfkernels._wgsl import LANGUAGE_FEATURES

INSTALL_ADVICE = (
    "On Linux, install your GPU's Vulkan driver and the Vulkan loader (libvulkan1), or a software driver "
    "(mesa-vulkan-drivers on Debian and Ubuntu; mesa-lavapipe and libvulkan-loader from conda-forge). "
    "macOS needs a Metal GPU, and Windows a Vulkan or Direct3D 12 driver."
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

    def __str__(self) -> str:
        return f"{self.name} via {self.backend}"


def describe(adapter: Handle, features: Collection[str], limits: Mapping[str, int]) -> Adapter:
    """An adapter with the features and limits that it offers, or that a device of it was given."""
    info = adapter.info
    browser_limits = {re.sub(r"-(\w)", lambda m: m[1].upper(), name): value for name, value in limits.items()}
    browser_limits["maxComputeWorkgroupsPerDimension"] = min(
        browser_limits["maxComputeWorkgroupsPerDimension"], MAX_GRID
    )
    capabilities = Capabilities(
        features=frozenset(shown for name, shown in FEATURES.items() if name in features),
        language_features=frozenset(LANGUAGE_FEATURES),
        limits=browser_limits,
        # wgpu reports no subgroup sizes, and a wrong guess makes some shaders write nothing.
        adapter_info={
            "vendor": "apple" if info["device"].startswith("Apple") else _VENDORS.get(info["vendor_id"], ""),
            "architecture": info["architecture"].lower(),
            "isFallbackAdapter": info["adapter_type"] == "CPU",
        },
    )
    return Adapter(
        info["device"], info["backend_type"], info["adapter_type"], info["description"], capabilities, adapter
    )


@cache
def list_adapters() -> list[Adapter]:
    """Best first. OpenGL is left out: it lacks float16 and subgroups, and its drivers are slow to load."""
    with suppress(RuntimeError):  # The caller's own wgpu code has already made the instance.
        set_instance_extras(backends=["Primary"])
    found = [describe(each, each.features, each.limits) for each in wgpu.gpu.enumerate_adapters_sync()]
    rank = {kind: position for position, kind in enumerate(_TYPES_BEST_FIRST)}
    return sorted((a for a in found if a.backend != "OpenGL"), key=lambda a: rank.get(a.kind, rank["Unknown"]))


def choose_adapter(wanted: str) -> Adapter:
    """The best adapter with `wanted` in its name; "hardware" takes any that is not a software driver."""
    adapters = list_adapters()
    if not adapters:
        raise DeviceError(f"no GPU adapter was found. {INSTALL_ADVICE}")
    for adapter in adapters:
        if not adapter.is_software if wanted == "hardware" else wanted.lower() in str(adapter).lower():
            return adapter
    known = "; ".join(map(str, adapters))
    if wanted == "hardware":
        raise DeviceError(f"no hardware GPU was found, only software adapters ({known}). {INSTALL_ADVICE}")
    raise DeviceError(f"no adapter has {wanted!r} in its name (found: {known})")
