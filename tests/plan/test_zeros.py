"""Negative zero keeps its sign wherever it is a number, and is 0 wherever it is a count."""

import struct

import pytest
from support.contracts import contract, plan, step, variant

MINUS_ZERO = "ceil(-0.5)"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("attrs.given", -0.0),
        ("derived", -0.0),
        ("listed[0]", -0.0),
        ("0 * -1", -0.0),
        (MINUS_ZERO, -0.0),
        ("min(0, derived)", -0.0),
        ("max(derived, 0)", 0.0),
        ("derived + 0", 0.0),
        ("1 / derived", float("-inf")),
    ],
)
def test_the_sign_reaches_a_uniform(value, expected):
    params = {"name": "params", "struct": [{"name": "value", "type": "f32", "value": value}]}
    kernel = contract(
        variant("v", step(bindings=[params, "y"])),
        attributes={"given": {}},
        derive={"derived": "attrs.given", "listed": "[derived]"},
    )
    (dispatch,) = plan(kernel, attrs={"given": -0.0}).dispatches
    assert dispatch.bindings[0].uniform[:4] == struct.pack("<f", expected)


def test_a_template_can_tell_the_sign_and_prints_none():
    kernel = contract(attributes={"given": {}}, derive={"zero": "attrs.given"}, template="{{ zero }} {{ 1 / zero }}")
    texts = [plan(kernel, attrs={"given": zero}).dispatches[0].wgsl for zero in (0.0, -0.0)]
    assert texts == ["0 Infinity", "0 -Infinity"]


def test_as_a_count_it_is_zero():
    params = {"name": "params", "struct": [{"name": "count", "type": "u32", "value": MINUS_ZERO}]}
    passes = [
        {"repeat": {"count": MINUS_ZERO}, "passes": [step()]},
        step(dispatch={"x": MINUS_ZERO}),
        step(bindings=[params, "spare"]),
    ]
    kernel = contract(
        variant("v", *passes, intermediates=[{"id": "spare", "dtype": "uint32", "shape": MINUS_ZERO}]),
        outputs={"y": {"dtype": "T", "shape": [1]}, "none": {"dtype": "T", "shape": f"[2, {MINUS_ZERO}]"}},
        sidecar={"indices": {"x": {"low": MINUS_ZERO, "high": 1, "count": MINUS_ZERO}}},
    )
    result = plan(kernel)
    assert [dispatch.bindings[0].uniform for dispatch in result.dispatches] == [bytes(16)]
    (rule,) = result.index_ranges
    counts = (result.outputs["none"].shape, result.intermediates["spare"].shape, rule.low, rule.count)
    assert repr(counts) == "((2, 0), (0,), (0,), 0)"
