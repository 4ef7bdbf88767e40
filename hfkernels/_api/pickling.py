"""Loading a pickled kernel. A worker unpickles one for each task, and should plan its calls only once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hfkernels._api.kernel import Kernel
from hfkernels._artifact import KernelFiles

if TYPE_CHECKING:
    from hfkernels._hub import Pin

_MOST_KERNELS = 512

_loaded: dict[object, Kernel] = {}


def restore(source: Pin | KernelFiles, defaults: dict[str, Any]) -> Kernel:
    key = source.metadata_bytes if isinstance(source, KernelFiles) else source
    if (kernel := _loaded.get(key)) is None:
        if len(_loaded) >= _MOST_KERNELS:
            _loaded.clear()
        kernel = _loaded[key] = _load(source)
    return kernel.bind(**defaults)


def _load(source: Pin | KernelFiles) -> Kernel:
    if isinstance(source, KernelFiles):
        return Kernel(source)
    from hfkernels._hub import fetch_pinned

    return Kernel(fetch_pinned(source, token=None, cache_dir=None, local_files_only=False).files, source)
