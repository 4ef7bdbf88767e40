"""`hfkernels.torch.op`, against torch's own ops."""

import copy
import io
import pickle
from functools import cache

import numpy as np
import pytest
from support.builtins import cases, kernel
from support.runtime import add_into  # noqa: F401
from support.small_kernels import write_axpy, write_kernel

import hfkernels
from hfkernels import InputError, KernelError, get_local_kernel
from hfkernels.testing import LocalHub

torch = pytest.importorskip("torch")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.symbolic_shapes import ShapeEnv  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from hfkernels.torch import op  # noqa: E402

pytestmark = pytest.mark.exports
builtin = cache(lambda name: op(kernel(name)))
ADD, CAST, CONCAT, CONV, EXPAND, GATHER = map(builtin, ["Add", "Cast", "Concat", "Conv", "Expand", "Gather"])
MAX_POOL, NON_ZERO, RELU, SLICE, TOP_K = map(builtin, ["MaxPool", "NonZero", "Relu", "Slice", "TopK"])
NORM, TILE = map(builtin, ["LayerNormalization", "Tile"])
WEIGHT = torch.linspace(-1, 1, 18).reshape(2, 1, 3, 3)

#: Our function and torch's, for an input of [rows, 6].
PAIRS = {
    "a scalar input": (lambda x: ADD(x, b=2) * 3, lambda x: (x + 2) * 3),
    "broadcasting, strides": (lambda x: ADD(x.T, x[:, 0]), lambda x: x.T + x[:, 0]),
    "a dtype": (lambda x: CAST(x, to=torch.float16), lambda x: x.half()),
    "bfloat16": (lambda x: GATHER(x.bfloat16(), [4, 0], axis=1), lambda x: x.bfloat16()[:, [4, 0]]),
    "optional inputs": (lambda x: CONCAT(x, x[1:], x, axis=0), lambda x: torch.cat([x, x[1:], x])),
    "a symbolic arg": (lambda x: TOP_K(x, k=x.shape[0] // 2, axis=0)[1], lambda x: x.topk(x.shape[0] // 2, 0)[1]),
    "symbolic contents": (lambda x: EXPAND(x[0], [x.shape[0] + 1, 6]), lambda x: x[0].expand(x.shape[0] + 1, 6)),
    "contents in lists": (lambda x: SLICE(x, [1], [2**40], [0], [2]), lambda x: x[1::2]),
    "contents in a tensor": (lambda x: TILE(x, (x[0, :2] > 0) + 1), lambda x: tiled(x, (x[0, :2] > 0) + 1)),
    "a measured size": (lambda x: RELU(GATHER(x, NON_ZERO(x[:, 0] > 0)[0] * 1)), lambda x: x[x[:, 0] > 0].relu()),
    "list attributes": (
        lambda x: CONV(x[None, None], WEIGHT, strides=(2, 1), pads=[1] * 4),
        lambda x: functional.conv2d(x[None, None], WEIGHT, stride=(2, 1), padding=1),
    ),
    "an optional output": (
        lambda x: NORM.run({"x": x, "scale": x[0]}, {"epsilon": 0.5}, outputs={"mean": None})["mean"],
        lambda x: x.mean(1, keepdim=True),
    ),
}


def tiled(x, repeats):
    return x.tile(repeats.tolist())


def rows(count):
    return torch.randn(count, 6, generator=torch.Generator().manual_seed(count))


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("name", PAIRS)
def test_one_graph_serves_every_length(name, backend):
    (ours, theirs), counter = PAIRS[name], CompileCounterWithBackend(backend)
    compiled = torch.compile(ours, backend=counter, fullgraph=True)
    first = rows(9)
    torch._dynamo.mark_dynamic(first, 0)
    for x in (first, rows(12), rows(7)):
        assert_close(compiled(x), theirs(x))
    assert counter.frame_count == 1


def test_the_hfkernels_backend_runs_ops_between_its_graphs():
    layer = torch.nn.Linear(6, 6)

    def ours(x):
        hidden = layer(x)
        return layer(TOP_K(ADD(hidden, layer.bias), k=x.shape[0] // 2, axis=0)[0]) + hidden[0], RELU(x)

    compiled = torch.compile(ours, backend=hfkernels.torch.backend, fullgraph=True, dynamic=True)
    for x in map(rows, (9, 12)):
        expected = layer((layer(x) + layer.bias).topk(len(x) // 2, 0)[0]) + layer(x)[0]
        assert_close(compiled(x), (expected, x.relu()))
        layer.weight.data.mul_(2)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", ["a symbolic arg", "a measured size", "optional inputs", "an optional output"])
def test_an_exported_program_is_saved_and_serves_every_length(name, strict):
    (ours, theirs), saved = PAIRS[name], io.BytesIO()
    shapes = [{0: torch.export.Dim("n", min=4)}]
    torch.export.save(torch.export.export(Calling(ours), (rows(9),), dynamic_shapes=shapes, strict=strict), saved)
    saved.seek(0)
    assert_close(torch.export.load(saved).module()(rows(14)), theirs(rows(14)))


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_a_shape_rule_that_branches_is_guarded(ceil_mode):
    def ours(x):
        pooled = MAX_POOL(x[None, None], kernel_shape=[3, 2], strides=[3, 2], ceil_mode=ceil_mode)
        return torch.ones(pooled.shape) * pooled

    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    for x in map(rows, range(7, 22)):
        assert_close(compiled(x), functional.max_pool2d(x[None, None], (3, 2), ceil_mode=ceil_mode))


def test_settings_may_change_between_compiled_calls(tmp_path):
    axpy = op(get_local_kernel(write_axpy(tmp_path)))

    def ours(x, alpha, axis):
        return CONCAT(axpy(x, x, alpha=alpha), ADD(x, alpha), axis=axis)

    compiled, x = torch.compile(ours, backend="aot_eager", fullgraph=True), rows(3)
    for alpha, axis in [(0.5, 0), (1.5, 1), (2.5, 0), (2.5, -1)]:
        assert_close(compiled(x, alpha, axis), torch.cat([alpha * x + x, x + alpha], axis))


def test_onnx_gives_the_shapes_that_a_manifest_lacks(tmp_path):
    folder = write_kernel(tmp_path, "y[i] = -x[i];", outputs={"y": {"dtype": "T"}}, domain="ai.onnx", name="Neg")
    negate, counter = op(get_local_kernel(folder)), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x: negate(x) + 1, backend=counter, fullgraph=True, dynamic=True)
    for x in map(rows, (3, 4, 5)):
        assert_close(compiled(x), 1 - x)
    assert counter.frame_count == 1


def test_a_described_output_may_be_symbolic(tmp_path):
    head = op(get_local_kernel(write_kernel(tmp_path, "y[i] = x[i];", outputs={"y": {"dtype": "T"}})))

    def ours(x):
        return head.run({"x": x}, outputs={"y": ((x.shape[0] - 1, 6), x.dtype)})["y"]

    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    for x in map(rows, (3, 4)):
        assert_close(compiled(x), x[:-1])


def test_an_in_place_port_gives_a_new_tensor(add_into):  # noqa: F811
    wrapped, y, x = op(add_into), rows(3), torch.ones(3, 6)
    assert_close(torch.compile(lambda: wrapped(y, x) * y, backend="aot_eager", fullgraph=True)(), (rows(3) + 1) * y)
    assert_close(y, rows(3))
    torch.library.opcheck(wrapped.overload, wrapped.arguments({"y": y, "x": x}))


@pytest.mark.parametrize(
    ("wrapped", "inputs"),
    [(TOP_K, {"x": rows(4).T, "k": 2}), (NON_ZERO, {"x": rows(4) > 0}), (ADD, {"a": rows(0), "b": rows(1)[0, 0]})],
)
def test_opcheck_passes(wrapped, inputs):
    assert set(torch.library.opcheck(wrapped.overload, wrapped.arguments(inputs)).values()) == {"SUCCESS"}


def test_two_draws_of_noise_stay_two():
    noise = builtin("RandomUniformLike")
    compiled = torch.compile(lambda x, w: (noise(x) - noise(x)) * w, backend="aot_eager", fullgraph=True)
    assert compiled(rows(4), torch.ones(1, requires_grad=True)).any()


def test_an_op_is_known_by_its_kernels_bytes_and_defaults(tmp_path):
    repo, x = "webgpu-kernels/org.example.Small", rows(2)
    with LocalHub() as hub:
        commits = [hub.add_kernel(repo, write_kernel(tmp_path / n, f"y[i] = x[i] * {n};")) for n in "23"]
        twice, thrice, again = (
            op(hfkernels.get_kernel(repo, revision=each, endpoint=hub.endpoint, cache_dir=hub.cache_dir))
            for each in [*commits, commits[0]]
        )
    assert again is twice
    compiled = torch.compile(lambda f, x: f(x), backend="aot_eager", fullgraph=True)
    assert_close([compiled(twice, x), compiled(thrice, x)], [x * 2, x * 3])
    assert copy.deepcopy(Calling(RELU)).function is pickle.loads(pickle.dumps(RELU)) is RELU
    assert op(GATHER.kernel.bind(check_indices=False))(x, [9]).tolist() == [[0] * 6]
    with pytest.raises(InputError, match="is outside"):
        GATHER(x, [9])


@pytest.mark.parametrize("backend", [None, "eager", "aot_eager"])
def test_a_gradient_is_an_error_only_when_it_is_asked_for(backend):
    def ours(x):
        return RELU(x) + x, x * TOP_K(x, k=1)[1]

    x = rows(3).requires_grad_()
    through, around = (torch.compile(ours, backend=backend, fullgraph=True) if backend else ours)(x)
    assert_close(through, x.relu() + x)
    with pytest.raises(KernelError, match=r"ai\.onnx\.Relu has no gradient"):
        through.sum().backward()
    if backend is None:
        assert_close(torch.autograd.grad(around.sum(), x)[0], x.argmax(1, True).expand(3, 6).float())


def test_no_other_kind_of_derivative_is_a_silent_zero(monkeypatch):
    # Otherwise forward mode first compiles TorchScript that it does not need here, which is slow and deprecated.
    monkeypatch.setenv("PYTORCH_JIT", "0")
    x = rows(2)
    with forward_ad.dual_level(), pytest.raises(KernelError, match="no gradient"):
        RELU(forward_ad.make_dual(x, x))
    for transform in (torch.func.jacfwd, torch.func.jacrev):
        with pytest.raises(KernelError, match="no gradient"):
            transform(lambda x: RELU(x) + x)(x)


def test_bad_calls_are_named():
    x = rows(2)
    with pytest.raises(InputError, match="takes a Kernel"):
        op("ai.onnx.Add")
    with pytest.raises(InputError, match="takes torch tensors"):
        RELU(hfkernels.tensor(x))
    with pytest.raises(InputError, match="makes its own outputs"):
        RELU.run({"x": x}, outputs={"y": x})
    with pytest.raises(InputError, match=r"\.to\(torch\.float32\)"):
        RELU(x.double())
    with pytest.raises(InputError, match="no input or attribute 'axes'"):
        GATHER(x, [0], axes=1)
    with pytest.raises(InputError, match="axis"):
        torch.export.export(Calling(lambda x: GATHER(x, [0], axis=5)), (x,))
    assert_close(ADD(x, np.float32([1])[::-1]), x + 1)


@pytest.mark.parametrize("op_id", hfkernels.builtin_kernels())
def test_every_built_in_traces_to_the_shapes_of_its_first_case(op_id):
    case, mode = cases(kernel(op_id))[0], FakeTensorMode(shape_env=ShapeEnv())
    inputs = {name: mode.from_tensor(torch.tensor(each), static_shapes=False) for name, each in case.arrays().items()}
    with mode:
        traced = builtin(op_id).run(inputs | case.args, case.attrs, outputs=dict.fromkeys(case.outputs))
    contract = kernel(op_id)._contract
    for name, (shape, _) in case.output_types.items():
        for extent, expected in zip(traced[name].shape, shape, strict=True):
            hint = extent if type(extent) is int else extent.node.hint
            assert hint == expected or (hint is None and (contract.sidecar.reads or contract.sidecar.measures))
