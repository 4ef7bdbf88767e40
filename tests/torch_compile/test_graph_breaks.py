"""Bare calls inside a compiled function. Each order of imports needs a process of its own."""

import pytest
from support.processes import run_python

pytest.importorskip("torch")
pytestmark = pytest.mark.exports

CALLS = """
import onnx

add, t = hfkernels.get_builtin_kernel("ai.onnx.Add"), hfkernels.tensor([10.0, 20.0])
text = '<ir_version: 10, opset_import: ["": 21]> twice (float[n] x) => (float[n] y) { y = Add(x, x) }'
session = hfkernels.onnx.prepare(onnx.parser.parse_model(text))
replay = hfkernels.record(lambda a: a + t, t)
x, traced = torch.tensor([1.0, 2.0]), set()


def backend(graph, inputs):
    traced.update(node.meta.get("stack_trace") or "" for node in graph.graph.nodes)
    return graph


def assigning(x):
    u = hfkernels.tensor(x)
    u[0] = t[1].item()
    return torch.from_dlpack(-u * 2)


for function, expected in [
    (lambda x: torch.from_numpy(add(x * 2, x)) + 1, [4, 7]),
    (lambda x: torch.from_numpy(add.run({"a": x * 2, "b": x})["c"]) + 1, [4, 7]),
    (lambda x: torch.from_numpy(session.run({"x": x + 1}).y) + 1, [5, 7]),
    (lambda x: torch.from_numpy(replay(x + 1)) + len(t), [14, 25]),
    (lambda x: x + torch.from_numpy(t.astype("int32").numpy()), [11, 22]),
    (assigning, [-40, -4]),
    (lambda x: add(x, x), [2, 4]),
]:
    assert torch.compile(function, backend=backend)(x).tolist() == expected
assert traced and not any("_api" in each for each in traced), traced
try:
    torch.compile(lambda x: add(x, 1), backend=backend, fullgraph=True)(x)
except Exception as error:
    print(error)
"""


@pytest.mark.parametrize(
    "imports",
    [
        "import sys, hfkernels.onnx; assert 'torch' not in sys.modules; import torch",
        "import torch._dynamo, hfkernels.onnx",
    ],
    ids=["hfkernels first", "torch first"],
)
def test_a_bare_call_breaks_the_graph(imports):
    assert "wrapped with hfkernels.torch.op(kernel)" in run_python(imports + CALLS)
