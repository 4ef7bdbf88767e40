"""Branches, loops, sequences, and shapes that depend on data, against ONNX Runtime."""

import numpy as np
import pytest
from support.numeric import assert_close, assert_same, onnx_runtime, parse_model, sample

import hfkernels
from hfkernels import InputError
from hfkernels.onnx import prepare


def check(text, *runs, opset=20, **weights):
    """One session takes each set of feeds twice, so that what it replays is checked too."""
    model = parse_model(text, opset, **weights)
    session = prepare(model)
    for listed in runs * 2:
        feeds = {value.name: np.asarray(each) for value, each in zip(model.graph.input, listed, strict=True)}
        for actual, expected in zip(session.run(feeds), onnx_runtime(model, feeds), strict=True):
            assert_close(actual, expected, expected.dtype)
    return session


BRANCHES = "then_branch = t () => (float[n] u) { u = Neg(x) }, else_branch = e () => (float[n] u) { u = Add(x, x) }"


def test_a_branch_follows_the_data():
    body = f"top = ReduceMax <keepdims = 0> (x) c = Greater(top, zero) y = If(c) <{BRANCHES}>"
    check(f"(float[n] x) => (y) {{ {body} }}", *([np.float32([-1, each])] for each in (2, -2, 3)), zero=np.float32(0))


def test_a_branch_on_a_shape_is_part_of_the_tape(calls):
    body = f"n = Size(x) c = Greater(n, two) r = If(c) <{BRANCHES}> y = Relu(r)"
    session = check(f"(float[n] x) => (y) {{ {body} }}", [sample(2)], [sample(3)], two=2)
    replays, downloads = calls("play"), calls("download")
    session.run(hfkernels.tensor(sample(3)))
    assert (len(replays), len(downloads)) == (1, 0)


def test_a_branch_may_fold_a_weight_of_the_graph_around_it():
    branches = "then_branch = t () => (float[2] u) { u = Sin(w) }, else_branch = e () => (float[2] u) { u = Add(x, x) }"
    check(f"(float[2] x) => (y) {{ y = If(yes) <{branches}> }}", [sample(2)], yes=True, w=sample(2))


def test_a_fault_in_a_branch_counts_only_if_it_is_taken():
    bad = "then_branch = t () => (float[n] u) { u = Reshape(w, three) }"
    text = f"(bool c, float[n] x) => (y) {{ y = If(c) <{bad}, else_branch = e () => (float[n] v) {{ v = Neg(x) }}> }}"
    session = prepare(parse_model(text, w=sample(2), three=[3]))
    assert session.run([False, [1.0]]).y.tolist() == [-1]
    with pytest.raises(InputError, match=r"If node 'y': Reshape node 'u': cannot reshape \[2\] to \[3\]"):
        session.run([True, [1.0]])


DOUBLING = """(int64 most, float[2] x) => (y, all) {
    y, all = Loop(most, yes, x) <body = b (int64 i, bool c, float[2] v) => (bool goes, float[2] next, float[2] each) {
        next = Add(v, v) step = Cast <to = 1> (i) each = Mul(x, step)
        top = ReduceMax <keepdims = 0> (next) goes = Less(top, bound)
    }>
}"""


def test_a_loop_ends_by_its_count_or_its_condition():
    runs = [[most, np.float32([1, -3])] for most in (3, 50, 0, 1)]
    check(DOUBLING, *runs, yes=True, bound=np.float32(5000))


def test_the_rounds_of_a_loop_play_one_tape(calls):
    session, tapes = prepare(parse_model(DOUBLING, yes=True, bound=np.float32(1e9))), calls("new_tape")
    assert session.run([8, [1, 2]]).y.tolist() == [256, 512]
    assert len(tapes) == 2  # The body, and the joining of its rounds.


def test_a_state_may_grow_and_bodies_may_nest():
    text = """(int64 n, float[k] x) => (y) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[?] v) => (bool goes, float[?] next) {
            goes = Identity(c) odd = Mod(i, two) flag = Cast <to = 9> (odd)
            next = If(flag) <then_branch = t () => (float[?] u) { u = Concat <axis = 0> (v, x) },
                             else_branch = e () => (float[?] u) { u = Neg(v) }>
        }>
    }"""
    check(text, [5, sample(2)], [2, sample(3)], two=2)


def test_a_scan_along_any_axis_in_either_direction():
    text = """(float[2] s, float[2, n] a, float[n, 2] b) => (y, p, q) {
        y, p, q = Scan(s, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
            scan_output_axes = [1, 0], scan_output_directions = [1, 0],
            body = g (float[2] t, float[2] u, float[2] v) => (float[2] next, float[2] sum, float[2] same) {
                m = Mul(u, v) next = Add(t, m) sum = Identity(next) same = Identity(v)
            }>
    }"""
    session = check(text, [sample(2), sample(2, 11), sample(11, 2)])
    with pytest.raises(InputError, match=r"must have one length, and have \[3, 4\]"):
        session.run([sample(2), sample(2, 3), sample(4, 2)])


