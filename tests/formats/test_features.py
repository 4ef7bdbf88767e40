"""Each feature of the format, run on the GPU by a kernel of a few lines."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.small_kernels import COUNT, EVERY_DTYPE, GRID, shader, write_kernel

import hfkernels

X = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
T = {"dtype": "T"}
LIKE_X = {"dtype": "T", "shape": "shapes.x"}


@pytest.fixture
def make(tmp_path_factory):
    return lambda body, **keys: hfkernels.get_local_kernel(
        write_kernel(tmp_path_factory.mktemp("kernel"), body, **keys)
    )


def step(*bindings, shader="main.wgsl.jinja", **keys):
    return {"shader": shader, "bindings": [*bindings], "dispatch": GRID} | keys


def params(*fields):
    return {"name": "params", "struct": [*COUNT["struct"], *fields]}


def same(got, want):
    assert_array_equal(np.asarray(got), want, strict=True)


@pytest.mark.parametrize("dtype", EVERY_DTYPE)
def test_every_dtype_with_an_odd_count(make, dtype):
    x = (
        np.array([0, 1, -1, 2**40 + 3, -128]).astype(dtype)
        if "float" not in dtype
        else np.linspace(-2, 2, 5, dtype=dtype)
    )
    same(make("y[i] = x[params.count - 1u - i];")(x), x[::-1])


def test_optional_inputs_and_outputs(make):
    def variant(*extra):
        when = [f"present.{name} == {str(name in extra).lower()}" for name in ("bias", "sign")]
        return {"when": when, "passes": [step("x", "y", *extra, COUNT)]}

    kernel = make(
        "y[i] = x[i]{{ ' + bias[0]' if present.bias }}; {{ 'sign[i] = u32(y[i] > 0);' if present.sign }}",
        inputs={"x": T, "bias": T | {"optional": True}},
        outputs={"y": LIKE_X, "sign": LIKE_X | {"dtype": "bool", "optional": True}},
        variants=[variant(), variant("bias", "sign")],
    )
    same(kernel(X), X)
    results = kernel.run({"x": X, "bias": np.float32([-6])}, outputs={"sign": None})
    same(results["y"], X - 6)
    same(results["sign"], X > 6)


def test_an_in_place_port(make):
    kernel = make("y[i] += x[i];", inputs={"x": T, "y": T}, outputs={"y": T})
    total = hfkernels.tensor(X)
    kernel(X, total)
    kernel(X, total)
    same(total, 3 * X)


def test_a_writable_binding_leaves_the_callers_tensor_alone(make):
    kernel = make("x[i] *= 2; y[i] = x[i];", bindings=[{"arg": "x", "buffer": "storage"}, "y", COUNT])
    x = hfkernels.tensor(X)
    same(kernel(x), 2 * X)
    same(x, X)


def test_args_attributes_tunables_and_derives(make):
    kernel = make(
        "y[i] = {{ op }}(x[i] * params.gain + f32(params.shift), {{ bound }}.0);",
        bindings=[
            "x",
            "y",
            params({"name": "shift", "type": "i32"}, {"name": "gain", "type": "f32", "value": "attrs.gain"}),
        ],
        args={"shift": {"kind": "i32"}},
        attributes={"gain": {"default": 0.5}, "clip": {"default": "above"}},
        attributeConstraints={"clip": {"values": ["above", "below"]}},
        tunables={"BOUND": {"default": 4}},
        derive={"op": "'min' if attrs.clip == 'above' else 'max'", "bound": "tunables.BOUND / 2"},
    )
    same(kernel(X, shift=-1), np.minimum(X / 2 - 1, 2))
    same(kernel.bind(tunables={"BOUND": 20})(X, shift=1, gain=2, clip="below"), np.maximum(2 * X + 1, 10))


def test_priorities_demotion_and_requirements(make):
    def variant(number, **keys):
        return {
            "id": f"v{number}",
            "priority": -number,
            "derive": {"number": number},
            "passes": [step("y", COUNT)],
        } | keys

    kernel = make(
        "y[i] = {{ number }};",
        variants=[
            variant(4, when=["ranks.x > 0"]),
            variant(3, when=["ranks.x == 1"]),
            variant(2, demoteWhen=["numel(shapes.x) < 8"]),
            variant(1, requires={"features": ["chromium-experimental-subgroup-matrix"]}),
        ],
    )
    assert [kernel(x).flat[0] for x in (X, X[0], X[:1], X[0, 0])] == [2, 3, 4, 2]
    same(kernel.run({"x": X}, variant="v4")["y"], np.full_like(X, 4))


def test_scratch_starts_as_zeros_on_every_call(make):
    count = step("x", {"name": "bins", "elementType": "atomic<u32>"}, COUNT)
    look_up = step("x", {"name": "bins", "buffer": "read-only-storage"}, "y", COUNT, shader="read.wgsl")
    scratch = [{"id": "bins", "dtype": "uint32", "shape": "[8]", "zeroInit": True}]
    kernel = make(
        "atomicAdd(&bins[x[i]], 1u);",
        shaders={"read.wgsl": shader("y[i] = bins[x[i]];")},
        variants=[{"intermediates": scratch, "passes": [count, look_up]}],
    )
    x = np.uint32([1, 7, 1, 1, 0, 7])
    for _ in range(2):
        same(kernel(x), np.bincount(x)[x].astype(np.uint32))


def test_repeat_groups_have_their_own_uniforms(make):
    digit = params({"name": "digit", "type": "u32", "value": "repeat.row + repeat.index + 1"})
    inner = {"repeat": {"count": 2}, "passes": [step("y", digit)]}
    kernel = make(
        "y[i] = y[i] * 10u + params.digit;",
        variants=[{"passes": [{"repeat": {"count": "dim(shapes.x, 0)", "index": "row"}, "passes": [inner]}]}],
    )
    same(kernel(np.zeros(3, np.uint32)), np.full(3, 122334, np.uint32))


def test_fixed_lengths_vector_views_and_named_bindings(make):
    kernel = make(
        "let table = ends; y[i] = dot(rows[i], vec4(1.0)) * table[1] + f32(arrayLength(&rows));",
        inputs={"x": T, "ends": T},
        outputs={"y": {"dtype": "T", "shape": ["dim(shapes.x, 0)"]}},
        derive={"row": "'vec4<' ~ dtypes.T ~ '>'", "two": 2},
        variants=[
            {
                "passes": [
                    step(
                        COUNT,
                        {"name": "rows", "arg": "x", "elementType": "$row"},
                        {"arg": "ends", "length": "$two"},
                        "y",
                    )
                ]
            }
        ],
    )
    same(kernel(X, [0, 2]), X.sum(1) * 2 + 3)


def test_includes(make):
    shaders = {"twice.wgsl.jinja": '{% include "factor.wgsl.jinja" %} * x[i]', "factor.wgsl.jinja": "{{ ranks.x }}"}
    same(make('y[i] = {% include "twice.wgsl.jinja" %};', shaders=shaders)(X), 2 * X)


def test_empty_inputs_and_outputs(make):
    same(make("y[i] = x[i];")(X[:0]), X[:0])
    fill = make(
        "y[i] = 7 + 0 * x[0].w;",
        outputs={"y": T | {"shape": [2]}},
        bindings=[{"arg": "x", "elementType": "vec4<i32>"}, "y", COUNT],
    )
    same(fill(np.int32([])), np.int32([7, 7]))


def test_no_inputs_at_all(tmp_path):
    folder = write_kernel(tmp_path, "y[i] = f32(i);", outputs={"y": {"shape": [3]}}, bindings=["y", COUNT])
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('{"x": {"dtype": "T"}}', "{}"))
    same(hfkernels.get_local_kernel(folder)(), np.float32([0, 1, 2]))


def test_a_grid_that_folds(make):
    kernel = make("y[i] = i;", outputs={"y": {"dtype": "uint32", "shape": [65535 * 64 + 70]}}, bindings=["y", COUNT])
    same(kernel(X), np.arange(65535 * 64 + 70, dtype=np.uint32))


def test_a_view_alias_lets_a_call_work_in_place(make):
    copy = step("x", "y", COUNT, viewAlias=[{"input": "x", "output": "y"}])
    kernel = make(
        "y[i] = x[i];",
        shaders={"bump.wgsl": shader("y[i] += 1;")},
        variants=[{"passes": [copy, step("y", COUNT, shader="bump.wgsl")]}],
    )
    x = hfkernels.tensor(X)
    same(kernel(x), X + 1)
    assert len(kernel.explain({"x": x}, outputs={"y": x}).plan.dispatches) == 1
    kernel.run({"x": x}, outputs={"y": x})
    same(x, X + 1)


def test_without_a_view_alias_the_input_is_copied(make):
    x = hfkernels.tensor(np.arange(1000, dtype=np.int32))
    make("y[i] = x[params.count - 1u - i];").run({"x": x}, outputs={"y": x})
    same(x, np.arange(1000, dtype=np.int32)[::-1])


def test_an_output_shape_from_onnx(make):
    shape = {"dtype": "int64", "storage": "int32", "narrowing": "checked"}
    keys = {"domain": "ai.onnx", "name": "Reshape", "sinceVersion": 14, "bindings": ["x", "y", COUNT]}
    reshape = make("y[i] = x[i];", inputs={"x": T, "shape": shape}, outputs={"y": T}, **keys)
    same(reshape(X, [2, -1]), X.reshape(2, -1))
    same(reshape(X, [-1, 1]), X.reshape(-1, 1))
    with pytest.raises(hfkernels.InputError, match="keep 'shape' on the host"):
        reshape(X, hfkernels.tensor(np.array([2, -1])))


def narrowed(narrowing):
    return {"x": {"dtype": "int64", "storage": "int32", "narrowing": narrowing}}


def test_int64_narrowed_on_the_way_in(make):
    outputs = {"y": {"dtype": "int32", "shape": "shapes.x"}}
    checked, saturating = (
        make("y[i] = x[i];", inputs=narrowed(way), outputs=outputs) for way in ("checked", "saturating")
    )
    wide = np.array([-5, 2**32 + 1, -(2**40)])
    same(checked(wide[:1]), np.int32([-5]))
    with pytest.raises(hfkernels.InputError, match="4294967297"):
        checked(wide)
    for x in (wide, hfkernels.tensor(wide)):
        same(saturating(x), np.int32([-5, 2**31 - 1, -(2**31)]))


def test_a_narrowed_output_chains_into_ports_that_store_it_differently(make):
    positions = make(
        "y[i] = u32(x[i]) - 1u;", outputs={"y": {"dtype": "int64", "storage": "uint32", "shape": "shapes.x"}}
    )
    whole = make("y[i] = x[i] + vec2(0u, 1u);")
    take = make("y[i] = table[x[i]];", inputs={"x": {"dtype": "int32"}, "table": T})
    at = positions(hfkernels.tensor(X[0, ::-1]))
    same(at, np.int64([3, 2, 1, 0]))
    same(whole(at), np.int64([3, 2, 1, 0]) + 2**32)
    same(take(at, X[1]), X[1, ::-1])


def test_packed_bytes_from_the_host_and_from_another_kernel(make):
    unpack = make(
        "y[i] = (x[i / 4u] >> (8u * (i % 4u))) & 255u;",
        inputs={"x": {"dtype": "uint8", "layout": "packed"}},
        outputs={"y": {"dtype": "uint32", "shape": "shapes.x"}},
    )
    x = np.uint8([1, 2, 3, 254, 255, 6, 7])
    same(unpack(x), x.astype(np.uint32))
    same(unpack(make("y[i] = 255u - x[i];")(hfkernels.tensor(x))), (255 - x).astype(np.uint32))


def test_a_recurrence_of_thousands_of_passes(make):
    steps = {"repeat": {"count": 3000, "index": "t"}}
    steps["passes"] = [step("x", "y", params({"name": "t", "type": "u32", "value": "repeat.t"}))]
    x = np.arange(5, dtype=np.uint32)
    state = np.zeros_like(x)
    for t in range(3000):
        state = state * 3 + x + t
    same(make("y[i] = y[i] * 3u + x[i] + params.t;", variants=[{"passes": [steps]}])(x), state)
