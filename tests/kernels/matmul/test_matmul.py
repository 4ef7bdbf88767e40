"""MatMul and Gemm against NumPy in float64."""

import numpy as np
import pytest
from support.builtins import kernel
from support.numeric import assert_close, assert_same, sample

VARIANTS = pytest.mark.parametrize("variant", ["tiled", "sliced"])


@VARIANTS
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 70, 132), (132, 76)),
        ((3, 4), (4, 8)),
        ((5, 0), (0, 4)),
        ((67, 35), (35, 69)),
        ((7,), (7,)),
        ((2, 3, 7), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 1, 3, 2, 1, 5, 8), (4, 1, 2, 3, 8, 4)),
    ],
)
def test_matmul(variant, left, right):
    a, b = sample(*left), sample(*right, seed=1)
    assert_close(kernel("MatMul").bind(variant=variant)(a, b), np.float64(a) @ b)


@pytest.mark.parametrize(
    ("rows", "tunables"), [(2100, {"ALWAYS_UNROLL": True}), (70, {"LANES_ACROSS": 12, "LANES_DOWN": 5})]
)
def test_the_largest_tiles_and_odd_ones(rows, tunables):
    a, b = sample(rows, 36), sample(36, 1028)
    assert_close(kernel("MatMul").bind(variant="tiled", tunables=tunables)(a, b), np.float64(a) @ b)


@pytest.mark.parametrize(("k", "dtype"), [(36, "float32"), (27, "float32"), (44, "float16")])
def test_tiles_in_two_buffers(k, dtype):
    a, b = sample(130, k, dtype=dtype), sample(k, 68, dtype=dtype, seed=1)
    wide = kernel("MatMul").bind(variant="balanced", tunables={"QUADS_DOWN": 2, "QUADS_ACROSS": 2})
    assert_close(wide(a, b), np.float64(a) @ b, dtype)


@pytest.mark.parametrize(("left", "right"), [((2, 64, 1030), (2, 1030, 66)), ((3, 20000), (20000,))])
def test_a_long_sum_with_few_results_is_split(left, right):
    a, b = sample(*left), sample(*right)
    assert kernel("MatMul").explain({"a": a, "b": b}).variant == "split"
    assert_close(kernel("MatMul")(a, b), np.float64(a) @ b, tolerance=1e-3)