def test_a_size_that_depends_on_data():
    text = """(float[n] x) => (y, count) {
        kept = Greater(x, zero) at = NonZero(kept) column = Transpose(at) v = GatherND(x, column)
        count = Size(v) real = Cast <to = 1> (count) y = Mul(v, real)
    }"""
    check(text, *([np.float32(x)] for x in ([1, -1, 2], [-1, 3, 4], [5, 6, 7], [0, 0, 0])), zero=np.float32(0))


def test_a_shape_that_kernels_compute_is_read_back():
    text = """(float[2, 2] x) => (y) {
        total = ReduceSum <keepdims = 0> (x) n = Cast <to = 7> (total) y = Range(zero, n, one)
    }"""
    check(text, *([np.full((2, 2), each, np.float32)] for each in (1, 2, 0)), zero=0, one=1)


def test_sequences():
    text = """(float[n, 2] x, int64 at) => (y, item, length) {
        rows = SplitToSequence <keepdims = 0> (x) item = SequenceAt(rows, at) less = SequenceErase(rows, at)
        more = SequenceInsert(less, w) length = SequenceLength(more)
        y = ConcatFromSequence <axis = -1, new_axis = 1> (more)
    }"""
    session = check(text, [sample(3, 2), 1], [sample(12, 2), -12], w=sample(2))
    with pytest.raises(InputError, match="the position 3 is outside a sequence of 3"):
        session.run([sample(3, 2), 3])


@pytest.mark.parametrize("op", ["Max", "Sum", "Mean", "Concat <axis = 0>"])
def test_any_number_of_inputs(op):
    names = [f"x{at}" for at in range(27)]
    text = f"({', '.join(f'float[3] {name}' for name in names)}) => (y) {{ y = {op} ({', '.join(names)}) }}"
    check(text, [sample(3, seed=seed) for seed in range(27)])


def test_a_long_float16_sum_is_taken_in_float32():
    text = "(float16[1] a, float16[1] b) => (s, m) { s = Sum(a, a, a, a, a, b, b, b, b, b) m = Mean(a, a, a, a, a, a) }"
    s, m = prepare(parse_model(text)).run([[60000], [-60000]])
    assert_same(np.concatenate([s, m]), np.float16([0, 60000]))


@pytest.mark.parametrize(("node", "extent"), [("Split(x, sizes)", 40), ("Split <num_outputs = 20> (x)", 59)])
def test_any_number_of_outputs(node, extent):
    names = ", ".join(f"y{at}" for at in range(20))
    check(f"(float[n, 2] x) => ({names}) {{ {names} = {node} }}", [sample(extent, 2)], sizes=np.arange(20) % 5)


def test_dropout_is_a_view_unless_it_trains():
    text = "(float[2] x, bool trains) => (y, mask) { y, mask = Dropout(x, ratio, trains) }"
    session = check(text, [sample(2), False], ratio=np.float32(0.5))
    with pytest.raises(InputError, match="training mode is not supported"):
        session.run([sample(2), True])


def test_a_body_can_end_a_loop_that_has_no_first_condition():
    text = """(int64 n, float[2] x) => (y) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[2] v) => (bool goes, float[2] next) {
            goes = Less(i, two) next = Add(v, v)
        }>
    }"""
    check(text, [9, sample(2)], [1, sample(2)], two=2)


def test_a_shape_may_come_from_feeds_by_an_op_without_a_kernel():
    body = "u = Unique(s) t = CumSum(u, zero) y = Reshape(x, t)"
    feeds = [sample(12), [4, 2, 4]]
    session = check(f"(float[12] x, int64[n] s) => (y) {{ {body} }}", feeds, zero=0)
    assert [step.op_id for step in session.explain(feeds).steps if step.place == "host"] == ["ai.onnx.Unique"]
    with pytest.raises(InputError, match="no built-in kernel for it, and the host takes at most 65,536 values"):
        session.run([sample(12), np.zeros(70_000, np.int64)])
    check("(float[12] x, double[n] s) => (y) { t = Cast <to = 7> (s) y = Reshape(x, t) }", [sample(12), [3.0, 4.0]])
    with pytest.raises(InputError, match="Unique: there is no built-in kernel"):
        prepare(parse_model("(int64[n] s) => (y) { u = Unique(s) y = Neg(u) }"))


def test_noise_of_a_fixed_shape_is_new_on_each_run_unless_it_has_a_seed():
    body = "u = RandomUniform <shape = [40, 5], low = 2.0, high = 3.0> ()"
    body += " n = RandomNormal <shape = [200], mean = 9.0, scale = 0.1, seed = 1.0> ()"
    session = prepare(parse_model(f"() => (u, n) {{ {body} }}"))
    first, second = session.run([]), session.run([])
    assert first.u.shape == (40, 5)
    assert 2 <= first.u.min() < 2.3 < 2.7 < first.u.max() < 3
    assert not np.array_equal(first.u, second.u)
    assert_same(first.n, second.n)
    assert (first.n.mean(), first.n.std()) == pytest.approx((9, 0.1), abs=0.03)
