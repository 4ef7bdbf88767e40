"""`torch.compile(backend="hfkernels")` against eager torch. A graph takes a second, so each one tests much."""

import copy
import gc
import logging
import warnings

import numpy as np
import pytest

from hfkernels import InputError, KernelError
from hfkernels._graph import Store, UnsupportedModelError

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.exports


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    """The ONNX models that the test exports."""
    from hfkernels.torch import _runner

    made, export = [], _runner.to_onnx
    monkeypatch.setattr(_runner, "to_onnx", lambda graph: made.append(export(graph)) or made[-1])
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield made


@pytest.fixture
def uploads(monkeypatch):
    """The shapes of the matrices of 4,000 values or more that go to the GPU."""
    shapes, upload = [], Store.upload

    def counting(store, array, *rest):
        shapes.extend([array.shape] if array.size >= 4000 else [])
        return upload(store, array, *rest)

    monkeypatch.setattr(Store, "upload", counting)
    return shapes


def compiled(model, fullgraph=True, **settings):
    return torch.compile(model, backend="hfkernels", fullgraph=fullgraph, **settings)


def assert_as_eager(ours, eager, *inputs, tolerance=1e-4):
    """The same outputs, and the same changes to the inputs."""
    theirs = copy.deepcopy(inputs)
    with torch.random.fork_rng():
        expected = eager(*theirs)
    actual = ours(*inputs)
    torch.testing.assert_close((actual, inputs), (expected, theirs), atol=tolerance, rtol=tolerance, equal_nan=True)
    return actual, expected


def test_new_sizes_upload_no_weight_again_and_print_nothing(graphs, uploads, capfd, caplog):
    model = nn.Sequential(nn.Embedding(70, 64), nn.Linear(64, 80), nn.GELU()).eval()
    ours = compiled(model)
    with caplog.at_level(logging.WARNING):
        for shape in [(2, 3), (3, 4), (5, 2), (4, 9), (1, 4), (0, 4)]:
            assert_as_eager(ours, model, torch.randint(70, shape))
    assert len(graphs) == 4, "fixed, symbolic, and the sizes 1 and 0, which torch always sets apart"
    assert sorted(uploads) == [(64, 80), (70, 64)]
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")
    with pytest.raises(InputError, match="70 is outside"):
        ours(torch.full((2, 3), 70))


def step(model):
    model[0].weight.grad = torch.ones(70, 64)
    torch.optim.SGD(model.parameters(), 0.1).step()


CHANGES = [
    step,
    lambda model: model.load_state_dict({name: value + 1 for name, value in model.state_dict().items()}),
    lambda model: model[0].bias.copy_(torch.randn(70)),
    lambda model: setattr(model[0].weight, "data", torch.randn(70, 64)),
    lambda model: model[0].weight.data.mul_(2),
    lambda model: model[0].weight.data[33, 5:6].add_(3),
    lambda model: model[0].weight.detach().numpy().put(77, 9),
    lambda model: model[1].running_mean.data[3:4].add_(1),
    lambda model: setattr(model[1], "running_var", torch.rand(70) + 1),
    lambda model: model.__setitem__(0, nn.Linear(64, 70)),
    # Memory that torch did not allocate, as that of a mapped checkpoint.
    lambda model: setattr(model[0].weight, "data", torch.from_numpy(np.ones((70, 64), np.float32))),
    lambda model: model[0].weight.data.mul_(2),
    lambda model: model[0].weight[33, 5:6].add_(3),
]


