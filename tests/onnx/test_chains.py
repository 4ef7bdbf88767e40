"""Chains of elementwise nodes, alone or after a product, give what their nodes give one by one."""

import numpy as np
import onnx
import pytest
from support.numeric import assert_close, assert_same, onnx_runtime, parse_model, sample

import hfkernels
import hfkernels.onnx
from hfkernels import InputError
from hfkernels._gpu import open_device

TYPES = {"float32": "float", "float16": "float16", "uint8": "uint8", "int64": "int64", "bool": "bool"}


def model_of(body, feeds, outputs="y", **weights):
    declared = ", ".join(
        f"{TYPES[array.dtype.name]}{'[' + ', '.join('?' * array.ndim) + ']' if array.ndim else ''} {name}"
        for name, array in feeds.items()
    )
    model = parse_model(f"({declared}) => ({outputs}) {{ {body} }}", 20, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def kernels_of(session, feeds):
    steps = session.explain(feeds).steps
    return [kernel.op_id.rpartition(".")[2] for step in steps if step.every_run for kernel in step.kernels]


def checked(body, feeds, outputs="y", **weights):
    """Compares with ONNX Runtime, and gives the names of the kernels that ran."""
    model = model_of(body, feeds, outputs, **weights)
    session = hfkernels.onnx.prepare(model)
    for actual, expected in zip(session.run(feeds), onnx_runtime(model, feeds), strict=True):
        assert_close(actual, expected, expected.dtype, 1e-2 if expected.dtype == "float16" else 1e-4)
    return kernels_of(session, feeds)


def unfused(model, feeds):
    """The first output, from a copy in which every value is an output."""
    apart = onnx.ModelProto.FromString(model.SerializeToString())
    apart.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in apart.graph.node[:-1])
    return hfkernels.onnx.run_model(apart, feeds)[0]


UNARY = ["Abs", "Neg", "Relu", "Sigmoid", "Tanh", "Erf", "Softplus", "Sin", "Gelu", "Softsign", "HardSwish", "Mish"]
UNARY += ["LeakyRelu <alpha = 0.3>", "LeakyRelu", "Elu <alpha = 2.0>", "Selu", "HardSigmoid <beta = 0.25>"]
BINARY = ["Add", "Sub", "Mul", "Max", "Min", "Mean", "Sum"]


