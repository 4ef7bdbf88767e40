import math
import struct

import pytest
from support.contracts import contract, of, plan, step, variant

from hfkernels import DeviceError, InputError, ManifestError
from hfkernels._plan import Binding, shaders


def one_pass(inputs=None, template=None, **keys):
    kernel = contract(variant("v", step(**keys)), **({"template": template} if template else {}))
    return plan(kernel, inputs).dispatches[0]


def uniform(*fields, **keys):
    return {"name": "params", "struct": list(fields)} | keys


def test_declarations_in_every_form():
    fields = [{"name": "count", "type": "u32", "value": 3}, {"name": "_pad0", "type": "f32", "value": "1 / 2"}]
    kernel = contract(
        variant(
            "v",
            step(
                derive={"wide": "'vec4<' ~ T ~ '>'", "n": 2},
                bindings=["head", {"arg": "x", "elementType": "$wide"}, uniform(*fields), "sums", "y"],
            ),
            intermediates=[
                {"id": "sums", "dtype": "uint8", "shape": "[2, 3]"},
                {"id": "idle", "dtype": "bool", "shape": 1},
            ],
        ),
        bindings={"head": {"arg": "x", "length": "$n"}, "y": {"elementType": "atomic<u32>"}},
    )
    result = plan(kernel, {"x": of(8)})
    assert result.dispatches[0].wgsl.splitlines() == [
        "struct Params { count: u32, _pad0: f32, _pad1: u32, _pad2: u32 };",
        "@group(0) @binding(0) var<storage, read> head: array<f32, 2u>;",
        "@group(0) @binding(1) var<storage, read> x: array<vec4<f32>>;",
        "@group(0) @binding(2) var<uniform> params: Params;",
        "@group(0) @binding(3) var<storage, read_write> sums: array<u32>;",
        "@group(0) @binding(4) var<storage, read_write> y: array<atomic<u32>>;",
    ]
    assert result.dispatches[0].bindings[1:4] == (
        Binding("read-only-storage", "x", 32),
        Binding("uniform", "", 16, struct.pack("<If8x", 3, 0.5)),
        Binding("storage", "sums", 24),
    )
    assert (list(result.intermediates), result.zeroed) == (["sums"], {"sums", "y"})


@pytest.mark.parametrize(
    ("tensor", "element", "size"),
    [
        (of(0), "f32", 4),
        (of(0), "vec4<f32>", 16),
        (of(1), "vec3f", 16),
        (of(5), "vec4<f32>", 20),
        (of(3, dtype="float16"), "f16", 8),
    ],
)
def test_a_binding_covers_its_tensor_and_at_least_one_element(tensor, element, size):
    bindings = [{"arg": "x", "elementType": element}, "y"]
    kernel = contract(variant("v", step(bindings=bindings)), outputs={"y": {"dtype": "T", "shape": [1]}})
    assert plan(kernel, {"x": tensor}).dispatches[0].bindings[0].size == size


@pytest.mark.parametrize(
    ("bindings", "error", "cause"),
    [
        (["y", {"name": "again", "arg": "y"}], ManifestError, "'y' is bound as writable and once more"),
        (["y", {"name": "old", "arg": "y", "buffer": "read-only-storage"}], ManifestError, "writable and once more"),
        ([{"arg": "x", "length": 5}], InputError, "too small for 5 x f32"),
        ([{"arg": "x", "length": 2, "elementType": "vec4<f32>"}], InputError, "too small"),
        ([{"arg": "x", "length": "$T"}], ManifestError, "not a positive integer"),
        ([{"arg": "x", "elementType": "f32>; fn f() {} //"}], ManifestError, "not a WGSL scalar, vector, matrix"),
        ([{"arg": "x", "elementType": "vec4<f32"}], ManifestError, "not a WGSL scalar"),
        ([{"arg": "x", "elementType": "$missing"}], ManifestError, r"\$missing"),
    ],
)
def test_bindings_that_wgpu_would_refuse(bindings, error, cause):
    with pytest.raises(error, match=f"variant v, pass pass_0: .*{cause}"):
        one_pass(bindings=bindings)


def test_an_absent_optional_port_cannot_be_bound():
    ports = {"x": {"dtype": "T"}, "bias": {"dtype": "T", "optional": True}}
    with pytest.raises(InputError, match="needs the optional tensor 'bias'"):
        plan(contract(variant("v", step(bindings=["bias", "y"])), inputs=ports))


