"""For one token, a norm joins its products, and attention its appends and rotations. Results equal ONNX Runtime's."""

import numpy as np
import pytest
from support.numeric import assert_close, onnx_runtime, parse_model, sample

import hfkernels.onnx

CONSTANTS = {"half": np.float32(0.5), "two": np.float32(2), "small": np.float32(0.01), "last": [-1], "end": [99]}
CONSTANTS |= {f"n{n}": [n] for n in range(9)} | {"copies": [1, 1, 2, 1, 1], "heads": [0, 4, -1, 8]}
CONSTANTS |= {"scale": sample(8), "gate": sample(8, 12), "up": sample(8, 12, seed=1), "odd": sample(8, 6)}
CONSTANTS |= {"third": sample(8, 20), "row": [0, 0, 0, -1]}


def kernels(body, shapes, outputs):
    """Checks a graph against ONNX Runtime, and names the kernels that each run calls."""
    feeds = {name: sample(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    declared = ", ".join(f"float[{', '.join('?' * len(shape))}] {name}" for name, shape in shapes.items())
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    model = parse_model(f"({declared}) => ({outputs}) {{ {body} }}", 23, **used)
    session = hfkernels.onnx.prepare(model)
    for actual, expected in zip(session.run(feeds), onnx_runtime(model, feeds), strict=True):
        assert_close(actual, expected, expected.dtype)
    return " ".join(call.op_id.rpartition(".")[2] for step in session.explain(feeds).steps for call in step.kernels)


SPELLED = "p = Pow(x, two) v = ReduceMean(p, last) e = Add(v, small) r = Sqrt(e) d = Div(x, r) n = Mul(d, scale)"
SUMMED = "t = Add(x, z) n = RMSNormalization(t, scale)"
ONE = "y = MatMul(n, gate)"
GATED = "g = MatMul(n, gate) u = MatMul(n, up) s = Sigmoid(g) a = Mul(g, s) y = Mul(a, u)"
THREE = "y = MatMul(n, gate) y2 = MatMul(n, up) y3 = MatMul(n, third) y4 = Shape(n)"


@pytest.mark.parametrize(
    ("body", "rows", "outputs", "expected"),
    [
        (f"{SPELLED} {THREE}", 1, "y, y2, y3, y4", "TripleMatMul"),
        (f"{SUMMED} {GATED}", 3, "y, t", "GatedMatMul"),
        (f"{SUMMED} {ONE}", 1, "y", "SingleMatMul"),
        (f"n = RMSNormalization <epsilon = 0.5> (x, scale) {ONE}", 1, "y", "SingleMatMul"),
        (f"{SPELLED} {GATED}", 9, "y", "RMSNormalization MatMul MatMul SwiGLU"),
        (f"{SPELLED} {ONE}", 1, "y, n", "RMSNormalization MatMul"),
        (f"{SPELLED} y = MatMul(n, odd)", 1, "y", "RMSNormalization MatMul"),
        (f"n = RMSNormalization <axis = 0> (x, scale) {ONE}", 3, "y", "RMSNormalization MatMul"),
        (f"{SUMMED} {THREE}", 1, "y, y2, y3", "SkipSimplifiedLayerNormalization TripleMatMul"),
    ],
    ids=[
        "three",
        "gated",
        "sum unread",
        "one node",
        "many rows",
        "norm read",
        "odd width",
        "two axes",
        "three of a sum",
    ],
)
def test_a_norm_joins_the_products_that_alone_read_it(body, rows, outputs, expected):
    assert kernels(body, dict.fromkeys("xz", (rows, 8)), outputs) == expected


HALVES = "@a = Slice(@, n0, n4, last) @b = Slice(@, n4, end, last) @n = Neg(@b) @t = Concat <axis = -1> (@n, @a)"
NEIGHBOURS = """@a = Slice(@, n0, end, last, n2) @b = Slice(@, n1, end, last, n2) @n = Neg(@b) @c = Unsqueeze(@n, last)
    @d = Unsqueeze(@a, last) @e = Concat <axis = -1> (@c, @d) @f = Shape(@) @t = Reshape(@e, @f)"""
TURNED = "@kept = Mul(@, cos) @moved = Mul(@t, sin) @r = Add(@kept, @moved)"
DOUBLED = {
    HALVES: "wide_angles = Concat <axis = -1> (angles, angles)",
    NEIGHBOURS: "column = Unsqueeze(angles, last) pairs = Expand(column, n2) wide_angles = Reshape(pairs, row)",
}
ATTEND = """keys = Concat <axis = 2> (past_k, kr) values = Concat <axis = -2> (past_v, v)
    ku = Unsqueeze(keys, n2) kx = Expand(ku, copies) kh = Reshape(kx, heads)
    vu = Unsqueeze(values, n2) ve = Expand(vu, copies) vh = Reshape(ve, heads) length = Shape(keys)
    t = Transpose <perm = [0, 1, 3, 2]> (kh) p = MatMul(qr, t) s = Mul(p, half) m = Add(s, mask) w = Softmax(m)
    y = MatMul(w, vh)"""
TWO = 2, 2, 2, 8
APART = "RotaryEmbedding RotaryEmbedding TensorScatter TensorScatter Attention"


@pytest.mark.parametrize(
    ("pairing", "changes", "more_outputs", "expected"),
    [
        (HALVES, {}, "", "GroupQueryAttention"),
        (HALVES, {"angles": (1, 1, 1, 4), "mask": (6,)}, "", "GroupQueryAttention"),
        (NEIGHBOURS, {}, "", "Slice Slice GroupQueryAttention"),
        (HALVES, {}, ", qr", "RotaryEmbedding RotaryEmbedding GroupQueryAttention"),
        (HALVES, {"q": (2, 4, 2, 8), "k": TWO, "v": TWO, "angles": (2, 1, 2, 4), "mask": (2, 7)}, "", APART),
        (HALVES, {"past_k": (2, 2, 0, 8), "past_v": (2, 2, 0, 8), "mask": (1, 1)}, "", APART),
    ],
    ids=["halves", "shared angles and mask", "neighbours", "query read", "two tokens", "first token"],
)
def test_attention_takes_in_its_appends_and_rotations(pairing, changes, more_outputs, expected):
    turns = " ".join(f"{pairing} {TURNED}".replace("@", name) for name in "qk")
    body = f"{DOUBLED[pairing]} cos = Cos(wide_angles) sin = Sin(wide_angles) {turns} {ATTEND}"
    shapes = {"q": (2, 4, 1, 8), "k": (2, 2, 1, 8), "v": (2, 2, 1, 8), "past_k": (2, 2, 5, 8), "past_v": (2, 2, 5, 8)}
    shapes |= {"angles": (2, 1, 1, 4), "mask": (2, 1, 1, 6)} | changes
    assert kernels(body, shapes, f"y, keys, values, length{more_outputs}").endswith(f"Sin {expected}")
