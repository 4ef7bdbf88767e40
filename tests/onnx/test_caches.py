"""Decoders in the plain loop: each present goes back in as the past, and a new length costs next to nothing."""

import copy
import gc
import random

import numpy as np
import pytest
from support.numeric import assert_close, assert_same, onnx_runtime, parse_model, sample

import hfkernels
from hfkernels import InputError
from hfkernels._api.tensor import prefix_of
from hfkernels._gpu import open_device
from hfkernels._gpu.pipelines import Pipelines
from hfkernels.onnx import prepare

HEADS, SIZE, WIDTH, POSITIONS = 2, 8, 16, 400
CACHE = f"float[b, {HEADS}, ?, {SIZE}]"
SPLIT = "{0}p = MatMul(x#, {0}w#) {0}r = Reshape({0}p, heads) {0} = Transpose <perm = [0, 2, 1, 3]> ({0}r)"
APPEND = "keys# = Concat <axis = -2> (past_k#, k#) values# = Concat <axis = 2> (past_v#, v#)"
SCORES = "kt# = Transpose <perm = [0, 1, 3, 2]> (keys#) s# = MatMul(q#, kt#)"
WEIGHTED = "m# = Add(r#, bias) w# = Softmax <axis = -1> (m#) a# = MatMul(w#, values#)"
#: The ways to attend to a cache. All but the last read it where it lies.
ATTENTIONS = {
    "spelled out": f"{APPEND} {SCORES} r# = Mul(s#, half) {WEIGHTED}",
    "after Concat": f"{APPEND} a# = Attention(q#, keys#, values#, bias)",
    "with a past": "a#, keys#, values# = Attention(q#, k#, v#, bias, past_k#, past_v#)",
    "unknown": f"{APPEND} {SCORES} r# = Softsign(s#) {WEIGHTED}",
}
MASK = """extents = Shape(past_k0) known = Gather(extents, two) given = Shape(ids) new = Gather(given, one)
    total = Add(known, new) own = Range(known, total, one) all = Range(zero, total, one) column = Unsqueeze(own, last)
    seen = LessOrEqual(all, column) bias = Where(seen, nothing, hidden)
    words = Gather(table, ids) places = Gather(positions, own) x0 = Add(words, places)"""


def decoder(attention="spelled out", layers=2):
    body = [MASK]
    for at in range(layers):
        joined = f"t# = Transpose <perm = [0, 2, 1, 3]> (a#) j# = Reshape(t#, flat) x{at + 1} = Add(x#, j#)"
        parts = [
            *(SPLIT.format(f"{name}#").replace(f"{name}#w#", f"{name}w#") for name in "qkv"),
            ATTENTIONS[attention],
        ]
        body.append(" ".join([*parts, joined]).replace("#", str(at)))
    pasts, presents = (
        ", ".join(f"{CACHE} {name}{at}" for at in range(layers) for name in names)
        for names in (("past_k", "past_v"), ("keys", "values"))
    )
    weights = {
        f"{name}w{at}": sample(WIDTH, WIDTH, seed=3 * at + n) / 4
        for at in range(layers)
        for n, name in enumerate("qkv")
    }
    floats = {"half": 0.5, "nothing": 0, "hidden": -np.inf}
    return parse_model(
        f"(int64[b, s] ids, {pasts}) => (float[b, s, {WIDTH}] x{layers}, {presents}) {{ {' '.join(body)} }}",
        opset=23,
        **weights,
        **{name: np.float32(value) for name, value in floats.items()},
        zero=0,
        one=1,
        two=2,
        last=[-1],
        heads=[0, 0, HEADS, SIZE],
        flat=[0, 0, WIDTH],
        table=sample(32, WIDTH),
        positions=sample(POSITIONS, WIDTH),
    )


def empty_cache(batch=1, layers=2):
    return [hfkernels.zeros((batch, HEADS, 0, SIZE)) for _ in range(2 * layers)]


def tokens(batch, count, seed=0):
    return np.random.default_rng(seed).integers(0, 32, (batch, count))


