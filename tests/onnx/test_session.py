"""What a session tells of itself, kernels that the caller supplies, and ops of other domains."""

import json
import pickle

import numpy as np
import onnx
import pytest
from support.numeric import assert_close, onnx_runtime, parse_model, sample

import hfkernels
from hfkernels import InputError, get_builtin_kernel
from hfkernels.onnx import Session, prepare, run_model

X, WEIGHT, BIAS = sample(3, 4), sample(4, 8), sample(8)
MODEL = parse_model(
    """(float[n, 4] x) => (float[?] y) {
        t = Transpose(w) p = MatMul(x, t) a = Add(p, b) size = Size(a) shape = Unsqueeze(size, first)
        flat = Reshape(a, shape) y = Relu(flat)
    }""",
    w=WEIGHT.T,
    b=BIAS,
    first=[0],
)


def with_domain(model, domain):
    model.opset_import.add(domain=domain, version=1)
    return model


def test_a_session_has_its_inputs_and_outputs():
    session = prepare(MODEL)
    assert isinstance(session, Session)
    assert session.inputs == (("x", "float32", ("n", 4)),) and session.outputs[0][:2] == ("y", "float32")
    assert repr(session).startswith("<Session graph(x: float32[n, 4]) -> (y: float32[")


def test_explain_tells_what_runs_where():
    explanation = prepare(MODEL).explain(X)
    assert [(step.op_id, step.place, step.every_run) for step in explanation.steps] == [
        ("ai.onnx.Gemm", "kernel", True),
        ("ai.onnx.Size", "host", False),
        ("ai.onnx.Unsqueeze", "host", False),
        ("ai.onnx.Reshape", "view", True),
        ("ai.onnx.Relu", "kernel", True),
    ]
    gemm = explanation.steps[0]
    assert gemm.fused == ("MatMul node 'p'", "Add node 'a'")
    assert (
        gemm.kernels[0].variant
        == get_builtin_kernel("ai.onnx.Gemm").explain({"a": X, "b": WEIGHT, "bias": BIAS}).variant
    )
    assert repr(explanation).splitlines()[-1] == "5 steps, 2 dispatches per run, 1 nodes folded"


@pytest.mark.parametrize(
    ("outputs", "bias", "reason"),
    [
        ("y", sample(3, 1), "what is added is neither a bias nor a residual"),
        ("y, p", BIAS, "'p' is read outside the group"),
    ],
)
def test_explain_tells_why_a_fusion_was_missed(outputs, bias, reason):
    model = parse_model(f"(float[n, 4] x) => ({outputs}) {{ p = MatMul(x, w) y = Add(p, b) }}", w=WEIGHT, b=bias)
    assert [step.note for step in prepare(model).explain(X).steps if step.note] == [
        f"not fused into ai.onnx.Gemm: {reason}"
    ]


def test_explain_shows_read_backs_and_sums_up_a_loop():
    text = """(int64 n, float[2] x) => (y) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] next) { next = Neg(v) }>
    }"""
    steps = prepare(parse_model(text)).explain([3, sample(2)]).steps
    assert [(step.place, len(step.kernels)) for step in steps[:3]] == [("read-back", 0), ("control", 0), ("kernel", 3)]


def test_a_profile_is_a_table_and_a_trace(tmp_path):
    profile = prepare(MODEL).profile(X)
    assert [step.op_id for step in profile.steps] == ["ai.onnx.Gemm", "ai.onnx.Relu"]
    assert max(profile.steps, key=lambda step: step.seconds).node in repr(profile).splitlines()[1]
    profile.save_trace(tmp_path / "trace.json")
    first, second = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert second["ts"] == first["dur"] == profile.steps[0].seconds * 1e6 > 0


def test_a_supplied_kernel_replaces_an_op_and_is_never_fused_away():
    session = prepare(MODEL, kernels={"ai.onnx.Add": get_builtin_kernel("ai.onnx.Sub")})
    for each in session, pickle.loads(pickle.dumps(session)):
        assert_close(each.run(X).y, np.maximum(X @ WEIGHT - BIAS, 0).ravel())


def test_a_supplied_kernel_runs_an_op_of_any_domain(caplog):
    text = "(float[3, 4] x) => (y) { l = acme.Leak <alpha = 0.5> (x) h = CastLike(two, l) y = Mul(l, h) }"
    model = with_domain(parse_model(text, two=2), "acme")
    function = '<domain: "acme", opset_import: ["" : 20]> Leak <alpha> (a) => (b) { b = Det(a) }'
    model.functions.append(onnx.parser.parse_function(function))
    leaky = get_builtin_kernel("ai.onnx.LeakyRelu")
    assert_close(run_model(model, X, kernels={"acme.Leak": leaky, "acme.Leek": leaky}).y, np.where(X < 0, X, 2 * X))
    assert caplog.messages == ["No node of this model is 'acme.Leek', so its kernel has no effect"]
    with pytest.raises(InputError, match="kernels= maps op ids"):
        prepare(model, kernels={"Leak": leaky})


def test_an_op_of_onnx_runtime_is_mapped_by_position():
    text = """(float[1, 3, 4] x, float[1, 2, 3, 3] bias) => (y) {
        y, unread = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x, , , bias)
    }"""
    model, feeds = with_domain(parse_model(text), "com.microsoft"), {"x": X[None], "bias": sample(1, 2, 3, 3)}
    assert_close(run_model(model, feeds).y, onnx_runtime(model, feeds)[0])
    model.graph.node[0].input.extend(["", "", "bias"])
    with pytest.raises(hfkernels.onnx.UnsupportedModelError, match="has no place for input 8"):
        prepare(model)


def test_an_op_without_a_kernel_runs_by_its_definition():
    model = parse_model("(float[3, 4] x, int64[3] t) => (y) { y = SoftmaxCrossEntropyLoss(x, t) }")
    feeds = {"x": X, "t": np.int64([3, 0, 1])}
    assert_close(run_model(model, feeds).y, onnx_runtime(model, feeds)[0])


def test_a_worker_can_send_its_outputs_back():
    outputs = prepare(parse_model('(float[1] x) => ("a/b", y) { "a/b" = Neg(x) y = Abs(x) }')).run(np.float32([2]))
    received = pickle.loads(pickle.dumps(outputs))
    assert [each.item() for each in (received["a/b"], received[0], received.y)] == [-2, -2, 2]
