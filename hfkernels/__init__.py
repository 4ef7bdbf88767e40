"""Load, run, author and publish Hugging Face Hub WebGPU kernels from Python."""

from hfkernels._api.kernel import Kernel
from hfkernels._api.loading import get_builtin_kernel, get_kernel, get_local_kernel, get_locked_kernel
from hfkernels._api.recording import record
from hfkernels._api.tensor import Tensor, synchronize, tensor, zeros
from hfkernels._errors import (
    DeviceError,
    HubError,
    InputError,
    IntegrityError,
    KernelError,
    KernelNotFoundError,
    ManifestError,
    UntrustedKernelError,
)

__all__ = [
    "DeviceError",
    "HubError",
    "InputError",
    "IntegrityError",
    "Kernel",
    "KernelError",
    "KernelNotFoundError",
    "ManifestError",
    "Tensor",
    "UntrustedKernelError",
    "get_builtin_kernel",
    "get_kernel",
    "get_local_kernel",
    "get_locked_kernel",
    "record",
    "synchronize",
    "tensor",
    "zeros",
]
