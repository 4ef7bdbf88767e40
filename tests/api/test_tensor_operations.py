"""A Tensor's subscripts and operators, against NumPy's."""

import operator
import random

import numpy as np
import pytest
from support.numeric import assert_same

from hfkernels import InputError, Tensor, record, tensor, zeros
from hfkernels._api.arrays import numpy_dtype
from hfkernels._api.tensor import converted, device_layout_of
from hfkernels._dtypes import CARRIERS, STORED

COMPUTED = [each for each in STORED if each not in CARRIERS]
BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]


def counting(shape, dtype="int32", start=1):
    values = np.arange(start, start + np.prod(shape, dtype=int)).reshape(shape)
    return np.asarray(values % 3 == 0 if dtype == "bool" else values.astype(numpy_dtype(dtype)))


def same(got, want):
    assert type(got) is Tensor
    assert_same(got.numpy(), np.asarray(want))


def random_key(rng, shape):
    """It may be out of range, or have too many parts."""

    def bound():
        return rng.choice([None, None, rng.randint(-7, 7), rng.choice([-(2**70), 2**70, 1, 2])])

    parts = []
    for extent in (*shape, 2)[: rng.randint(0, len(shape) + (rng.random() < 0.05))]:
        step = rng.choice([None, None, 1, -1, -1, 2, -2, 3, 2**40])
        index = rng.randint(-extent, extent - (rng.random() < 0.9)) if extent else 0
        parts.append(rng.choice([index, slice(None), slice(bound(), bound(), step), slice(None, None, step)]))
    if parts and rng.random() < 0.5:
        at = rng.randrange(len(parts))
        extent, own = (*shape, 2)[at], rng.choice([(1,), (3,), (2, 2), (0,), (4,)])
        picks = [rng.randint(-extent, max(extent - (rng.random() < 0.98), 0)) for _ in range(np.prod(own))]
        parts[at] = np.array(picks, rng.choice(["int8", "int64"])).reshape(own)
    for extra in (None, None, ...):
        if rng.random() < 0.3:
            parts.insert(rng.randint(0, len(parts)), extra)
    return parts[0] if len(parts) == 1 and rng.random() < 0.5 else tuple(parts)


def with_resident_indices(key):
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(tensor(each) if isinstance(each, np.ndarray) else each for each in parts)


@pytest.mark.parametrize("shape", [(), (6,), (4, 5), (3, 4, 5), (2, 0, 3)])
def test_subscripts_read_and_write_as_numpy_does(shape):
    rng = random.Random(len(shape))
    for _ in range(25 * len(shape) + 5):
        array, key = counting(shape), random_key(rng, shape)
        resident = tensor(array)
        try:
            want = array[key]
        except IndexError:
            for attempt in (lambda: resident[key], lambda: resident.__setitem__(key, 0)):  # noqa: B023
                with pytest.raises(IndexError) as caught:
                    attempt()
                assert isinstance(caught.value, InputError)
            continue
        own_key = with_resident_indices(key) if rng.random() < 0.4 else key
        try:
            same(resident[own_key], want)
        except IndexError:
            # NumPy checks no index of an empty result.
            assert not want.size
            continue
        value = counting(rng.choice([want.shape, want.shape, want.shape[1:], ()]), start=100)
        array[key] = value
        resident[own_key] = rng.choice([tensor, np.asarray])(value)
        same(resident, array)


@pytest.mark.parametrize("dtype", STORED)
def test_every_dtype_can_be_sliced_assigned_and_cast(dtype):
    array = counting((3, 5), dtype)
    resident = tensor(array)
    same(resident[::-1, 1:4], array[::-1, 1:4])
    same(resident[[2, 0]], array[[2, 0]])
    same(resident.T, array.T)
    for each in (array, resident):
        each[1] = each[2]
        each[::2, 1::3] = 1
    same(resident, array)
    same(resident.astype("float32"), array.astype("float32"))
    same(tensor([0, 1.75, 100]).astype(dtype), np.float32([0, 1.75, 100]).astype(array.dtype))


def test_a_slice_is_a_copy_and_assignment_reaches_every_view():
    base = tensor(counting(6))
    view, copies = base.reshape(2, 3), [base[:], base[...], base.T, +base, base.astype("int32")]
    view[0, 1] = 0
    view[:, [2]] = -1
    view[1] += 10
    view *= 2
    assert base.tolist() == [2, 0, -2, 28, 30, 18]
    assert all(each.tolist() == [1, 2, 3, 4, 5, 6] for each in copies)


