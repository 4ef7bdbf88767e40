"""Products: a vector times a matrix, two matrices, and attention."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from cases import FLOATS, Arrays, Case, Sweep, normal, normals
from measuring import Job, Options, Row
from runners import compare, jobs_of
from torch.nn import functional

_BLOCK = 32


def _shrunk(extents: tuple[int, ...], options: Options) -> list[int]:
    return [max(1, round(extent / options.shrink**0.5)) for extent in extents]


def _matmul(family: str, m: int, k: int, n: int, dtype: str, **fields: object) -> Case:
    name = f"{m} x {k} x {n}, {dtype}"
    return Case(f"{family}, {dtype}", name, "MatMul", normals(dtype, (m, k), (k, n)), torch.matmul, **fields)


def _dequantised_product(vector: torch.Tensor, packed: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    levels = torch.stack([packed & 15, packed >> 4], -1).flatten(2).to(scales.dtype) - 8
    return vector @ (levels * scales[..., None]).flatten(1).T


def _four_bits(k: int, n: int, half: Case) -> Case:
    def arrays() -> Arrays:
        packed = np.frombuffer(bytearray(np.random.default_rng(0).bytes(n * k // 2)), np.uint8)
        scales = normal((n, k // _BLOCK), "float16")
        return [normal((1, k), "float16"), packed.reshape(n, -1, _BLOCK // 2), scales]

    return Case(
        "Vector times matrix, 4 bits",
        f"1 x {k} x {n}, 4 bits",
        "com.microsoft.MatMulNBits",
        arrays,
        _dequantised_product,
        {"K": k, "N": n, "bits": 4, "block_size": _BLOCK},
        peers=(),
        is_drawn=half.is_drawn,
        is_cold=True,
        beside=("our float16", half.name),
    )


def matvecs(options: Options) -> list[Job]:
    sweep, cases = Sweep(options, "matvec"), []
    depths = [sweep.extent(1024, 16384) for _ in range(options.draws // 2)]
    drawn = [(k, sweep.extent(2**25 / k, 2**26 / k)) for k in depths]
    for at, extents in enumerate([(4096, 14336), (14336, 4096), *drawn]):
        k, n = _shrunk(extents, options)
        k = -(-k // _BLOCK) * _BLOCK
        fields = {"is_streaming": True, "is_cold": True, "is_drawn": at >= 2}
        single, half = (_matmul("Vector times matrix", 1, k, n, dtype, **fields) for dtype in FLOATS)
        cases += [single, half, _four_bits(k, n, half)]
    return jobs_of(cases)


def _in_both_floats(extents: tuple[int, ...], options: Options, is_drawn: bool = False) -> Iterator[Case]:
    m, k, n = _shrunk(extents, options)
    single, half = (_matmul("MatMul", m, k, n, dtype, operations=2 * m * k * n, is_drawn=is_drawn) for dtype in FLOATS)
    yield single
    yield replace(half, beside=("our float32", single.name))


def matmuls(options: Options) -> list[Job]:
    """The fixed shapes are a square, and MiniLM's three at 32 x 128 tokens."""
    sweep = Sweep(options, "matmul")
    fixed = [(4096, 4096, 4096), (4096, 384, 384), (4096, 384, 1536), (4096, 1536, 384)]
    drawn = [tuple(sweep.extent(384, 6144) for _ in range(3)) for _ in range(options.draws)]
    return jobs_of(case for each in fixed + drawn for case in _in_both_floats(each, options, each in drawn))


@cache
def _matmul_rate(options: Options) -> float:
    return compare(replace(next(_in_both_floats((4096,) * 3, options)), peers=())).facts["TFLOP/s"]


def _attention(shape: tuple[int, int, int, int], is_causal: bool, dtype: str, is_drawn: bool) -> Case:
    batch, heads, tokens, size = shape
    return Case(
        f"Attention, {dtype}",
        f"{batch} x {tokens} tokens, {heads} heads of {size}, {'causal, ' * is_causal}{dtype}",
        "Attention",
        normals(dtype, shape, shape, shape),
        partial(functional.scaled_dot_product_attention, is_causal=is_causal),
        {"is_causal": int(is_causal)},
        is_drawn=is_drawn,
        operations=(2 if is_causal else 4) * batch * heads * tokens**2 * size,
    )


def attentions(options: Options) -> list[Job]:
    def measure(case: Case) -> Row:
        row = compare(case)
        if "TFLOP/s" in row.facts:
            row.shares["our MatMul"] = row.facts["TFLOP/s"] / _matmul_rate(options)
        return row

    sweep, shapes, cases = Sweep(options, "attention"), [(4, 16, 2048, 64, False), (4, 16, 2048, 64, True)], []
    for _ in range(options.draws // 2):
        heads, tokens = sweep.pick(6, 8, 12, 16, 32), sweep.extent(256, 3072)
        shapes.append(
            (max(1, 2**17 // (heads * tokens)), heads, tokens, sweep.pick(32, 64, 80, 128), sweep.pick(False, True))
        )
    for at, (batch, heads, tokens, size, is_causal) in enumerate(shapes):
        batch, tokens = _shrunk((batch, tokens), options)
        cases += [_attention((batch, heads, tokens, size), is_causal, dtype, at >= 2) for dtype in FLOATS]
    return jobs_of(cases, measure)
