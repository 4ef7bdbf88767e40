"""Preparing and running small models: what runs where, what is kept, and what is refused."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from support.numeric import assert_close, assert_same, onnx_runtime, parse_model, sample

import hfkernels
import hfkernels.onnx
from hfkernels import InputError
from hfkernels.onnx import is_compatible, prepare, run_model

WEIGHT = sample(32, 8)
LOOK_UP = "(int64[n] ids) => (float[n, 1, 8] y) { column = Unsqueeze(ids, last) y = Gather(table, column) }"


def look_up():
    return parse_model(LOOK_UP, table=WEIGHT, last=[-1])


def refused(message):
    return pytest.raises(InputError, match=re.escape(message))


def test_feeds_and_outputs_go_by_name_or_position():
    session = prepare(parse_model("(float[n] a, float[n] b) => (float[n] d, float[n] a) { d = Sub(a, b) }"))
    a, b = np.float32([5, 7]), np.float32([1, 2])
    for feeds in ([a, b], {"b": b, "a": a}, ([5, 7], [1.0, 2.0])):
        outputs = session.run(feeds)
        assert outputs[0] is outputs["d"] is outputs.d
        assert [each.tolist() for each in outputs] == [[4, 5], [5, 7]]
    resident = session.run([hfkernels.tensor(a), b]).d
    assert isinstance(resident, hfkernels.Tensor) and resident.numpy().tolist() == [4, 5]


def test_weights_upload_once_and_each_shape_is_traced_once(calls):
    uploads, traces = calls("upload"), calls("new_trace")
    session = prepare(look_up(), cached_shapes=2)
    counts = []
    for length in (3, 4, 3, 4, 5, 3):
        ids = np.arange(length) + len(counts)
        assert_same(session.run(ids).y, WEIGHT[ids, None])
        counts.append(len(traces) // 2)  # The graph has two steps.
    assert counts == [1, 2, 2, 2, 3, 4]
    assert [array.size for array, *_ in uploads].count(WEIGHT.size) == 1


def test_reshapes_cost_nothing_and_intermediates_share_memory(calls):
    chain = " ".join(f"r{i} = Reshape(x{i}, flat) x{i + 1} = Add(r{i}, r{i})" for i in range(12))
    tapes = calls("new_tape")
    model = parse_model(f"(float[2, 4] x0) => (float[8] x12) {{ {chain} }}", flat=[-1])
    assert_same(run_model(model, sample(2, 4))[0], 4096 * sample(2, 4).ravel())
    ((entries, *_),) = tapes
    assert len(entries) == 12
    # The input, the result, and two that take turns between them.
    assert len({cell for entry in entries for cell in entry.cells}) == 4


@pytest.mark.parametrize(
    ("node", "still", "moving"),
    [
        ("Transpose <perm = [2, 0, 1]> (x)", (3, 4, 1), (3, 1, 4)),
        ("Slice(x, start, end)", (3, 2, 2), (4, 2, 2)),
        ("Slice(x, end, least, start, back)", (1, 2, 2), (2, 2, 2)),
        ("Expand(x, end)", (2, 2, 3), (2, 2, 1)),
        ("Concat <axis = 0> (x, w)", (0, 2, 2), (1, 2, 2)),
        ("Pad(x, pads)", (2, 2, 2), None),
    ],
)
def test_a_node_that_moves_no_element_is_a_view(node, still, moving):
    lists = {"start": [0], "end": [3], "least": [-9], "back": [-1], "pads": [0] * 6}
    model = parse_model(f"(float[a, b, c] x) => (y) {{ y = {node} }}", w=sample(1, 2, 2), **lists)
    session = prepare(model)
    for shape in filter(None, (still, moving)):
        assert_same(session.run(sample(*shape)).y, onnx_runtime(model, {"x": sample(*shape)})[0])
        assert session.explain(sample(*shape)).steps[0].place == ("view" if shape is still else "kernel")


def test_what_follows_from_shapes_alone_needs_no_kernel():
    model = parse_model(
        """(float[n, m] x) => (float[n, m] y, int64[2] size) {
            size = Shape(x) m = Gather(size, one) steps = Range(zero, m, one)
            real = Cast <to = 1> (steps) wave = Sin(real) y = Add(x, wave)
        }""",
        zero=0,
        one=1,
    )
    session = prepare(model)
    for shape in (2, 3), (1, 5), (2, 3):
        y, size = session.run(sample(*shape))
        assert_close(y, sample(*shape) + np.sin(np.arange(shape[1])))
        assert size.tolist() == list(shape)
        size[:] = 0


def test_a_fed_shape_is_read_on_every_run():
    text = "(float[6] x, int64[1] rows) => (y) { shape = Concat <axis = 0> (rows, rest) y = Reshape(x, shape) }"
    session = prepare(parse_model(text, rest=[-1]))
    assert [session.run([sample(6), [rows]]).y.shape for rows in (2, 3, 2)] == [(2, 3), (3, 2), (2, 3)]
    with refused("Reshape node 'y': cannot reshape [6] to [4, -1]"):
        session.run([sample(6), [4]])


def test_an_old_opset_keeps_its_meaning():
    model = parse_model("(float[2, 3, 4] x) => (y) { s = Softmax <axis = 1> (x) y = ReduceMean <axes = [0]> (s) }", 9)
    assert_close(run_model(model, sample(2, 3, 4)).y, onnx_runtime(model, {"x": sample(2, 3, 4)})[0])


def test_quantizing_without_a_zero_point_gives_uint8():
    model = parse_model("(float[3] x) => (y) { y = QuantizeLinear(x, scale) }", 13, scale=np.float32(2))
    assert_same(run_model(model, np.float32([-4, 5, 600])).y, np.uint8([0, 2, 255]))


def test_local_functions_are_inlined():
    model = parse_model("(float[2] x) => (y) { y = local.Twice(x) }")
    function = '<domain: "local", opset_import: ["" : 20]> Twice (a) => (b) { b = Add(a, a) }'
    model.functions.append(onnx.parser.parse_function(function))
    model.opset_import.add(domain="local", version=1)
    assert run_model(model, [[1, 2]]).y.tolist() == [2, 4]


def test_a_model_is_left_unchanged_or_read_with_its_external_data(tmp_path):
    model, path = look_up(), tmp_path / "model.onnx"
    prepare(model)
    assert model == look_up()
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=100)
    assert_same(run_model(path, np.int64([7])).y, WEIGHT[None, 7:8])
    (tmp_path / "weights").unlink()
    with refused("cannot read the model's tensor 'table'"):
        prepare(path)


def test_threads_share_a_session():
    session, batches = prepare(look_up()), [np.arange(1 + i % 3) + i for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for ids, (y,) in zip(batches, pool.map(session.run, batches), strict=True):
            assert_same(y, WEIGHT[ids, None])


def test_run_node_and_devices():
    node = onnx.helper.make_node("Softmax", ["x"], ["y"], axis=0)
    assert hfkernels.onnx.run_node(node, [np.ones((2, 2), np.float32)]).y.tolist() == [[0.5] * 2] * 2
    assert hfkernels.onnx.run_node(node, [np.ones((2, 2), np.float32)], opset_version=11).y[0, 0] == 0.25
    assert hfkernels.onnx.supports_device("CPU:0") and not hfkernels.onnx.supports_device("no such adapter")


def test_everything_unsupported_is_listed_at_prepare():
    model = parse_model(
        """(float[2, 2] x, double[2] wide, bool flag, string[1] text) => (a, b, c, d, e, f, g) {
            r = Det(x) a = Det(r) b = Sqrt(wide) c = Imagined(x) d = acme.Own(x) unread = Unique(x)
            e = If(flag) <then_branch = t () => (u) { u = Multinomial(x) }, else_branch = o () => (v) { v = Abs(x) }>
            f = Softmax <axes = 1> (x) g = Add(x, nowhere)
        }"""
    )
    with pytest.raises(hfkernels.onnx.UnsupportedModelError) as error:
        prepare(model)
    assert str(error.value).splitlines() == [
        "the model cannot run:",
        "  acme.Own: the model imports no opset of its domain",
        "  ai.onnx.Det: there is no built-in kernel for it (2 nodes)",
        "  ai.onnx.Imagined: ONNX does not define this op",
        "  ai.onnx.Multinomial: there is no built-in kernel for it",
        "  ai.onnx.Softmax: Unrecognized attribute: axes for operator Softmax",
        "  ai.onnx.Sqrt: x is float64, and the kernel takes float32, float16",
        "  ai.onnx.Sqrt: y is float64, and the kernel takes float32, float16",
        "  nothing defines the value 'nowhere'",
        "  the input 'text' is string, which no tensor on the GPU can be",
    ]
    copied = pickle.loads(pickle.dumps(error.value))
    assert [each.node for each in copied.obstacles if each.op_id == "ai.onnx.Det"] == ["Det node 'r'", "Det node 'a'"]
    assert not is_compatible(model) and is_compatible(look_up())


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"id": [1]}, "the model's inputs are ['ids'], and the feeds are ['id']"),
        ([[1], [2]], "there are 2 feeds"),
        (np.int32([1]), "ids is int32, and the model takes int64"),
        (np.int64([[1]]), "ids has shape [1, 1], and the model takes [n]"),
        (np.int64([1, 32]), "ids[1, 0] = 32 is outside [-32, 31] on axis 0"),
    ],
)
def test_bad_feeds(feeds, message):
    session = prepare(look_up())
    session.run(np.int64([0, 1]))
    with refused(message):
        session.run(feeds)


@pytest.mark.parametrize("contents", [b"", b"not a model", None])
def test_a_file_that_is_no_model(contents, tmp_path):
    if contents is not None:
        (tmp_path / "model.onnx").write_bytes(contents)
    with refused("cannot read the model"):
        prepare(tmp_path / "model.onnx")


@pytest.mark.parametrize("count", [64, 65, 70_000])
def test_positions_past_their_table_are_an_error_however_many(count):
    text = (
        "(float[n] x) => (y) { s = Shape(x) n = Squeeze(s) at = Range(zero, n, one) p = Gather(w, at) y = Add(x, p) }"
    )
    session = prepare(parse_model(text, zero=0, one=1, w=sample(count - 1)))
    assert_same(session.run(sample(count - 1)).y, 2 * sample(count - 1))
    with refused(f"indices[{count - 1}] = {count - 1} is outside"):
        session.run(sample(count))


def test_bad_options():
    with refused("there is no option 'organisation'"):
        prepare(look_up(), organisation="acme")
    with refused("cached_shapes must be a positive integer"):
        prepare(look_up(), cached_shapes=0)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = Softmax(w)", (2, 3, 4)),
        ("y = LogSoftmax <axis = 0> (w)", (2, 3, 4)),
        ("y = Hardmax(w)", (2, 3, 4)),
        ("y = Unsqueeze <axes = [3, 1]> (x)", (2, 3, 4)),
        ("y = Squeeze <axes = [2, 0]> (x)", (1, 3, 1)),
        ("y = Flatten <axis = -1> (x)", (0, 3, 4)),
        ("y = Softmax(x)", (0, 3, 4)),
    ],
)
def test_views_and_folded_nodes_keep_the_meaning_of_an_old_opset(body, shape):
    model = parse_model(f"(float[a, b, c] x) => (y) {{ {body} }}", 11, w=sample(*shape))
    assert_close(run_model(model, sample(*shape)).y, onnx_runtime(model, {"x": sample(*shape)})[0])


def test_a_sequence_is_no_input_or_output():
    text = "(seq(float[2]) s) => (t) { t = Identity(s) }"
    with refused("the input 's' is not declared as a tensor\n  the output 't' is not a tensor"):
        prepare(parse_model(text))


def test_writing_to_an_output_changes_no_feed_weight_or_other_output():
    body = "fed = Identity(x) weight = Reshape(w, shape) doubled = Add(x, x) again = Identity(doubled)"
    model = parse_model(f"(float[3] x, int64[1] shape) => (fed, weight, doubled, again) {{ {body} }}", w=WEIGHT)
    session, feeds = prepare(model), [hfkernels.tensor(sample(3)), [-1]]
    expected = [sample(3), WEIGHT.ravel(), 2 * sample(3), 2 * sample(3)]
    for _ in range(2):
        for output, values in zip(session.run(feeds), expected, strict=True):
            assert_same(output.numpy(), values)
            output.copy_from(np.zeros_like(values))


@pytest.mark.parametrize(("declared", "others"), [("", []), (", float[32, 8] x", [WEIGHT])])
def test_outputs_are_tensors_only_if_some_feed_is(declared, others):
    body = "y = Reshape(x, shape) size = Shape(y)"
    weights = {} if others else {"x": WEIGHT}
    session = prepare(parse_model(f"(int64[1] shape{declared}) => (y, size) {{ {body} }}", **weights))
    for shape, kind in (np.int64([-1]), np.ndarray), (hfkernels.tensor([-1]), hfkernels.Tensor):
        y, size = session.run([shape, *others])
        assert type(y) is type(size) is kind
        assert_same(np.asarray(y), WEIGHT.ravel())


def test_options_that_would_have_no_effect(caplog):
    with refused("pass it with organization="):
        prepare(look_up(), version=2)
    scatter = parse_model("(float[2] x, int64[2] i) => (y) { y = ScatterElements(x, i, x) }")
    prepare(scatter, tunables={"DETERMINISTIC": True, "DETERMINED": True})
    assert caplog.messages == ["No kernel of this model has the tunable 'DETERMINED', so it has no effect"]