def test_every_change_of_a_weight_is_noticed(graphs, uploads):
    model, other = (nn.Sequential(nn.Linear(64, 70), nn.BatchNorm1d(70)).eval() for _ in range(2))
    ours, x, y = compiled(model, dynamic=False), torch.randn(2, 64), torch.randn(3, 64)
    for change in CHANGES:
        before = ours(x)
        change(model)
        assert not torch.allclose(assert_as_eager(ours, model, x)[0], before)
        # The second graph must see a change that the first has already dealt with.
        assert_as_eager(ours, model, y)
        ours(y)
    assert_as_eager(compiled(other, dynamic=False), other, x)
    uploads.clear()
    other[0].weight.detach().numpy()
    other[0].bias.add_(1)
    for each in (model, other, model, other):
        assert_as_eager(compiled(each, dynamic=False), each, x)
    assert (len(graphs), uploads) == (2, [])


def test_a_weight_that_keeps_changing_is_fed_and_a_dropped_model_is_freed(monkeypatch):
    from hfkernels.torch import _runner, _weights

    prepared, place = [], _runner.placed_model
    monkeypatch.setattr(_runner, "placed_model", lambda *given: prepared.append(1) or place(*given))
    gc.collect()
    held, model = set(_weights._uploads), nn.Sequential(nn.Linear(64, 70))
    for is_changed in [False, *[True] * 5, False, True]:
        model[0].bias.add_(is_changed)
        assert_as_eager(compiled(model), model, torch.randn(2, 64))
    assert len(prepared) == 3 and set(_weights._uploads) - held
    del model
    gc.collect()
    gc.collect()
    assert not set(_weights._uploads) - held


def test_numbers_go_in_and_come_out(graphs):
    def function(x, count, scale):
        return x[:count].flatten() * scale + count + torch.tensor([2.0]), len(x) * 2, count + 1

    ours = compiled(function, dynamic=True)
    for rows, count, scale in [(7, 4, 0.5), (9, 2, 3.0), (6, 5, 1.5)]:
        assert_as_eager(ours, function, torch.randn(rows, 3), count, scale)
    assert len(graphs) == 1


def test_extents_that_vary_take_part_in_arithmetic(graphs):
    def function(x, at):
        rows, size = x.shape
        return (
            (x / size**0.5, x * size**-0.5, x % (size / 2), (x * 1e3).half() / (rows * size * 4000) * 100),
            F.instance_norm(x[None], x.new_zeros(rows), x.new_ones(rows)),
            (at % rows, at * (size / 2), at - rows / 2, (at > 2) * size),
        )

    ours = compiled(function, dynamic=True)
    for rows, size in (5, 4), (7, 9):
        assert_as_eager(ours, function, torch.randn(rows, size), torch.arange(rows) * 3, tolerance=2e-3)
    assert len(graphs) == 1


def test_a_float_that_varies_meets_a_tensor():
    def function(x, limit):
        return x > limit, F.threshold(x, limit, -limit), F.hardshrink(x, limit), x.half() * limit, x.sum() / x.numel()

    ours = compiled(function, dynamic=True)
    for limit in 0.25, 0.75:
        assert_as_eager(ours, function, torch.randn(5, 4), limit, tolerance=2e-3)


def test_a_graph_break(graphs):
    def function(x):
        y = x.exp()
        return y * 2 if y.sum() > 3 else y - 1

    ours = compiled(function, fullgraph=False)
    assert_as_eager(ours, function, torch.ones(3))
    assert_as_eager(ours, function, -torch.ones(3))
    assert len(graphs) == 3


def test_aliases_strides_dtypes_and_changed_inputs():
    def function(x, image, cache, at, half, double, flags):
        cache[:, at] = x[:, :1].add_(1)
        y = x * 2
        return x[1], y, y[1:], image.relu(), half * half, double.float() + 1, flags + ~flags, at // 2, flags.sum()

    image = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    x, others = torch.randn(4, 3).T, (torch.randn(3).half(), torch.randn(3).double(), torch.randn(6)[::2] > 0)
    actual, expected = assert_as_eager(
        compiled(function), function, x, image, torch.zeros(3, 5), torch.tensor([3]), *others
    )
    assert [each.stride() for each in actual] == [each.stride() for each in expected]
    assert (actual[0].data_ptr(), actual[2].data_ptr()) == (x[1].data_ptr(), actual[1][1:].data_ptr())


