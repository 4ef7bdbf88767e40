"""Output shapes and dtypes: from the manifest, and from ONNX where it has none."""

import sys

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.contracts import contract, of, plan, step, variant

from hfkernels import InputError
from hfkernels._plan import NeedsValues
from hfkernels._plan.onnx_mapping import NodeCall, onnx_mapping

T = {"dtype": "T"}
OPTIONAL = T | {"optional": True}
INTEGERS = {"dtype": "int64", "storage": "int32", "narrowing": "checked"}


def onnx_op(name, version, inputs=None, outputs=None, *, attributes=(), **keys):
    outputs = outputs or {"y": T}
    return contract(
        variant("v", step(bindings=[next(iter(outputs))])),
        domain="ai.onnx",
        name=name,
        sinceVersion=version,
        outputs=outputs,
        inputs={"x": T} if inputs is None else inputs,
        attributes=attributes if isinstance(attributes, dict) else {attribute: {} for attribute in attributes},
        **keys,
    )


def types(result):
    return {name: (layout.shape, layout.dtype) for name, layout in result.outputs.items()}


def test_a_shape_reaches_only_the_derives_that_it_needs():
    kernel = contract(
        outputs={"y": {"dtype": "T", "shape": ["twice", 1]}},
        derive={"size": "numel(shapes.y)", "once": "dim(shapes.x, 0)", "twice": "once * 2"},
        template="{{ size }}",
    )
    assert types(plan(kernel)) == {"y": ((8, 1), "float32")}
    assert plan(kernel).dispatches[0].wgsl == "8"


@pytest.mark.parametrize("shape", ["4", "[-1]", "[1.5]", "[true]", "shapes.none"])
def test_a_shape_must_be_a_list_of_extents(shape):
    with pytest.raises(InputError, match=r"shape of 'y'.*not a list|extents must be whole"):
        plan(contract(outputs={"y": {"dtype": "T", "shape": shape}}))


def test_an_optional_output_exists_only_when_asked_for():
    kernel = contract(outputs={"y": T | {"shape": [1]}, "mask": {"dtype": "bool", "shape": [2], "optional": True}})
    assert list(plan(kernel).outputs) == ["y"]
    assert types(plan(kernel, outputs={"mask": None}))["mask"] == ((2,), "bool")


@pytest.mark.parametrize(
    ("port", "allowed", "attrs", "dtype"),
    [
        ({}, ["bool"], {}, "float32"),
        ({"dtype": "uint8"}, ["bool"], {}, "uint8"),
        ({"dtype": "U"}, ["int32", "float16"], {"to": 10}, "float16"),
        ({"dtype": "U"}, ["bool"], {}, "bool"),
        ({"dtype": "U"}, ["float32", "int32"], {}, "int32"),
    ],
)
def test_output_dtype_rules(port, allowed, attrs, dtype):
    kernel = onnx_op("Cast", 13, outputs={"y": port | {"shape": []}}, attributes=["to"], typeConstraints={"U": allowed})
    assert plan(kernel, {"x": of(4, dtype="int32")}, attrs=attrs).outputs["y"].dtype == dtype


def test_a_dtype_code_outside_the_contract_lists_those_inside():
    outputs = {"y": {"dtype": "U", "shape": []}}
    kernel = onnx_op("Cast", 13, outputs=outputs, attributes=["to"], typeConstraints={"U": ["float32", "int32"]})
    with pytest.raises(InputError, match=r"'to' must be one of the ONNX codes 1 \(float32\), 6 \(int32\), not 11"):
        plan(kernel, attrs={"to": 11})


def test_onnx_settles_a_dtype_that_no_rule_gives():
    outputs, allowed = {"y": {"dtype": "Q", "shape": "shapes.x"}}, {"Q": ["int8", "uint8"]}
    kernel = onnx_op("QuantizeLinear", 21, {"x": T, "y_scale": T}, outputs, typeConstraints=allowed)
    assert types(plan(kernel, {"x": of(4), "y_scale": of()})) == {"y": ((4,), "uint8")}


X = np.zeros((2, 3, 4), np.float32)
RESHAPE = onnx_op("Reshape", 14, {"x": T, "shape": INTEGERS})
REDUCE = onnx_op("ReduceSum", 13, attributes={"axes": {"default": []}, "keepdims": {"default": 1}})
TOP_K = onnx_op("TopK", 11, outputs={"y": T, "at": {"dtype": "int64"}}, args={"k": {"kind": "u32"}})
SLICE = onnx_op(
    "Slice", 13, {"x": T} | {name: INTEGERS | {"optional": True} for name in ("starts", "ends", "axes", "steps")}
)
PAD = onnx_op("Pad", 19, {"x": T, "fill": OPTIONAL | {"onnx": "constant_value"}}, attributes=["pads", "mode"])
EINSUM = onnx_op("Einsum", 12, {"x": T, "b": OPTIONAL, "c": OPTIONAL}, attributes=["equation"])
RESIZE = onnx_op("Resize", 19, attributes={"roi": {"default": []}, "scales": {"default": []}})


