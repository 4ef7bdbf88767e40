"""What a caller may pass, and what they are told otherwise."""

import numpy as np
import pytest
from support.contracts import BARE, contract, of, plan, step, variant

from hfkernels import DeviceError, InputError, ManifestError
from hfkernels._dtypes import Layout

KERNEL = contract(
    inputs={"x": {"dtype": "T"}, "bias": {"dtype": "T", "rank": 1, "optional": True}},
    typeConstraints={"T": ["float32", "int32"]},
    args={
        "k": {"kind": "u32", "required": False},
        "by": {"kind": "f32", "required": False},
        "on": {"kind": "bool", "required": False},
        "side": {"kind": "string", "oneOf": ["left"], "required": False},
    },
    attributes={"axis": {"default": 0}, "mode": {"default": "a"}, "pads": {}, "rate": {}},
    attributeConstraints={"mode": {"values": ["a", "b"]}, "rate": {"values": [0.9]}},
    tunables={"WIDTH": {"default": 64}},
    template="{{ attrs }} {{ args }} {{ tunables }}",
)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"inputs": {"x": of(4), "bais": of(4)}}, r"no input 'bais' \(it has: x, bias\). Did you mean 'bias'"),
        ({"inputs": {}}, "the input 'x' is required"),
        (
            {"inputs": {"x": of(4, dtype="float64")}},
            r"'x' is float64, but it must be float32 or int32.*astype\('float32'",
        ),
        ({"inputs": {"x": of(4, dtype="int64")}}, r"astype\('int32'\)"),
        (
            {"inputs": {"x": of(4), "bias": of(4, dtype="int32")}},
            r"must match 'x', which is float32.*astype\('float32'",
        ),
        ({"inputs": {"x": of(4), "bias": of(2, 2)}}, r"'bias' must have rank 1, but its shape is \[2, 2\]"),
        ({"inputs": {"x": of(*[1] * 33)}}, "rank 33; the limit is 32"),
        ({"inputs": {"x": of(2**16, 2**16)}}, "the limit is 4,294,967,295 elements"),
        ({"attrs": {"axes": 1}}, "no attribute 'axes'.*Did you mean 'axis'"),
        ({"attrs": {"mode": "c"}}, r"'mode' must be one of \['a', 'b'\], not 'c'"),
        ({"attrs": {"axis": "1"}}, "'axis' takes a value like 0, not '1'"),
        ({"attrs": {"rate": 0.91}}, r"'rate' must be one of \[0.9\]"),
        ({"attrs": {"pads": [object()]}}, "'pads' must be made of numbers, strings and lists"),
        ({"args": {"n": 1}}, "no arg 'n'"),
        ({"args": {"k": -1}}, "'k' must be an integer from 0 to 4294967295, not -1"),
        ({"args": {"k": 1.5}}, "'k' must be an integer"),
        ({"args": {"k": True}}, "'k' must be an integer"),
        ({"args": {"by": float("inf")}}, "'by' must be a finite number"),
        ({"args": {"on": 1}}, "'on' must be True or False"),
        ({"args": {"side": "up"}}, r"'side' must be one of \['left'\]"),
        ({"tunables": {"WIDTH": [1]}}, "'WIDTH' must be a number, a string or a boolean"),
        ({"outputs": {"z": None}}, "no output 'z'"),
        ({"outputs": {"y": of(5)}}, r"'y' has shape \[4\] for these inputs, not \[5\]"),
        ({"outputs": {"y": of(4, dtype="int32")}}, "output 'y' is int32, but must match 'x'"),
        ({"variant": "fast"}, r"no variant 'fast' \(it has: only\)"),
    ],
)
def test_a_wrong_call_is_refused_in_the_callers_terms(call, message):
    with pytest.raises(InputError, match=f"^org.example.Op: .*{message}"):
        plan(KERNEL, **call)


def test_required_args_and_attributes():
    with pytest.raises(InputError, match=r"the arg 'k' \(i32\) is required"):
        plan(contract(args={"k": {"kind": "i32"}}))
    with pytest.raises(InputError, match="the attribute 'to' is required"):
        plan(contract(attributes={"to": {}}, attributeConstraints={"to": {"required": True}}))


