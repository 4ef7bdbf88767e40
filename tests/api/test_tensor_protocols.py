"""A Tensor among Python's containers and numbers, NumPy's functions, and torch."""

import copy
import operator
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from support.numeric import assert_same

from hfkernels import InputError, Tensor, get_builtin_kernel, record, tensor, zeros
from hfkernels._api.arrays import numpy_dtype
from hfkernels._dtypes import STORED

X = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("value", [False, True, 0, [[-3]], [0.0], 2.75, np.float16([0.5]), np.uint64(2**64 - 1)])
def test_one_element_is_a_python_number(value):
    resident, number = tensor(value), np.asarray(value).item()
    assert (resident.item(), type(resident.item())) == (number, type(number))
    assert (bool(resident), int(resident), float(resident)) == (bool(number), int(number), float(number))


@pytest.mark.parametrize("shape", [(2,), (0, 3)])
def test_any_other_size_is_true_with_a_warning_and_is_no_number(shape):
    with pytest.warns(RuntimeWarning, match="always true: use `is not None`") as caught:
        assert zeros(shape)
    assert caught[0].filename == __file__
    for convert in (float, int, Tensor.item):
        with pytest.raises(TypeError, match="one element"):
            convert(zeros(shape))


def test_equality_is_identity_and_warns_only_where_contents_may_be_meant():
    t, u = tensor(1), tensor(1)
    for compare, want in [(lambda: t == u, False), (lambda: t != u, True), (lambda: t == 1, False)]:
        with pytest.warns(RuntimeWarning, match="by identity.*array_equal") as caught:
            assert compare() is want
        assert caught[0].filename == __file__
    with pytest.warns(RuntimeWarning):
        assert [u, t].index(t) == 1
    assert t in [None, "text", (), t]
    assert {t: "t", u: "u"}[u] == "u"
    assert t not in {u}


def test_it_is_a_sequence_of_its_rows():
    resident = tensor(X)
    assert (len(resident), resident.ndim, resident.size, resident.tolist()) == (2, 2, 6, X.tolist())
    assert [row.tolist() for row in reversed(resident)] == X[::-1].tolist()
    assert [float(each) for each in resident[1]] == [4, 5, 6]
    assert (5 in resident, 7 in resident) == (True, False)
    for function in (len, iter):
        with pytest.raises(TypeError, match="no length"):
            function(tensor(1))


@pytest.mark.parametrize("duplicate", [copy.copy, lambda each: copy.deepcopy({"cache": [each]})["cache"][0]])
def test_a_copy_has_its_own_memory_on_the_same_device(duplicate, own_wgpu_device):
    original = tensor(X, device=own_wgpu_device)
    twin = duplicate(original)
    original.copy_from(-X)
    assert twin.device is original.device
    assert_same(twin.numpy(), X)


@pytest.mark.parametrize("dtype", ["float32", "bool", "bfloat16"])
def test_reading_into_an_array_allocates_no_other(dtype):
    array = (np.arange(400_000) % 7).astype(numpy_dtype(dtype)).reshape(4, -1)
    resident, out = tensor(array), np.empty_like(array)
    tracemalloc.start()
    returned = resident.numpy(out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert returned is out
    assert peak < array.nbytes / 2
    assert_same(out, array)


@pytest.mark.parametrize(
    "out",
    [X.tolist(), X.astype("f8"), X.astype(">f4"), X.reshape(3, 2), np.asfortranarray(X), np.broadcast_to(X, X.shape)],
)
def test_an_unfit_array_is_not_read_into(out):
    with pytest.raises(InputError, match="out must be"):
        tensor(X).numpy(out=out)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: X + a,
        lambda a: a - X,
        lambda a: a @ X.T,
        lambda a: a == X,
        lambda a: a * np.float64(2),
        lambda a: np.int64(2) * a,
        lambda a: a != np.float64(2),
        lambda a: operator.iadd(X.copy(), a),
        lambda a: operator.iadd(a, X),
        lambda a: np.asarray([a, a]),
        lambda a: np.asarray([a[0, 0], a[1, 1]]),
        lambda a: np.concatenate([a, X]),
        lambda a: np.reshape(a, -1),
        lambda a: np.sum(a, axis=0),
        lambda a: X[:, a.astype("int32") // 3],
        np.flip,
        np.sqrt,
        np.transpose,
    ],
)
def test_numpy_keeps_returning_numpy(function):
    got = function(tensor(X))
    assert type(got) is np.ndarray
    assert_same(got, function(X.copy()))


