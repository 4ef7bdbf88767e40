import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from support.adapters import AMD, INTEL, NVIDIA, FakeAdapter, plug_in
from support.small_kernels import COUNT, GRID, shader, write_kernel

from hfkernels import DeviceError, devices, get_local_kernel
from hfkernels._cli import main
from hfkernels._gpu import adapters, open_device
from hfkernels._gpu.adapters import describe
from hfkernels._gpu.native import ffi, lib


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


def test_a_cards_vulkan_adapter_goes_before_its_direct3d_one(monkeypatch):
    listed = plug_in(
        monkeypatch,
        FakeAdapter("Basic", "D3D12", "CPU"),
        FakeAdapter("Radeon", "D3D12", "DiscreteGPU", AMD),
        FakeAdapter("Radeon", "Vulkan", "IntegratedGPU", AMD),
        FakeAdapter("Arc", "D3D12", "DiscreteGPU", INTEL),
        FakeAdapter("RTX", "D3D12", "DiscreteGPU", NVIDIA),
        FakeAdapter("RTX", "Vulkan", "DiscreteGPU", NVIDIA),
    )
    order = "RTX via Vulkan, Arc via D3D12, RTX via D3D12, Radeon via Vulkan, Radeon via D3D12, Basic via D3D12"
    assert ", ".join(map(str, listed)) == order


@pytest.mark.parametrize("wanted", [None, "hardware", "gpu"])
def test_an_adapter_that_cannot_be_opened_gives_way_unless_it_is_named(monkeypatch, axpy_folder, wanted):
    plug_in(monkeypatch, FakeAdapter("GPU one", opens=False), FakeAdapter("GPU two"))
    with pytest.warns(RuntimeWarning, match="cannot open GPU one via Vulkan: .* no such luck. Kernels run on GPU two"):
        assert get_local_kernel(axpy_folder, device=wanted)([1.0], [2.0]) == [3]
    with pytest.raises(DeviceError, match="cannot open GPU one"):
        open_device("GPU o")


def test_gpu_and_software_choose_by_kind_and_not_by_name(monkeypatch):
    soft, card = FakeAdapter("GPU emulator", kind="CPU"), FakeAdapter("Software Inc. card")
    plug_in(monkeypatch, soft, card)
    assert [(each.name, each.software) for each in devices()] == [("Software Inc. card", False), ("GPU emulator", True)]
    assert [open_device(wanted).is_software for wanted in ("gpu", "GPU", "software")] == [False, False, True]


@pytest.mark.parametrize(("kind", "wanted"), [("CPU", "gpu"), ("DiscreteGPU", "software")])
def test_a_kind_of_adapter_that_is_absent_is_an_error(monkeypatch, kind, wanted):
    plug_in(monkeypatch, FakeAdapter("gpu software", kind=kind))
    with pytest.raises(DeviceError, match="was found, only"):
        open_device(wanted)


def test_only_an_unnamed_device_gives_way_to_software(monkeypatch):
    plug_in(monkeypatch, FakeAdapter("one", opens=False), FakeAdapter("two", opens=False), FakeAdapter("x", kind="CPU"))
    with pytest.raises(DeviceError, match=r"cannot open one .*; cannot open two"):
        open_device("hardware")
    with pytest.warns(RuntimeWarning) as warned:
        assert open_device().is_software
    assert "no GPU could be opened" in str(warned[-1].message)
    assert {each.filename for each in warned} == {__file__}


@pytest.mark.parametrize(("backend", "explained"), [("D3D12", True), ("Vulkan", False)])
def test_what_fxc_costs_is_said_where_it_is_the_cause(monkeypatch, axpy_folder, backend, explained):
    plug_in(monkeypatch, FakeAdapter("card", backend, features=[]))
    assert ("FXC" in CliRunner().invoke(main, ["devices"], catch_exceptions=False).output) == explained
    with pytest.raises(DeviceError, match="cast to float32") as raised:
        get_local_kernel(axpy_folder)(np.float16([1]), np.float16([2]))
    assert ("dxcompiler.dll" in str(raised.value)) == explained


def test_windows_is_given_the_first_dxc_that_loads(monkeypatch, tmp_path):
    for folder in ("here", "broken", "sdk"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "dxcompiler.dll").write_text(folder)

    def load(path):
        if Path(path).read_text() == "broken":
            raise OSError("not a valid application")

    def instance_options(*folders):
        given = []
        monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
        monkeypatch.setattr("wgpu.backends.wgpu_native.extras.get_wgpu_instance", lambda extras: given.append(extras))
        adapters.list_adapters.__wrapped__()
        return given[0]

    open_device()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(adapters, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(adapters, "ctypes", SimpleNamespace(CDLL=load))
    assert instance_options("here", tmp_path, tmp_path / "broken").dx12ShaderCompiler == lib.WGPUDx12Compiler_Fxc
    options = instance_options("here", tmp_path / "broken", tmp_path / "sdk")
    assert options.dx12ShaderCompiler == lib.WGPUDx12Compiler_Dxc
    assert ffi.string(options.dxcPath.data).decode() == str(tmp_path / "sdk" / "dxcompiler.dll")
    assert options.dxcMaxShaderModel == lib.WGPUDxcMaxShaderModel_V6_5


@pytest.mark.parametrize("system", [{"backend": "Metal"}, {"vendor": "MoltenVK"}])
def test_metal_is_given_no_workgroup_above_256(monkeypatch, tmp_path, system):
    plug_in(monkeypatch, FakeAdapter("Apple M2", **system))
    step = {"bindings": ["x", "y", COUNT], "dispatch": GRID}
    variants = [{"id": name, "passes": [step | {"shader": f"{name}.wgsl.jinja"}]} for name in ("wide", "main")]
    wide = {"wide.wgsl.jinja": shader("y[i] = 0.0;").replace("workgroup_size(64)", "workgroup_size(32, 16)")}
    kernel = get_local_kernel(write_kernel(tmp_path, "y[i] = x[i];", variants=variants, shaders=wide))
    with pytest.warns(RuntimeWarning, match="512, and this device's is 256"):
        assert kernel([7.0]) == [7]
    limits = open_device().capabilities.limits
    assert limits["maxComputeInvocationsPerWorkgroup"] == limits["maxComputeWorkgroupSizeX"] == 256
