"""Runs torch models and calls on WebGPU kernels."""

try:
    from hfkernels.torch._backend import backend
except ModuleNotFoundError as error:
    message = f"hfkernels.torch needs {error.name}, which its extra installs: pip install 'hfkernels[torch]'"
    raise ModuleNotFoundError(message, name=error.name) from None

__all__ = ["backend"]