def test_training_mode_updates_buffers_and_follows_the_seed():
    class Noisy(nn.Sequential):
        def forward(self, x):
            return super().forward(x) + torch.randn_like(x)

    model = Noisy(nn.BatchNorm1d(4), nn.Dropout1d(0.4), nn.InstanceNorm1d(4, track_running_stats=True), nn.Dropout(0.4))
    ours, eager = compiled(model), copy.deepcopy(model)
    for _ in range(3):
        assert_as_eager(ours, eager, torch.randn(5, 4, 3))
    torch.testing.assert_close(model.state_dict(), eager.state_dict())


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_the_fused_and_recurrent_layers_of_torch():
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            late = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)
            self.encoder = nn.TransformerEncoder(late, 1, enable_nested_tensor=False)
            self.early = nn.TransformerEncoderLayer(8, 2, 12, activation="gelu", batch_first=True, norm_first=True)
            self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
            self.lstm, self.gru = nn.LSTM(8, 4), nn.GRU(8, 4)
            self.projecting = nn.LSTM(8, 4, proj_size=3)

        def forward(self, x, padding, causal):
            attended = self.attention(x, x, x, padding)
            recurrent = self.lstm(x), self.gru(x), self.projecting(x[:1])
            return self.encoder(x, causal), self.early(x, None, padding), attended, recurrent

    model, causal = Layers().eval(), nn.Transformer.generate_square_subsequent_mask(5)
    assert_as_eager(compiled(model), model, torch.randn(2, 5, 8), torch.arange(5) > torch.tensor([[2], [4]]), causal)