@pytest.mark.parametrize(
    ("kernel", "arrays", "call", "expected"),
    [
        (RESHAPE, {"shape": [4, -1]}, {}, X.reshape(4, -1)),
        (REDUCE, {}, {}, X.sum(keepdims=True)),
        (REDUCE, {}, {"attrs": {"axes": [-1, 0], "keepdims": False}}, X.sum((-1, 0))),
        (TOP_K, {}, {"args": {"k": 3}}, X[..., :3]),
        (SLICE, {"starts": [1, 0], "ends": [9, 3], "steps": [1, 2]}, {}, X[1:9, 0:3:2]),
        (PAD, {}, {"attrs": {"pads": [1, 0, 0, 0, 0, 2]}}, np.pad(X, [(1, 0), (0, 0), (0, 2)])),
        (EINSUM, {"b": X[0].T}, {"attrs": {"equation": "bij,jk->bki"}}, np.einsum("bij,jk->bki", X, X[0].T)),
        (RESIZE, {}, {"attrs": {"scales": [1, 2, 0.5]}}, X.repeat(2, 1)[..., ::2]),
        (onnx_op("Transpose", 13, attributes=["perm"]), {}, {"attrs": {"perm": [1, 2, 0]}}, X.transpose(1, 2, 0)),
        (onnx_op("Expand", 13, {"x": T, "shape": INTEGERS}), {"shape": [5, 1, 1, 1]}, {}, X + np.zeros((5, 1, 1, 1))),
        (onnx_op("Tile", 13, {"x": T, "repeats": INTEGERS}), {"repeats": [1, 2, 0]}, {}, np.tile(X, [1, 2, 0])),
    ],
)
def test_onnx_gives_numpys_shapes(kernel, arrays, call, expected):
    values = {name: np.asarray(array) for name, array in arrays.items()}
    inputs = {name: of(*array.shape, dtype=array.dtype.name) for name, array in ({"x": X} | values).items()}
    assert types(plan(kernel, inputs, values=values, **call))["y"] == (expected.shape, "float32")


def test_a_kernel_may_take_dtypes_that_the_schema_lacks():
    assert types(plan(REDUCE, {"x": of(2, 3, dtype="int8")})) == {"y": ((1, 1), "int8")}
    expand = onnx_op("Expand", 13, {"x": T, "shape": {"dtype": "int32"}})
    inputs = {"x": of(2), "shape": of(2, dtype="int32")}
    assert types(plan(expand, inputs, values={"shape": np.int32([3, 1])})) == {"y": ((3, 2), "float32")}


def test_onnx_sees_a_list_of_one_on_a_scalar_port_as_a_scalar():
    values = {"start": np.float32([1]), "limit": np.float32([8]), "delta": np.float32([2])}
    kernel = onnx_op("Range", 11, dict.fromkeys(values, T | {"rank": 0}))
    assert plan(kernel, dict.fromkeys(values, of(1)), values=values).outputs["y"].shape == np.arange(1, 8, 2).shape


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [("Ab, bc -> cA", [(2, 3), (3, 4)]), ("...ba", [(2, 3, 4)]), (",a...", [(), (2, 3)]), ("a,a", [(3,), (3,)])],
)
def test_onnx_reads_equations_as_numpy_does(equation, shapes):
    result = plan(EINSUM, dict(zip("xb", (of(*shape) for shape in shapes), strict=False)), attrs={"equation": equation})
    assert result.outputs["y"].shape == np.einsum(equation, *map(np.zeros, shapes)).shape


def test_an_optional_output_is_inferred_when_the_one_before_it_is_left_out():
    statistic = {"dtype": "float32", "optional": True}
    outputs = {"y": T | {"shape": "shapes.x"}, "mean": statistic, "invStdDev": statistic}
    kernel = onnx_op("LayerNormalization", 17, {"x": T, "scale": T}, outputs, attributes=["axis"])
    result = plan(kernel, {"x": of(*X.shape), "scale": of(4)}, attrs={"axis": -2}, outputs={"invStdDev": None})
    assert result.outputs["invStdDev"].shape == X.std((1, 2), keepdims=True).shape


def test_an_integer_arg_stays_an_integer_input():
    mapping = onnx_mapping(onnx_op("CumSum", 14, args={"axis": {"kind": "i32"}}))
    _, constants = mapping.to_node(["x"], {"axis": -1}, {}, ["y"])
    assert (constants["arg.axis"].dtype, constants["arg.axis"].tolist()) == (np.int64, -1)


def test_a_list_for_a_single_attribute_is_refused():
    with pytest.raises(InputError, match="'keepdims' takes a single value"):
        plan(REDUCE, attrs={"keepdims": [1]})


