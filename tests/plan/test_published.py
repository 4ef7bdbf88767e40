"""The published manifests, with stub templates: every variant plans, and the outputs are those of ONNX's reference."""

import itertools
import math
import struct

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support.contracts import BARE, RAISED_LIMITS, StubbedFiles, device, of, plan

from hfkernels import DeviceError, InputError
from hfkernels._contract import load_contract
from hfkernels._dtypes import STORED_BYTES
from hfkernels._plan import Request, explain_call

WAVE_32 = {"subgroupMinSize": 32, "subgroupMaxSize": 32}
DEVICES = [
    device(*half, *subgroups, limits=limits, **(WAVE_32 if subgroups else {}))
    for half, subgroups, limits in itertools.product([[], ["shader-f16"]], [[], ["subgroups"]], [{}, RAISED_LIMITS])
]
#: The deprecated op has its successor's shapes; the two that ONNX lacks have the shape of their first input.
ORACLE_OPS = {"Scatter": "ScatterElements", "BiasGelu": "Identity", "BiasSoftmax": "Identity"}


def ints(*values):
    return np.array(values, np.int64)


def index(*shape):
    return np.zeros(shape, np.int64)


def index32(*shape):
    return np.zeros(shape, np.int32)


def scatters(shapes, indices):
    return [([d, indices(*i), u], {"reduction": r}) for d, i, u in shapes for r in ("none", "add", "mul")]


FLAT = [([shape], {}) for shape in [(2, 4), (3,), (7,), (), (0, 3)]]
#: For each op, calls as `(inputs, attrs)`. A shape stands for ones of each dtype in turn, an array for itself.
CALLS = {
    "Cast": [([shape], {"to": to}) for shape in [(8,), (4097,), (3,)] for to in (1, 9)],
    "Compress": [([(n, 2), np.ones(n, bool)], attrs) for n in (3, 600) for attrs in ({}, {"axis": 0})],
    "ConstantOfShape": [([ints(*shape)], {}) for shape in [(2, 4), (7,), (0,)]],
    "Dropout": FLAT,
    "Gather": [([(5, 8), index32(3)], {}), ([(5, 3), index32(2, 2)], {"axis": -1}), ([(5,), index32()], {})],
    "GatherElements": [([(3, 8), index32(3, 4)], {"axis": 1}), ([(3, 3), index32(2, 3)], {})],
    "GatherND": [([(3, n), index(2, 1)], {}) for n in (3, 8, 512)] + [([(2, 3, 4), index(2, 1)], {"batch_dims": 1})],
    "LeakyRelu": FLAT,
    "Max": [([(2, 4), *[other] * count], {}) for other in [(2, 4), (1,)] for count in range(5)],
    "Mul": [([a, b], {}) for a, b in [((8,), (8,)), ((8,), ()), ((1,), (8,)), ((3, 1), (4,)), ((3, 1), (3,))]],
    "NonZero": [([(3, 2)], {}), ([(40, 40)], {})],
    "Pad": [([(2, n), *fill], {"pads": [1, 0, 0, 1]}) for n in (3, 4) for fill in ([], [()])],
    "Range": [([np.array(value, dtype) for value in (1, 12, 3)], {}) for dtype in ("float32", "int32")],
    "Reshape": [([(2, 6), ints(3, -1)], {}), ([(3, 3), ints(0, 1, 3)], {})],
    "Scatter": [([(2, 4), index32(1, 4), (1, 4)], {}), ([(3, 3), index32(3, 2), (3, 2)], {"axis": -1})],
    "ScatterElements": [
        *scatters([((3, 3), (2, 3), (2, 3)), ((4, 32), (1024, 32), (1024, 32))], index32),
        ([(8, 32), index32(8, 2), (8, 2)], {"axis": 1, "reduction": "max"}),
    ],
    "ScatterND": scatters(
        [
            ((3, 4), (2, 1), (2, 4)),
            ((3, 3), (2, 2), (2,)),
            ((1,), (4096, 1), (4096,)),
            ((2, 2048), (2, 1), (2, 2048)),
            ((4096,), (1, 0), (1, 4096)),
        ],
        index,
    ),
    "TensorScatter": [([(2, 5, 4), (2, 1, 4), *at], {}) for at in ([], [index(2)])],
    "BiasGelu": [([(2, n), (n,)], {}) for n in (3, 8)],
    "BiasSoftmax": [([(64, n), (n,)], {"is_inner_broadcast": 1}) for n in (4, 20, 64, 65, 65536)],
}


@pytest.fixture(scope="module")
def published(shared):
    paths = shared.glob("upstream/*/build/webgpu/manifest.json")
    contracts = [load_contract(StubbedFiles({"manifest.json": path.read_bytes()}), "2.1") for path in paths]
    return {contract.manifest.name: contract for contract in contracts}


def test_every_manifest_has_calls(published):
    assert published.keys() == CALLS.keys()


def reference_outputs(op, arrays, attrs, count):
    """The node is written out here, so that it does not depend on the mapping under test."""
    op = ORACLE_OPS.get(op, op)
    if op == "Identity":
        return arrays[:1]
    if op == "Pad":
        arrays, attrs = [arrays[0], np.array(attrs["pads"]), *arrays[1:]], {}
    # A reduction changes no shape, and is slow in the reference.
    attrs = {name: value for name, value in attrs.items() if name != "reduction"}
    feeds = {f"in{i}": array for i, array in enumerate(arrays)}
    node = helper.make_node(op, list(feeds), [f"out{i}" for i in range(count)], **attrs)
    return ReferenceEvaluator(node).run(None, feeds)