def expected(model, ids, cache):
    return onnx_runtime(model, dict(zip((each.name for each in model.graph.input), [ids, *cache], strict=True)))


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_any_order_of_steps_and_branches_leaves_every_cache_its_value(attention):
    model, rng = decoder(attention), random.Random(attention)
    session = prepare(model)
    held = [(cache := empty_cache(2), [each.numpy() for each in cache])]
    for step, count in enumerate([120, 1, 1, 1, 3, 1, 1, 4, 1, 1, 1, 1]):
        cache, arrays = held[-1] if step % 4 < 3 else rng.choice(held)
        result, *longer = session.run([ids := tokens(2, count, step), *cache])
        wanted, *longer_arrays = expected(model, ids, arrays)
        assert_close(result.numpy(), wanted, tolerance=1e-4)
        held.append((longer, longer_arrays))
    for cache, arrays in held:
        for each, array in zip(cache, arrays, strict=True):
            assert_close(each.numpy(), array, tolerance=1e-4)


def test_a_cache_can_be_rolled_back_and_assigned_to():
    model = decoder()
    session = prepare(model)
    _, *first = session.run([tokens(1, 5), *empty_cache()])
    _, *second = session.run([tokens(1, 2), *first])
    arrays = [each.numpy() for each in second]
    shorter = [each[:, :, :-3] for each in second]
    assert_same((second[0] + copy.deepcopy(second[1])).numpy(), arrays[0] + arrays[1])
    assert all(map(prefix_of, second)), "a cache that was only read can still grow in place"
    wanted = expected(model, tokens(1, 1), [each[:, :, :-3] for each in arrays])[0]
    assert_close(session.run([tokens(1, 1), *shorter])[0].numpy(), wanted, tolerance=1e-4)
    first[0][:, :, 1] = 0
    first[1] *= 0
    assert_same(first[0].numpy(), arrays[0][:, :, :5] * np.float32([1, 0, 1, 1, 1])[:, None] + 0)
    assert not first[1].numpy().any()
    for each, array in zip(second, arrays, strict=True):
        assert_same(each.numpy(), array)


def test_writing_to_a_cache_changes_no_other():
    model = decoder()
    session = prepare(model)
    _, *first = session.run([tokens(1, 5), *empty_cache()])
    _, *second = session.run([tokens(1, 1), *first])
    _, *third = session.run([tokens(1, 1), *second])
    before = [[each.numpy() for each in cache] for cache in (first, third)]
    second[0].copy_from(np.ones(second[0].shape))
    second[1].reshape(-1).copy_from(np.zeros(6 * WIDTH))
    hfkernels.get_builtin_kernel("ai.onnx.Neg").run({"x": second[2]}, outputs={"y": second[2]})
    for cache, arrays in zip((first, third), before, strict=True):
        for each, array in zip(cache, arrays, strict=True):
            assert_same(each.numpy(), array)
    arrays = [np.ones_like(second[0]), np.zeros_like(second[1]), -before[1][2][:, :, :6], before[1][3][:, :, :6]]
    assert_close(
        session.run([tokens(1, 1), *second])[0].numpy(), expected(model, tokens(1, 1), arrays)[0], tolerance=1e-4
    )
    third[0].free()
    with pytest.raises(InputError, match="freed"):
        session.run([tokens(1, 1), *third])


@pytest.mark.parametrize("attention", list(ATTENTIONS)[:-1])
def test_a_token_neither_copies_the_cache_nor_binds_nor_compiles(attention, calls, monkeypatch):
    def cost(layers):
        session, cache = prepare(decoder(attention, layers)), empty_cache(layers=layers)
        for count in [70, *[1] * 8]:
            _, *cache = session.run([tokens(1, count), *cache])
        compiled = open_device().pipelines_compiled
        del copies[:], traces[:], groups[:]
        for _ in range(20):
            _, *cache = session.run([tokens(1, 1), *cache])
            # A result that was dropped gives its rows back.
            session.run([tokens(1, 1), *cache])
        assert (len(copies), open_device().pipelines_compiled - compiled) == (0, 0)
        assert len(groups) < 20
        return len(traces)

    copies, traces, groups, bind = calls("copy_rows"), calls("new_trace"), [], Pipelines.bind_group
    monkeypatch.setattr(Pipelines, "bind_group", lambda *arguments: groups.append(1) or bind(*arguments))
    assert cost(layers=2) == cost(layers=5)


