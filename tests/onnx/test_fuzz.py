"""Damaged models run or raise a `KernelError`, and random valid graphs give what ONNX Runtime gives."""

import random
from contextlib import suppress

import numpy as np
import pytest
from support.fuzzing import FUZZ_SCALE
from support.model_mutations import mutate
from support.numeric import assert_close, onnx_runtime, parse_model, sample

import hfkernels
from hfkernels.onnx import prepare

EVERY_KIND = """(float[n, 2] x, int64 rounds, bool flag) => (y, all) {
    size = Shape(x) k = Constant <value = float[2] {1, 2}> () rows = SplitToSequence(x) row = SequenceAt(rows, first)
    b = If(flag) <then_branch = t () => (u) { u = Concat <axis = 0> (row, x) },
        else_branch = e () => (u) { u = Identity(x) }>
    s, all = Scan(k, b) <num_scan_inputs = 1, body = g (float[2] t, float[2] v) => (next, v) { next = Add(t, v) }>
    l = Loop(rounds, , x) <body = h (int64 i, bool c, float[n, 2] v) => (c, more) { more = Add(v, s) }>
    flipped = Transpose <perm = [1, 0]> (l) y = Reshape(flipped, size)
}"""


def test_damaged_models():
    feeds = {"x": sample(3, 2), "rounds": np.array(2), "flag": np.array(True)}
    assert prepare(parse_model(EVERY_KIND, first=0)).run(feeds).y.shape == (3, 2)
    for seed in range(60 * FUZZ_SCALE):
        mutate(model := parse_model(EVERY_KIND, first=0), random.Random(seed))
        # A loop that has lost its count never ends.
        if all(node.input[:1] == ["rounds"] for node in model.graph.node if node.op_type == "Loop"):
            with suppress(hfkernels.KernelError):
                session = prepare(model)
                session.run({value.name: feeds[value.name] for value in session.inputs})


class RandomGraph:
    """Nodes on float vectors of one length, which are fed, constant or made from a shape, in nested bodies."""

    def __init__(self, seed):
        self.rng, self.count = random.Random(seed), 0

    def nodes(self, names, count, depth=0):
        """Their text, and the name of the last value."""
        names, lines = list(names), []
        for _ in range(count):
            self.count += 1
            lines.append(self.node(f"v{self.count}", names, depth))
            names.append(lines[-1].rpartition("#")[2])
        return "\n".join(lines) + "\n", names[-1]

    def node(self, y, names, depth):
        a, b = self.rng.choice(names[-2:]), self.rng.choice(names)
        size = f"{y}s = Shape({a}) {y}n = Squeeze({y}s)"
        kept = f"{y}m = Greater({a}, zero) {y}k = Compress({b}, {y}m)"
        plain = [
            f"{y} = Add({a}, {b})",
            f"{y} = Sin({b})",
            f"{y} = Identity({b})",
            f"{size} {y} = Reshape({b}, {y}s)",
            f"{size} {y} = Expand(w, {y}s)",
            f"{size} {y}r = Range(first, {y}n, one) {y} = Cast <to = 1> ({y}r)",
            f"{kept} {y}c = Size({y}k) {y}f = Cast <to = 1> ({y}c) {y} = Mul({a}, {y}f)",
        ]
        kind = self.rng.randrange(len(plain) + 3 * (depth < 2))
        if kind < len(plain):
            return f"{plain[kind]} #{y}"
        if kind == len(plain):
            body, last = self.nodes([*names, f"{y}v"], 2, depth + 1)
            header = f"(int64 {y}i, bool {y}c, float[?] {y}v) => (bool {y}c, float[?] {last})"
            count = self.rng.choice(["rounds", "one", f"{y}n"])
            return f"{size} {y} = Loop({count}, , {b}) <body = g {header} {{ {body} }}> #{y}"
        from_data = f"{y}t = ReduceMax <keepdims = 0> ({a}) {y}c = Greater({y}t, zero)"
        condition = self.rng.choice([from_data, f"{size} {y}c = Greater({y}n, rounds)", f"{y}c = Less(first, one)"])
        branches = [self.nodes(names, self.rng.randint(1, 2), depth + 1) for _ in range(2)]
        then, other = (f"g () => (float[?] {last}) {{ {body} }}" for body, last in branches)
        return f"{condition} {y} = If({y}c) <then_branch = {then}, else_branch = {other}> #{y}"


def check_a_random_graph(seed):
    body, last = RandomGraph(seed).nodes(["x"], 5)
    weights = {"w": np.float32([0.7]), "zero": np.float32(0.123), "first": 0, "one": 1}
    model = parse_model(f"(float[n] x, int64 rounds) => ({last}) {{ {body} }}", **weights)
    session = prepare(model, cached_shapes=2)
    for run, (length, rounds) in enumerate([(3, 2), (3, 2), (1, 2), (3, 0), (2, 1), (3, 2)]):
        feeds = {"x": sample(length, seed=run), "rounds": np.array(rounds)}
        given = {name: hfkernels.tensor(value) for name, value in feeds.items()} if run % 2 else feeds
        assert_close(np.asarray(session.run(given)[0]), onnx_runtime(model, feeds)[0], tolerance=1e-3)


@pytest.mark.parametrize("seed", range(10 * FUZZ_SCALE))
def test_random_graphs(seed):
    check_a_random_graph(seed)
