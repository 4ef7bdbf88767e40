"""The normalisations of summed hidden states, against ONNX Runtime."""

import numpy as np
import pytest
from support.builtins import kernel
from support.numeric import assert_close, assert_same, onnx_runtime, parse_model, runtime_node, sample

from hfkernels import InputError


@pytest.mark.parametrize(
    ("op", "shape", "skip", "weights"),
    [
        ("SkipLayerNormalization", (2, 3, 384), (1, 3, 384), 3),
        ("SkipLayerNormalization", (2, 3, 2051), (3, 2051), 2),
        ("SkipSimplifiedLayerNormalization", (5, 576), (5, 576), 2),
    ],
)
def test_skip_matches_onnx_runtime(op, shape, skip, weights):
    inputs = [sample(*shape), sample(*skip, seed=1), *(sample(shape[-1], seed=at) for at in range(weights))]
    assert_close(kernel(op)(*inputs), runtime_node(f"com.microsoft.{op}", *inputs))


@pytest.mark.parametrize("features", [576, 2050, 8192])
@pytest.mark.parametrize("op", ["SimplifiedLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization"])
def test_a_token_of_huge_halves_takes_one_dispatch(op, features):
    states = [(4000 * sample(1, 1, features, seed=seed)).astype("float16") for seed in range(1 + ("Skip" in op))]
    inputs = [*states, sample(features, dtype="float16")]
    assert_close(kernel(op)(*inputs), runtime_node(op, *inputs), "float16")
    named = dict(zip(kernel(op)._contract.manifest.inputs, inputs, strict=False))
    assert len(kernel(op).explain(named).plan.dispatches) == 1


def test_a_constant_sum_gives_beta():
    x, gamma, beta = np.full((2, 768), 1000.1, np.float32), sample(768), sample(768, seed=1)
    inputs = {"inputT": x, "skipT": x / 3, "gammaT": gamma, "betaT": beta}
    results = kernel("SkipLayerNormalization").run(inputs, outputs={"residualT": None})
    assert_same(results["outputT"], np.stack([beta, beta]))
    assert_same(results["residualT"], x + x / 3)


def embedding_inputs(**changes):
    rng = np.random.default_rng(0)
    return {
        "inputIdsT": rng.integers(50, size=(2, 70), dtype=np.int32),
        "segmentIdsT": rng.integers(2, size=(2, 70), dtype=np.int32),
        "wordEmbeddingT": sample(50, 36),
        "positionEmbeddingT": sample(80, 36),
        "segmentEmbeddingT": sample(2, 36),
        "gammaT": sample(36),
        "betaT": sample(36, seed=1),
        "maskT": np.int32(np.arange(70) < np.c_[[70, 3]]),
    } | changes


@pytest.mark.parametrize("changes", [{}, {"positionIdsT": np.arange(79, 9, -1, np.int32)[None]}])
def test_embeddings_match_onnx_runtime(changes):
    inputs = embedding_inputs(**changes)
    results = kernel("EmbedLayerNormalization").run(inputs, outputs={"maskIndexT": None})
    ports = ", ".join(
        f"{'int32' if a.dtype == 'int32' else 'float'}{list(a.shape)} {name}" for name, a in inputs.items()
    )
    model = parse_model(f"({ports}) => (y, n) {{ y, n = com.microsoft.EmbedLayerNormalization({', '.join(inputs)}) }}")
    model.opset_import.add(domain="com.microsoft", version=1)
    output, mask_index = onnx_runtime(model, inputs)
    assert_close(results["outputT"], output)
    assert_same(results["maskIndexT"], mask_index)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wordEmbeddingT": sample(9, 36)}, "inputIdsT"),
        ({"positionEmbeddingT": sample(69, 36)}, "70 tokens is longer than the 69 rows"),
        ({"segmentEmbeddingT": sample(2, 35)}, "must have the 36 features"),
        ({"maskT": np.ones((2, 3), np.int32)}, "maskT must have the shape of inputIdsT"),
    ],
)
def test_embeddings_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        kernel("EmbedLayerNormalization").run(embedding_inputs(**changes))


def test_a_skip_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="or of its last two axes"):
        kernel("SkipLayerNormalization")(sample(2, 3, 4), sample(2, 1, 4), sample(4))
