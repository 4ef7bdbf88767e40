import pytest
from support.small_kernels import write_axpy, write_copy

from hfkernels import get_local_kernel


@pytest.fixture(scope="session")
def axpy_folder(tmp_path_factory):
    return write_axpy(tmp_path_factory.mktemp("axpy"))


@pytest.fixture(scope="session")
def axpy(axpy_folder):
    return get_local_kernel(axpy_folder)


@pytest.fixture(scope="session")
def copy(tmp_path_factory):
    return get_local_kernel(write_copy(tmp_path_factory.mktemp("copy")))


@pytest.fixture(scope="session")
def own_wgpu_device():
    import wgpu

    return wgpu.gpu.request_adapter_sync(power_preference="high-performance").request_device_sync()