def test_memory_follows_the_length_and_a_position_past_the_table_is_refused():
    def in_use():
        gc.collect()
        memory = open_device()._memory
        return memory.total_bytes - memory.idle_bytes

    session, cache = prepare(decoder(layers=1)), empty_cache(4, layers=1)
    start = in_use()
    for count in [300, *[1] * 100]:
        _, *cache = session.run([tokens(4, count), *cache])
    # The prompt's mask alone took more than the cache.
    assert in_use() - start < 2 * sum(each.numpy().nbytes for each in cache)
    with pytest.raises(InputError, match=rf"{POSITIONS} is outside \[-{POSITIONS}, {POSITIONS - 1}\]"):
        session.run([tokens(4, 1), *cache])


def test_resident_positions_of_a_decoder_are_checked():
    text = "(int64[s] at, float[p, 4] past) => (all) { new = Gather(table, at) all = Concat <axis = 0> (past, new) }"
    session = prepare(parse_model(text, table=(table := sample(40, 4))))
    (cache,) = session.run([hfkernels.tensor([3, 39]), np.zeros((0, 4), np.float32)])
    assert_same(cache.numpy(), table[[3, 39]])
    with pytest.raises(InputError, match=r"at\[0\] = 40"):
        session.run([hfkernels.tensor([40]), cache])


@pytest.mark.parametrize(
    ("dtype", "name", "width"), [("float16", "float16", 3), ("int64", "int64", 1), ("bool", "bool", 2)]
)
def test_a_cache_of_any_dtype_grows_along_its_last_axis(dtype, name, width):
    text = f"({name}[2, p] past, {name}[2, s] new) => (present) {{ present = Concat <axis = 1> (past, new) }}"
    session, rows = prepare(parse_model(text)), (sample(2, 200) * 3).round().astype(dtype)
    cache = hfkernels.tensor(rows[:, :120])
    for end in range(120 + width, 140, width):
        (cache,) = session.run([cache, rows[:, end - width : end]])
        assert_same(cache.numpy(), rows[:, :end])


def test_a_cache_that_only_passes_through_is_copied_once(calls):
    session = prepare(parse_model("(float[n, 4] past) => (present, y) { present = Identity(past) y = Neg(past) }"))
    fed = hfkernels.tensor(values := sample(6, 4))
    first, _ = session.run([fed])
    copies = calls("copy"), calls("copy_rows")
    second, negated = session.run([first])
    assert copies == ([], [])
    for changed in (fed, first):
        changed.copy_from(np.zeros((6, 4)))
    assert_same(second.numpy(), values)
    assert_same(negated.numpy(), -values)


def test_a_step_can_be_explained_and_recorded():
    model = decoder()
    session = prepare(model)
    _, *cache = session.run([tokens(1, 5), *empty_cache()])
    ids = tokens(1, 1)
    kernels = [call.op_id for step in session.explain([ids, *cache]).steps for call in step.kernels]
    assert kernels.count("com.microsoft.GroupQueryAttention") == 2 and "ai.onnx.Concat" not in kernels
    replay = hfkernels.record(lambda ids: tuple(session.run([ids, *cache])), hfkernels.tensor(ids))
    for result, wanted in zip(replay(ids), expected(model, ids, [each.numpy() for each in cache]), strict=True):
        assert_close(result, wanted, tolerance=1e-4)


def test_a_recording_sees_later_writes_to_a_cache():
    growing = prepare(parse_model(f"({CACHE} past, {CACHE} new) => (all) {{ all = Concat <axis = 2> (past, new) }}"))
    model = parse_model(f"({CACHE} q, {CACHE} k) => (y, same) {{ y = Attention(q, k, k) same = Identity(k) }}", 23)
    session, q, later = prepare(model), sample(1, HEADS, 5, SIZE), sample(1, HEADS, 5, SIZE, seed=1)
    (cache,) = growing.run([empty_cache()[0], q])
    replay = hfkernels.record(lambda q: tuple(session.run([q, cache])), hfkernels.tensor(q))
    cache.copy_from(later)
    for result, wanted in zip(replay(q), expected(model, q, [later]), strict=True):
        assert_close(result, wanted, tolerance=1e-4)