def test_python_and_numpy_values_become_what_json_would_carry():
    attrs = {"axis": True, "pads": np.array([1, 2]), "rate": np.float32(0.9), "mode": None}
    result = plan(KERNEL, attrs=attrs, args={"k": np.int64(3), "by": 2.0}, tunables={"EXTRA": "on"})
    assert result.dispatches[0].wgsl == (
        '{"axis": 1, "mode": "a", "pads": [1, 2], "rate": 0.8999999761581421} '
        '{"k": 3, "by": 2} {"WIDTH": 64, "EXTRA": "on"}'
    )


@pytest.mark.parametrize(
    ("port", "dtype", "stored", "seen"),
    [
        ({}, "float16", "float16", "f16 float16 float16"),
        ({}, "int8", "int32", "i32 int8 int8"),
        ({}, "bool", "uint32", "u32 bool bool"),
        ({}, "int64", "int64", "vec2<u32> int64 int64"),
        ({"storage": "uint32", "narrowing": "checked"}, "int64", "uint32", "u32 uint32 int64"),
        ({"layout": "packed"}, "uint8", "uint8", "u32 uint8 uint8"),
    ],
)
def test_how_each_dtype_is_stored_and_seen(port, dtype, stored, seen):
    kernel = contract(
        inputs={"x": {"dtype": "T"} | port},
        typeConstraints={"T": [dtype]},
        template="// {{ T }} {{ tensorDtypes.x }} {{ logicalDtypes.T }}",
    )
    result = plan(kernel, {"x": of(5, dtype=dtype)})
    assert result.inputs == {"x": Layout((5,), dtype, stored)}
    assert result.dispatches[0].wgsl == f"// {seen}"


def test_a_scalar_port_takes_a_list_of_one():
    kernel = contract(inputs={"x": {"dtype": "T", "rank": 0}}, when=["ranks.x == 0", "shapes.x.length == 0"])
    assert plan(kernel, {"x": of(1)}).inputs["x"].shape == (1,)
    with pytest.raises(InputError, match="must have rank 0"):
        plan(kernel, {"x": of(2)})


def test_the_rank_of_an_output_is_informative():
    kernel = contract(outputs={"y": {"dtype": "T", "rank": 3, "shape": "shapes.x"}})
    assert plan(kernel).outputs["y"].shape == (4,)


def test_a_default_of_null_is_not_an_absent_attribute():
    template = "{% for name in ['a', 'b'] %}{{ has(attrs, name) }} {{ attrs[name] is none }}; {% endfor %}"
    kernel = contract(attributes={"a": {"default": None}, "b": {}}, template=template)
    assert plan(kernel).dispatches[0].wgsl == "true true; false false; "


@pytest.mark.parametrize("when", [["f16Ok(dtypes.T)"], []])
def test_float16_without_the_feature_says_so(when):
    with pytest.raises(DeviceError, match="lacks the feature shader-f16"):
        plan(contract(when=when), {"x": of(4, dtype="float16")}, on=BARE)


def test_float16_read_as_words_needs_no_feature():
    as_words = step(bindings=[{"arg": name, "elementType": "u32"} for name in "xy"])
    result = plan(contract(variant("v", as_words)), {"x": of(3, dtype="float16")}, on=BARE)
    assert [binding.size for binding in result.dispatches[0].bindings] == [8, 8]


@pytest.mark.parametrize(
    ("elements", "when", "limit"),
    [
        (2**25 + 1, [], "maxStorageBufferBindingSize is 134,217,728"),
        (
            2**25 + 1,
            ["numel(shapes.x) * 4 <= device.limits.maxStorageBufferBindingSize"],
            "maxStorageBufferBindingSize",
        ),
        (2**26 + 1, [], "maxBufferSize is 268,435,456"),
    ],
)
def test_a_tensor_past_a_device_limit_names_the_limit(elements, when, limit):
    assert plan(contract(when=when), {"x": of(2**25)}, on=BARE).dispatches
    with pytest.raises(DeviceError, match=f"'x'.*{limit}"):
        plan(contract(when=when), {"x": of(elements)}, on=BARE)


@pytest.mark.parametrize(
    "keys",
    [
        {"when": ["novel(1)"]},
        {"derive": {"a": "novel(1)"}},
        {"outputs": {"y": {"dtype": "T", "shape": "a"}}, "derive": {"a": "novel(1)"}},
        {"template": "{{ novel(1) }}"},
        {"sidecar": {"checks": [{"require": "novel(1)", "message": "'no'"}]}},
    ],
)
def test_an_unknown_function_is_named_wherever_it_stands(keys):
    with pytest.raises(ManifestError, match=r"org\.example\.Op.*'novel'.*upgrade hfkernels or pin an earlier revision"):
        plan(contract(**keys))
