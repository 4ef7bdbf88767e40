"""Noticing that a weight has changed, and sharing one upload of it between graphs."""

import ctypes
import hashlib
import threading
from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import torch

from hfkernels._api.arrays import Array, as_array
from hfkernels._api.tensor import DeviceLayout, Tensor, allocation_of, wrap
from hfkernels._graph import Store
from hfkernels._graph.context import layout_of

_SAMPLES = 32
_address, _is_unwritten = torch._C._data_address, torch._C._is_cow_tensor  # type: ignore[attr-defined]


class _Traps:
    """Tells of any write to a tensor's memory, even one through `.data`, which torch does not count as a version.

    A lazy clone marks the memory as copy-on-write, and whatever may write to it takes the mark off. The clone is gone
    by then, so nothing is copied.
    """

    def __init__(self) -> None:
        #: How many traps were ever set.
        self.count = 0
        self._numbers: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def set(self, weight: torch.Tensor) -> int | None:
        """A number that stays the same until something writes. None for memory that torch did not allocate."""
        storage = weight.untyped_storage()
        with self._lock:
            if not _is_unwritten(weight) or storage not in self._numbers:
                try:
                    torch._lazy_clone(weight.detach())
                except RuntimeError:
                    return None
                self.count += 1
                self._numbers[storage] = self.count
            return self._numbers[storage]


_traps = _Traps()


class Watch:
    """Follows the contents of a list of weights. It keeps none of them alive."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._marks: list[Hashable] = [None] * len(weights)
        self._digests = [b""] * len(weights)
        self._look_closely(weights)

    def changed(self, weights: Sequence[torch.Tensor]) -> list[int]:
        """The positions of those that have new contents since the last call."""
        is_same = (
            self._traps_seen == _traps.count
            and _places(weights) == self._places
            and list(map(_is_unwritten, weights)) == self._trapped
            # The addresses are the same, so the samples lie in memory that is alive.
            and [_sampled(weights[at], samples) for at, samples in self._samples.items()] == self._sampled
        )
        return [] if is_same else self._look_closely(weights)

    def _look_closely(self, weights: Sequence[torch.Tensor]) -> list[int]:
        numbers = list(map(_traps.set, weights))
        self._traps_seen, self._places = _traps.count, _places(weights)
        self._trapped = [number is not None for number in numbers]
        self._samples = {at: _samples_of(weights[at]) for at, number in enumerate(numbers) if number is None}
        sampled = {at: _sampled(weights[at], samples) for at, samples in self._samples.items()}
        self._sampled = list(sampled.values())
        marks: list[Hashable] = list(zip(numbers, *self._places, map(sampled.get, range(len(weights))), strict=True))
        # A mere read can spring a trap, as `numpy()` does, so the contents decide.
        digests = {at: _digest(copy_of(weights[at])) for at, mark in enumerate(marks) if mark != self._marks[at]}
        changed = [at for at, digest in digests.items() if digest != self._digests[at]]
        self._marks, self._digests = marks, [digests.get(at, old) for at, old in enumerate(self._digests)]
        return changed


def _places(weights: Sequence[torch.Tensor]) -> tuple[list[int], list[Any]]:
    return list(map(_address, weights)), list(map(torch.Tensor.storage_offset, weights))


def _samples_of(weight: torch.Tensor) -> Array:
    """A view of some values from all over the weight. It is made by address, so that it holds no reference."""
    size = weight.element_size()
    span = weight.numel() and 1 + sum((n - 1) * step for n, step in zip(weight.shape, weight.stride(), strict=True))
    memory: Any = (ctypes.c_char * (span * size)).from_address(weight.data_ptr())
    return np.frombuffer(memory, f"V{size}")[:: span // _SAMPLES | 1]


def _sampled(weight: torch.Tensor, samples: Array) -> tuple[int, bytes]:
    return 0 if weight.is_inference() else weight._version, samples.tobytes()


def copy_of(weight: torch.Tensor) -> Array:
    """Its contents, read in a way that springs no trap. bfloat16 comes as float32, as the exported graph has it."""
    copy = weight.detach().clone(memory_format=torch.contiguous_format)
    return as_array(copy.float() if copy.dtype is torch.bfloat16 else copy, "a weight")


def _digest(array: Array) -> bytes:
    # A transposed weight is read as it lies, which saves a slow copy.
    is_transposed = array.flags.f_contiguous
    digest = hashlib.sha256(bytes([is_transposed]))
    digest.update((array.T if is_transposed else array).ravel().view(np.uint8).data)
    return digest.digest()


_uploads: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


class SharingStore(Store):
    """Uploads no weight whose contents another graph holds on the GPU."""

    def upload_weight(self, array: Array, is_packed: bool) -> Tensor:
        where = DeviceLayout(layout_of(array, is_packed), self.device)
        key = where, _digest(array)
        if (memory := _uploads.get(key)) is None:
            memory = _uploads[key] = allocation_of(self.upload(array, is_packed))
        weight = wrap(memory, where)
        self.keep(weight)
        return weight
