"""Every op that the host can compute gives what its kernel gives, and what ONNX Runtime gives."""

import numpy as np
import onnx
import pytest
from support.numeric import assert_close, assert_same, onnx_runtime, parse_model, sample

from hfkernels import InputError
from hfkernels.onnx import prepare, run_model
from hfkernels.onnx._host import HOST_OPS

A, B = np.int64([[7], [-7], [0], [2**40 + 1]]), np.int64([2, -2, 7, -(2**33)])
X, Y = np.float32([[1.5], [-2.5], [0], [np.inf], [np.nan]]), np.float32([3, -0.5, 0, 1.5])
P, Q = np.array([[True], [False]]), np.array([True, False])
GRID, LEAST = np.arange(24, dtype=np.int32).reshape(2, 3, 4) - 9, -(2**63)

#: The opset, the node without its inputs, and the inputs.
CASES = [
    *((21, op, pair) for op in ("Add", "Sub", "Mul", "Div", "Equal", "Less", "Greater") for pair in [(A, B), (X, Y)]),
    *((21, op, pair) for op in ("LessOrEqual", "GreaterOrEqual", "Max", "Min") for pair in [(A, B), (X, Y)]),
    *((21, op, [x]) for op in ("Abs", "Neg") for x in (A, X)),
    *((21, f"CumSum <exclusive = {e}, reverse = {r}>", [GRID, -2]) for e in (0, 1) for r in (0, 1)),
    *((21, f"GatherND <batch_dims = {n}>", [GRID, [[[1, -1], [0, 2]], [[-2, 0], [1, 1]]]]) for n in (0, 1)),
    (21, "GatherND", [GRID, [-1]]),
    *((21, op, [X]) for op in ("Ceil", "Floor", "Reciprocal", "Sqrt")),
    *((21, f"Mod <fmod = {fmod}>", (A, B)) for fmod in (0, 1)),
    *((21, f"Cast <to = {to}>", [x]) for to, x in [(1, A), (6, A), (9, X), (10, X), (7, Y), (1, Q), (3, GRID * 20)]),
    (21, "And", (P, Q)),
    (21, "Or", (P, Q)),
    (21, "Not", [P]),
    (21, "Where", (P, B[:2], A[0])),
    (21, "Concat <axis = -1>", (GRID, GRID[..., :0], GRID[..., :1])),
    (21, "ConstantOfShape", [[2, 0]]),
    (21, "ConstantOfShape <value = int64[1] {-5}>", [[2, 3]]),
    (21, "DequantizeLinear", (GRID.astype(np.int8) * 8, sample(3), np.int8([-100, 0, 100]))),
    (21, "DequantizeLinear <axis = 2, block_size = 3>", (GRID.astype(np.uint8), sample(2, 3, 2))),
    (21, "Expand", (A, [2, 1, 3])),
    (21, "Gather <axis = -2>", (GRID, [[-3, 2]])),
    (21, "Gather", (B, -1)),
    *((21, "Range", bounds) for bounds in [(0, 7, 3), (5, -5, -4), (3, 3, 1), (2**53, 2**53 + 4, 2)]),
    *((21, f"{op} <keepdims = 0>", (GRID, [0, -1])) for op in ("ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum")),
    (21, "ReduceSum <noop_with_empty_axes = 1>", [GRID]),
    (21, "ReduceProd", [B[:0]]),
    (11, "ReduceSum <axes = [1]>", [GRID]),
    (21, "Slice", ([3, 5], [-9], [-9], [0], [-1])),
    (21, "Slice", (GRID, [99, -2], [LEAST, 99], [-1, 1], [-3, 1])),
    (9, "Slice <starts = [1], ends = [-1], axes = [2]>", [GRID]),
    (21, "Transpose", [GRID]),
    (21, "Transpose <perm = [1, 2, 0]>", [GRID]),
    # Views.
    (11, "Squeeze <axes = [2, 3]>", [sample(1, 2, 1, 1)]),
    (21, "Squeeze", [sample(1, 2, 1)]),
    (11, "Unsqueeze <axes = [3, -4]>", [sample(2, 3)]),
    (21, "Reshape", (GRID, [0, -1])),
    (21, "Reshape <allowzero = 1>", (GRID[:0], [5, 0])),
    (21, "Flatten <axis = -1>", [GRID[:0]]),
    (21, "Shape <start = -9, end = -1>", [GRID]),
    # Kernels fold these. ONNX's reference misreads them, or their old form.
    (21, "QuantizeLinear", (np.float32([3e9, -3e9, 2.5]), np.float32(1), np.int8(0))),
    (19, "AveragePool <kernel_shape = [5], strides = [3], pads = [0, 2], ceil_mode = 1, count_include_pad = 1>",
     [sample(1, 2, 8)]),
    (21, "LSTM <hidden_size = 2>", (sample(3, 2, 2), sample(1, 8, 2),
     sample(1, 8, 2, seed=1), sample(1, 16), np.int32([1, 3]))),
    (9, "Clip <min = -1.0>", [Y * -3]),
    (9, "Scatter", (Y, [2], Y[:1])),
    (11, "Softmax", [sample(0, 3)]),
    (11, "LogSoftmax <axis = 0>", [sample(2, 3)]),
    (9, "Pad <pads = [1, 2], value = 7.0>", [Y]),
    (9, "TopK <k = 2>", [Y]),
    (11, "Split <split = [1, 3]>", [Y]),
    (7, "Upsample <scales = [1.0, 2.5]>", [sample(2, 4)]),
    (10, "Resize", (sample(4, 4), np.float32([0.6, 1.75]))),
    (10, 'Resize <mode = "linear">', (sample(4, 4), np.float32([0.6, 1.75]))),
    (16, 'GridSample <mode = "bicubic">', (sample(1, 1, 3, 3), sample(1, 2, 2, 2))),
    (17, "DFT", [sample(2, 4, 3, 1)]),
]  # fmt: skip


