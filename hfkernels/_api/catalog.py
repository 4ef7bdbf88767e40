"""What there is to choose from: this machine's adapters, and the built-in kernels."""

from typing import NamedTuple

from hfkernels._artifact import builtin_ids
from hfkernels._gpu import list_adapters


class DeviceInfo(NamedTuple):
    """An adapter. Its features and limits have the browser's names."""

    name: str
    backend: str
    kind: str
    driver: str
    software: bool
    features: list[str]
    limits: dict[str, int]


def devices() -> list[DeviceInfo]:
    """This machine's adapters, best first, as `hfkernels devices` lists them. Pass one's `name` as `device=`.

    Example:
        >>> import hfkernels
        >>> best = hfkernels.devices()[0]
        >>> hfkernels.zeros(1, device=best.name).numpy()
        array([0.], dtype=float32)
    """
    return [
        DeviceInfo(
            each.name,
            each.backend,
            each.kind,
            each.driver,
            each.is_software,
            sorted(each.capabilities.features),
            dict(each.capabilities.limits),
        )
        for each in list_adapters()
    ]


def builtin_kernels() -> list[str]:
    """The op ids that `get_builtin_kernel` takes, sorted.

    Example:
        >>> import hfkernels
        >>> "ai.onnx.Softmax" in hfkernels.builtin_kernels()
        True
    """
    return builtin_ids()
