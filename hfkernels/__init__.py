"""Load, run, author and publish Hugging Face Hub WebGPU kernels from Python."""

from typing import TYPE_CHECKING

from hfkernels._api import pickling as _pickling  # noqa: F401  (importing it makes kernels picklable)
from hfkernels._api.catalog import builtin_kernels, devices
from hfkernels._api.kernel import Kernel
from hfkernels._api.loading import get_builtin_kernel, get_kernel, get_local_kernel, get_locked_kernel, has_kernel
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

__version__ = "0.1.0"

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
    "build",
    "builtin_kernels",
    "devices",
    "get_builtin_kernel",
    "get_kernel",
    "get_local_kernel",
    "get_locked_kernel",
    "has_kernel",
    "publish",
    "record",
    "synchronize",
    "tensor",
    "zeros",
]

if TYPE_CHECKING:
    from hfkernels._authoring.releasing.building import build
    from hfkernels._authoring.releasing.publishing import publish
else:

    def __getattr__(name):
        """Authoring and torch are imported on first use: most programs only load kernels."""
        if name == "torch":
            import hfkernels.torch

            return hfkernels.torch
        if name == "build":
            from hfkernels._authoring.releasing.building import build as function
        elif name == "publish":
            from hfkernels._authoring.releasing.publishing import publish as function
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return function

    def __dir__():
        return sorted({*globals(), *__all__})