BY_ROWS = "keys = Concat <axis = 1> (past_k, x) values = Concat <axis = 1> (past_v, v)"
WEIGH = "s = MatMul(q, kt) w = Softmax <axis = -1> (s) a = MatMul(w, vt)"
CONTRIB = "y, keys, values = com.microsoft.MultiHeadAttention <num_heads = 2, {}> (x, x, v, {}, past_k, past_v)"
#: The shapes of the new tokens and of a cache, with None for their lengths, and the nodes.
LAYOUTS = {
    "rows before heads": (
        (2, None, 2, 8),
        (2, None, 2, 8),
        f"""{BY_ROWS} q = Transpose <perm = [0, 2, 1, 3]> (x) kt = Transpose <perm = [0, 2, 3, 1]> (keys)
        vt = Transpose <perm = [0, 2, 1, 3]> (values) {WEIGH} y = Transpose <perm = [0, 2, 1, 3]> (a)""",
    ),
    "heads in the batch": (
        (4, None, 8),
        (4, None, 8),
        f"{BY_ROWS} q = Abs(x) kt = Transpose <perm = [0, 2, 1]> (keys) vt = Identity(values) {WEIGH} y = Neg(a)",
    ),
    "heads in a row": (
        (2, None, 16),
        (2, None, 16),
        f"{BY_ROWS} y = Attention <q_num_heads = 2, kv_num_heads = 2> (x, keys, values)",
    ),
    "MultiHeadAttention": ((2, None, 16), (2, 2, None, 8), CONTRIB.format("unidirectional = 1, scale = 0.0", ", , ")),
    "with a mask": ((2, None, 16), (2, 2, None, 8), CONTRIB.format("scale = 0.2", "bias, mask, ")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cache_of_another_layout_is_read_where_it_lies(layout, calls):
    *shapes, nodes = LAYOUTS[layout]
    new, held = (f"float[{', '.join(str(n or '?') for n in shape)}]" for shape in shapes)
    sides = f"({new} x, int32[2, t] mask, {held} past_k, {held} past_v) => ({new} y, {held} keys, {held} values)"
    model, copies = parse_model(f"{sides} {{ v = Sin(x) {nodes} }}", 23, bias=sample(48)), calls("copy_rows")
    model.opset_import.add(domain="com.microsoft", version=1)
    session, length = prepare(model), 0
    cache = arrays = [np.zeros([n or 0 for n in shapes[1]], np.float32)] * 2
    for count in [5, 1, 3]:
        x, length = sample(*[n or count for n in shapes[0]], seed=count), length + count
        mask = np.int32(np.arange(length) != np.c_[[1, 3]])
        y, *cache = session.run([hfkernels.tensor(x), mask, *cache])
        wanted, *arrays = expected(model, x, [mask, *arrays])
        assert_close(y.numpy(), wanted, tolerance=1e-4)
    assert not copies
    assert_close(np.stack(cache), np.stack(arrays), tolerance=1e-4)


def test_a_past_that_the_model_computes_is_no_cache():
    attend = CONTRIB.format("unidirectional = 1", ", , ")
    nodes = f"v = Sin(x) past_k = Neg(past) past_v = Abs(past) {attend}"
    model = parse_model(f"(float[1, s, 16] x, {CACHE} past) => (float[1, s, 16] y, keys, values) {{ {nodes} }}")
    model.opset_import.add(domain="com.microsoft", version=1)
    x, past = sample(1, 2, 16), sample(1, HEADS, 3, SIZE)
    for result, wanted in zip(prepare(model).run([x, past]), expected(model, x, [past]), strict=True):
        assert_close(result, wanted, tolerance=1e-4)


@pytest.mark.parametrize(
    "rows",
    [
        "sums = CumSum(mask, one) own = Slice(sums, old, total, ones) at = Sub(own, one) rows = Gather(table, at)",
        "sums = ReduceSum(mask, ones) at = Sub(sums, one) flat = Squeeze(at, ones) rows = Gather(table, flat)",
        "rows = Slice(table, old, total)",
    ],
)
def test_positions_that_a_decoder_works_out_end_with_its_table(rows):
    text = f"""(float[1, 1, 4] x, int64[1, t] mask, float[1, p, 4] past) => (all) {{
        old = Shape <start = 1, end = 2> (past) total = Shape <start = 1> (mask) {rows}
        new = Add(x, rows) all = Concat <axis = 1> (past, new) }}"""
    session = prepare(parse_model(text, table=(table := sample(5, 4)), one=1, ones=[1]))
    x, cache = hfkernels.zeros((1, 1, 4)), hfkernels.zeros((1, 0, 4))
    for length in range(1, 6):
        (cache,) = session.run([x, np.ones((1, length), np.int64), cache])
    assert_same(cache.numpy()[0], table)
    with pytest.raises(InputError, match=r"5 is (outside \[-5, 4\]|past the end of a table of 5 positions)"):
        session.run([x, np.ones((1, 6), np.int64), cache])


GROUPED = """(float[b, s, 64] qkv, int64[b, t] mask, float[b, 2, p, 8] past_k, float[b, 2, p, 8] past_v)
    => (float[b, s, 32] y, float[b, 2, t, 8] keys, float[b, 2, t, 8] values) {
    counts = ReduceSum <keepdims = 0> (mask, one) ends = Sub(counts, one) last = Cast <to = 6> (ends)
    extents = Shape <start = 1> (mask) total = Cast <to = 6> (extents)
    y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2> (
        qkv, , , past_k, past_v, last, total)
}"""


@pytest.mark.parametrize("lengths", [[6, 6], [6, 2]])
def test_grouped_attention_appends_in_place_after_each_sequences_own_end(lengths, calls):
    model, copies = parse_model(GROUPED, one=[1]), calls("copy_rows")
    model.opset_import.add(domain="com.microsoft", version=1)
    session, mask = prepare(model), np.int64(np.arange(6) < np.c_[lengths])
    cache = [hfkernels.zeros((2, 2, 0, 8))] * 2
    arrays, held = [each.numpy() for each in cache], []
    for step, count in enumerate([6, 1, 1, 1, 1]):
        qkv = sample(2, count, 64, seed=step)
        y, *cache = session.run([qkv, hfkernels.tensor(mask) if step % 2 else mask, *cache])
        wanted, *arrays = onnx_runtime(model, {"qkv": qkv, "mask": mask, "past_k": arrays[0], "past_v": arrays[1]})
        assert_close(y.numpy()[:, : min(lengths)], wanted[:, : min(lengths)], tolerance=1e-4)
        held.append((cache, arrays))
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
    # The first new row replaces padding that the prompt's cache still holds.
    assert len(copies) == (2 if min(lengths) < 6 else 0)
    for cache, arrays in held:
        for each, array in zip(cache, arrays, strict=True):
            assert_same(each.numpy(), array)


def test_a_long_mask_that_is_gathered_from_a_column_needs_no_wait_for_the_gpu(calls):
    text = """(float[1, 1, 4] x, int64[t, 1] mask, float[1, p, 4] past) => (y, all) {
        all = Concat <axis = 1> (past, x) flags = Cast <to = 9> (mask) count = Size(mask) at = Range(zero, count, one)
        picked = Gather(flags, at) hidden = Not(picked) y = Where(hidden, x, all) }"""
    model, x, past = parse_model(text, zero=0, one=1), sample(1, 1, 4), sample(1, 999, 4)
    session, mask, downloads = prepare(model), np.int64(sample(1000, 1) > 0), calls("download")
    y, _ = session.run([hfkernels.tensor(x), mask, past])
    assert not downloads
    assert_same(y.numpy(), expected(model, x, [mask, past])[0])


def test_a_fed_mask_of_any_size_hides_the_same_keys():
    text = """(float[b, 1, s, 4] q, int64[b, t] mask, float[b, 1, p, 4] past) => (float[b, 1, s, 4] y, keys) {
        keys = Concat <axis = 2> (past, q) seen = Cast <to = 9> (mask) wide = Unsqueeze(seen, middle)
        extents = Shape <start = 2, end = 3> (q) shape = Concat <axis = 0> (ones, extents, one)
        square = Expand(wide, shape) y = Attention(q, keys, keys, square)
    }"""
    model = parse_model(text, opset=23, middle=[1, 2], ones=[1, 1], one=[1])
    session, cache, length = prepare(model), np.zeros((2, 1, 0, 4), np.float32), 0
    for step, count in enumerate([200, 1, 1, 190]):
        q, length = sample(2, 1, count, 4, seed=step), length + count
        mask = np.int64(sample(2, length, seed=step) > 0)
        wanted = onnx_runtime(model, {"q": q, "mask": mask, "past": np.asarray(cache)})[0]
        y, cache = session.run([hfkernels.tensor(q), mask, cache])
        assert_close(y.numpy(), wanted, tolerance=1e-4)
