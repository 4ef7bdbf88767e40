"""What calls cost: memory, dispatches and compiles. Also that updates in place are right."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.builtins import kernel
from support.indexing import assert_same, by_name, eligible_variants, order_free, seeded
from support.indexing_oracles import ORACLES

import hfkernels
from hfkernels._authoring.cases import read_cases
from hfkernels._authoring.cases.reach import GENEROUS_DEVICE
from hfkernels._dtypes import STORED_BYTES, TensorType
from hfkernels._gpu import open_device
from hfkernels._plan import Request, plan_call

#: For data of shape [n, 40, 8]: the op, its attributes, and the shapes of its other inputs with the indices' bound.
UPDATES = [
    ("ai.onnx.Scatter", {"axis": 1}, [((1, 30, 8), 40), (1, 30, 8)]),
    ("ai.onnx.ScatterElements", {"axis": 1, "reduction": "add"}, [((1, 300, 8), 40), (1, 300, 8)]),
    ("ai.onnx.ScatterElements", {"axis": 1, "reduction": "mean"}, [((1, 300, 8), 40), (1, 300, 8)]),
    ("ai.onnx.ScatterND", {}, [((300, 2), 3), (300, 8)]),
    ("com.huawei.ascendc.Scatter", {}, [(50,), ((50,), 1)]),
]


def made(rng, op, attrs, others, data_shape):
    index_dtype = "uint32" if "ascend" in op else "int32"
    return [
        rng.integers(0, each[1], each[0], index_dtype)
        if isinstance(each[0], tuple)
        else order_free(rng, each, "float32", attrs.get("reduction", "none"))
        for each in [data_shape, *others]
    ]


def planned(op, types, attrs, *, in_place):
    contract = kernel(op)._contract
    (output,), data = contract.manifest.outputs, next(iter(types))
    aliased = {"outputs": {output: types[data]}, "aliases": frozenset({(data, output)})} if in_place else {}
    return plan_call(contract, Request(types, attrs=attrs, **aliased), GENEROUS_DEVICE)


def size(layouts):
    return sum(math.prod(layout.shape) * STORED_BYTES[layout.stored] for layout in layouts.values())


@pytest.mark.parametrize(("op", "attrs", "others"), UPDATES)
def test_every_variant_updates_in_place(op, attrs, others):
    inputs = made(seeded(op), op, attrs, others, (3, 40, 8))
    for variant in [None, *eligible_variants(op, inputs, attrs)]:
        data = hfkernels.tensor(inputs[0])
        kernel(op).run(by_name(op, [data, *inputs[1:]]), attrs, outputs={"output": data}, variant=variant)
        assert_same(data.numpy(), ORACLES[op](*inputs, **attrs), nan_payloads=not attrs.get("reduction"), note=variant)


@pytest.mark.parametrize(("op", "attrs", "others"), UPDATES)
def test_in_place_costs_the_update_and_not_the_data(op, attrs, others):
    inputs = by_name(op, made(seeded(op), op, attrs, others, (3, 40, 8)))
    types = {name: TensorType(array.shape, array.dtype.name) for name, array in inputs.items()}
    costs = []
    for rows in (1000, 1_000_000):
        plan = planned(op, types | {next(iter(types)): TensorType((rows, 40, 8), "float32")}, attrs, in_place=True)
        assert not plan.copied
        costs.append((size(plan.intermediates), [dispatch.grid for dispatch in plan.dispatches]))
    assert costs[0] == costs[1]


@pytest.mark.parametrize("capacity", [64, 65536])
def test_a_cache_update_in_place_is_one_small_dispatch(capacity):
    shapes = {"past": (1, 8, capacity, 64), "update": (1, 8, 1, 64)}
    types = {name: TensorType(shape, "float16") for name, shape in shapes.items()}
    plan = planned("ai.onnx.TensorScatter", types | {"writeIndices": TensorType((1,), "int64")}, {}, in_place=True)
    assert ([dispatch.grid for dispatch in plan.dispatches], plan.copied) == ([(1, 1, 1)], frozenset())


@pytest.mark.parametrize("op", ORACLES)
def test_small_calls_take_one_dispatch_and_large_ones_little_scratch(op):
    for case in read_cases(kernel(op)._files.files, "bench.json").cases:
        plan = plan_call(kernel(op)._contract, case.request(), GENEROUS_DEVICE)
        if case.name in ("small", "decode"):
            assert len(plan.dispatches) == 1
        if case.preset == "stress" and not case.tunables:
            assert size(plan.intermediates) <= (size(plan.inputs) + size(plan.outputs)) / 3


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("shape", "picks", "axis", "variant"),
    [
        ((16384, 4096), (16384, 1024), 1, "tile"),
        ((16384, 4097), (16384, 1024), 1, "tile"),
        ((2048, 32768), (2048, 8192), 1, "tile"),
        ((16384, 4096), (4096, 4096), 0, "columns"),
        ((64, 1024), (4096, 1024), 0, "columns"),
    ],
)
def test_dense_updates_use_tiles(shape, picks, axis, variant, dtype, reduction):
    types = {
        "data": TensorType(shape, dtype),
        "indices": TensorType(picks, "int32"),
        "updates": TensorType(picks, dtype),
    }
    attrs = {"axis": axis, "reduction": reduction}
    assert planned("ai.onnx.ScatterElements", types, attrs, in_place=False).variant == variant
    assert planned("ai.onnx.ScatterElements", types, attrs, in_place=True).variant == f"{variant}_in_place"


@pytest.mark.parametrize(
    ("rows", "dtype", "features", "variant"),
    [
        (256, "float32", {"shader-float32-atomic"}, "bins"),
        (16, "float32", {"shader-float32-atomic"}, "float_atomic"),
        (2, "float16", {"shader-f16", "shader-float32-atomic"}, "float_sums"),
        (2, "float16", {"shader-f16"}, "atomic"),
    ],
)
def test_long_rows_are_summed_by_atomics_while_they_fit_the_cache(rows, dtype, features, variant):
    picks = (rows, 262144)
    types = {"data": ((rows, 131072), dtype), "indices": (picks, "int32"), "updates": (picks, dtype)}
    request = Request({name: TensorType(*each) for name, each in types.items()}, attrs={"axis": 1, "reduction": "add"})
    device = replace(GENEROUS_DEVICE, features=frozenset(features))
    assert plan_call(kernel("ai.onnx.ScatterElements")._contract, request, device).variant == variant


def ones(*shape):
    return np.ones(shape, np.float32)


def zeros(*shape):
    return np.zeros(shape, np.int32)


@pytest.mark.parametrize(
    ("op", "attrs", "inputs"),
    [
        ("ai.onnx.Scatter", {"axis": 1}, lambda n: [ones(3, n), zeros(3, n // 2 + 1), ones(3, n // 2 + 1)]),
        ("ai.onnx.ScatterElements", {"reduction": "add"}, lambda n: [ones(n, 5), zeros(n, 5), ones(n, 5)]),
        ("ai.onnx.ScatterND", {}, lambda n: [ones(n, 6), zeros(n, 1), ones(n, 6)]),
        ("ai.onnx.Gather", {}, lambda n: [ones(n, 8), zeros(n)]),
        ("ai.onnx.GatherElements", {"axis": 1}, lambda n: [ones(2, n), zeros(2, n)]),
        ("ai.onnx.GatherND", {}, lambda n: [ones(n, n), zeros(n, 2)]),
        ("ai.onnx.TensorScatter", {}, lambda n: [ones(2, n, 8), ones(2, 1, 8), zeros(2)]),
    ],
)
def test_a_growing_shape_compiles_nothing_after_the_first_call(op, attrs, inputs):
    kernel(op)(*inputs(1), **attrs)
    compiled = open_device().pipelines_compiled
    for n in (2, 3, 4, 7, 16, 65, 200):
        kernel(op)(*inputs(n), **attrs)
    assert open_device().pipelines_compiled == compiled


def test_the_decode_recipe_compiles_nothing_after_the_first_token():
    page = (Path(__file__).parents[3] / "docs" / "recipes.md").read_text(encoding="utf-8")
    (recipe,) = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "TensorScatter" in block]
    counts = []

    def counting_range(tokens):
        for position in range(tokens):
            yield position
            counts.append(open_device().pipelines_compiled)

    exec(recipe, {"np": np, "hfkernels": hfkernels, "rng": seeded("decode"), "range": counting_range})
    assert len(counts) == 20
    assert len(set(counts)) == 1
