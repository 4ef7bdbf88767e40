"""Attention and RotaryEmbedding against ONNX Runtime and against NumPy in float64."""

import re
import runpy

import numpy as np
import pytest
from support.builtins import kernel
from support.numeric import assert_close, assert_same, runtime_node, sample
from support.runtime_kernels import in_onnx_runtime

from hfkernels import InputError
from hfkernels._artifact import builtin_folder
from hfkernels._gpu import open_device

attention = runpy.run_path(str(builtin_folder("ai.onnx.Attention") / "reference.py"))["reference"]
OUTPUTS = ["y", "present_key", "present_value", "qk_matmul_output"]
SEEDS = range(12)


def samples(shapes, dtype="float32"):
    return {name: sample(*shape, dtype=dtype, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


def drawn_attention(seed):
    """The seed takes the cache, the mask's kind and the rank in turn; the rest is random."""
    rng = np.random.default_rng(seed)
    batch, key_heads, sharing, queries, keys, past = rng.integers(1, [3, 3, 4, 9, 20, 20]).tolist()
    heads, (size, value_size) = key_heads * sharing, [(4, 8), (3, 2), (8, 4)][rng.integers(3)]
    attrs = {
        "is_causal": int(rng.integers(2)),
        "softcap": 1.5 * int(rng.integers(2)),
        "qk_matmul_output_mode": seed % 4,
    }
    shapes = {"q": (heads, queries, size), "k": (key_heads, keys, size), "v": (key_heads, keys, value_size)}
    if seed // 6 % 2:
        attrs |= {"q_num_heads": heads, "kv_num_heads": key_heads, "scale": 0.6}
        shapes = {name: (length, count * each) for name, (count, length, each) in shapes.items()}
    if seed % 3 == 1:
        shapes |= {"past_key": (key_heads, past, size), "past_value": (key_heads, past, value_size)}
    inputs = samples({name: (batch, *shape) for name, shape in shapes.items()})
    if seed % 3 == 2:
        inputs["nonpad_kv_seqlen"] = rng.integers(0, keys + 1, batch)
    if seed % 5:
        leading = [rng.choice([1, extent]) for extent in (batch, heads)][rng.integers(3) :]
        mask = sample(*leading, queries, keys + past * (seed % 3 == 1))
        inputs["attn_mask"] = mask > -0.5 if seed % 2 else mask
    return inputs, attrs


def assert_right(inputs, attrs, outputs=OUTPUTS):
    results = kernel("Attention").run(inputs, attrs, outputs=dict.fromkeys(outputs))
    expected = attention(inputs, attrs)
    for name in outputs:
        assert_close(results[name], expected[name], inputs["q"].dtype.name)
    return results


@pytest.mark.parametrize("seed", SEEDS)
def test_attention_matches_onnx_runtime(seed):
    inputs, attrs = drawn_attention(seed)
    expected = in_onnx_runtime(
        kernel("Attention"), inputs, attrs, OUTPUTS[: 3 if "past_key" in inputs else 1], opset=24
    )
    assert_close(assert_right(inputs, attrs)["y"], expected["y"])


@pytest.mark.parametrize(("seed", "left", "right"), [(3, 1, 2), (4, 3, -1), (11, -1, 0), (11, 2**63 - 1, 2**40)])
def test_windows_and_masks_that_end_early(seed, left, right):
    inputs, attrs = drawn_attention(seed)
    inputs["attn_mask"] = inputs["attn_mask"][..., :1, :-2]
    assert_right(inputs, attrs | {"left_window_size": left, "right_window_size": right, "is_causal": 0})


@pytest.mark.parametrize("seed", [1, 2, 7])
def test_keys_in_parts_of_which_some_are_hidden(seed):
    inputs, attrs = drawn_attention(seed)
    for name in inputs.keys() & {"k", "v", "past_key", "past_value", "attn_mask"}:
        inputs[name] = np.repeat(inputs[name], 40, -1 if name == "attn_mask" else -2)
    y = kernel("Attention").run(inputs, attrs, tunables={"KEY_PARTS": 11})["y"]
    assert_close(y, attention(inputs, attrs)["y"])


@pytest.mark.parametrize(
    ("queries", "size", "value_size", "dtype"), [(1, 64, 64, "float16"), (1, 20, 8, "float32"), (3, 4, 4, "float32")]
)
def test_a_cache_with_spare_rows_that_hold_nan(queries, size, value_size, dtype):
    shapes = {"q": (3, 6, queries, size), "k": (3, 2, 300, size), "v": (3, 2, 300, value_size)}
    inputs = samples(shapes | {"attn_mask": (3, 1, queries, 300)}, dtype) | {"nonpad_kv_seqlen": np.int64([300, 3, 77])}
    expected = attention(inputs, {"is_causal": 1})["y"]
    for name in "kv":
        inputs[name] = np.tile(inputs[name], (1, 1, 4, 1))
        for entry, length in enumerate(inputs["nonpad_kv_seqlen"]):
            inputs[name][entry, :, length:] = np.nan
    assert_close(kernel("Attention").run(inputs, {"is_causal": 1})["y"], expected, dtype)


def test_the_tiles_of_a_large_gpu():
    inputs = samples({"q": (1, 4, 45, 40), "k": (1, 2, 70, 40), "v": (1, 2, 70, 36)})
    attrs = {"left_window_size": 20, "right_window_size": 30}
    y = kernel("Attention").run(inputs, attrs, tunables={"ROWS_PER_LANE": 4})["y"]
    assert_close(y, attention(inputs, attrs)["y"])


def in_teams(inputs, attrs, tile, **tunables):
    bound = kernel("Attention").bind(tunables={"TEAM_TILE": tile, **tunables})
    if "subgroupShuffleXor" not in str(bound.explain(inputs, attrs)):
        pytest.skip("the device lacks the subgroups")
    return bound.run(inputs, attrs)["y"]


def test_teams_with_a_mask_and_keys_in_parts():
    shapes = {"q": (1, 4, 45, 40), "k": (1, 2, 70, 40), "v": (1, 2, 70, 36), "attn_mask": (45, 70)}
    inputs = samples(shapes, "float16")
    inputs["attn_mask"][7] = -np.inf
    assert_close(in_teams(inputs, {}, 64, KEY_PARTS=2), attention(inputs, {})["y"], "float16")


def test_teams_follow_rising_scores_and_skip_unseen_values():
    inputs, attrs = samples(dict.fromkeys("qkv", (1, 1, 150, 8))), {"is_causal": 1, "left_window_size": 90}
    inputs["k"] *= np.linspace(1, 12, 150, dtype="float32")[:, None]
    expected = attention(inputs, attrs)["y"]
    inputs["v"][0, 0, 21] = expected[0, 0, 21:112] = np.nan
    assert_close(in_teams(inputs, attrs, 128), expected)


@pytest.mark.parametrize("past", [0, 2])
def test_a_large_batch_of_short_sequences(past):
    """These take one invocation for each query, in place of tiles."""
    lengths = {"q": 3, "k": 4, "v": 4} | ({"past_key": past, "past_value": past} if past else {})
    inputs = samples({name: (1500, 2 if name == "q" else 1, length, 8) for name, length in lengths.items()})
    inputs["attn_mask"] = sample(1500, 1, 3, 4) > 0
    assert_right(inputs, {"is_causal": 1}, ["y"])


def test_large_heads_over_many_keys():
    """More steps than lavapipe lets one invocation take."""
    inputs = samples({"q": (1, 1, 2, 132), "k": (1, 1, 2100, 132), "v": (1, 1, 2100, 4)}, "float16")
    y = kernel("Attention").run(inputs, tunables={"KEY_PARTS": 1})["y"]
    assert_close(y, attention(inputs, {})["y"], "float16")


@pytest.mark.parametrize(("queries", "keys", "past"), [(2, 0, 0), (2, 3, 0), (2, 0, 3), (0, 3, 2)])
def test_empty_tensors(queries, keys, past):
    lengths = {"q": queries, "k": keys, "v": keys, "past_key": past, "past_value": past}
    assert_right(samples({name: (2, 1, length, 4) for name, length in lengths.items()}), {"is_causal": 1})


@pytest.mark.parametrize("mask", [np.array([True, False, True]), np.float32([0, -np.inf, 0])])
def test_a_hidden_key_may_hold_anything_and_a_visible_nan_spreads(mask):
    q, k, v = samples(dict.fromkeys("qkv", (1, 1, 3, 4))).values()
    expected = attention({"q": q, "k": k[:, :, ::2], "v": v[:, :, ::2]}, {})["y"]
    k[0, 0, 1] = np.nan
    assert_close(kernel("Attention")(q, k, v, mask), expected)
    assert np.isnan(kernel("Attention")(q, k, v, softcap=2.0)).all()


def test_an_infinite_value_reaches_only_the_queries_whose_window_holds_it():
    inputs, attrs = samples(dict.fromkeys("qkv", (1, 1, 70, 4))), {"is_causal": 1, "left_window_size": 2}
    expected = attention(inputs, attrs)["y"]
    for key in 3, 44, 65:
        inputs["v"][0, 0, key] = expected[0, 0, key : key + 3] = np.inf
    assert_close(kernel("Attention").run(inputs, attrs)["y"], expected)


def test_a_longer_cache_compiles_nothing():
    def call(past):
        lengths = {"q": 1, "k": 1, "v": 1, "past_key": past, "past_value": past}
        assert_right(samples({name: (2, 1, length, 4) for name, length in lengths.items()}), {"is_causal": 1})
        return open_device().pipelines_compiled

    assert call(2) == call(70)


@pytest.mark.parametrize("seed", range(8))
def test_rotary_embedding_matches_onnx_runtime(seed):
    rng = np.random.default_rng(seed)
    batch, heads, tokens = rng.integers(1, [4, 4, 30]).tolist()
    size, turned = [(16, 0), (12, 8), (6, 0), (10, 4)][seed // 2]
    attrs = {"interleaved": seed % 2, "rotary_embedding_dim": turned, "num_heads": heads}
    angles = (40, (turned or size) // 2) if seed % 3 else (batch, tokens, (turned or size) // 2)
    shape = (batch, heads, tokens, size) if rng.integers(2) else (batch, tokens, heads * size)
    inputs = samples({"x": shape, "cos": angles, "sin": angles})
    if seed % 3:
        inputs["positionIds"] = rng.integers(0, 40, (batch, tokens))
    rotary = kernel("RotaryEmbedding")
    assert_close(rotary.run(inputs, attrs)["y"], in_onnx_runtime(rotary, inputs, attrs, ["y"])["y"])


@pytest.mark.parametrize(
    ("shape", "pairs", "positions", "attrs"),
    [
        ((2, 3, 32), 8, [5], {}),
        ((2, 2, 3, 12), 2, 4, {"interleaved": 1, "rotary_embedding_dim": 4, "num_heads": 2}),
        ((2, 3, 24), 4, [[7, 0, 2], [1, 1, 6]], {"rotary_embedding_dim": 8, "num_heads": 2}),
    ],
)
def test_onnx_runtimes_own_rotary_embedding(shape, pairs, positions, attrs):
    x, cos, sin = samples({"x": shape, "cos": (8, pairs), "sin": (8, pairs)}).values()
    op, inputs = "com.microsoft.RotaryEmbedding", (x, np.array(positions), cos, sin)
    assert_close(kernel(op)(*inputs, **attrs), runtime_node(op, *inputs, **attrs))


def test_rotary_embedding_of_no_tokens():
    x = sample(1, 2, 0, 8)
    assert_same(kernel("RotaryEmbedding")(x, sample(5, 4), sample(5, 4), np.zeros((1, 0), np.int64)), x)


QKV = [(1, 2, 3, 4)] * 3


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("Attention", [(), (), ()], {}, "must all have rank 3 or all rank 4"),
        ("Attention", [(1, 2, 4)] * 3, {}, "q_num_heads and kv_num_heads give them"),
        ("Attention", [(1, 2, 4)] * 3, {"q_num_heads": 3, "kv_num_heads": 3}, "must divide the last axes"),
        ("Attention", [(1, 3, 3, 4), *QKV[1:]], {}, "must be a multiple of those of k"),
        ("Attention", [*QKV[1:], (1, 2, 2, 4)], {}, "k must have shape [1, 2, 3, 4], and v the same"),
        ("Attention", [*QKV, (3, 4)], {}, "attn_mask of shape [3, 4] does not broadcast to [1, 2, 3, 3]"),
        ("Attention", [*QKV, (1,) * 5], {}, "does not broadcast"),
        ("Attention", [*QKV, None, QKV[0]], {}, "past_key and past_value go together"),
        ("Attention", [*QKV, None, *QKV[1:], [1]], {}, "cannot go with past_key"),
        ("Attention", [*QKV, None, None, None, [2**32 + 1]], {}, "4294967297"),
        ("Attention", QKV, {"left_window_size": -2}, "at least -1"),
        ("RotaryEmbedding", [(1, 3, 8), (1, 3, 2), (1, 3, 2)], {}, "num_heads must be a positive integer"),
        ("RotaryEmbedding", [QKV[0], (1, 3, 2), (1, 3, 2)], {"rotary_embedding_dim": 3}, "must be even"),
        ("RotaryEmbedding", [QKV[0], (3, 2), (3, 2)], {}, "must both have shape [batch, tokens, 2]"),
        ("RotaryEmbedding", [QKV[0], (3, 2), (3, 2), [[0, 1]]], {}, "the tokens of x, [1, 3], not [1, 2]"),
        ("RotaryEmbedding", [QKV[0], (3, 2), (3, 2), [[0, 1, 7]]], {}, "7"),
        ("com.microsoft.RotaryEmbedding", [QKV[0], [6], (8, 2), (8, 2)], {}, "6"),
        ("com.microsoft.RotaryEmbedding", [QKV[0], [0, 1, 2], (8, 2), (8, 2)], {}, "the tokens of x, [1, 3], not [3]"),
    ],
)
def test_bad_calls_are_explained(op, inputs, attrs, message):
    arrays = [sample(*each) if isinstance(each, tuple) else each and np.int64(each) for each in inputs]
    with pytest.raises(InputError, match=re.escape(message)):
        kernel(op)(*arrays, **attrs)