def test_every_host_op_has_a_case():
    assert {node.split()[0] for _, node, _ in CASES} >= HOST_OPS.keys()


@pytest.mark.parametrize(("opset", "node", "inputs"), CASES, ids=[node.split()[0] for _, node, _ in CASES])
def test_folded_and_fed(opset, node, inputs):
    arrays = {f"x{at}": np.asarray(each) for at, each in enumerate(inputs)}
    outputs = "y, z" if node.startswith(("TopK", "Split")) else "y"
    text = f"() => ({outputs}) {{ {outputs} = {node} ({', '.join(arrays)}) }}"
    folded, fed = parse_model(text, opset, **arrays), parse_model(text, opset)
    for name, array in arrays.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        fed.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
    results = zip(run_model(folded, []), run_model(fed, arrays), onnx_runtime(fed, arrays), strict=True)
    for from_constants, from_feeds, expected in results:
        if not node.startswith("Sqrt"):  # A GPU's root may be off by a bit.
            assert_same(from_constants, from_feeds)
        for actual in (from_constants, from_feeds):
            if expected.dtype.kind == "f":
                assert_close(actual, expected, expected.dtype)
            else:
                assert_same(actual, expected)


def test_an_op_without_a_kernel_is_folded_but_never_fed():
    assert_close(run_model(parse_model("() => (y) { y = Det(w) }", w=np.float32([[1, 2], [3, 4]])), []).y, -2)
    with pytest.raises(InputError, match="there is no built-in kernel"):
        prepare(parse_model("(float[2, 2] w) => (y) { y = Det(w) }"))


def test_heavy_work_on_the_host_is_told(caplog):
    prepare(parse_model("() => (y) { y = Det(w) }", w=sample(20_000, 2, 2)))
    assert caplog.messages == [
        "Det node 'y' has no kernel, so the host computes it: there is no built-in kernel for it"
    ]


@pytest.mark.parametrize(
    "node", ["Range(zero, huge, one)", "ConstantOfShape(list)", "Expand(one, list)", "Add(row, column)"]
)
def test_small_constants_cannot_fill_the_host(node):
    lines = {"row": np.zeros(2**18, np.int8), "column": np.zeros((2**18, 1), np.int8)}
    with pytest.raises(InputError, match=r"limit|too large|at most|past"):
        prepare(parse_model(f"() => (y) {{ y = {node} }}", zero=0, one=1, huge=2**40, list=[2**20, 2**20], **lines))
