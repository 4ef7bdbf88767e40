"""What a decoder's layer spells out is fused and gives what ONNX Runtime gives. Near misses keep their own meaning."""

import numpy as np
import pytest
from support.numeric import assert_close, onnx_runtime, parse_model, sample

import hfkernels.onnx

CONSTANTS = {"half": np.float32(0.5), "two": np.float32(2), "small": np.float32(0.01), "one": np.float32(1)}
#: Lists of one integer, as Slice and Unsqueeze take them.
CONSTANTS |= {f"n{n}": [n] for n in range(9)} | {"last": [-1], "end": [99]}


def session_and_feeds(body, shapes, outputs="y", **weights):
    feeds = {name: sample(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    declared = ", ".join(f"float[{', '.join('?' * len(shape))}] {name}" for name, shape in shapes.items())
    used = {name: value for name, value in (CONSTANTS | weights).items() if name in body}
    model = parse_model(f"({declared}) => ({outputs}) {{ {body} }}", 24, **used)
    session = hfkernels.onnx.prepare(model)
    for actual, expected in zip(session.run(feeds), onnx_runtime(model, feeds), strict=True):
        assert_close(actual, expected, expected.dtype)
    return session, feeds


def kernels(*graph, **weights):
    """Checks a graph against ONNX Runtime, and names the kernels that each run calls."""
    session, feeds = session_and_feeds(*graph, **weights)
    return " ".join(call.op_id.rpartition(".")[2] for step in session.explain(feeds).steps for call in step.kernels)


def attention(repeat, scores="s = Mul(p, half)"):
    """`repeat` leads from `@` to `@r`, and is applied to both keys and values."""
    return f"""{repeat.replace("@", "k")} {repeat.replace("@", "v")} t = Transpose <perm = [0, 1, 3, 2]> (kr)
        p = MatMul(q, t) {scores} w = Softmax(s) y = MatMul(w, vr)"""


GROUPED = {"q": (2, 4, 3, 4), "k": (2, 2, 5, 4), "v": (2, 2, 5, 4)}
REPEATS = {"copies": [1, 1, 2, 1, 1], "heads": [2, 4, 5, 4]}
EXPANDED = "@u = Unsqueeze(@, n2) @e = Expand(@u, copies) @r = Reshape(@e, heads)"


@pytest.mark.parametrize(
    ("repeat", "changes", "expected"),
    [
        (EXPANDED, {}, "Attention"),
        (EXPANDED.replace("Expand", "Tile"), {}, "Attention"),
        ("@e = Tile(@, copies) @r = Reshape(@e, heads)", {"copies": [1, 1, 2, 1]}, "Attention"),
        ("@r = Tile(@, copies)", {"copies": [1, 2, 1, 1]}, "Tile Tile Attention"),
        (EXPANDED.replace("n2", "n1"), {"copies": [1, 2, 1, 1, 1]}, "Expand Expand Attention"),
        (EXPANDED.replace("n2", "n3"), {"copies": [1, 1, 1, 2, 1]}, "Expand Expand Attention"),
    ],
    ids=["expanded", "tiled", "tiled along the keys", "all heads, then again", "the same by Expand", "each key twice"],
)
def test_only_copies_that_follow_their_head_are_grouped_heads(repeat, changes, expected):
    assert kernels(attention(repeat), GROUPED, **REPEATS | changes) == expected


def test_one_head_of_keys_serves_all_queries():
    assert kernels(attention("@r = Identity(@)"), GROUPED | {"k": (2, 1, 5, 4), "v": (2, 1, 5, 4)}) == "Attention"


def test_repeated_heads_may_have_their_shape_read_but_not_their_contents():
    body = f"{attention(EXPANDED)} of_k = Shape(ke) of_v = Shape(vr)"
    assert kernels(body, GROUPED, "y, of_k, of_v", **REPEATS) == "Attention"
    assert kernels(body, GROUPED, "y, kr, vr", **REPEATS) == "Expand Expand Attention"


@pytest.mark.parametrize(
    ("scores", "is_fused"),
    [
        ("a = Mul(p, half) b = Div(a, two) c = Tanh(b) s = Mul(c, two)", True),
        ("b = Mul(p, half) c = Tanh(b) s = Mul(half, c)", True),
        ("c = Tanh(p) minus = Neg(two) s = Mul(c, minus)", False),
        ("b = Add(p, half) c = Tanh(b) s = Mul(c, two)", False),
    ],
)
def test_capped_scores(scores, is_fused):
    assert (kernels(attention(EXPANDED, scores), GROUPED, **REPEATS) == "Attention") == is_fused


JOINED = """kr = Reshape(k, flat) vr = Reshape(v, flat) t = Transpose <perm = [0, 2, 1]> (kr) p = MatMul(q, t) {}
    w = Softmax(s) y = MatMul(w, vr)"""
PARTED = "a = Reshape(p, parted) b = Add(a, mask) s = Reshape(b, rejoined)"


@pytest.mark.parametrize(
    ("masking", "mask", "parted", "is_fused"),
    [
        (PARTED, (2, 1, 3, 5), [2, 2, 3, 5], True),
        ("s = Add(p, mask)", (4, 3, 5), [0], True),
        (PARTED, (2, 1, 5, 3), [2, 2, 5, 3], False),
    ],
)
def test_attention_with_batch_and_heads_in_one_axis(masking, mask, parted, is_fused):
    shapes, settings = GROUPED | {"q": (4, 3, 4), "mask": mask}, {"flat": [4, -1, 4], "rejoined": [4, 3, 5]}
    assert (kernels(JOINED.format(masking), shapes, parted=parted, **settings) == "Attention") == is_fused


@pytest.mark.parametrize(
    ("body", "q"), [(attention(EXPANDED), (2, 4, 3, 4)), (JOINED.format("s = Identity(p)"), (4, 3, 4))]
)
def test_attention_reads_a_cache_where_it_lies(body, q):
    body = f"k = Concat <axis = 2> (old_k, new) v = Concat <axis = 2> (old_v, new) {body}"
    shapes = {"q": q, "old_k": (2, 2, 4, 4), "old_v": (2, 2, 4, 4), "new": (2, 2, 1, 4)}
    session, feeds = session_and_feeds(body, shapes, "y, k, v", flat=[4, -1, 4], **REPEATS)
    calls = [call for step in session.explain(feeds).steps for call in step.kernels]
    assert [call.op_id.removeprefix("ai.onnx.") for call in calls] == ["TensorScatter", "TensorScatter", "Attention"]
    # That variant is told how many of the cache's rows are in use.
    assert calls[-1].variant == "padded"


TABLES = "cos = Cos(angles) sin = Sin(angles)"
DOUBLED = f"angles = Concat <axis = -1> (f, f) {TABLES}"
PAIRED = f"column = Unsqueeze(f, last) twice = Expand(column, n2) angles = Reshape(twice, pairs) {TABLES}"
HALVES = "a = Slice(x, n0, n4, last) b = Slice(x, n4, end, last) m = Neg(b) t = Concat <axis = -1> (m, a)"
CHUNKS = "a, b = Split <axis = 3, num_outputs = 2> (x) m = Neg(b) t = Concat <axis = 3> (m, a)"
NEIGHBOURS = """a = Slice(x, n0, end, last, n2) b = Slice(x, n1, end, last, n2) m = Neg(b) mc = Unsqueeze(m, last)
    ac = Unsqueeze(a, last) both = Concat <axis = -1> (mc, ac) t = Reshape(both, pairs)"""
TURN = "c = Mul(x, cos) s = Mul(t, sin) y = Add(c, s)"
HEADS = {"x": (2, 3, 5, 8), "f": (2, 1, 5, 4)}
PAIRS = [0, 0, 0, -1]


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        (f"{DOUBLED} {HALVES} {TURN}", {}),
        (f"{DOUBLED} {CHUNKS} c = Mul(cos, x) s = Mul(sin, t) y = Add(s, c)", {"f": (5, 4)}),
        (f"{DOUBLED} {HALVES} {TURN}", {"f": (2, 3, 1, 4)}),
        (f"{DOUBLED} {HALVES} {TURN}", {"x": (3, 5, 8), "f": (5, 4)}),
    ],
    ids=["heads first", "by Split", "tokens first", "three axes"],
)
def test_rotary_embedding_needs_no_work_on_its_tables(body, shapes):
    assert kernels(body, HEADS | shapes) == "Concat Cos Sin RotaryEmbedding"


