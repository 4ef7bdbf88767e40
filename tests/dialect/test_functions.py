"""The built-in functions, against NumPy and ONNX where those have the same notion."""

import itertools
import math

import numpy as np
import onnx
import pytest

from hfkernels._dialect import DialectError, builtin_functions, compile_expression

SHAPES = [shape for rank in range(4) for shape in itertools.product((0, 1, 3), repeat=rank)]


def evaluate(source, has_f16=True, **scope):
    return compile_expression(source).evaluate({**builtin_functions(has_f16), "attrs": {}, **scope})


def outcome(error, function, *args, **named):
    try:
        return function(*args, **named)
    except error:
        return "error"


def test_pairs_of_shapes_agree_with_numpy():
    numpy = {
        "broadcastShape(a, b)": lambda a, b: list(np.broadcast_shapes(a, b)),
        "matmulShape(a, b)": lambda a, b: list((np.ones(a) @ np.ones(b)).shape),
        "sameShape(a, b)": lambda a, b: a == b,
        "broadcastable(a, b)": lambda a, b: outcome(ValueError, np.broadcast_shapes, a, b) == b,
    }
    for (source, expected), a, b in itertools.product(numpy.items(), SHAPES, SHAPES):
        assert outcome(DialectError, evaluate, source, a=a, b=b) == outcome(ValueError, expected, a, b), (source, a, b)


def test_axis_moves_agree_with_numpy():
    array = np.ones((2, 3, 5))
    for a, b in itertools.product(range(-4, 4), repeat=2):
        expected = outcome(ValueError, lambda a, b: list(np.moveaxis(array, a, b).shape), a, b)
        assert outcome(DialectError, evaluate, "moveAxis(s, a, b)", s=array.shape, a=a, b=b) == expected
    for perm in [*itertools.product(range(-4, 4), repeat=3), (0, 1), (0, 1, 2, 0)]:
        expected = outcome(ValueError, lambda perm: list(array.transpose(perm).shape), perm)
        assert outcome(DialectError, evaluate, "permuteShape(s, perm)", s=array.shape, perm=perm) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("[ceil(2.1), floor(-2.1), pow(2, 10), pow(4, -0.5), min(3, 1.5, 2), max(3)]", [3, -3, 1024, 0.5, 1.5, 3]),
        ("[ceilDiv(7, 2), ceilDiv(8, 2), ceilDiv(-7, 2), ceilDiv(1, 0.3), ceilDiv(0, 5)]", [4, 4, -3, 4, 0]),
        ("[pow2ceil(-3), pow2ceil(1), pow2ceil(1.5), pow2ceil(64), pow2ceil(65)]", [1, 1, 2, 64, 128]),
        ("[log2ceil(0), log2ceil(2), log2ceil(1024), log2ceil(1025)]", [0, 1, 10, 11]),
        ("[ceilDiv(1, 0), pow2ceil(1 / 0), floor(1 / 0), pow(10, 400), pow(0, -1)]", [math.inf] * 5),
        ("[numel([]), numel([2, 3, 5]), numel([2, 0]), numel(fill(2, 80))]", [1, 30, 0, 2**80]),
        ("[dim([2, 3, 5], -1), dim([2, 3, 5], 2147483647), dim([7], 1), dim([], 0)]", [5, 3, 7, None]),
        ("dim([2, 3, 5], 4 / 2)", 5),
        ("[outer([2, 3, 5], 1), inner([2, 3, 5], 1), rows([2, 3, 5], 1), outer([2, 3, 5], -1)]", [2, 5, 10, 6]),
        ("[outer([], 0), inner([], 0), rows([], 0), rows([0, 3], 0), inner([2, 3], 2)]", [1, 1, 1, 3, 3]),
        ("[prefix([2, 3], 1), suffix([2, 3], 1), prefix([2, 3], -1), suffix([2, 3], -1)]", [[2], [3], [], [2, 3]]),
        ("[fill(1, 0), fill([1], 4 / 2), reversedAxes(3), reversedAxes(0)]", [[], [[1], [1]], [2, 1, 0], []]),
        ("[hasAxis([-1], 2, 3), hasAxis([0], 2, 3), hasAxis([0], 0, 0)]", [True, False, False]),
        ("[axisValue([7, 8], [0, -1], 2, 3, 9), axisValue([7], [0, -1], 2, 3, 9)]", [8, 9]),
        ("axisValue([7], [0], 1, 3, 9)", 9),
        ("[isUniqueIntList([], 0, 0), isUniqueIntList([-1, 2], -3, 3)]", [True, True]),
        ("[isUniqueIntList([-1, 2], -3, 3, 3), isUniqueIntList([3], 0, 3), isUniqueIntList(1, 0, 3)]", [False] * 3),
        ("[isUniqueIntList([0.5], 0, 3), isUniqueIntList([1, 1], 0, 3), isUniqueIntList([true], 0, 3)]", [False] * 3),
        ("[has({'a': none}, 'a'), has({}, 'items'), has(attrs.missing, 'a')]", [True, False, False]),
        ("[pick([[0, 1], [[], 2], [true, 3]], 4), pick([[0 / 0, 1]], 4), pick([[1, attrs.x]], 4)]", [2, 4, None]),
        ("pick([[true, 8 / 4]], 0)|string", "2"),
        ("[dtypeBytes('int8'), dtypeBytes('f16'), dtypeBytes('int64'), dtypeBytes('vec2<u32>')]", [4, 2, 8, 8]),
    ],
)
def test_values(source, expected):
    assert repr(evaluate(source)) == repr(expected)


@pytest.mark.parametrize(
    "source", ["max(1, attrs.x)", "min(none, 1)", "ceilDiv(0, 0)", "ceil(0 / 0)", "pow2ceil(attrs.x)", "pow(-8, 0.5)"]
)
def test_bad_numbers_pass_through_as_nan(source):
    assert math.isnan(evaluate(source))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("numel(attrs.x)", "numel needs a list, not undefined"),
        ("dim(attrs.x, 0)", "dim needs a list"),
        ("fill(0, -1)", "non-negative integer, not -1"),
        ("fill(0, 1.5)", "non-negative integer, not 1.5"),
        ("onnxDtypeCode('f32')", "not 'f32'"),
        ("dtypeBytes('float64')", "not 'float64'"),
        ("ceilDiv(1)", "ceilDiv does not take these 1 arguments"),
        ("max(a=1)", "no keyword arguments"),
        ("pick([1], 2)", "pairs"),
    ],
)
def test_errors_name_the_cause(source, message):
    with pytest.raises(DialectError, match=message):
        evaluate(source)


def test_dtype_codes_are_those_of_onnx():
    for dtype in ("float32", "float16", "int8", "int16", "int32", "int64", "uint8", "uint32", "bool"):
        assert evaluate("onnxDtypeCode(d)", d=dtype) == onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def test_f16_depends_on_the_device():
    source = "[f16Ok('f16'), f16Ok('float16'), f16Ok('f32'), f16Ok(attrs.x)]"
    assert evaluate(source, has_f16=False) == [False, False, True, True]
    assert evaluate(source, has_f16=True) == [True] * 4