def test_variadic_outputs_map_by_position():
    outputs = {"y": T, "y1": OPTIONAL, "y2": OPTIONAL}
    kernel = onnx_op("Split", 13, {"x": T, "split": INTEGERS | {"optional": True}}, outputs)
    assert types(plan(kernel, {"x": of(6)}, outputs={"y1": None})) == dict.fromkeys(["y", "y1"], ((3,), "float32"))


def test_a_tensor_attribute_gives_shape_and_dtype():
    literal = {"dtype": "int8", "shape": [1, 2], "values": [3, 4]}
    assert types(plan(onnx_op("Constant", 21, {}, attributes=["value"]), {}, attrs={"value": literal})) == {
        "y": ((1, 2), "int8")
    }


def test_values_are_asked_for_only_when_shapes_are_not_enough():
    assert plan(PAD, {"x": of(2), "fill": of()}, attrs={"pads": [1, 1]}).outputs["y"].shape == (4,)
    inputs = {"x": of(2, 6), "shape": of(2, dtype="int64")}
    with pytest.raises(NeedsValues) as asked:
        plan(RESHAPE, inputs)
    assert asked.value.ports == ("shape",)
    with pytest.raises(
        InputError, match=r"keep 'shape' on the host.*or pass outputs=\{'y': \(shape, dtype\)\}"
    ) as told:
        plan(RESHAPE, inputs, values={})
    assert not isinstance(told.value, NeedsValues)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (onnx_op("NonZero", 13, outputs={"y": {"dtype": "int64"}}), "depends on the contents"),
        (onnx_op("Identity", 16, conformance="internal-lowering"), "ONNX has no rule"),
        (contract(outputs={"y": T}), "ONNX has no rule"),
        (RESIZE, "ONNX's rules give no output shape"),
    ],
)
def test_where_onnx_has_no_answer_the_caller_is_told_what_to_pass(kernel, cause):
    with pytest.raises(InputError, match=rf"(?s){cause}.*pass outputs=\{{'y': \(shape, dtype\)\}}"):
        plan(kernel, {"x": of(2, 2)})
    dtype = kernel.allowed_dtypes("y")[0]
    assert types(plan(kernel, {"x": of(2, 2)}, outputs={"y": of(2, 3, dtype=dtype)})) == {"y": ((2, 3), dtype)}


def test_without_onnx_the_caller_is_told_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"install hfkernels\[onnx\].*or pass outputs="):
        plan(REDUCE)


def test_a_call_becomes_a_node_and_comes_back():
    mapping = onnx_mapping(PAD)
    attrs = {"pads": [1, 2], "mode": "edge"}
    node, constants = mapping.to_node(["x", "fill"], {}, attrs, ["y"])
    assert (node.op_type, list(node.input), list(node.output)) == ("Pad", ["x", "attribute.pads", "fill"], ["y"])
    assert constants["attribute.pads"].dtype == np.int64
    assert mapping.from_node(node, constants) == NodeCall({"x": "x", "fill": "fill"}, {}, attrs, {"y": "y"})


def test_nodes_of_any_opset_map_to_one_kernel():
    old = helper.make_node("ReduceSum", ["in"], ["out"], axes=[1])
    new = helper.make_node("ReduceSum", ["in", "axes"], ["out"], noop_with_empty_axes=0)
    expected = NodeCall({"x": "in"}, {}, {"axes": [1]}, {"y": "out"})
    assert onnx_mapping(REDUCE, 11).from_node(old, {}) == expected
    assert onnx_mapping(REDUCE, 18).from_node(new, {"axes": np.array([1])}) == expected
    assert onnx_mapping(TOP_K).from_node(helper.make_node("TopK", ["in", "k"], ["v"]), {"k": np.array([3])}).args == {
        "k": 3
    }


def test_a_tensor_attribute_of_a_node_becomes_a_literal():
    node = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.int8([[3, 4]])))
    call = onnx_mapping(onnx_op("Constant", 21, {}, attributes=["value"])).from_node(node, {})
    assert call.attrs == {"value": {"dtype": "int8", "shape": [1, 2], "values": [3, 4]}}


@pytest.mark.parametrize(
    ("kernel", "node", "cause"),
    [
        (REDUCE, helper.make_node("ReduceSum", ["a", "b"], ["c"]), "'b' must be constant"),
        (REDUCE, helper.make_node("ReduceSum", ["a"], ["c"], noop_with_empty_axes=1), "no attribute 'noop_with"),
        (EINSUM, helper.make_node("Einsum", list("abcd"), ["e"], equation="i,i,i,i"), "no place for input 3"),
        (REDUCE, helper.make_node("ReduceSum", ["a"], ["c", "d"]), "no output for position 1"),
    ],
)
def test_a_node_that_the_kernel_cannot_take_is_refused(kernel, node, cause):
    with pytest.raises(InputError, match=cause):
        onnx_mapping(kernel).from_node(node, {})