def test_rotary_embedding_may_have_the_shapes_of_its_parts_read():
    body = f"{DOUBLED} {HALVES} {TURN} of_m = Shape(m) of_s = Shape(s)"
    assert kernels(body, HEADS, "y, of_m, of_s") == "Concat Cos Sin RotaryEmbedding"


def test_rotary_embedding_of_neighbours():
    ran = kernels(f"{PAIRED} {NEIGHBOURS} {TURN}", HEADS, pairs=PAIRS)
    assert ran == "Expand Cos Sin Slice Slice RotaryEmbedding"


@pytest.mark.parametrize(("rest", "is_fused"), [("n8, end", True), ("n0, n4", False)])
def test_rotary_embedding_of_the_start_of_a_head(rest, is_fused):
    body = f"""x = Slice(whole, n0, n8, last) rest = Slice(whole, {rest}, last) {DOUBLED} {HALVES} {TURN}
        z = Concat <axis = -1> (y, rest)"""
    ran = kernels(body, {"whole": (2, 3, 5, 12), "f": HEADS["f"]}, "z")
    assert (ran == "Concat Cos Sin RotaryEmbedding") == is_fused


@pytest.mark.parametrize("is_repeated", [True, False])
def test_stored_tables_are_compared(is_repeated):
    table = np.tile(sample(7, 4), 2)
    table[6, 7] += not is_repeated
    body = f"""size = Shape <start = 2, end = 3> (x) rows = Slice(table, n0, end, n0) first = Sub(n7, size)
        cos = Slice(rows, first, end, n0) sin = Neg(cos) {HALVES} {TURN}"""
    assert ("RotaryEmbedding" in kernels(body, {"x": HEADS["x"]}, table=table)) == is_repeated


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        (f"angles = Identity(f) {TABLES} {HALVES} {TURN}", {"f": (2, 1, 5, 8)}),
        (f"g = Neg(f) {DOUBLED.replace('f, f', 'f, g')} {HALVES} {TURN}", {}),
        (f"{DOUBLED.replace('-1', '0')} {HALVES} {TURN}", {"f": (1, 1, 5, 8)}),
        (f"d = Concat <axis = 3> (f, f) angles = Slice(d, n0, n8, n3) {TABLES} {HALVES} {TURN}", {"f": (2, 1, 5, 5)}),
        (f"{PAIRED} {HALVES} {TURN}", {}),
        (f"{DOUBLED} {NEIGHBOURS} {TURN}", {}),
        (f"{DOUBLED} {HALVES.replace('n4', 'n3')} {TURN}", {}),
        (f"{DOUBLED} {HALVES.replace('last', 'n2').replace('-1', '2')} {TURN}", {}),
        (f"{DOUBLED} {HALVES} {TURN}", {"f": (2, 3, 5, 4)}),
    ],
    ids=[
        *("fed tables", "unequal halves", "doubled along the batch", "cut after doubling", "tables of neighbours"),
        *("tables of halves", "parts of 3 and 5", "along the tokens", "angles for each head"),
    ],
)
def test_what_is_no_rotary_embedding(body, shapes):
    assert "RotaryEmbedding" not in kernels(body, HEADS | shapes, pairs=PAIRS)


