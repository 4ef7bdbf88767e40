"""Fused groups give what ONNX Runtime gives node by node, and those that only look alike are left alone."""

import numpy as np
import pytest
from support.numeric import assert_close, onnx_runtime, parse_model, sample

import hfkernels.onnx
from hfkernels._api.operators import Operator

NUMBERS = {"half": 0.5, "one": 1, "two": 2, "root": 2**0.5, "inverse_root": 0.5**0.5, "small": 0.01, "zero": 0}


@pytest.fixture
def ops_run(monkeypatch):
    """Checks a graph against ONNX Runtime, and gives the names of the kernels that ran."""
    ran, prepare = [], Operator.prepare

    def noted(operator, arguments):
        prepared = prepare(operator, arguments)
        ran.append(operator.contract.manifest.name)
        return prepared

    monkeypatch.setattr(Operator, "prepare", noted)

    def ops_run(body, shapes, opset=13, outputs="y", **weights):
        feeds = {name: sample(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
        declared = ", ".join(f"float[{', '.join('?' * len(shape))}] {name}" for name, shape in shapes.items())
        weights |= {name: np.float32(value) for name, value in NUMBERS.items() if name in body}
        model = parse_model(f"({declared}) => ({outputs}) {{ {body} }}", opset, **weights)
        model.opset_import.add(domain="com.microsoft", version=1)
        for actual, expected in zip(hfkernels.onnx.run_model(model, feeds), onnx_runtime(model, feeds), strict=True):
            assert_close(actual, expected, expected.dtype)
        return ran

    return ops_run


def layer_norm(axes="-1", square="Pow(d, two)", tail="s = Mul(n, scale) y = Add(s, bias)"):
    return f"""m = ReduceMean <axes = [{axes}]> (x) d = Sub(x, m) q = {square} v = ReduceMean <axes = [{axes}]> (q)
        e = Add(v, small) r = Sqrt(e) n = Div(d, r) {tail}"""


@pytest.mark.parametrize(
    "body",
    [
        layer_norm(),
        layer_norm("2, 1", "Mul(d, d)", "s = Mul(scale, n) y = Add(bias, s)"),
        layer_norm(tail="y = Mul(n, scale)"),
    ],
)
def test_layer_norm_is_fused(ops_run, body):
    assert ops_run(body, {"x": (2, 3, 8)}, scale=sample(8), bias=sample(8, seed=1)) == ["LayerNormalization"]


def test_a_fused_layer_norm_of_a_constant_row_is_its_bias():
    weights = {"two": np.float32(2), "small": np.float32(1e-12), "scale": sample(768), "bias": sample(768, seed=1)}
    model = parse_model(f"(float[1, 768] x) => (y) {{ {layer_norm()} }}", 13, **weights)
    (y,) = hfkernels.onnx.run_model(model, {"x": np.full((1, 768), 1000.1, np.float32)})
    np.testing.assert_array_equal(y[0], weights["bias"])


@pytest.mark.parametrize(
    ("body", "scale"),
    [(layer_norm("1"), (8,)), (layer_norm(), (2, 1, 1, 8))],
    ids=["a middle axis", "a scale that widens the result"],
)
def test_what_is_no_layer_norm_runs_node_by_node(ops_run, body, scale):
    ran = ops_run(body, {"x": (2, 3, 8)}, scale=sample(*scale), bias=sample(8))
    assert ran == ["ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"]


def test_an_inner_value_that_is_an_output_is_still_computed(ops_run):
    ran = ops_run(layer_norm(), {"x": (2, 3, 8)}, outputs="y, d", scale=sample(8), bias=sample(8))
    assert ran == ["ReduceMean", "Sub", "RMSNormalization", "Add"]


DIVISIONS = [
    "r = Sqrt(e) n = Div(d, r)",
    "r = Sqrt(e) i = Reciprocal(r) n = Mul(i, d)",
    "r = Sqrt(e) i = Div(one, r) n = Mul(d, i)",
    "h = Neg(half) i = Pow(e, h) n = Mul(d, i)",
]
STARTS = {"RMSNormalization": "d = Identity(x)", "LayerNormalization": "m = ReduceMean <axes = [-1]> (x) d = Sub(x, m)"}


def run_in_float16(body, x):
    """Our result, and that of ONNX Runtime on the same numbers in float32."""
    weights = {"scale": sample(8), **{name: np.float32(value) for name, value in NUMBERS.items() if name in body}}
    narrow = {name: value.astype(np.float16) for name, value in weights.items()}
    session = hfkernels.onnx.prepare(parse_model(f"(float16[2, 8, 8] x) => (y) {{ {body} }}", 13, **narrow))
    wide = parse_model(f"(float[2, 8, 8] x) => (y) {{ {body} }}", 13, **{n: np.float32(v) for n, v in narrow.items()})
    assert_close(session.run(x).y, onnx_runtime(wide, {"x": np.float32(x)})[0], "float16", 5e-3)
    return [call.op_id.removeprefix("ai.onnx.") for step in session.explain(x).steps for call in step.kernels]


OUTLIER = np.where(np.arange(128).reshape(2, 8, 8) == 13, np.float16(900), sample(2, 8, 8, dtype="float16"))


@pytest.mark.parametrize("op", STARTS)
@pytest.mark.parametrize(("division", "tail"), [*zip(DIVISIONS, ["Mul(scale, n)", "Neg(n)"] * 2, strict=True)])
def test_a_float16_norm_is_fused_however_it_divides(op, division, tail):
    body = f"{STARTS[op]} q = Pow(d, two) v = ReduceMean <axes = [-1]> (q) e = Add(small, v) {division} y = {tail}"
    assert run_in_float16(body, OUTLIER) == ([op] if "scale" in tail else [op, "Neg"])


@pytest.mark.parametrize(
    "body",
    [
        "q = Mul(x, x) v = ReduceMean <axes = [1]> (q) e = Add(v, small) r = Sqrt(e) y = Div(x, r)",
        "q = Pow(x, two) s = ReduceSum(q) v = Mul(s, small) e = Max(v, small) r = Sqrt(e) y = Div(x, r)",
        """m = ReduceMean <axes = [2]> (x) q = Mul(x, x) s = ReduceMean <axes = [2]> (q) p = Mul(m, m) v = Sub(s, p)
        e = Add(v, small) r = Sqrt(e) d = Sub(x, m) y = Div(d, r)""",
    ],
    ids=["a middle axis", "a sum", "a difference of means"],
)
def test_a_float16_norm_that_is_not_fused_squares_in_float32(body):
    assert "Sqrt" in run_in_float16(body, OUTLIER)


def test_a_norm_between_casts_is_fused_with_them():
    body = """d = Cast <to = 1> (x) q = Pow(d, two) v = ReduceMean <axes = [-1]> (q) e = Add(v, small) r = Sqrt(e)
        n = Div(d, r) h = Cast <to = 10> (n) y = Mul(scale, h)"""
    weights = {"two": np.float32(2), "small": np.float32(0.01), "scale": sample(8, dtype="float16")}
    model = parse_model(f"(float16[2, 8, 8] x) => (y) {{ {body} }}", 13, **weights)
    session = hfkernels.onnx.prepare(model)
    assert_close(session.run(OUTLIER).y, onnx_runtime(model, {"x": OUTLIER})[0], "float16")
    assert [step.op_id for step in session.explain(OUTLIER).steps] == ["ai.onnx.RMSNormalization"]


def test_the_tanh_form_of_gelu(ops_run):
    body = "h = Mul(x, half) c = Pow(x, n) a = Mul(c, k) b = Add(x, a) s = Mul(b, f) t = Tanh(s) g = Add(t, one)"
    numbers = {"n": np.float32(3), "k": np.float32(0.044715), "f": np.float32(np.sqrt(2 / np.pi))}
    assert ops_run(f"{body} y = Mul(h, g)", {"x": (3, 8)}, **numbers) == ["Gelu"]


def test_a_group_that_no_feed_reaches_is_not_fused():
    body = """size = Shape(x) n = Gather(size, first) steps = Range(first, n, step) column = Unsqueeze(steps, last)
        real = Cast <to = 1> (column) p = MatMul(real, w) angle = Add(p, b) wave = Sin(angle) y = Add(x, wave)"""
    model = parse_model(f"(float[n, 4] x) => (y) {{ {body} }}", first=0, step=1, last=[1], w=sample(1, 4), b=sample(4))
    assert_close(hfkernels.onnx.run_model(model, sample(3, 4)).y, onnx_runtime(model, {"x": sample(3, 4)})[0])


@pytest.mark.parametrize(
    ("scaled", "tail", "is_gelu"),
    [
        ("Div(x, root)", "t = Mul(x, p) y = Mul(t, half)", True),
        ("Mul(inverse_root, x)", "t = Mul(half, x) y = Mul(p, t)", True),
        ("Div(x, root)", "t = Mul(half, p) y = Mul(x, t)", True),
        ("Div(x, two)", "t = Mul(x, p) y = Mul(t, half)", False),
    ],
)
def test_gelu(ops_run, scaled, tail, is_gelu):
    ran = ops_run(f"s = {scaled} e = Erf(s) p = Add(e, one) {tail}", {"x": (3, 8)})
    assert ran == (["Gelu"] if is_gelu else ["Chain"])


@pytest.mark.parametrize(
    ("addition", "bias", "expected"),
    [
        ("Add(b, p)", (8,), ["Gemm"]),
        ("Add(p, b)", (2, 3, 8), ["Gemm"]),
        ("Add(p, b)", (1, 8), ["Gemm"]),
        ("Add(p, b)", (1, 1, 1, 8), ["MatMul", "Add"]),
        ("Add(p, b)", (3, 1), ["MatMul", "Add"]),
        ("Add(p, p)", (8,), ["MatMul"]),
    ],
)
def test_linear_layers(ops_run, addition, bias, expected):
    assert ops_run(f"p = MatMul(x, w) y = {addition}", {"x": (2, 3, 4)}, w=sample(4, 8), b=sample(*bias)) == expected


def attention(scores):
    return f"""Q = Transpose <perm = [0, 2, 1, 3]> (q) K = Transpose <perm = [0, 2, 3, 1]> (k)
        V = Transpose <perm = [0, 2, 1, 3]> (v) {scores} w = Softmax <axis = 3> (s)
        c = MatMul(w, V) y = Transpose <perm = [0, 2, 1, 3]> (c)"""


MASKED = "p = MatMul(Q, K) t = Div(p, two) s = Add(t, mask)"
HEADS = {"q": (2, 3, 2, 4), "k": (2, 5, 2, 4), "v": (2, 5, 2, 4), "mask": (3, 5)}


@pytest.mark.parametrize(
    ("scores", "opset"),
    [
        (MASKED, 11),
        ("p = MatMul(Q, K) s = Mul(p, half)", 18),
        ("a = Mul(Q, half) b = Mul(K, root) s = MatMul(a, b)", 14),
    ],
)
def test_attention_is_fused(ops_run, scores, opset):
    body = f"{attention(scores)} before = Shape(K) after = Shape(y)"
    assert ops_run(body, HEADS, opset, "y, before, after") == ["MultiHeadAttention"]


@pytest.mark.parametrize(
    ("scores", "shapes"),
    [
        (MASKED, {"k": (2, 5, 1, 4), "v": (2, 5, 1, 4)}),
        (MASKED, {"k": (1, 5, 2, 4), "v": (1, 5, 2, 4)}),
        ("p = MatMul(Q, K) s = Mul(p, zero)", {}),
        ("p = MatMul(Q, K) s = Mul(p, mask)", {}),
    ],
    ids=["one head of keys", "one batch of keys", "a scale of zero", "a scale that is fed"],
)
def test_attention_that_the_kernel_cannot_do_runs_node_by_node(ops_run, scores, shapes):
    ran = ops_run(attention(scores), HEADS | shapes)
    assert "Softmax" in ran and "MultiHeadAttention" not in ran


#: As torch exports scaled_dot_product_attention.
TORCH = """size = Shape(K) front = Slice(size, first, middle) length = Slice(size, middle, last)
    width = Slice(size, last, end) flat = Concat <axis = 0> (rest, length, width) r = Reshape(K, flat)
    t = Transpose <perm = [0, 2, 1]> (r) back = Concat <axis = 0> (front, width, length) u = Reshape(t, back)
    a = Mul(Q, half) b = Mul(u, half) p = MatMul(a, b) s = Add(p, mask) w = Softmax <axis = -1> (s)
    n = IsNaN(w) g = Where(n, zero, w) c = MatMul(g, V)"""
BOUNDS = {"first": [0], "middle": [2], "last": [3], "end": [4], "rest": [-1]}
INTO_HEADS = " ".join(f"{name.upper()} = Transpose <perm = [0, 2, 1, 3]> ({name})" for name in "qkv")


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_the_attention_of_torch_is_fused_even_if_a_query_sees_no_key(ops_run, hidden):
    mask = np.where(np.tri(3, 5, -1, bool), np.float32(0), np.float32(hidden))
    body = f"{INTO_HEADS} {TORCH} y = Transpose <perm = [0, 2, 1, 3]> (c)"
    assert ops_run(body, {name: HEADS[name] for name in "qkv"}, 18, mask=mask, **BOUNDS) == ["Attention"]


@pytest.mark.parametrize(("mask", "is_fused"), [((2, 1, 3, 5), True), ((3, 1), False)])
def test_attention_on_heads_from_elsewhere(ops_run, mask, is_fused):
    shapes = {"Q": (2, 2, 3, 4), "K": (2, 2, 5, 4), "V": (2, 2, 5, 6), "mask": mask}
    assert (ops_run(TORCH, shapes, 18, outputs="c", **BOUNDS) == ["Attention"]) == is_fused


#: The dtype of the numbers, and the nodes from `x` to `h`, which are both float16.
CAST_NORMS = {
    "torch's LayerNorm before opset 17": (
        "float64",
        """m = ReduceMean <axes = [-1]> (x) c = Sub(x, m) d = Cast <to = 11> (c) q = Pow(d, two)
        v = ReduceMean <axes = [-1]> (q) e = Add(v, small) r = Sqrt(e) n = Div(d, r) h = Cast <to = 10> (n)""",
    ),
    "LayerNorm by torch's var": (
        "float16",
        """m = ReduceMean <axes = [-1]> (x) c = Sub(x, m) w = Cast <to = 1> (x) a = ReduceMean <axes = [2]> (w)
        d = Sub(w, a) q = Mul(d, d) v = ReduceMean <axes = [-1]> (q) u = Cast <to = 10> (v) e = Add(u, small)
        r = Sqrt(e) h = Div(c, r)""",
    ),
    "T5's RMSNorm": (
        "float32",
        """d = Cast <to = 1> (x) q = Pow(d, two) v = ReduceMean <axes = [-1]> (q) e = Add(v, small) r = Sqrt(e)
        i = Div(one, r) w = Cast <to = 1> (x) n = Mul(w, i) h = Cast <to = 10> (n)""",
    ),
}


@pytest.mark.parametrize("name", CAST_NORMS)
def test_a_float16_norm_is_fused_wherever_it_casts(name):
    dtype, body = CAST_NORMS[name]
    weights = {key: np.array(value, dtype) for key, value in NUMBERS.items() if key in body}
    scale, x = sample(8, dtype="float16"), np.float64(OUTLIER)
    model = parse_model(f"(float16[2, 8, 8] x) => (y) {{ {body} y = Mul(h, scale) }}", 13, scale=scale, **weights)
    session, is_centred = hfkernels.onnx.prepare(model), "LayerNorm" in name
    x -= is_centred * x.mean(-1, keepdims=True)
    assert_close(session.run(OUTLIER).y, x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.01) * scale, "float16")
    (step,) = session.explain(OUTLIER).steps
    assert step.op_id == ("ai.onnx.LayerNormalization" if is_centred else "ai.onnx.RMSNormalization")


def test_a_norm_whose_result_stays_float32_keeps_that_precision():
    body = f"w = Cast <to = 1> (x) {layer_norm().replace('(x', '(w')}"
    weights = {"two": np.float32(2), "small": np.float32(0.01), "scale": sample(8), "bias": sample(8, seed=1)}
    model = parse_model(f"(float16[2, 8, 8] x) => (y) {{ {body} }}", 13, **weights)
    assert_close(hfkernels.onnx.run_model(model, OUTLIER).y, onnx_runtime(model, {"x": OUTLIER})[0])


def test_squares_that_are_cast_for_their_sum_stay_float32_up_to_the_root():
    body = """q = Pow(x, two) w = Cast <to = 1> (q) s = ReduceSum(w) v = Cast <to = 10> (s) e = Add(v, small)
        r = Sqrt(e) y = Div(x, r)"""
    model = parse_model(f"(float16[2, 8, 8] x) => (y) {{ {body} }}", 13, two=np.float16(2), small=np.float16(0.01))
    assert_close(hfkernels.onnx.run_model(model, OUTLIER).y, OUTLIER / np.linalg.norm(np.float64(OUTLIER)), "float16")


@pytest.mark.parametrize(("start", "end"), [("float", 10), ("float16", 1)])
def test_float64_is_narrowed_only_between_float16_values(start, end):
    model = parse_model(f"({start}[2] x) => (y) {{ d = Cast <to = 11> (x) r = Sqrt(d) y = Cast <to = {end}> (r) }}")
    with pytest.raises(hfkernels.InputError, match="float64"):
        hfkernels.onnx.prepare(model)


def test_attention_is_fused_though_the_shapes_of_its_inner_values_are_read(ops_run):
    reads = " ".join(f"of_{name} = Shape({name})" for name in "upsgc")
    body = f"{INTO_HEADS} {TORCH} {reads} same = Reshape(c, of_c) y = Transpose <perm = [0, 2, 1, 3]> (same)"
    assert ops_run(body, HEADS, 18, "y, of_u, of_p, of_s, of_g", **BOUNDS) == ["Attention"]


ON_HEADS = {"q": (2, 2, 3, 4), "k": (2, 2, 5, 4), "v": (2, 2, 5, 6), "mask": (3, 5)}
SWAP = "t = Transpose <perm = [0, 1, 3, 2]> (k)"
HIDE = f"{SWAP} p = MatMul(q, t) h = Greater(mask, half)"
FUSED_PRODUCT = "s = com.microsoft.FusedMatMul <alpha = 0.3, transA = 0, transBatchA = 0, transBatchB = 0, transB ="


@pytest.mark.parametrize(
    ("scores", "shapes", "expected"),
    [
        (
            "t = Transpose <perm = [0, 2, 1]> (k) s = MatMul(q, t)",
            {"q": (2, 3, 4), "k": (2, 5, 4), "v": (2, 5, 6)},
            "Attention",
        ),
        ("t = Transpose <perm = [0, 2, 3, 1]> (k) s = MatMul(q, t)", {"k": (2, 5, 2, 4)}, "Transpose Attention"),
        ("s = MatMul(q, k)", {"k": (2, 2, 4, 5)}, "Transpose Attention"),
        (f"{SWAP} {FUSED_PRODUCT} 0> (q, t)", {}, "Attention"),
        (f"{FUSED_PRODUCT} 1> (q, k)", {}, "Attention"),
        (f"{SWAP} p = MatMul(q, t) b = Add(p, mask) s = Add(mask, b)", {}, "Add Attention"),
        (f"{HIDE} s = Where(h, lowest, p)", {}, "Greater Where Attention"),
        (f"{HIDE} f = Where(h, p, lowest) s = Add(f, mask)", {}, "Greater Where Add Attention"),
        (f"{HIDE} s = Where(h, zero, p)", {}, "Greater Transpose MatMul Where Softmax MatMul"),
    ],
)
def test_other_spellings_of_attention(ops_run, scores, shapes, expected):
    body, lowest = f"{scores} w = Softmax(s) y = MatMul(w, v)", np.finfo(np.float32).min
    assert ops_run(body, ON_HEADS | shapes, lowest=lowest) == expected.split()


@pytest.mark.parametrize(
    ("body", "outputs", "reason"),
    [
        ("w = Softmax(p) y = MatMul(w, v)", "y, w", "'w' is read outside the group"),
        ("s = Tanh(p) w = Softmax(s) y = MatMul(w, v)", "y", "attention kernel: no known spelling matches"),
        ("w = Softmax <axis = 2> (p) y = MatMul(w, v)", "y", "the softmax is not over the keys"),
        ("a = Abs(p) m = ReduceMean(a) r = Sqrt(m) y = Div(p, r)", "y", "normalisation kernel: no known spelling"),
    ],
)
def test_a_missed_fusion_has_its_reason(body, outputs, reason):
    inputs = "float[2, 2, 3, 4] q, float[2, 2, 5, 4] k, float[2, 2, 5, 6] v"
    session = hfkernels.onnx.prepare(parse_model(f"({inputs}) => ({outputs}) {{ {SWAP} p = MatMul(q, t) {body} }}"))
    assert reason in repr(session.explain({name: sample(*ON_HEADS[name]) for name in "qkv"}))
