import copy as copying
import pickle
import pydoc
from functools import reduce

import numpy as np
import pytest
from support.small_kernels import COUNT, GRID, shader, write_kernel

from hfkernels import (
    DeviceError,
    InputError,
    Tensor,
    get_builtin_kernel,
    get_kernel,
    get_local_kernel,
    record,
    tensor,
    zeros,
)
from hfkernels._gpu.queue import Queue

X = np.float32([1, 2, 3])


class OnlyDLPack:
    def __init__(self, array, device=1, requires_grad=False):
        self.array = array
        self.__dlpack_device__ = lambda: (device, 0)
        self.requires_grad = requires_grad

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def test_host_arrays_give_numpy_and_any_tensor_gives_a_tensor(axpy):
    assert type(axpy(X, X)) is np.ndarray
    mixed = axpy(X, z=tensor(X), alpha=2)
    assert type(mixed) is Tensor
    assert mixed.numpy().tolist() == [3, 6, 9]
    assert axpy.run({"X": X, "z": X}, {"alpha": np.float32(-1)})["y"].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "spell",
    [
        lambda a: a.astype(">f4"),
        lambda a: np.asfortranarray(a),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.tolist(),
        memoryview,
        OnlyDLPack,
    ],
)
def test_every_form_of_an_array_gives_the_same(axpy, spell):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    result = axpy(spell(array), np.broadcast_to(np.float32(1), (2, 3)))
    assert (result.dtype, result.tolist()) == (np.float32, (array + 1).tolist())


def test_torch_tensors(copy):
    torch = pytest.importorskip("torch")
    assert copy(torch.arange(6.0).reshape(2, 3).T).tolist() == [[0, 3], [1, 4], [2, 5]]
    halves = copy(torch.tensor([1.5, -2], dtype=torch.bfloat16))
    assert (halves.dtype.name, halves.tolist()) == ("bfloat16", [1.5, -2])


def test_lists_take_the_bound_type_or_else_float32(axpy):
    assert axpy([1, 2], np.int32([3, 4])).dtype == np.int32
    assert axpy([1, 2], [3, 4]).dtype == np.float32
    assert axpy(1, tensor(np.float16(2))).dtype == np.float16


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k: k(X, X, X), "takes 2 inputs by position"),
        (lambda k: k(X, w=X), r"no input or attribute 'w' \(it has: x, z, alpha\)"),
        (lambda k: k(X, X, outputs={}), r"option of run\(\)"),
        (lambda k: k(X, X, X=X), "'x' twice"),
        (lambda k: k(X), "z"),
        (lambda k: k(X.astype("f8"), X.astype("f8")), "astype"),
        (lambda k: k([0.5], np.int32([1])), r"x\[0\] = 0.5 does not fit int32"),
        (lambda k: k([2**24 + 1], [0]), "would be rounded as float32"),
        (lambda k: k(OnlyDLPack(X, device=2), X), "not in host memory: copy it there"),
        (lambda k: k(OnlyDLPack(X, requires_grad=True), X), "kernels do not track$"),
        (lambda k: k(X, X, alpha=object()), "must be numbers"),
        (lambda k: k(X, X[:2]), "sameShape"),
        (lambda k: k.run([X, X]), "mapping"),
        (lambda k: k.run({"x": X, "z": X}, {"beta": 1}), "beta"),
        (lambda k: k.run({"x": X, "z": X}, outputs={"y": X}), r"\(shape, dtype\)"),
        (lambda k: k.run({"x": X, "z": X}, outputs={"y": zeros(4)}), r"\[4\]"),
        (lambda k: k.run({"x": X, "z": X}, variant="other"), "other"),
    ],
)
def test_a_bad_call_says_what_is_wrong(axpy, call, message):
    with pytest.raises(InputError, match=message):
        call(axpy)


@pytest.mark.parametrize("kind", ["deep", "array", "dict"])
def test_an_argument_of_an_absurd_type_is_still_a_kernel_error(axpy, kind):
    value = {"deep": reduce(lambda inner, _: [inner], range(5000), []), "array": np.ones(3), "dict": {1.5: 2}}[kind]
    for call in [
        lambda: get_kernel(value, version=1, local_files_only=True),
        lambda: get_builtin_kernel(value),
        lambda: zeros(value),
        lambda: zeros(1, value),
        lambda: zeros(1, device=value),
        lambda: axpy.run({"x": X, "z": X}, variant=value),
        lambda: axpy.run({"x": X, "z": X}, check_indices=value),
        lambda: axpy.bind(check_indices=value),
    ]:
        with pytest.raises(InputError):
            call()


