"""One call of a kernel to time, and the random values and shapes that cases are made of."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from measuring import TORCH, Options, require

TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FLOATS = ("float32", "float16")
Arrays = list[np.ndarray]
Shape = tuple[int, ...]
#: Raises `WrongResult` for a wrong result. It is told whether that is a peer's.
Check = Callable[[np.ndarray, bool], None]
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3}
_offsets = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    family: str
    name: str
    op: str
    arrays: Callable[[], Arrays]
    #: The same work in torch. In float64, it is the oracle too.
    function: Callable[..., torch.Tensor]
    attrs: dict[str, Any] = field(default_factory=dict)
    #: Inputs after the arrays that decide a shape, and stay on the host.
    lists: tuple[list[int], ...] = ()
    peers: tuple[str, ...] = (TORCH,)
    is_drawn: bool = False
    is_exact: bool = False
    #: Whether memory should bound it, so that it is compared with a copy.
    is_streaming: bool = False
    #: Whether the calls rotate through copies of the inputs, so that none finds them in the GPU's cache.
    is_cold: bool = False
    #: The bytes that it must read, if it skips some of its inputs.
    bytes_read: int | None = None
    operations: int = 0
    #: A label, and the name of an earlier case whose time stands as a peer's.
    beside: tuple[str, str] | None = None

    def torch_inputs(self, arrays: Arrays) -> list[Any]:
        return list(map(to_torch, arrays))

    def checker(self, arrays: Arrays, run_ours: Callable[[Arrays], np.ndarray]) -> Check:
        """`run_ours` is for a kind of case that must also be checked on other values."""
        inputs = self.torch_inputs(arrays)
        dtype = inputs[0].dtype
        if not self.is_exact:
            inputs = [each.double() if each.is_floating_point() else each for each in inputs]
        expected = self.function(*inputs)

        def check(result: np.ndarray, is_peer: bool) -> None:
            require(result.shape == expected.shape, f"the shape is {result.shape}")
            if self.is_exact:
                return require(torch.equal(to_torch(result), expected))
            # A peer may accumulate in float16, where we may not.
            tolerance = _TOLERANCES[dtype] * (4 if is_peer else 1)
            bound = tolerance * (expected.abs() + expected.square().mean().sqrt()) + 2**-24 * (dtype == torch.float16)
            error = float(((to_torch(result) - expected).abs() / bound).max())
            return require(error <= 1, f"the error is {error:.3g} times its bound")

        return check


def to_torch(array: np.ndarray | torch.Tensor) -> torch.Tensor:
    """torch cannot index uint32, so it gets the same bits as int32."""
    if isinstance(array, torch.Tensor):
        return array
    return torch.from_numpy(array.view(np.int32) if array.dtype == np.uint32 else array).to(TORCH_DEVICE)


@cache
def _normal_values(size: int, dtype: str) -> np.ndarray:
    generator = torch.Generator(TORCH_DEVICE).manual_seed(size)
    values = torch.randn(size, generator=generator, device=TORCH_DEVICE)
    return (values if dtype in FLOATS else values * 100).to(getattr(torch, dtype)).cpu().numpy()


def normal(shape: Shape, dtype: str = "float32") -> np.ndarray:
    """A window of values that are drawn once, since drawing would take longer than all the timing. Do not write it."""
    count = math.prod(shape)
    values = _normal_values(max(2**22, 5 * 4 ** math.ceil(math.log(count / 4 + 1, 4))), dtype)
    start = _offsets.integers((len(values) - count) // 16) * 16
    return values[start : start + count].reshape(shape)


def normals(dtype: str, *shapes: Shape) -> Callable[[], Arrays]:
    return lambda: [normal(shape, dtype) for shape in shapes]


class Sweep:
    """Draws one family's shapes. They depend on the seed, and not on which other sections run."""

    def __init__(self, options: Options, family: str) -> None:
        self._rng = np.random.default_rng([options.seed, zlib.crc32(family.encode())])
        self._shrink = options.shrink

    def pick(self, *choices: Any) -> Any:
        return choices[self._rng.integers(len(choices))]

    def extent(self, low: float, high: float) -> int:
        """Uniform in the logarithm. Half are rounded to a multiple of 8, as a model's extents mostly are."""
        drawn = round(math.exp(self._rng.uniform(math.log(low), math.log(max(low, high)))))
        return drawn // 8 * 8 if self.pick(False, True) and drawn > 16 else drawn

    def shape(self, rank: int) -> Shape:
        """Of 8 to 50 million elements."""
        left, extents = max(64, self.extent(2**23, 3 * 2**24) // self._shrink), []
        for others in range(rank - 1, 0, -1):
            extents.append(self.extent(3, left ** (1 / (others + 0.3))))
            left = max(2, left // extents[-1])
        return tuple(self._rng.permutation([*extents, self.extent(left, left)]).tolist())

    def order(self, count: int) -> list[int]:
        return self._rng.permutation(count).tolist()
