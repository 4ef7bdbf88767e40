"""Seeded random sequences of every operation, mirrored in NumPy."""

import random

import numpy as np
import pytest
from support.fuzzing import FUZZ_SCALE

from hfkernels import InputError, get_builtin_kernel, record, synchronize, tensor, zeros
from hfkernels._gpu import open_device

#: Sizes that share the pool's classes, and some that are all padding.
COUNTS = (1, 3, 60, 64, 130)


class Pair:
    """A tensor, and the array that must equal it. Views of the tensor hold views of the array."""

    def __init__(self, resident, array):
        self.resident, self.array = resident, array

    def flat(self):
        return Pair(self.resident.reshape(-1), self.array.reshape(-1))


class Sequence:
    def __init__(self, seed, axpy, add_into, scatter):
        self.rng, self.axpy, self.add_into, self.scatter = random.Random(seed), axpy, add_into, scatter
        self.live, self.recordings = [], []

    def values(self, count):
        return np.int32([self.rng.randrange(-99, 99) for _ in range(count)])

    def pick(self, count):
        fitting = [pair for pair in self.live if pair.array.size == count]
        return (self.rng.choice(fitting) if fitting else self.make(count)).flat()

    def make(self, count):
        array = self.values(count) * self.rng.randrange(2)
        self.live.append(Pair(tensor(array) if array.any() else zeros(count, "int32"), array))
        return self.live[-1]

    def operation(self, count):
        """A function of two tensors, and the same on arrays. Either may update its first argument and returns one."""
        rng, host, alpha = self.rng, self.values(count), self.rng.randrange(-2, 3)
        order = np.array(rng.sample(range(count), count), rng.choice(["int64", "uint16", "int32", "uint64", "uint8"]))
        indices = tensor(order) if rng.random() < 0.7 else order

        def scatter_into(a, b):
            return self.scatter.run({"data": a, "indices": indices, "updates": b}, outputs={"output": a})["output"]

        return rng.choice(
            [
                (lambda a, b: self.axpy(a, b, alpha=alpha), lambda a, b: alpha * a + b),
                (lambda a, b: self.axpy(a, host), lambda a, b: a + host),
                (lambda a, b: self.axpy(zeros(count, "int32"), tensor(b)), lambda a, b: b.copy()),
                (lambda a, b: self.axpy.run({"x": a, "z": b}, outputs={"y": a})["y"], lambda a, b: put(a, a + b)),
                (self.add_into, lambda a, b: put(a, a + b)),
                (lambda a, b: self.add_into(host, b), lambda a, b: host + b),
                (lambda a, b: self.scatter(a, indices, b), lambda a, b: b[np.argsort(order)]),
                (scatter_into, lambda a, b: put(a, b[np.argsort(order)])),
                (lambda a, b: a.copy_from(b) or a, lambda a, b: put(a, b)),
                (lambda a, b: a.copy_from(host) or b, lambda a, b: (put(a, host), b)[1]),
            ]
        )

    def call(self, count):
        (on_gpu, on_host), a, b = self.operation(count), self.pick(count), self.pick(count)
        self.live.append(Pair(on_gpu(a.resident, b.resident), on_host(a.array, b.array)))

    def record(self, count):
        """A chain of operations and earlier recordings, over two parameters and a captured tensor."""
        earlier = [(replay, mirror) for size, replay, mirror in self.recordings if size == count]
        pool = [self.operation(count) for _ in range(4)] + earlier[:1]
        steps = [(self.rng.choice(pool), self.rng.randrange(n), self.rng.randrange(n)) for n in range(3, 7)]
        captured = self.pick(count)

        def chain(side, *known):
            for functions, first, second in steps:
                known += (functions[side](known[first], known[second]),)
            return known[-1]

        example = zeros(count, "int32")
        if replay := unless_aliased(lambda: record(lambda a, b: chain(0, a, b, captured.resident), example, example)):
            self.recordings = [(count, replay, lambda a, b: chain(1, a, b, captured.array)), *self.recordings[:4]]

    def replay(self, _):
        for count, replay, mirror in self.rng.sample(self.recordings, min(2, len(self.recordings))):
            a, b = self.pick(count), self.pick(count)
            result = unless_aliased(lambda replay=replay, a=a, b=b: replay(a.resident, b.resident))
            if result is not None:
                self.live.append(Pair(result, mirror(a.array, b.array)))

    def view(self, count):
        pair = self.pick(count)
        self.live.append(Pair(pair.resident.reshape(1, -1), pair.array.reshape(1, -1)))

    def share(self, count):
        pair = self.pick(count)
        buffer = pair.resident.buffer
        seen = np.frombuffer(open_device().native.queue.read_buffer(buffer), np.int32)
        assert seen.tolist() == [*pair.array, *[0] * (seen.size - count)]
        self.live.append(Pair(type(pair.resident).from_buffer(buffer, count, "int32"), pair.array))

    def settle(self, _):
        with open_device().lock:
            self.rng.choice([synchronize, lambda: open_device()._memory.trim(0)])()

    def retire(self):
        pair = self.live.pop(self.rng.randrange(len(self.live)))
        # Reading waits for the queue, so most go unread, and their buffers are reused behind queued work.
        if self.rng.random() < 0.3:
            check(pair)
        if self.rng.random() < 0.5:
            pair.resident.free()

    def run(self, length):
        moves = {self.make: 4, self.call: 12, self.record: 2, self.replay: 4, self.view: 1, self.share: 0.3}
        moves[self.settle] = 0.3
        for move in self.rng.choices(list(moves), list(moves.values()), k=length):
            move(self.rng.choice(COUNTS))
            while len(self.live) > 16:
                self.retire()
        for pair in self.live:
            check(pair)


def put(target, values):
    target[...] = values.copy()
    return target


def check(pair):
    np.testing.assert_array_equal(pair.resident.numpy(), pair.array, strict=True)


def unless_aliased(call):
    try:
        return call()
    except InputError as error:
        if "passed twice" not in str(error):
            raise
        return None


@pytest.fixture(scope="module")
def scatter():
    return get_builtin_kernel("ai.onnx.Scatter")


@pytest.mark.parametrize("seed", range(4 * FUZZ_SCALE))
def test_a_random_sequence_matches_numpy(seed, axpy, add_into, scatter):
    Sequence(seed, axpy, add_into, scatter).run(400)
