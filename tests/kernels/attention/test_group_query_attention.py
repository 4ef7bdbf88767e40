"""GroupQueryAttention against ONNX Runtime and against NumPy in float64."""

import re
import runpy

import numpy as np
import pytest
from onnx import helper
from support.builtins import kernel
from support.numeric import assert_close, assert_same, onnx_runtime, sample

import hfkernels
import hfkernels.onnx
from hfkernels import InputError
from hfkernels._api.kernel import operator_of
from hfkernels._api.operators import Arguments
from hfkernels._artifact import builtin_folder
from hfkernels._gpu import open_device
from hfkernels.onnx._contrib import SIGNATURES

OP = "com.microsoft.GroupQueryAttention"
attention = runpy.run_path(str(builtin_folder(OP) / "reference.py"))["reference"]
CACHES = {"pastKeyT": "presentKeyT", "pastValueT": "presentValueT"}


def call(lengths, tokens, past=None, heads=(4, 2), size=16, pairs=0, packed=False, dtype="float32", more=(), **attrs):
    """Inputs and attributes. `lengths` count the new tokens too, and `more` names further optional inputs."""
    batch, total = len(lengths), max(lengths)
    counts = {"queryT": heads[0], "keyT": heads[1], "valueT": heads[1]}
    counts = {"queryT": sum(counts.values())} if packed else counts
    shapes = {name: (batch, tokens, count * size) for name, count in counts.items()}
    if past is not None:
        shapes |= dict.fromkeys(CACHES, (batch, heads[1], past, size))
    if pairs:
        shapes |= dict.fromkeys(["cosCacheT", "sinCacheT"], (max(total, past or 0) + 3, pairs))
    optional = {"attentionBiasT": (batch, heads[0], tokens, total), "headSinkT": heads[:1]}
    optional |= dict.fromkeys(["qNormWeightT", "kNormWeightT"], (size,))
    shapes |= {name: shape for name, shape in optional.items() if name in more}
    inputs = {name: sample(*shape, dtype=dtype, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    inputs |= {"seqlensKT": np.int32(lengths) - 1, "totalSequenceLengthT": np.array(total, np.int32)}
    if "positionIdsT" in more:
        inputs["positionIdsT"] = np.random.default_rng(0).integers(0, total, (batch, tokens))
    return inputs, {"num_heads": heads[0], "kv_num_heads": heads[1], "do_rotary": int(pairs > 0)} | attrs


def as_model(inputs, attrs):
    """A model of one node, and its feeds."""
    ports = kernel(OP)._contract.manifest.inputs
    feeds = {ports[name].onnx: array for name, array in inputs.items()}
    names, outputs = [name if name in feeds else "" for name in SIGNATURES[OP][0]], SIGNATURES[OP][1][:3]
    while not names[-1]:  # An older ONNX Runtime knows fewer inputs, and counts the empty ones.
        names.pop()
    node = helper.make_node("GroupQueryAttention", names, outputs, domain="com.microsoft", **attrs)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
        for name, array in feeds.items()
    ]
    graph = helper.make_graph([node], "layer", declared, list(map(helper.make_empty_tensor_value_info, outputs)))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def assert_right(inputs, attrs, **settings):
    results = kernel(OP).run(inputs, attrs, **settings)
    for name, expected in attention(inputs, attrs).items():
        dtype = inputs["queryT"].dtype.name
        assert_close(results[name], expected, dtype, 1e-2 if dtype == "float16" else None)


@pytest.mark.parametrize(
    "case",
    [
        call([5], 5),
        call([7, 2, 4], 7, past=0, pairs=8, packed=True),
        call([9, 3], 1, past=8, pairs=8, packed=True),
        call([9, 3], 1, past=20, size=32, pairs=8, rotary_interleaved=1, local_window_size=4, softcap=1.5),
        call([11], 4, past=7, size=32, pairs=8, local_window_size=3, scale=0.4),
        call([11], 4, past=16, pairs=8, rotary_interleaved=1, more=["positionIdsT", "attentionBiasT"]),
        call([4, 4], 4, past=0, pairs=8, more=["positionIdsT"]),
        call([6, 5], 1, past=5, pairs=8, more=["positionIdsT", "headSinkT", "attentionBiasT"]),
        call([6, 5], 1, past=5, pairs=8, more=["positionIdsT", "attentionBiasT"]),
        call([1, 1], 1, past=0, pairs=8, more=["positionIdsT"]),
        call([3], 3, past=0, smooth_softmax=1),
        call([6, 4], 6, causal=0),
    ],
)
def test_a_node_matches_onnx_runtime(case):
    """It leaves open what stands in the place of padding."""
    model, feeds = as_model(*case)
    ours, theirs = hfkernels.onnx.run_model(model, feeds), onnx_runtime(model, feeds)
    assert [each.shape for each in ours] == [each.shape for each in theirs]
    for entry, last in enumerate(feeds["seqlens_k"]):
        for result, expected in zip(ours, theirs, strict=True):
            assert_close(result[entry, ..., : last + 1, :], expected[entry, ..., : last + 1, :])


NORMS = ["qNormWeightT", "kNormWeightT"]


@pytest.mark.parametrize(
    "case",
    [
        call([5, 3], 2, past=3, pairs=4, packed=True, more=NORMS, qk_norm_epsilon=0.5),
        call([70, 3], 1, past=69, pairs=4, packed=True, more=NORMS),
        call([70, 3], 1, past=69, pairs=8, more=["headSinkT"]),
        call([4], 1, past=3, size=7, pairs=3, more=NORMS),
        call([4], 2, past=2, size=7, pairs=3, rotary_interleaved=1, dtype="float16"),
        call([150], 20, past=130, more=["headSinkT"]),
    ],
)
def test_what_onnx_runtime_lacks_matches_numpy(case):
    assert_right(*case, tunables={"KEY_PARTS": 3})


def test_a_layer_that_reads_the_cache_of_another():
    inputs, attrs = call([6], 2, past=6, pairs=8)
    assert_right(inputs | {name: inputs[name][:, :0] for name in ("keyT", "valueT")}, attrs)


def run_in_place(inputs, attrs, **settings):
    caches = {name: hfkernels.tensor(inputs[name]) for name in CACHES}
    outputs = {"outputT": None} | {CACHES[name]: cache for name, cache in caches.items()}
    results = kernel(OP).run(inputs | caches, attrs, outputs=outputs, **settings)
    return np.asarray(results["outputT"]), {name: np.asarray(cache) for name, cache in caches.items()}


@pytest.mark.parametrize(
    ("lengths", "tokens", "settings", "tunables"),
    [
        ([1, 17, 1100], 1, {"heads": (9, 3), "size": 64, "pairs": 32, "packed": True, "dtype": "float16"}, {}),
        ([700, 64], 1, {"heads": (7, 1), "size": 24, "local_window_size": 300}, {"STEP_LANES": 256}),
        ([1000], 1, {"heads": (2, 2), "size": 256, "pairs": 64}, {"KEY_PARTS": 70}),
        ([200, 9], 9, {"pairs": 8}, {}),
    ],
)
def test_a_spare_cache_gets_only_its_new_rows_and_may_hold_nan(lengths, tokens, settings, tunables):
    inputs, attrs = call(lengths, tokens, past=1100, **settings)
    for entry, length in enumerate(lengths):
        for name in CACHES:
            inputs[name][entry, :, length - tokens :] = np.nan
    expected, (output, caches) = attention(inputs, attrs), run_in_place(inputs, attrs, tunables=tunables)
    dtype = output.dtype.name
    assert np.isfinite(output).all()
    assert_close(output, expected["outputT"], dtype, 1e-2 if dtype == "float16" else None)
    assert_close(caches["pastKeyT"], expected["presentKeyT"], dtype)
    assert_same(caches["pastValueT"], expected["presentValueT"].astype(dtype))


@pytest.mark.parametrize(("capacity", "passes"), [(128, ["rotary_step"]), (4096, ["rotary_step", "merge"])])
def test_a_step_in_place_copies_nothing_and_is_the_same_at_every_length(capacity, passes):
    def plan(length):
        inputs, attrs = call([length], 1, past=capacity, pairs=8, packed=True)
        caches = {name: hfkernels.tensor(inputs[name]) for name in CACHES}
        outputs = {"outputT": None} | {CACHES[name]: cache for name, cache in caches.items()}
        return operator_of(kernel(OP)).prepare(Arguments(inputs | caches, {}, attrs, outputs)).plan

    first = plan(1)
    assert [each.id for each in first.dispatches] == passes
    assert not first.copied and not first.zeroed
    assert first.dispatches == plan(capacity).dispatches


def test_a_longer_past_compiles_nothing():
    def compiled(past):
        assert_right(*call([past + 1], 1, past=past))
        return open_device().pipelines_compiled

    assert compiled(2) == compiled(70)


@pytest.mark.parametrize(("given", "meant"), [(2**31 - 1, 7), (-5, -1)])
def test_a_resident_length_is_clamped_to_the_cache(given, meant):
    inputs, attrs = call([8, 3], 1, past=8, pairs=8)
    expected = attention(inputs | {"seqlensKT": np.int32([meant, 2])}, attrs)
    output, caches = run_in_place(inputs | {"seqlensKT": hfkernels.tensor(np.int32([given, 2]))}, attrs)
    assert_close(output, expected["outputT"])
    assert_close(caches["pastKeyT"], expected["presentKeyT"])


@pytest.mark.parametrize(
    ("changes", "attrs", "message"),
    [
        (
            dict.fromkeys(["cosCacheT", "sinCacheT"], (4, 8)),
            {},
            "the total sequence length, 5, is past the 4 positions of the rotary table cos_cache",
        ),
        ({"totalSequenceLengthT": np.int32([6])}, {}, "total_sequence_length must be from 1 to 5"),
        ({"seqlensKT": np.int32([5])}, {}, "seqlensKT"),
        ({"seqlensKT": np.int32([4, 4])}, {}, "seqlens_k must hold 1 numbers"),
        ({"positionIdsT": np.int64([[8]])}, {}, "positionIdsT"),
        ({"positionIdsT": np.int64([[0, 1]])}, {}, "position_ids must have shape [1, 1]"),
        ({"kScaleT": (1,)}, {}, "k_scale and v_scale are not supported"),
        ({"valueT": None}, {}, "key and value go together"),
        ({"keyT": None, "valueT": None, "queryT": (1, 1, 60)}, {}, "must hold 8 heads of one size"),
        ({"pastValueT": (1, 2, 3, 16)}, {}, "each with shape [1, 2, 4, 16]"),
        ({"sinCacheT": None}, {}, "do_rotary needs cos_cache and sin_cache"),
        ({"qNormWeightT": (16,)}, {}, "q_norm_weight and k_norm_weight go together"),
        ({"attentionBiasT": (1, 1, 1, 4)}, {}, "attention_bias covers 4 keys"),
        ({"headSinkT": (2,)}, {}, "head_sink must have shape [4]"),
        ({}, {"kv_num_heads": 3}, "must be a multiple of kv_num_heads"),
        ({}, {"sliding_window_cache": 1}, "sliding_window_cache"),
        ({}, {"k_quant_type": "PER_TENSOR"}, "k_quant_type"),
        ({}, {"causal": 0, "local_window_size": 2}, "-1 unless causal is 1"),
    ],
)
def test_bad_calls_are_explained(changes, attrs, message):
    inputs, usual = call([5], 1, past=4, pairs=8)
    inputs |= {name: sample(*each) if isinstance(each, tuple) else each for name, each in changes.items()}
    with pytest.raises(InputError, match=re.escape(message)):
        kernel(OP).run({name: each for name, each in inputs.items() if each is not None}, usual | attrs)


@pytest.mark.parametrize(("side", "name"), [("input", "query_seqlens"), ("output", "output_qk")])
def test_a_port_that_the_kernel_lacks_is_refused_by_name(side, name):
    model, _ = as_model(*call([2], 2))
    node = model.graph.node[0]
    if side == "input":
        node.input.extend([""] * (len(SIGNATURES[OP][0]) - len(node.input) - 1) + ["seqlens_k"])
    else:
        node.output.append("scores")
        model.graph.output.append(helper.make_empty_tensor_value_info("scores"))
    with pytest.raises(hfkernels.onnx.UnsupportedModelError, match=name):
        hfkernels.onnx.prepare(model)