def test_a_plain_input_that_is_bound_writable_is_copied():
    assert plan(contract(variant("v", step(bindings=[{"arg": "x", "buffer": "storage"}, "y"])))).copied == {"x"}


def test_an_in_place_port_is_neither_copied_nor_zeroed():
    kernel = contract(variant("v", step(bindings=["x"])), outputs={"x": {"dtype": "T", "optional": True}})
    result = plan(kernel)
    assert (result.outputs, result.copied, result.zeroed) == (result.inputs, set(), set())
    assert result.dispatches[0].bindings[0].access == "storage"


@pytest.mark.parametrize(
    ("field", "word"),
    [
        ({"type": "i32", "value": "0 - 2"}, struct.pack("<i", -2)),
        ({"type": "u32", "value": "8 / 2"}, struct.pack("<I", 4)),
        ({"type": "f32", "value": "1 / 0"}, struct.pack("<f", math.inf)),
        ({"type": "f32", "value": -1e300}, struct.pack("<f", -math.inf)),
        ({"type": "u32", "name": "k", "default": 1}, struct.pack("<I", 7)),
        ({"type": "u32", "default": 5}, struct.pack("<I", 5)),
        ({"type": "u32", "internal": True}, bytes(4)),
        ({"type": "u32", "required": False}, bytes(4)),
    ],
)
def test_uniform_values(field, word):
    kernel = contract(variant("v", step(bindings=[uniform({"name": "f"} | field)])), args={"k": {"kind": "u32"}})
    assert plan(kernel, args={"k": 7}).dispatches[0].bindings[0].uniform == word + bytes(12)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("u32", -1),
        ("u32", 2**32),
        ("i32", 2**31),
        ("u32", 0.5),
        ("u32", "true"),
        ("f32", "0 / 0"),
        ("i32", "1 / 0"),
        ("u32", None),
    ],
)
def test_uniforms_neither_wrap_nor_truncate(kind, value):
    with pytest.raises(InputError, match=f"the uniform 'f'.*not a valid {kind}"):
        one_pass(bindings=[uniform({"name": "f", "type": kind, "value": value})])


@pytest.mark.parametrize(
    ("dispatch", "grid"),
    [
        ({"x": "6 / 2", "z": 65535}, (3, 1, 65535)),
        ({"workgroups": 65536}, (65535, 2, 1)),
        ({"threads": "60 + 5", "workgroupSize": "32 + 32"}, (2, 1, 1)),
        ({"workgroups": 65536, "x": 7}, (7, 65535, 2)),
        ({"workgroups": 3, "y": 7}, (3, 7, 1)),
    ],
)
def test_grids(dispatch, grid):
    assert one_pass(dispatch=dispatch).grid == grid


@pytest.mark.parametrize("count", [-1, 1.5, "0 / 0", "1 / 0", "true", "shapes.x", "attrs.none"])
def test_a_grid_must_be_whole(count):
    with pytest.raises(InputError, match="workgroup counts must be whole"):
        one_pass(dispatch={"x": count})


def test_a_grid_stays_within_what_browsers_allow():
    with pytest.raises(DeviceError, match="maxComputeWorkgroupsPerDimension is 65,535"):
        one_pass(dispatch={"x": 1, "y": 65536})


def test_empty_grids_and_empty_outputs_run_nothing():
    kernel = contract(variant("v", step(dispatch={"x": 0}), step(id="kept", dispatch={"x": "4 / numel(shapes.y)"})))
    assert [each.id for each in plan(kernel).dispatches] == ["kept"]
    empty = plan(kernel, {"x": of(3, 0)})
    assert (empty.variant, empty.dispatches, empty.outputs["y"].shape) == ("v", (), (3, 0))


def test_nested_repeat_groups():
    inner = {"repeat": {"count": "repeat.row + 1", "index": "column"}, "passes": [step()]}
    never = {"repeat": {"count": 0}, "passes": [step()]}
    kernel = contract(
        variant("v", {"repeat": {"count": 2, "index": "row"}, "passes": [inner, never, step()]}, step()),
        template="{{ [repeat.row, repeat.row_count, repeat.column, repeat.index, repeat.count] | join(',') }}",
    )
    seen = [each.wgsl for each in plan(kernel).dispatches]
    assert seen == ["0,2,0,0,1", "0,2,,0,2", "1,2,0,0,2", "1,2,1,1,2", "1,2,,1,2", ",,,,"]