@pytest.mark.parametrize(("dtype", "multiple"), [("float32", 4), ("float32", 1), ("float16", 4)])
def test_tiles_left_over_from_whole_waves_are_cut_along_k(dtype, multiple):
    rng = np.random.default_rng(multiple)
    for processors in [2, 5, 7, 100]:
        m, k, n = rng.integers(70, 150), *(multiple * rng.integers(140 // multiple, 200 // multiple, 2))
        a, b, c = sample(m, k, dtype=dtype), sample(k, n, dtype=dtype, seed=1), sample(m, n, dtype=dtype, seed=2)
        gemm = kernel("Gemm").bind(variant="balanced", tunables={"PROCESSORS": processors, "SPLITS": 3})
        assert_close(gemm(a, b, c, alpha=0.5), 0.5 * np.float64(a) @ b + c, dtype)


def test_cutting_needs_little_memory_and_few_shaders():
    rng, shaders, cut = np.random.default_rng(0), set(), 0
    for m in rng.integers(700, 9000, 40):
        a, b = np.broadcast_to(np.float32(0), (m, 1024)), np.broadcast_to(np.float32(0), (1024, 1536))
        plan = kernel("MatMul").explain({"a": a, "b": b}).plan
        assert plan.variant == "balanced"
        assert {each.resource: each.size for each in plan.dispatches[0].bindings}["partial"] <= 2**25
        shaders |= {each.wgsl for each in plan.dispatches}
        cut += len(plan.dispatches) == 2
    assert len(shaders) == 2
    assert 0 < cut < 40


@pytest.mark.parametrize("k", [0, 5, 49])
def test_cut_tiles_of_a_broadcast_batch(k):
    a, b = sample(2, 1, 40, k), sample(3, k, 70, seed=1)
    matmul = kernel("MatMul").bind(variant="balanced", tunables={"PROCESSORS": 13, "SPLITS": 3})
    assert_close(matmul(a, b), np.float64(a) @ b)


@VARIANTS
def test_what_lies_beside_a_row_does_not_reach_its_result(variant):
    a, b = sample(3, 5), sample(5, 3)
    a[1], b[:, 2] = np.inf, np.nan
    assert_close(kernel("MatMul").bind(variant=variant)(a, b)[::2, :2], np.float64(a[::2]) @ b[:, :2])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("transposed", [0, 1])
def test_few_rows_of_any_size_with_a_residual(dtype, transposed):
    rng = np.random.default_rng(transposed)
    for rows, multiple in [(1, 4), (1, 1), (7, 4)] * 4:
        k, n = multiple * rng.integers(1, 200, 2)
        a, b, c = sample(rows, k, dtype=dtype), sample(k, n, dtype=dtype, seed=1), sample(rows, n, dtype=dtype)
        y = kernel("Gemm")(a, b.T if transposed else b, c, transB=transposed)
        assert_close(y, np.float64(a) @ b + c, dtype)


def test_an_infinite_term_is_counted_once():
    a, b = np.ones((1, 20), np.float32), np.ones((20, 4), np.float32)
    b[::4, 0] = np.inf
    assert_same(kernel("MatMul")(a, b), np.float32([[np.inf, 20, 20, 20]]))


@pytest.mark.parametrize(
    ("shapes", "most"),
    [
        (lambda length: [(1, 9, 1, 64), (1, 9, 64, length)], 1),
        (lambda length: [(1, 9, 1, length), (1, 9, length, 64)], 2),
        (lambda length: [(1, 9, length, 64), (1, 9, 64, length)], 6),
        (lambda length: [(1, length, 576), (576, 1536)], 6),
    ],
    ids=["a_tokens_scores", "a_tokens_values", "a_prompts_scores", "a_prompts_layer"],
)
def test_a_growing_length_needs_few_shaders(shapes, most):
    shaders = set()
    for length in [1, 2, 3, 4, 9, 16, 17, 40, 63, 128, 201, 256, 401, 700, 1023, 1024]:
        a, b = (np.broadcast_to(np.float32(0), shape) for shape in shapes(length))
        shaders |= {each.wgsl for each in kernel("MatMul").explain({"a": a, "b": b}).plan.dispatches}
    assert len(shaders) <= most


def test_halves_are_summed_in_float32_and_integers_wrap():
    ones = np.ones((4, 8000), np.float16)
    assert_same(kernel("MatMul").bind(variant="tiled")(ones, ones.T), np.full((4, 4), 8000, np.float16))
    a, b = sample(5, 9, dtype="int32"), sample(9, 3, dtype="int32")
    assert_same(kernel("MatMul")(a, b), a @ b)


@VARIANTS
@pytest.mark.parametrize(
    ("left", "bias", "transposed", "dtype"),
    [((70, 36), (68,), 0, "float32"), ((2, 70, 36), (2, 70, 1), 1, "float32"), ((36,), (), 0, "float16")],
)
def test_gemm(variant, left, bias, transposed, dtype):
    a, b, c = sample(*left, dtype=dtype), sample(36, 68, dtype=dtype), sample(*bias, dtype=dtype)
    factors = (a.mT, b.T) if transposed else (a, b)
    y = kernel("Gemm").bind(variant=variant)(*factors, c, alpha=0.5, beta=-2, transA=transposed, transB=transposed)
    assert_close(y, 0.5 * np.float64(a) @ b - 2 * c, dtype)


def test_gemm_takes_the_extents_that_a_caller_of_the_published_kernel_states():
    a, b = sample(2, 3), sample(4, 3)
    assert_close(kernel("Gemm")(a, b, transB=1, M=2, inFeatures=3, outFeatures=4), np.float64(a) @ b.T)
    assert_close(kernel("Gemm")(a.T, b.T, transA=1, K=3, N=4), np.float64(a) @ b.T)


def test_gemm_does_not_read_a_bias_that_beta_cancels():
    a, b = sample(2, 3), sample(3, 2)
    assert_close(kernel("Gemm")(a, b, np.float32(np.nan), beta=0), np.float64(a) @ b)
