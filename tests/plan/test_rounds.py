"""Repeat groups: what changes from round to round is decided anew, and the longest ones fit the limits."""

import struct

import pytest
from support.contracts import DECLARATIONS, contract, of, plan, step, variant


def fields(*values):
    return [{"name": f"f{at}", "type": "u32", "value": value} for at, value in enumerate(values)]


def rounds(count, *passes):
    return {"repeat": {"count": count, "index": "t"}, "passes": list(passes)}


@pytest.mark.parametrize("counter", ["repeat.t", "later", "derive.later", "hidden"])
@pytest.mark.parametrize("place", ["grid", "text", "length", "element", "value", "default"])
def test_each_part_of_a_pass_follows_the_counter(counter, place):
    """Round `t` must be what a pass outside any group gives when its counter is the constant `t`."""

    def dispatches(wrap, first):
        used = counter if first == "repeat.t" else counter.replace("repeat.t", first)
        read = {name: used if name == place else "0" for name in ("grid", "length", "element", "value", "default")}
        derive = {"first": first, "later": "first", "hidden": "hidden + later"}
        derive |= {"size": f"1 + {read['length']}", "kind": f"['f32', 'u32', 'i32'][{read['element']}]"}
        words = [*fields(7, read["value"]), {"name": "spare", "type": "u32", "default": read["default"]}]
        bindings = [{"arg": "x", "length": "$size", "elementType": "$kind"}, {"name": "params", "struct": words}, "y"]
        one = step(derive=derive, bindings=bindings, dispatch={"x": f"1 + {read['grid']}"})
        template = DECLARATIONS + ("{{ " + used + " }}") * (place == "text")
        return plan(contract(variant("v", wrap(one)), derive={"hidden": 0}, template=template)).dispatches

    expected = tuple(dispatches(lambda one: one, str(t))[0] for t in range(3))
    assert len(set(expected)) == 3
    assert dispatches(lambda one: rounds(3, one), "repeat.t") == expected


def test_a_round_with_an_empty_grid_leaves_the_others_alone():
    one = step(bindings=[{"name": "params", "struct": fields("repeat.t")}, "y"], dispatch={"x": "repeat.t % 2"})
    dispatches = plan(contract(variant("v", rounds(6, one)))).dispatches
    assert [dispatch.bindings[0].uniform[0] for dispatch in dispatches] == [1, 3, 5]


def test_a_recurrence_may_have_the_most_passes_that_the_format_allows():
    ports = {name: {"dtype": "T"} for name in "xabcdefg"}
    params = {"name": "params", "struct": fields("repeat.t", *[f"dim(shapes.x, 0) * d{at}" for at in range(6)])}
    one = step(bindings=[*ports, "y", params], dispatch={"threads": "numel(shapes.y) / 4", "workgroupSize": 64})
    kernel = contract(
        variant("v", rounds(65535, one, one), rounds(2, one)),
        inputs=ports,
        derive={f"d{at}": at for at in range(250)},
        template=DECLARATIONS + "".join(f"{{{{ d{at} }}}}" for at in range(30)),
    )
    dispatches = plan(kernel, dict.fromkeys(ports, of(4))).dispatches
    assert len(dispatches) == 131072
    assert dispatches[-3].bindings[-1].uniform == struct.pack("<8I", 65534, 0, 4, 8, 12, 16, 20, 0)