def random_graph(seed, dtype):
    """Nodes that are continuous in their inputs, so that no rounding flips a result. Each value is read."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 4, 8], rng.integers(1, 5))
    feeds, lines, made = {}, [], []

    def operand():
        if made and rng.random() < 0.4:
            return rng.choice(made)
        own = np.where(rng.random(len(shape)) < 0.7, shape, 1)[rng.integers(0, len(shape) + 1) :]
        feeds[name := f"x{len(feeds)}"] = sample(*own, dtype=dtype, seed=len(feeds))
        return name

    last = operand()
    for at in range(rng.integers(2, 10)):
        a, b = rng.permutation([last, operand()]) if (kind := rng.integers(6)) > 1 else (last, last)
        other, own = (1, 10) if dtype == "float16" else (10, 1)
        lines.append(
            [
                f"v{at} = {rng.choice(UNARY)} ({a})",
                f"t{at} = Cast <to = {other}> ({a}) v{at} = Cast <to = {own}> (t{at})",
                f"t{at} = Less({a}, {b}) v{at} = Where(t{at}, {a}, {b})",
                f"t{at} = Cosh({b}) v{at} = Div({a}, t{at})",
                *[f"v{at} = {rng.choice(BINARY)}({a}, {b})"] * 2,
            ][kind if rng.random() < 0.7 or kind > 1 else 0]
        )
        made.append(last := f"v{at}")
    return model_of(" ".join(lines), feeds, last), feeds


@pytest.mark.parametrize("seed", range(10))
def test_a_random_graph_is_fused_and_unchanged(seed):
    dtype = "float16" if seed % 3 == 2 else "float32"
    model, feeds = random_graph(seed, dtype)
    session = hfkernels.onnx.prepare(model)
    assert "Chain" in kernels_of(session, feeds)
    has_halves = dtype == "float16" or any(node.op_type == "Cast" for node in model.graph.node)
    assert_close(session.run(feeds)[0], onnx_runtime(model, feeds)[0], dtype, 2e-2 if has_halves else 1e-4)
    rng = np.random.default_rng(seed)
    for array in feeds.values():
        array[rng.random(array.shape) < 0.1] = rng.choice([np.nan, np.inf, -np.inf, -0.0, 6e4])
    assert_same(session.run(feeds)[0], unfused(model, feeds))


@pytest.mark.parametrize(
    ("body", "a", "b", "expected"),
    [
        ("s = Add(a, b) y = Sub(s, b)", 0.75, 2.0**23, 1),
        ("s = Mul(a, b) y = Sub(s, s)", 1e30, 1e30, np.nan),
        ("s = Sub(a, a) y = Add(s, b)", np.inf, 1, np.nan),
        ("s = Mul(a, a) y = Sub(s, b)", 1 + 2.0**-12, 1 + 2.0**-11, 0),
        ("h = Cast <to = 10> (a) f = Cast <to = 1> (h) y = Mul(f, b)", 7e4, 1e-3, np.inf),
    ],
)
def test_the_compiler_does_not_simplify_across_nodes(body, a, b, expected):
    feeds = {"a": np.float32([a]), "b": np.float32([b])}
    assert_same(hfkernels.onnx.run_model(model_of(body, feeds), feeds)[0], np.float32([expected]))


def test_integers_and_masks():
    feeds = {"n": np.int64([[3], [1 << 40]]), "x": sample(2, 4)}
    body = "d = Mul(n, n2) m = Less(places, d) f = Cast <to = 1> (m) y = Mul(x, f)"
    assert checked(body, feeds, n2=np.int64(2), places=np.int64([0, 5, 6, 1 << 41])) == ["Chain"]


def test_a_value_that_is_read_elsewhere_ends_a_chain():
    body = "a = Neg(x) b = Exp(a) c = Tanh(b) y = Add(c, b)"
    assert checked(body, {"x": sample(5)}, "y, b") == ["Chain", "Chain"]


def test_the_shape_of_an_inner_value_can_be_read():
    body = "a = Add(x, z) s = Shape(a) y = Tanh(a)"
    assert checked(body, {"x": sample(3, 1), "z": sample(5)}, "y, s") == ["Chain"]


def test_a_chain_is_cut_where_it_would_need_too_many_bindings():
    body = " ".join(f"s{at + 1} = Sub(s{at}, x{at})" for at in range(9))
    feeds = {name: sample(4, seed=at) for at, name in enumerate(["s0", *(f"x{at}" for at in range(9))])}
    assert checked(body, feeds, "s9") == ["Chain", "Chain"]


@pytest.mark.parametrize(
    ("body", "message"), [("y = Add(a, z)", "Add node.*do not broadcast"), ("y = PRelu(a, z)", "PRelu node")]
)
def test_shapes_that_a_node_refuses_are_its_own_error(body, message):
    feeds = {"x": sample(3), "z": sample(2) if "Add" in body else sample(2, 3)}
    with pytest.raises(InputError, match=message):
        hfkernels.onnx.run_model(model_of(f"a = Neg(x) {body}", feeds), feeds)


def test_a_supplied_kernel_is_in_no_chain():
    feeds = {"x": sample(4)}
    model = model_of("a = Neg(x) b = Exp(a) c = Tanh(b) y = Abs(c)", feeds)
    session = hfkernels.onnx.prepare(model, kernels={"ai.onnx.Exp": hfkernels.get_builtin_kernel("ai.onnx.Exp")})
    assert kernels_of(session, feeds) == ["Neg", "Exp", "Chain"]


@pytest.mark.parametrize(
    ("shape", "perm", "other", "kernels"),
    [
        ((2, 3, 4), [2, 0, 1], (2, 3), "Chain"),
        ((5, 1, 3), [2, 1, 0], (2, 1, 7, 1), "Chain"),
        ((1, 6), [1, 0], (3,), "Chain"),
        ((1, 513, 512), [0, 2, 1], (513,), "Transpose Chain"),
    ],
)
def test_a_chain_reads_through_a_transpose(shape, perm, other, kernels):
    body = f"t = Transpose <perm = {perm}> (x) y = Sub(z, t)"
    assert checked(body, {"x": sample(*shape), "z": sample(*other)}) == kernels.split()


@pytest.mark.parametrize(
    ("body", "kernels"),
    [
        ("t = Transpose <perm = [0, 2, 1]> (x) y = MatMul(t, z)", "FusedMatMul"),
        ("t = Transpose <perm = [0, 2, 1]> (x) y = MatMul(t, t)", "FusedMatMul"),
        ("t = Transpose <perm = [0, 2, 1]> (z) p = MatMul(x, t) y = Tanh(p)", "FusedMatMul"),
        ("t = Transpose <perm = [1, 0, 2]> (z) y = MatMul(x, t)", "Transpose MatMul"),
        ("t = Transpose <perm = [0, 2, 1]> (z) p = MatMul(x, t) y = Add(p, t)", "Transpose MatMul"),
    ],
)
def test_a_product_reads_a_factor_whose_last_axes_are_swapped(body, kernels):
    assert checked(body, {"x": sample(3, 3, 3), "z": sample(3, 3, 3, seed=1)}) == kernels.split()


@pytest.mark.parametrize("perm", [[0, 2, 1], [0, 1, 3, 2]])
@pytest.mark.parametrize(
    "reader",
    [
        "y = MatMul(x, t)",
        "p = MatMul(x, t) y = Tanh(p)",
        "s = MatMul(x, t) w = Softmax <axis = -1> (s) y = MatMul(w, x)",
    ],
)
def test_a_fused_transpose_checks_a_rank_that_only_a_run_tells(reader, perm):
    body = f"k = Reshape(z, shape) t = Transpose <perm = {perm}> (k) {reader}"
    right, wrong = ((1,) * (rank - 2) + (4, 4) for rank in (len(perm), 7 - len(perm)))
    feeds = {"x": sample(*right), "z": sample(16, seed=1), "shape": np.int64(right)}
    assert "Transpose" not in checked(body, feeds)
    feeds = {**feeds, "x": sample(*wrong), "shape": np.int64(wrong)}
    with pytest.raises(InputError, match="perm"):
        hfkernels.onnx.prepare(model_of(body, feeds)).run(feeds)


@pytest.mark.parametrize("reader", ["Sub(t, u)", "Sub(u, t)", "MatMul(t, u)", "MatMul(u, t)"])
def test_a_transpose_that_another_reads_stays(reader):
    kernels = checked(f"t = Transpose(x) u = Transpose(t) y = {reader}", {"x": sample(3, 3)})
    assert kernels == ["Transpose", "Chain" if "Sub" in reader else "FusedMatMul"]


@pytest.mark.parametrize("flag", [True, False])
def test_products_of_one_value_in_several_graphs(flag):
    branch = "{0} () => ({0}y) {{ {0}w = {1}(x) {0}p = MatMul(x, w) {0}y = MatMul(x, {0}w) }}"
    body = f"y = If(flag) <then_branch = {branch.format('a', 'Neg')}, else_branch = {branch.format('b', 'Abs')}>"
    checked(body, {"x": sample(3, 3), "flag": np.array(flag)}, w=sample(3, 3, seed=1))


CONV = "p = Conv <pads = [1, 1, 1, 1]> (x, w, b)"
#: The nodes, the shapes of x, w, b and z, and the kernels that run.
EPILOGUES = [
    (f"{CONV} s = Add(p, z) y = Relu(s)", [(2, 3, 5, 5), (9, 3, 3, 3), (9,), (2, 9, 5, 5)], "Conv"),
    ("p = Conv(x, w) s = Mul(z, p) y = Clip(s, low, b)", [(2, 400, 8), (16, 400, 1), (), (16, 1)], "Conv"),
    ("p = Conv <group = 4> (x, w, b) y = PRelu(p, z)", [(2, 4, 9), (4, 1, 3), (4,), (4, 1)], "Conv"),
    (f"{CONV} s = Mul(p, z) y = Relu(s)", [(2, 3, 5, 5), (9, 3, 3, 3), (9,), (2, 1, 5, 5)], "Conv Chain"),
    ("p = ConvTranspose <strides = [2]> (x, w, b) y = Add(p, z)", [(2, 3, 4), (3, 5, 4), (5,), (10,)], "ConvTranspose"),
    ("p = MatMul(x, w) s = Add(p, b) g = Gelu(s) y = Add(g, z)", [(2, 3, 8), (8, 12), (12,), (2, 3, 12)], "Gemm"),
    ("p = MatMul(x, w) s = Mul(p, b) y = Add(s, z)", [(2, 3, 8), (2, 8, 5), (), (2, 1, 1)], "MatMul"),
    ("p = MatMul(x, w) s = Mul(p, b) y = Add(s, z)", [(3, 8), (8, 5), (), (2, 3, 5)], "MatMul Chain"),
    ("p = Gemm <transB = 1, alpha = 2.0> (x, w, b) y = Less(p, z)", [(3, 8), (4, 8), (4,), (3, 1)], "Gemm"),
    ('p = Einsum <equation = "ik,jk->ji"> (x, w) s = Add(p, z) y = Mul(s, b)', [(3, 8), (4, 8), (), (3,)], "Einsum"),
]


@pytest.mark.parametrize(("body", "shapes", "kernels"), EPILOGUES)
def test_a_product_takes_the_chain_after_it(body, shapes, kernels):
    x, w, b, z = (sample(*shape, seed=seed) for seed, shape in enumerate(shapes))
    assert checked(body, {"x": x, "z": z}, w=w, b=b, low=np.float32(-2)) == kernels.split()


def test_a_spelled_out_activation_joins_a_product():
    body = "p = MatMul(x, w) s = Add(p, b) d = Div(s, root) e = Erf(d) g = Add(e, one) m = Mul(s, g) y = Mul(m, half)"
    feeds, numbers = {"x": sample(2, 3, 8)}, {"root": 2**0.5, "one": 1, "half": 0.5}
    weights = {name: np.float32(value) for name, value in (numbers | {"w": sample(8, 4), "b": sample(4)}).items()}
    assert checked(body, feeds, **weights) == ["Gemm"]


def test_a_float16_product_takes_a_chain_and_a_cast():
    body = "p = MatMul(x, w) s = Add(p, b) g = Gelu(s) y = Cast <to = 1> (g)"
    x, w, b = (sample(*shape, dtype="float16") for shape in [(2, 3, 8), (8, 4), (4,)])
    model = model_of(body, {"x": x}, w=w, b=b)
    session = hfkernels.onnx.prepare(model)
    assert kernels_of(session, [x]) == ["Gemm"]
    assert_close(session.run([x])[0], onnx_runtime(model, {"x": x})[0], tolerance=4e-3)


@pytest.mark.parametrize("product", ["MatMul", "Conv"])
def test_a_float16_product_is_rounded_before_its_chain(product):
    x, w = np.float16([6e4, -6e4, 1.001, 1e-6]).reshape(4, 1, 1), np.float16([[[3.003]]])
    session = hfkernels.onnx.prepare(model_of(f"p = {product}(x, w) y = Cast <to = 1> (p)", {"x": x}, w=w))
    assert kernels_of(session, [x]) == [product]
    with np.errstate(over="ignore"):
        assert_same(session.run([x])[0], np.float32(x * w))


def test_an_integer_product_is_scaled_as_it_is_stored():
    body = "p = MatMulInteger(x, w, zero) f = Cast <to = 1> (p) t = Mul(scale, own) s = Mul(f, t) y = Add(s, b)"
    feeds = {"x": sample(2, 3, 8, dtype="uint8"), "zero": np.array(7, np.uint8), "scale": np.array(0.01, np.float32)}
    weights = {"w": sample(8, 12, dtype="uint8"), "own": sample(12), "b": sample(12, seed=1)}
    assert checked(body, feeds, **weights) == ["MatMulInteger"]


def test_nan_and_infinity_pass_through_an_epilogue():
    feeds = {"x": np.float32([[[np.nan, np.inf, -np.inf, -1, 2]]])}
    model = model_of("p = Conv(x, w) y = Relu(p)", feeds, w=np.float32([[[3]]]))
    assert_same(hfkernels.onnx.run_model(model, feeds)[0], np.float32([[[np.nan, np.inf, 0, 0, 6]]]))


def test_equal_layers_keep_their_own_attributes_and_order():
    body = """a = Sub(x, z) b = LeakyRelu <alpha = 0.1> (a) c = Sub(x, z2) d = LeakyRelu <alpha = 0.5> (c)
        e = Neg(x) f = Sub(e, z) g = Neg(z2) h = Sub(z, g)"""
    feeds = {name: sample(8, seed=seed) for seed, name in enumerate(["x", "z", "z2"])}
    assert checked(body, feeds, "b, d, f, h") == ["Chain"] * 4


def test_new_lengths_compile_nothing():
    body = "a = Mul(x, s) b = Tanh(a) p = MatMul(b, w) r = Relu(p) m = Mul(r, s) y = Add(m, x)"
    x, w = sample(2, 12, 8), sample(8, 8)
    session = hfkernels.onnx.prepare(model_of(body, {"x": x}, w=w, s=(s := sample(8))))
    session.run([x[:, :2]])
    compiled = open_device(None).pipelines_compiled
    for length in range(3, 12):
        part = x[:, :length]
        assert_close(session.run([part])[0], np.maximum(np.tanh(part * s) @ w, 0) * s + part)
    assert open_device(None).pipelines_compiled == compiled


def test_a_chain_follows_both_the_whole_tiles_of_a_product_and_the_cut_ones():
    body = "p = MatMul(x, w) q = Add(p, b) s = Relu(q) y = Mul(s, z)"
    x, z, w, b = sample(1100, 400), sample(1100, 1925, seed=1), sample(400, 1925, seed=2), sample(1925)
    feeds = {"x": x, "z": z}
    session = hfkernels.onnx.prepare(model_of(body, feeds, w=w, b=b))
    assert_close(session.run(feeds)[0], np.maximum(np.float64(x) @ w + b, 0) * z, tolerance=1e-3)
    calls = [kernel for step in session.explain(feeds).steps for kernel in step.kernels]
    assert [(each.variant, each.dispatches) for each in calls] == [("balanced", 2)]