def test_a_repeated_call_refuses_a_freed_tensor(axpy):
    x = tensor(X)
    calls = [lambda: axpy(x, x), lambda: axpy(x=x, z=x), lambda: axpy.run({"x": x, "z": x})]
    for call in calls * 2:
        call()
    x.free()
    for call in calls:
        with pytest.raises(InputError, match="x was freed"):
            call()


def test_a_repeated_call_by_name_skips_parsing_and_gives_each_port_its_tensor(monkeypatch):
    subtract, a, b = get_builtin_kernel("ai.onnx.Sub"), tensor(X), tensor(X * X)
    calls = [
        lambda a, b: subtract(a, b=b),
        lambda a, b: subtract(a=a, b=b),
        lambda a, b: subtract(b=b, a=a),
        lambda a, b: subtract.run({"a": a, "b": b})["c"],
        lambda a, b: subtract.run({"b": b, "a": a}, {})["c"],
    ]
    assert [call(a, b).numpy().tolist() for call in calls] == [(X - X * X).tolist()] * 5
    monkeypatch.setattr("hfkernels._api.kernel.parse_arguments", None)
    assert [call(b, a).numpy().tolist() for call in calls] == [(X * X - X).tolist()] * 5


def test_settings_that_compare_equal_are_not_confused(tmp_path):
    body = "y[i] = {{ 2 if attrs.a is boolean else -1 if 1 / attrs.a < 0 else 1 }};"
    kernel, x = get_local_kernel(write_kernel(tmp_path, body, attributes={"a": {}})), tensor([0.0])
    for call in (lambda a: kernel(x, a=a), lambda a: kernel(x=x, a=a), lambda a: kernel.run({"x": x}, {"a": a})["y"]):
        assert [call(a).numpy().item() for a in (0.0, -0.0, 1, True, 1, 0.0)] == [1, -1, 1, 2, 1, 1]


def test_an_output_that_is_also_an_input_reads_the_old_values(tmp_path):
    reverse = get_local_kernel(write_kernel(tmp_path, "y[i] = x[params.count - 1u - i];"))
    x = tensor(np.arange(5000, dtype=np.int32))
    assert reverse.run({"x": x.reshape(-1)}, outputs={"y": x})["y"] is x
    assert x.numpy().tolist() == list(range(4999, -1, -1))


def test_a_partly_written_output_never_shows_a_reused_buffer(tmp_path):
    evens = get_local_kernel(write_kernel(tmp_path, "if (i % 2u == 0u) { y[i] = x[i]; }"))
    x = tensor(np.ones(1000, np.float32))
    for _ in range(3):
        tensor(np.full(1000, 7, np.float32)).free()
        assert evens(x).numpy().tolist() == [1, 0] * 500


def test_the_padding_of_a_tiny_tensor_never_shows_a_reused_buffer(tmp_path):
    bindings = [{"name": "x", "elementType": "vec4<f32>"}, "y", COUNT]
    sum_of_four = get_local_kernel(write_kernel(tmp_path, "y[i] = dot(x[0], vec4(1.0));", bindings=bindings))
    one = tensor([1.0])
    tensor(np.full(4, 7, np.float32)).free()
    assert sum_of_four(tensor(one)).numpy().tolist() == [1]


def test_several_outputs_come_as_a_named_tuple_that_pickles(tmp_path):
    port = {"dtype": "T", "shape": "shapes.x"}
    split = get_local_kernel(
        write_kernel(tmp_path, "y[i] = x[i]; minus[i] = -x[i];", outputs={"y": port, "minus": port})
    )
    y, minus = pickle.loads(pickle.dumps(split(X)))
    assert (y.tolist(), minus.tolist(), split(X).minus.tolist()) == ([1, 2, 3], [-1, -2, -3], [-1, -2, -3])
    shared = zeros(3)
    with pytest.raises(InputError, match="different tensors"):
        split.run({"x": X}, outputs={"y": shared, "minus": shared})


@pytest.fixture
def first_variant_is_broken(tmp_path):
    def variant(name, priority):
        step = {"shader": f"{name}.wgsl.jinja", "bindings": ["x", "y", COUNT], "dispatch": GRID}
        return {"id": name, "priority": priority, "passes": [step]}

    return get_local_kernel(
        write_kernel(
            tmp_path,
            "y[i] = x[i] * {{ tunables.SCALE }};",
            shaders={"broken.wgsl.jinja": shader("y[i] = missing(x[i]);")},
            variants=[variant("broken", 1), variant("main", 0)],
            tunables={"SCALE": {"default": 2}},
        )
    )