SILU = "s = Sigmoid(x) a = Mul(x, s)"


@pytest.mark.parametrize(
    ("body", "u", "expected"),
    [
        ("s = Sigmoid(x) y = Mul(s, x)", (3, 8), "Swish"),
        ("h = Mul(x, two) s = Sigmoid(h) y = Mul(x, s)", (3, 8), "Swish"),
        (f"{SILU} y = Mul(u, a)", (3, 8), "SwiGLU"),
        ("a = Swish <alpha = 0.5> (x) y = Mul(a, u)", (3, 8), "SwiGLU"),
        (f"{SILU} y = Mul(a, u)", (8,), "Swish Mul"),
        (f"{SILU} y = Mul(a, a)", (8,), "Chain"),
        ("s = Sigmoid(x) y = Mul(u, s)", (3, 8), "Chain"),
    ],
)
def test_swish(body, u, expected):
    assert kernels(body, {"x": (3, 8), "u": u}) == expected


@pytest.mark.parametrize(
    ("other", "rows", "columns", "expected"),
    [
        ("r", 1, 12, "GatedMatMul"),
        ("r", 5, 12, "MatMul MatMul SwiGLU"),
        ("r", 1, 5, "MatMul MatMul SwiGLU"),
        ("z", 1, 12, "MatMul MatMul SwiGLU"),
    ],
)
def test_gated_products(other, rows, columns, expected):
    body = f"x = MatMul(r, gate) u = MatMul({other}, up) {SILU} y = Mul(a, u)"
    shapes = dict.fromkeys("rz", (2, rows, 8))
    assert kernels(body, shapes, gate=sample(8, columns), up=sample(8, columns, seed=1)) == expected


