"""Runs torch models and calls on WebGPU kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING


@contextmanager
def _naming_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"hfkernels.torch needs {error.name}, which its extra installs: pip install 'hfkernels[torch]'"
        raise ModuleNotFoundError(message, name=error.name) from None


with _naming_the_extra():
    from hfkernels.torch._op import op

__all__ = ["backend", "op"]

if TYPE_CHECKING:
    from hfkernels.torch._backend import backend
else:

    def __getattr__(name):
        """The backend is imported on first use, since that takes seconds and changes what torch captures."""
        if name != "backend":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with _naming_the_extra():
            from hfkernels.torch._backend import backend
        return backend
