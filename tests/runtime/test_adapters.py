from types import SimpleNamespace

import pytest

from hfkernels._gpu.adapters import describe


def described(kind, driver, features=()):
    info = {"device": "x", "vendor_id": 0x10DE, "architecture": "", "backend_type": "Vulkan"}
    adapter = SimpleNamespace(info=info | {"adapter_type": kind, "description": driver})
    return describe(adapter, features, {"max-compute-workgroups-per-dimension": 2**31 - 1, "max-buffer-size": 64})


@pytest.mark.parametrize(
    ("kind", "driver", "cuts"),
    [
        ("CPU", "Mesa 22.3.6 (LLVM 15.0.6)", True),
        ("CPU", "Mesa 26.2.3 (LLVM 23.1.1)", False),
        ("IntegratedGPU", "Mesa 22.3.6", False),
        ("CPU", "SwiftShader", False),
    ],
)
def test_only_an_old_software_mesa_is_said_to_cut_loops_short(kind, driver, cuts):
    assert described(kind, driver).may_cut_loops_short == cuts


def test_manifests_see_a_device_in_the_browsers_words():
    seen = described("DiscreteGPU", "", ["subgroup", "shader-f16", "cooperative-matrix"]).capabilities
    assert seen.features == {"subgroups", "shader-f16"}
    assert seen.limits == {"maxComputeWorkgroupsPerDimension": 65535, "maxBufferSize": 64}
    assert seen.adapter_info == {"vendor": "nvidia", "architecture": "", "isFallbackAdapter": False}