def requests(op, contract):
    """Each call in each dtype, with the outputs that ONNX's reference gives."""
    manifest = contract.manifest
    dtypes = [dtype for dtype in ("float32", "float16", "int8", "int64") if dtype in manifest.type_constraints["T"]]
    for (inputs, attrs), dtype, count in itertools.product(CALLS[op], dtypes, {1, len(manifest.outputs)}):
        if dtype == "int64" and attrs.get("reduction", "none") != "none":
            continue  # The published kernels only move int64.
        arrays = [np.ones(each, dtype) if isinstance(each, tuple) else each for each in inputs]
        results = reference_outputs(op, arrays, attrs, count)
        expected = {name: of(*r.shape, dtype=r.dtype.name) for name, r in zip(manifest.outputs, results, strict=False)}
        outputs = dict.fromkeys(expected)
        if op == "ConstantOfShape" and dtype != "float32":
            attrs = {"value": 1}
            outputs = expected = {"output": of(*results[0].shape, dtype=dtype)}
        elif op in ("Compress", "NonZero"):
            outputs = expected
        values = dict(zip(manifest.inputs, arrays, strict=False))
        types = {name: of(*array.shape, dtype=array.dtype.name) for name, array in values.items()}
        yield Request(types, attrs=attrs, outputs=outputs), values, expected


def assert_fit_for_wgpu(result, capabilities):
    tensors = {**result.inputs, **result.outputs, **result.intermediates}
    written = set()
    for dispatch in result.dispatches:
        assert all(1 <= count <= 65535 for count in dispatch.grid)
        assert dispatch.wgsl.count("@binding") == len(dispatch.bindings)
        assert "shader-f16" in capabilities.features or "f16" not in dispatch.wgsl
        for binding in dispatch.bindings:
            if binding.access == "uniform":
                assert len(binding.uniform) % 16 == 0
                continue
            layout = tensors[binding.resource]
            assert binding.size % 4 == 0
            assert 0 <= binding.size - math.prod(layout.shape) * STORED_BYTES[layout.stored] <= 16
            written |= {binding.resource} if binding.access == "storage" else set()
    assert written >= {name for name, layout in result.outputs.items() if 0 not in layout.shape}
    assert not written & result.inputs.keys()


@pytest.mark.parametrize("op", CALLS)
def test_each_variant_is_reached_and_outputs_agree_with_onnx(published, op):
    contract, reached = published[op], set()
    for number, (request, values, expected) in enumerate(requests(op, contract)):
        has_half = any(each.dtype == "float16" for each in (*request.inputs.values(), *expected.values()))
        # Each call meets the richest device, and the others in turn.
        for capabilities in (DEVICES[-1], DEVICES[number % 7]):
            call = {"on": capabilities, "values": values, "attrs": request.attrs, "outputs": request.outputs}
            if has_half and "shader-f16" not in capabilities.features:
                with pytest.raises(DeviceError, match="shader-f16"):
                    plan(contract, request.inputs, **call)
                continue
            result = plan(contract, request.inputs, **call)
            assert {name: (each.shape, each.dtype) for name, each in result.outputs.items()} == expected
            assert_fit_for_wgpu(result, capabilities)
            reached.add(result.variant)
    assert reached == contract.recipes.keys()


SCATTER = {"data": of(2, 4), "indices": of(1, 4, dtype="int32"), "updates": of(1, 4)}


def test_scatter_pass_by_pass(published):
    copy, scatter = plan(published["Scatter"], SCATTER, on=BARE).dispatches
    assert (copy.grid, scatter.grid) == ((1, 1, 1), (1, 1, 1))
    assert copy.wgsl.splitlines() == [
        "@group(0) @binding(0) var<storage, read> src: array<vec4<f32>>;",
        "@group(0) @binding(1) var<storage, read_write> dst: array<vec4<f32>>;",
    ]
    assert [binding.resource for binding in scatter.bindings] == ["indices", "updates", "output", ""]
    assert struct.unpack("<4I", scatter.bindings[3].uniform) == (4, 2, 0, 0)


def test_a_large_call_folds_its_grid(published):
    elements = 256 * 65535 + 1
    inputs = {"data": of(elements), "indices": of(1, dtype="int32"), "updates": of(1)}
    assert plan(published["Scatter"], inputs).dispatches[0].grid == (65535, 2, 1)


def test_a_bad_axis_shows_the_guard_and_its_values(published):
    with pytest.raises(
        InputError, match=r"generic: `attrs.axis < ranks.data` is false \(attrs.axis = 5, ranks.data = 2\)"
    ):
        plan(published["Scatter"], SCATTER, attrs={"axis": 5})


def test_a_cache_update_in_place_skips_the_copy(published):
    request = Request({"past": of(2, 5, 4), "update": of(2, 1, 4)}, aliases=frozenset({("past", "present")}))
    result = explain_call(published["TensorScatter"], request, BARE).plan
    assert ([each.id for each in result.dispatches], result.copied) == (["scatter"], set())