@pytest.mark.parametrize(("rows", "columns", "is_fused"), [(1, 4, True), (5, 4, False), (1, 6, False)])
def test_three_products_with_readers_between_them(rows, columns, is_fused):
    body = "q = MatMul(x, a) n = Neg(q) k = MatMul(x, b) v = MatMul(x, c)"
    ran = kernels(body, {"x": (2, rows, 8)}, "n, k, v", a=sample(8, 12), b=sample(8, 8), c=sample(8, columns))
    assert ran == ("TripleMatMul Neg" if is_fused else "MatMul MatMul MatMul Neg")


def test_products_stay_apart_if_one_needs_the_result_of_another():
    body = """q = MatMul(x, a) width = Shape <start = 1> (q) b = Slice(a, n0, width, n1) k = MatMul(x, b)
        v = MatMul(x, c)"""
    assert kernels(body, {"x": (2, 8)}, "k, v, q", a=sample(8, 12), c=sample(8, 4)) == "MatMul MatMul MatMul"


RMS = "q = Pow(t, two) v = ReduceMean(q, last) e = Add(v, small) r = Sqrt(e) n = Div(t, r) y = Mul(n, scale)"
LAYER = "y = LayerNormalization <epsilon = 0.1> (t, scale, bias)"
NORM_WEIGHTS = {"scale": sample(8), "bias": sample(8, seed=1)}


@pytest.mark.parametrize(
    ("norm", "skip", "outputs", "expected"),
    [
        (RMS, (2, 3, 8), "y", "SkipSimplifiedLayerNormalization"),
        (f"z = Neg(t) {RMS}", (2, 3, 8), "y, z", "SkipSimplifiedLayerNormalization Neg"),
        ("y = RMSNormalization(t, scale)", (3, 8), "y, t", "SkipSimplifiedLayerNormalization"),
        (LAYER, (2, 3, 8), "y, t", "SkipLayerNormalization"),
        (RMS, (2, 1, 8), "y, t", "Add RMSNormalization"),
        ("y = RMSNormalization <axis = 1> (t, scale)", (2, 3, 8), "y", "Add RMSNormalization"),
        (LAYER.replace("y =", "y, mean ="), (2, 3, 8), "y, mean", "Add LayerNormalization"),
    ],
)
def test_a_residual_goes_into_its_norm(norm, skip, outputs, expected):
    assert kernels(f"t = Add(skip, x) {norm}", {"x": (2, 3, 8), "skip": skip}, outputs, **NORM_WEIGHTS) == expected


def test_a_residual_after_a_product_stays_in_that():
    ran = kernels(f"p = MatMul(x, w) t = Add(p, x) {LAYER}", {"x": (3, 8)}, w=sample(8, 8), **NORM_WEIGHTS)
    assert ran == "Gemm LayerNormalization"


@pytest.mark.parametrize(("second", "count"), [("0.0", 1), ("-0.0", 2), ("1.0", 2)])
def test_a_repeated_mask_is_computed_once(second, count):
    body = f"""seen = Greater(x, half) a = Constant <value = float {{0.0}}> () first = Where(seen, a, two)
        again = Greater(x, half) b = Constant <value = float {{{second}}}> () second = Where(again, b, two)
        y = Concat <axis = 0> (first, second)"""
    assert kernels(body, {"x": (3, 8)}) == ("Chain Concat" if count == 1 else "Greater Where Where Concat")


def test_random_nodes_are_not_merged():
    body = "a = RandomUniform <shape = [64]> () b = RandomUniform <shape = [64]> () y = Sub(a, b)"
    assert hfkernels.onnx.run_model(parse_model(f"(float[1] x) => (y) {{ {body} }}"), sample(1)).y.any()


def test_nodes_that_change_nothing_call_no_kernel():
    body = "a = Concat <axis = 1> (x) b = Mul(a, one) c = Neg(b) y = Cast <to = 1> (c) z = Mul(x, ones)"
    assert kernels(body, {"x": (3, 8)}, "y, z", ones=np.ones((1, 1, 1), np.float32)) == "Neg Mul"