def test_derives_see_earlier_entries_and_outer_levels_only():
    kernel = contract(
        variant("v", step(derive={"a": "a + 1", "own": ["a", {"k": "'s'"}, 2.0]}), step(), derive={"a": "a * 10"}),
        derive={"a": "8 / 4", "b": "a"},
        template="{{ a }} {{ b }} {{ derive.a }} {{ own }}",
    )
    assert [each.wgsl for each in plan(kernel).dispatches] == ['21 2 21 [21, {"k": "s"}, 2]', "20 2 20 "]


def test_a_failing_derive_or_a_raising_template_fails_the_call():
    with pytest.raises(InputError, match=r"do not broadcast \(shapes.x = \[4\]"):
        plan(contract(variant("a"), variant("b"), derive={"a": "broadcastShape(shapes.x, [3])"}))
    with pytest.raises(InputError, match="rank 1 is too low"):
        one_pass(template="{{ raise_exception('rank ' ~ ranks.x ~ ' is too low') }}")


@pytest.mark.parametrize(
    ("wgsl", "added"),
    [
        ("var a: f16;", True),
        ("let a = 1.5h;", True),
        ("let a = .5e1h;", True),
        ("var a: vec4h;", True),
        ("/* enable f16; */ var a: f16;", True),
        ("enable subgroups, f16; var a: f16;", False),
        ("// f16\n/* a /* b */ f16 */ let width = x1h + my_f16;", False),
    ],
)
def test_f16_is_enabled_when_the_code_needs_it(wgsl, added):
    assert one_pass(template=wgsl).wgsl == ("enable f16;\n" if added else "") + wgsl


def test_equal_shaders_are_one_object_and_others_differ():
    kernel = contract(attributes={"v": {}}, template="// {{ ranks.x }} {{ attrs.v }} {{ shapes.x | length }}")
    first, second = (plan(kernel, {"x": of(n)}).dispatches[0].wgsl for n in (4, 5))
    assert first is second
    values = [1, True, "a", ["a"], [[], 1], [[1]], {"a": 1}, 0.5]
    shown = ["1", "true", "a", '["a"]', "[[], 1]", "[[1]]", '{"a": 1}', "0.5"]
    assert [plan(kernel, attrs={"v": value}).dispatches[0].wgsl for value in values] == [f"// 1 {v} 1" for v in shown]


def test_a_shader_is_rendered_once_for_the_values_that_it_reads(monkeypatch):
    kernel = contract(template="// rendered once {{ ranks.x }}")
    rendered = []
    finish = shaders._with_f16_enabled
    monkeypatch.setattr(shaders, "_with_f16_enabled", lambda text: rendered.append(text) or finish(text))
    for shape in [(1,), (2,), (3,), (2, 2)]:
        plan(kernel, {"x": of(*shape)})
    assert rendered == ["// rendered once 1", "// rendered once 2"]


def test_the_shader_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(shaders, "_CACHE_CHARACTERS", 20_000)
    kernel = contract(template="// {{ shapes.x }}")
    assert [plan(kernel, {"x": of(n)}).dispatches[0].wgsl for n in range(1, 99)] == [f"// [{n}]" for n in range(1, 99)]
    assert len(shaders._cache._entries) < 20


@pytest.mark.parametrize(
    ("element", "size"), [("mat2x3<f32>", 32), ("mat2x2h", 8), ("array<u32, 3>", 12), ("array<vec3<f16>, 2u>", 16)]
)
def test_matrices_and_sized_arrays_are_elements_too(element, size):
    kernel = contract(variant("v", step(bindings=[{"arg": "x", "elementType": element}, "y"])))
    (dispatch,) = plan(kernel, {"x": of(1)}).dispatches
    assert dispatch.bindings[0].size == size
    assert f"x: array<{element}>;" in dispatch.wgsl


def test_a_tensor_is_not_padded_to_a_large_element():
    kernel = contract(variant("v", step(bindings=[{"arg": "x", "elementType": "array<f32, 100>"}, "y"])))
    assert plan(kernel, {"x": of(200)}).dispatches[0].bindings[0].size == 800
    with pytest.raises(InputError, match="too small for one array"):
        plan(kernel, {"x": of(99)})