def test_what_the_exporter_gets_wrong_or_refuses():
    def function(x, at):
        heads, wide = x[None, None], at[:, None].expand_as(x)
        masked = x.clone()
        masked[x > 0] = 0
        return (
            masked,
            x.index_add(0, at, x),
            x.index_put((at,), x, accumulate=True),
            x.scatter_add(0, wide[:3, :2], x),
            x.scatter_reduce(0, wide, x, "mean"),
            x.index_reduce(0, at, x, "mean", include_self=False),
            F.scaled_dot_product_attention(heads, heads, heads, at[:, None] > at),
            F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
            F.cross_entropy(x, at, label_smoothing=0.2),
            torch.arange(0, 1.2, 0.2) + x.amax(),
            x.argmax(keepdim=True),
            at.sort(stable=True, descending=True).indices,
            torch.cdist(x, x + 1),
            (x.clamp(0, 0.5), at.clamp(1, 2.5), at.ceil()),
            (torch.cat([x, torch.empty(0)], 1), torch.stack([at, at > 0])),
        )

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "index_reduce.. is in beta")
        assert_as_eager(compiled(function), function, torch.randn(5, 4), torch.tensor([3, 0, 3, 1, 0]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_infinities_and_axes_that_onnx_treats_otherwise(dynamic):
    def function(x, at):
        stacked, blanked = x[None] * 2, x.clone()
        blanked.diagonal(1).fill_(7)
        return (
            (stacked.squeeze(1) + 1, stacked.squeeze((1, 2)) + 1, stacked.squeeze((0, -1)) + 1),
            (x.diagonal() + 1, stacked.diagonal(-1, 2, 1) + 1, x.diagonal(9) + 1, x.trace(), blanked),
            (x.clamp(min=0), x.clamp(max=0.5), x.clamp_min(0.5), x.clamp_max(0), x.clamp(max=x[0, 0])),
            (x.clamp(max=x.shape[0]), x.clamp(0.5, x.shape[1]), at.clamp(1, x.shape[1] / 2)),
            (x.cumprod(0), at.cumprod(0), at.isnan(), (x > 0).max(1), (x > 0).min(0, True)),
            (x.fmin(x.flip(0).log()), x.flip(0).log().fmax(x), x.scatter(0, at[:, None], 2.5, reduce="add")),
        )

    x = torch.randn(5, 4)
    x[0, 1], x[3, 2] = -torch.inf, torch.inf
    assert_as_eager(compiled(function, dynamic=dynamic), function, x, torch.tensor([3, 1, 3, 2, 4]))


def test_values_that_the_exporters_formulas_lose():
    def function(small, large, blank, half):
        rows = large.view(1, 2, 2)
        return (
            (small.log1p() / small, small.expm1() / small, blank.sign(), half / 1e5),
            (F.logsigmoid(large), torch.logaddexp(large, large + 1), torch.logaddexp2(large, -large)),
            (large[1:].logcumsumexp(0), blank.addmv(rows[0], rows[0, 0], beta=0)),
            (blank.baddbmm(rows, rows, beta=0), blank.addbmm(rows, rows, beta=0)),
        )

    small, large = torch.tensor([1e-20, -1e-8, 1e-4, -0.249, 0.251, -0.349, 3]), torch.tensor([2.0, -200, 0.5, 300])
    inputs = small, large, torch.tensor([torch.nan, -2]), torch.tensor([3e4]).half()
    assert_as_eager(compiled(function), function, *inputs, tolerance=1e-5)


def test_bfloat16_with_tied_weights_and_a_dict_of_outputs():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = nn.Embedding(9, 4), nn.Linear(4, 9)
            self.head.weight = self.words.weight

        def forward(self, ids, shift):
            hidden = self.words(ids) * 0.5 + shift.add_(1) + ids[:, None].to(shift.dtype) / 8
            return {"logits": F.pad(self.head(hidden), (0, 1), value=2.0), "hidden": hidden.float()}

    model = Tied().bfloat16()
    ours = compiled(model)
    for _ in range(4):
        assert_as_eager(ours, model, torch.tensor([8, 0, 3]), torch.randn(4).bfloat16(), tolerance=0.05)
        model.words.weight.neg_()


def test_forward_works_while_gradients_are_recorded_and_backward_is_an_error():
    linear = nn.Linear(3, 3)

    def function(x, buffer):
        buffer.copy_(linear.bias * 2)
        return linear(x), x + 1

    x, buffer = torch.randn(2, 3), torch.zeros(3)
    with torch.enable_grad():
        y, plain = compiled(function)(x, buffer)
        torch.testing.assert_close((y, buffer), (linear(x), linear.bias * 2))
        assert not plain.requires_grad
        for result in (y.relu_(), buffer):
            with pytest.raises(KernelError, match="computes no gradients"):
                (result.sum() + linear.bias.sum()).backward()


@pytest.mark.parametrize(
    ("function", "dtype", "obstacles"),
    [
        (
            lambda x: (x.cummax(0)[0], x.lgamma(), F.avg_pool2d(x, 2, divisor_override=3)),
            torch.float32,
            "(?s)divisor_override.*cummax.*no translation.*lgamma",
        ),
        (lambda x: x @ x, torch.float64, "MatMul: a is float64, and the kernel takes float32, float16"),
    ],
)
def test_obstacles_raise_or_leave_the_graph_to_torch(function, dtype, obstacles):
    x = torch.rand(1, 2, 2, dtype=dtype)
    with pytest.raises(UnsupportedModelError, match=obstacles):
        compiled(function)(x)
    lenient = compiled(function, options={"fallback": True})
    with pytest.warns(RuntimeWarning, match=obstacles):
        assert_as_eager(lenient, function, x)
    assert_as_eager(lenient, function, x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devise": "gpu"}, "no option 'devise' .*device, fallback"),
        ({"fallback": "no"}, "must be True or False"),
        ({"device": "no such adapter"}, "no such adapter"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((RuntimeError, KernelError), match=message):
        compiled(lambda x: x + 1, options=options)(torch.ones(1))