def test_a_variant_that_does_not_compile_gives_way_unless_forced(first_variant_is_broken):
    with pytest.warns(RuntimeWarning, match="(?s)variant broken does not compile.*Using variant main"):
        assert first_variant_is_broken(X).tolist() == [2, 4, 6]
    with pytest.raises(DeviceError, match=r"(?s)variant broken.*broken\.wgsl\.jinja.*y\[i\] = missing"):
        first_variant_is_broken.run({"x": X}, variant="broken")


def test_bound_defaults_reach_calls_copies_and_pickles(first_variant_is_broken):
    plain = first_variant_is_broken.bind(variant="main")
    tripled, x = plain.bind(tunables={"SCALE": 3}), tensor(X)
    for kernel in (tripled, copying.deepcopy(tripled), pickle.loads(pickle.dumps(tripled))):
        assert (plain(x).numpy().tolist(), kernel(x).numpy().tolist()) == ([2, 4, 6], [3, 6, 9])
    assert tripled.run({"x": X}, tunables={"SCALE": 4})["y"].tolist() == [4, 8, 12]
    assert "x[i] * 3" in str(tripled.explain({"x": X}))


def test_help_and_repr_show_the_contract(axpy):
    for text in (repr(axpy), pydoc.render_doc(axpy)):
        assert "org.example.Small(x: T, z: T, alpha=1) -> y: T" in text
        assert "T: float32, float16, int32" in text


def test_small_arrays_beside_tensors_keep_their_order_and_need_no_submit_each(monkeypatch):
    gather, table = get_builtin_kernel("ai.onnx.Gather"), np.arange(200, dtype=np.float32)
    resident, indices = tensor(table), np.int32([0, 0])
    gather(resident, indices)
    submits, send = [], Queue._send
    monkeypatch.setattr(Queue, "_send", lambda *arguments: submits.append(1) or send(*arguments))
    results = []
    for at in range(200):
        indices[:] = at, -at
        results.append(gather(resident, indices))
    assert len(submits) < 10
    assert [each.numpy().tolist() for each in results] == [table[[at, -at]].tolist() for at in range(200)]
    with pytest.raises(InputError, match="200 is outside"):
        gather(resident, np.int32([1, 200]))


def test_a_repeated_call_still_reads_an_array_that_decides_a_shape():
    expand, x = get_builtin_kernel("ai.onnx.Expand"), zeros(1)
    assert [expand(x, np.int64([n])).shape for n in (2, 2, 3)] == [(2,), (2,), (3,)]


def test_repeated_calls_with_lists_and_numbers_skip_parsing_and_uploads(monkeypatch):
    cut, subtract, total = (get_builtin_kernel(f"ai.onnx.{op}") for op in ("Slice", "Sub", "ReduceSum"))
    pairs = [
        (lambda x: cut(x, [1], [3], [1]), lambda a: a[:, 1:3]),
        (lambda x: cut(x, [0], [2], [1]), lambda a: a[:, :2]),
        (lambda x: subtract(2, x), lambda a: 2 - a),
        (lambda x: subtract(x, b=[0.5, 1, 2]), lambda a: a - [0.5, 1, 2]),
        (lambda x: total(x, axes=[0], keepdims=0), lambda a: a.sum(0)),
        (lambda x: total(x, axes=(1,), keepdims=0), lambda a: a.sum(1)),
    ]
    first, second = tensor(np.stack([X, X * X])), tensor(np.stack([-X, X + 7]))
    for call, oracle in pairs * 2:
        assert call(first).tolist() == oracle(first.numpy()).tolist()
    replay = record(pairs[2][0], first)
    monkeypatch.setattr("hfkernels._api.kernel.parse_arguments", None)
    monkeypatch.setattr("hfkernels._gpu.device.Device.upload", None)
    for call, oracle in [*pairs, (replay, pairs[2][1])]:
        assert call(second).tolist() == oracle(second.numpy()).tolist()


def test_lists_that_compare_equal_are_not_confused():
    multiply, gather, x = get_builtin_kernel("ai.onnx.Mul"), get_builtin_kernel("ai.onnx.Gather"), tensor(X)
    factors = [0.0]
    for factors[0] in (0.0, -0.0) * 3:
        assert np.signbit(multiply(x, factors).numpy()).tolist() == [np.signbit(factors[0])] * 3
        assert gather(x, [1]).tolist() == [2]
        with pytest.raises(InputError):
            gather(x, [True])


def test_an_array_that_only_gives_a_shape_is_not_uploaded(monkeypatch):
    expand, x = get_builtin_kernel("ai.onnx.Expand"), tensor(np.float32([1, 2]))
    monkeypatch.setattr("hfkernels._gpu.device.Device.upload", lambda *_: pytest.fail("an array was uploaded"))
    for _ in range(3):
        assert expand(x, np.int64([3, 2])).numpy().tolist() == [[1, 2]] * 3