@pytest.mark.parametrize("key", [np.s_[::-1], np.s_[0:], np.s_[:, ::-1], [2, 0, 1], np.s_[:, [2, 0, 1]], ...])
def test_a_value_may_be_the_target_itself(key):
    array = counting((3, 3))
    resident = tensor(array)
    array[key] = array.copy()
    resident[key] = resident.reshape(1, 3, 3)
    same(resident, array)


def test_the_indices_may_be_the_target_itself():
    order = np.random.default_rng(0).permutation(200).astype("int32")
    resident = tensor(order)
    resident[resident] = counting(200, start=0)
    same(resident, np.argsort(order).astype("int32"))


def test_a_resident_index_out_of_range_reads_zero_and_writes_nothing():
    resident, indices = tensor(counting((2, 2))), tensor([1, 2])
    assert resident[:, indices].tolist() == [[2, 0], [4, 0]]
    resident[:, indices] = 9
    assert resident.tolist() == [[1, 9], [3, 9]]


def test_assigned_values_are_cast_as_numpy_does():
    array = np.zeros(5, "int8")
    resident = tensor(array)
    for each, wrap in ((array, np.asarray), (resident, tensor)):
        each[0], each[1:3], each[3:] = -1.7, wrap(np.int32([200, 5])), [True, 2.5]
    same(resident, array)


@pytest.mark.parametrize(("dtype", "stored"), [("int64", "int32"), ("uint8", "uint8")])
def test_integers_that_a_kernel_narrowed_or_packed(dtype, stored):
    plain = tensor(counting(6, dtype))
    narrow = converted(plain, device_layout_of(plain).layout._replace(stored=stored))
    view = narrow.reshape(2, 3)
    narrow[1::2] = narrow[:3]
    narrow += 1
    assert view.tolist() == [[2, 2, 4], [3, 6, 4]]


def test_changing_bounds_compile_no_shader():
    array = counting((3, 9000, 2), "float16")
    resident = tensor(array)
    resident[:, :2]
    resident[:, 1:3] = array[:, 1:3]
    compiled = resident.device.pipelines_compiled
    for start, stop in [(0, 1), (3, 7), (5, 6), (1, 4), (8, 8), (0, 9000), (17, 8000)]:
        same(resident[:, start:stop], array[:, start:stop])
        resident[:, start:stop] = array[:, start:stop]
    assert resident.device.pipelines_compiled == compiled


def numpys(function, *operands):
    """NumPy's result, but computed in float32 where that would be float64."""
    with np.errstate(all="ignore"):
        result = np.asarray(function(*operands))
        if result.dtype == np.float64:
            result = np.asarray(function(*[np.asarray(each, np.float32) for each in operands]))
    return result


def agrees(name, *operands):
    function = getattr(operator, name)
    residents = [tensor(each) if isinstance(each, np.ndarray) else each for each in operands]
    try:
        want = numpys(function, *operands)
    except (TypeError, ValueError, OverflowError):
        with pytest.raises(InputError):
            function(*residents)
        return
    got = function(*residents)
    assert (type(got), got.dtype, got.shape) == (Tensor, want.dtype, want.shape), (name, operands)
    if name == "pow" and want.dtype.kind == "f":
        np.testing.assert_allclose(got.numpy(), want, 2e-3 if want.dtype == "float16" else 1e-5)
    else:
        np.testing.assert_array_equal(got.numpy(), want, str((name, operands)))


@pytest.mark.parametrize("name", BINARY)
def test_promotion_between_tensors_and_with_python_numbers(name):
    rng = random.Random(name)
    for _ in range(5):
        left = np.array([[-7], [0], [3]]).astype(rng.choice(COMPUTED))
        right = np.array([0, 1, 2, 5]).astype(rng.choice(COMPUTED))
        number = rng.choice([True, 2, -3, 300, 0.5, 2.0])
        agrees(name, *rng.choice([(left, right), (left, right), (left, number), (number, right)]))


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float32"])
def test_floor_division_and_remainder_take_numpys_signs(dtype):
    if "int" in dtype:
        values = np.array([np.iinfo(dtype).min, -7, -3, -1, 0, 1, 3, 6, np.iinfo(dtype).max], dtype)
    else:
        values = np.array([-np.inf, -7.5, -3, -0.1, -0.0, 0, 0.1, 1, 3, 6000, np.inf, np.nan], dtype)
    for function in (operator.floordiv, operator.mod):
        got, want = function(tensor(values[:, None]), tensor(values)).numpy(), numpys(function, values[:, None], values)
        np.testing.assert_array_equal(got, want, strict=True)
        assert (np.signbit(got) == np.signbit(want))[want == 0].all()


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "bool"])
def test_unary_operators_and_products(dtype):
    array = np.array([[-128, 0, 100], [3, -1, 0]]).astype(dtype)
    for name in ("neg", "pos", "abs"):
        agrees(name, array)
    agrees("pow", array, 2)
    agrees("matmul", array, array.T)
    agrees("matmul", array[0], array[1])