def test_a_tensor_of_bins_is_the_edges_of_every_axis_as_in_the_first_release():
    points, edges = X.T[:, ::-1] % 4, np.float32([0, 3])
    want = np.histogramdd(points, [edges, edges])[0]
    for sample in (points, tensor(points), list(points.T)):
        assert_same(np.histogramdd(sample, tensor(edges))[0], want)
    assert_same(np.histogram2d(*points.T, bins=tensor(edges))[0], want)
    assert_same(np.histogramdd(X[0], bins=tensor(edges))[0], np.histogramdd(X[0], [edges])[0])


def test_numpy_reads_nothing_to_tell_a_shape():
    replay = record(lambda x: x.reshape(np.size(x), np.ndim(x) - np.shape(x)[0] + 1), zeros(X.shape))
    assert replay(X).shape == (6, 1)


def test_dlpack_gives_a_copy_and_says_so():
    resident = tensor(X)
    assert_same(np.from_dlpack(resident), X)
    for options in ({"copy": False}, {"dl_device": (2, 0)}):
        with pytest.raises(BufferError, match="only give a copy"):
            resident.__dlpack__(**options)


@pytest.mark.parametrize("dtype", STORED)
def test_torch_takes_every_dtype_and_names_it(torch, dtype):
    want = torch.tensor([[0, 1.5], [100, 3]]).to(getattr(torch, dtype))
    resident = tensor(want.tolist(), want.dtype)
    got = torch.from_dlpack(resident)
    assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())
    got.zero_()
    assert resident.tolist() == want.tolist()
    assert zeros(1, want.dtype).dtype.name == zeros(1).astype(want.dtype).dtype.name == dtype


def test_arithmetic_with_a_torch_tensor_says_how_to_convert(torch):
    for operands in [(tensor(X), torch.tensor(X)), (torch.tensor(X), tensor(X))]:
        with pytest.raises(TypeError, match=r"hfkernels\.tensor\(\) or torch\.from_dlpack"):
            operator.add(*operands)


def test_a_torch_dtype_describes_an_output_or_is_refused_by_name(torch, axpy):
    assert axpy.run({"x": X, "z": X}, outputs={"y": (X.shape, torch.float32)})["y"].dtype == np.float32
    with pytest.raises(InputError, match="cannot have the dtype 'complex64'"):
        zeros(1, torch.complex64)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_parameter_is_an_input_unless_gradients_are_recorded(torch, dtype):
    weight = torch.nn.Parameter(torch.tensor(X, dtype=getattr(torch, dtype)))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert tensor(weight).tolist() == X.tolist()
            assert get_builtin_kernel("ai.onnx.Transpose")(weight).tolist() == X.T.tolist()
    with pytest.raises(InputError, match=r"\.detach\(\) on it, or work under torch\.no_grad\(\)"):
        tensor(weight)
    assert tensor(weight.requires_grad_(False)).tolist() == X.tolist()


@pytest.mark.parametrize("dtype", ["float64", "int32"])
@pytest.mark.parametrize("kind", ["numpy", "tensor", "torch", "memoryview"])
def test_the_cast_that_an_error_advises_works_on_the_object_given(kind, dtype, axpy):
    torch = pytest.importorskip("torch") if kind == "torch" else None
    make = {"numpy": np.asarray, "tensor": tensor, "torch": torch and torch.tensor, "memoryview": memoryview}[kind]
    given = make(X.astype(dtype))
    with pytest.raises(InputError) as caught:
        axpy(X, given)
    advice = str(caught.value).rpartition(" with ")[2]
    with pytest.raises(InputError, match=re.escape(advice)):
        axpy.explain({"x": X, "z": given})
    fixed = eval(f"given{advice}" if advice[0] == "." else advice.replace("...", "given"), globals(), locals())
    assert axpy(X, fixed).tolist() == (2 * X).tolist()


def test_importing_hfkernels_imports_no_torch():
    program = "import sys, hfkernels; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
