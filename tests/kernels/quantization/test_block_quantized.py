"""MatMulNBits, MatMulNBitsMlp and GatherBlockQuantized, against ONNX Runtime."""

import numpy as np
import pytest
from support.builtins import DEFAULT_DEVICE, kernel
from support.numeric import assert_close, runtime_node, sample
from support.wgsl import adapted

from hfkernels import InputError
from hfkernels._dtypes import TensorType
from hfkernels._plan import Request, plan_call


def weight(k, n, bits, block_size, dtype="float32", seed=0):
    """The codes, and scales that keep a product near 1."""
    blocks = -(-k // block_size)
    scales = sample(n, blocks, seed=seed) / 2**bits / k**0.5
    return sample(n, blocks, block_size * bits // 8, dtype="uint8", seed=seed), scales.astype(dtype)


def wide(*arrays):
    return [np.float32(each) if each is not None and each.dtype == "float16" else each for each in arrays]


def product(a, codes, scales, zeros=None, bias=None, **attrs):
    return runtime_node("com.microsoft.MatMulNBits", *wide(a, codes, scales, zeros, None, bias), **attrs)


@pytest.mark.parametrize(
    ("rows", "k", "n", "bits", "block_size", "zeros", "dtype"),
    [
        ((), 1100, 37, 4, 32, None, "float16"),
        ((2, 1, 3), 75, 9, 2, 16, "packed", "float32"),
        ((1,), 300, 70, 8, 128, "packed", "float32"),
        ((2,), 530, 12, 4, 256, "real", "float32"),
        ((35,), 132, 68, 4, 64, "packed", "float16"),
    ],
)
def test_products(rows, k, n, bits, block_size, zeros, dtype):
    attrs = {"K": k, "N": n, "bits": bits, "block_size": block_size}
    a, (codes, scales), bias = sample(*rows, k, dtype=dtype), weight(k, n, bits, block_size, dtype), None
    if zeros:
        packed = sample(n * -(-scales.shape[1] * bits // 8), dtype="uint8")
        zeros, bias = packed if zeros == "packed" else 8 + sample(*scales.shape), sample(n, dtype=dtype)
    expected = product(a, codes, scales, zeros, bias, **attrs)
    for variant in ["vector"] if a.size == k else ["vector", "split" if k > 500 else "tiled"]:
        run = kernel("MatMulNBits").bind(variant=variant)
        assert_close(run(a, codes, scales.ravel(), zeros, bias, **attrs), expected, dtype)


@pytest.mark.parametrize(
    ("tunables", "bits"), [({"WORDS": 4, "COLUMNS": 2}, 8), ({"WORDS": 1, "COLUMNS": 3, "LANES_DOWN": 5}, 2)]
)
def test_any_share_of_the_work_gives_the_product(tunables, bits):
    operands, attrs = (sample(1, 200), *weight(200, 83, bits, 64)), {"K": 200, "N": 83, "bits": bits, "block_size": 64}
    actual = kernel("MatMulNBits").bind(tunables=tunables)(*operands, **attrs)
    assert_close(actual, product(*operands, **attrs))


@pytest.mark.parametrize(("rows", "k", "has_bias"), [(1, 96, False), (3, 50, True), (130, 72, True)])
def test_the_gated_layer_after_a_norm(rows, k, has_bias):
    attrs = {"K": k, "N": 41, "bits": 4, "block_size": 32}
    a, skip, gamma = sample(rows, k), sample(rows, k, seed=1), sample(k)
    sides = [(*weight(k, 41, 4, 32, seed=seed), sample(41, seed=seed) if has_bias else None) for seed in (0, 1)]
    normed = runtime_node("com.microsoft.SkipSimplifiedLayerNormalization", a, skip, gamma, epsilon=0.25)
    gate, up = (product(normed, codes, scales, None, bias, **attrs) for codes, scales, bias in sides)
    names = "A skip norm_scale gate_B gate_scales gate_bias up_B up_scales up_bias"
    results = kernel("MatMulNBitsMlp").run(
        dict(zip(names.split(), [a, skip, gamma, *sides[0], *sides[1]], strict=True)),
        {**attrs, "activation": "silu", "epsilon": 0.25},
        outputs={"yT": None, "residualT": None},
    )
    assert_close(results["yT"], gate / (1 + np.exp(-gate)) * up)
    assert_close(results["residualT"], a + skip)


@pytest.mark.parametrize(
    ("shape", "bits", "has_zeros"), [((9, 40), 4, False), ((5, 3, 24), 4, True), ((7, 37), 8, True), ((6, 20), 2, True)]
)
def test_rows_of_a_table(shape, bits, has_zeros):
    blocks, attrs = -(-shape[-1] * 8 // bits // 16), {"bits": bits, "block_size": 16, "quantize_axis": len(shape) - 1}
    zeros = sample(*shape[:-1], -(-blocks * bits // 8), dtype="uint8") if has_zeros else None
    operands = sample(*shape, dtype="uint8"), np.int64([[4, -1, 0], [2, 2, -5]]), sample(*shape[:-1], blocks), zeros
    expected = runtime_node("com.microsoft.GatherBlockQuantized", *operands, **attrs)
    assert_close(kernel("GatherBlockQuantized")(*operands, **attrs), expected)


def test_a_row_past_the_table_is_refused():
    with pytest.raises(InputError, match=r"\[1\] = 3 is outside \[-3, 2\]"):
        kernel("GatherBlockQuantized")(sample(3, 8, dtype="uint8"), [0, 3], sample(3, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"K": 60}, "the last axis of A must have the extent K = 60"),
        ({"block_size": 24}, "block_size must be a power of two"),
        ({"bits": 8}, r"B must have the shape \[5, 2, 32\]"),
        ({"scalesT": sample(2, 5)}, r"scales must have the shape \[5, 2\]"),
        ({"zeroPointsT": sample(5, 2, dtype="uint8")}, r"zero_points must have the shape \[5, 1\]"),
        ({"skipT": sample(1, 64)}, "skip needs norm_scale"),
    ],
)
def test_operands_that_do_not_fit_are_refused(change, message):
    codes, scales = weight(64, 5, 4, 32)
    arguments = {"aT": sample(1, 64), "bT": codes, "scalesT": scales, "K": 64, "N": 5, "block_size": 32}
    with pytest.raises(InputError, match=message):
        kernel("MatMulNBits")(**arguments | change)


@pytest.mark.parametrize(("k", "n"), [(32, 40000), (14336, 2048)])
@pytest.mark.parametrize("op", ["MatMulNBits", "MatMulNBitsMlp"])
def test_wide_layers_fit_the_workgroup_memory_of_any_device(op, k, n):
    contract, attrs = kernel(op)._contract, {"K": k, "N": n, "block_size": 32}
    attrs |= {"activation": "silu"} if op.endswith("Mlp") else {}
    for rows in 1, 16, 600:
        types = {"aT": TensorType((rows, k), "float32")}
        for name, port in contract.manifest.inputs.items():
            if name != "aT" and not port.optional:
                types[name] = TensorType(*(((n, k // 32, 16), "uint8") if port.layout else ((n, k // 32), "float32")))
        for dispatch in plan_call(contract, Request(types, {}, attrs), DEFAULT_DEVICE).dispatches:
            assert "fn main" in adapted(dispatch.wgsl, limits=DEFAULT_DEVICE.limits)