def test_operands_without_elements_or_axes_and_lists():
    agrees("add", np.zeros((0, 3), "float32"), np.ones(3, "float32"))
    agrees("mul", np.array(3, "int8"), np.array(2, "int32"))
    agrees("matmul", np.ones((2, 0), "float32"), np.ones((0, 3), "float32"))
    agrees("sub", [1, 2], np.int8([5, 5]))


def test_augmented_assignment_keeps_the_tensor_and_its_dtype():
    array = np.float16([[1, 2], [3, 4]])
    resident = original = tensor(array)
    for name in [*BINARY, "matmul"]:
        other = np.float32([[2, 1], [3, 2]])
        array = getattr(operator, f"i{name}")(array, other)
        resident = getattr(operator, f"i{name}")(resident, tensor(other))
        assert resident is original
        same(resident, array)


def test_operations_can_be_recorded():
    history = zeros((2, 3))

    def step(x, at):
        history[at] = x[::-1] * 2
        x[1:] += x[:-1]
        x[0] = 7
        return x[None].T

    replay = record(step, zeros(3), tensor(0))
    assert not history.numpy().any()
    x = tensor([1.0, 2, 3])
    assert replay(x, tensor(1)).tolist() == [[7], [3], [5]]
    assert replay(x, tensor(0)).tolist() == [[7], [10], [8]]
    assert history.tolist() == [[10, 6, 14], [6, 4, 2]]


def test_results_stay_on_the_tensors_device(own_wgpu_device):
    x = tensor([[1.0, 2], [3, 4]], device=own_wgpu_device)
    x[0, [1]] = 0
    results = [x[0], x[:0], x[[1]], x.T, 7 // (x + [1, 1]), x.astype("float64"), zeros(1, device=x.device)]  # noqa: RUF005
    assert {each.device for each in results} == {x.device} != {zeros(1).device}
    assert results[4].tolist() == [[3, 7], [1, 1]]
    for mixed in (lambda: x + zeros(2), lambda: x[tensor([0])], lambda: x.__setitem__(..., zeros((2, 2)))):
        with pytest.raises(InputError, match="another device"):
            mixed()


@pytest.mark.parametrize(
    ("statement", "also", "message"),
    [
        ("x[2]", IndexError, "index 2 is outside axis 0, of extent 2"),
        ("x[:, [0, -4]]", IndexError, r"index\[1\] = -4 is outside axis 1"),
        ("x[0, 0, 0]", IndexError, "too many"),
        ("x[[0], [0]]", IndexError, "at most one array"),
        ("x[..., ...]", IndexError, r"at most one \.\.\."),
        ("x[[True, False]]", IndexError, "flatnonzero"),
        ("x[True]", IndexError, "not bool"),
        ("x[0.5]", IndexError, "not float64"),
        ("x['a']", IndexError, "takes integers"),
        ("x[0.5:]", TypeError, "bounds of a slice"),
        ("x[::0]", ValueError, "step"),
        ("x[0] = [1, 2]", ValueError, r"shape \[2\] to a selection of shape \[3\]"),
        ("x[0] = 300", ValueError, "does not fit int8"),
        ("x[0] = ['1', '2', '3']", ValueError, "must hold numbers"),
        ("x[0] = None", ValueError, "must hold numbers"),
        ("x += 0.5", TypeError, "float32 result of add cannot be written"),
        ("x += zeros((2, 2, 3), 'int8')", ValueError, "shape"),
        ("x + zeros(2)", ValueError, "broadcast"),
        ("x ** -1", ValueError, "negative powers"),
        ("x @ zeros(3, 'int64')", TypeError, "matrices of int64"),
        *[(f"x * zeros(1, {each!r})", TypeError, f"no kernel computes in {each}: use .astype") for each in CARRIERS],
    ],
)
def test_a_bad_operation_says_what_is_wrong_and_changes_nothing(statement, also, message):
    x = zeros((2, 3), "int8")
    with pytest.raises(InputError, match=message) as caught:
        exec(statement, {"x": x, "zeros": zeros})
    assert isinstance(caught.value, also)
    assert not x.numpy().any()
