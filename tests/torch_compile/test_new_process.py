"""What needs its own order of imports, or transformers' packages. One process serves both, as torch is slow to load."""

import os
from pathlib import Path

import pytest
from support.processes import run_python

pytest.importorskip("torch")
pytestmark = pytest.mark.exports

ROOT = Path(__file__).parents[2]

BARE_CALLS = """
import sys
import hfkernels

assert "torch" not in sys.modules
import torch

add, t = hfkernels.get_builtin_kernel("ai.onnx.Add"), hfkernels.tensor([10.0, 20.0])
replay = hfkernels.record(lambda a: a + t, t)
x, traced = torch.tensor([1.0, 2.0]), set()


def backend(graph, inputs):
    traced.update(node.meta.get("stack_trace") or "" for node in graph.graph.nodes)
    return graph


def check(function, expected):
    assert torch.compile(function, backend=backend)(x).tolist() == expected
    assert traced and not any(hfkernels.__path__[0] in each for each in traced), traced


def assigning(x):
    u = hfkernels.tensor(x)
    u[0] = t[1].item()
    return torch.from_dlpack(-u * 2)


# Code that was loaded before torch's tracer.
check(lambda x: torch.from_numpy(add(x * 2, x)) + 1, [4, 7])
check(lambda x: torch.from_numpy(add.run({"a": x * 2, "b": x})["c"]) + 1, [4, 7])
check(lambda x: torch.from_numpy(replay(x + 1)) + len(t), [14, 25])
check(lambda x: x + torch.from_numpy(t.astype("int32").numpy()), [11, 22])
check(assigning, [-40, -4])
check(lambda x: add(x, x), [2, 4])
try:
    torch.compile(lambda x: add(x, 1), backend=backend, fullgraph=True)(x)
except Exception as error:
    print(error)

# Code that is loaded after it.
assert "hfkernels.onnx" not in sys.modules
import hfkernels.onnx, onnx

text = '<ir_version: 10, opset_import: ["": 21]> twice (float[n] x) => (float[n] y) { y = Add(x, x) }'
session = hfkernels.onnx.prepare(onnx.parser.parse_model(text))
check(lambda x: torch.from_numpy(session.run({"x": x + 1}).y) + 1, [5, 7])
"""

#: Small forms of the models that `scripts/bench` compiles whole.
MODELS = """
import transformers as hf
from torch_compile import GraphNetwork

torch.manual_seed(0)
resnet = hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[16], depths=[1])).eval()
bert = hf.DistilBertModel(hf.DistilBertConfig(vocab_size=9, n_layers=1, n_heads=2, dim=8, hidden_dim=8)).eval()
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
vit = hf.ViTModel(hf.ViTConfig(image_size=16, patch_size=8, **sizes)).eval()
network = GraphNetwork(8)
del network.messages[1:], network.updates[1:]


def all_four(images, ids, nodes, edges):
    return resnet(images).pooler_output, vit(images)[0], bert(ids, ids > 0)[0], network(nodes, edges)


inputs = torch.randn(2, 3, 16, 16), torch.tensor([[3, 1, 8], [5, 2, 0]]), torch.randn(5, 8), torch.randint(5, (2, 9))
with torch.no_grad():
    actual = torch.compile(all_four, backend="hfkernels", fullgraph=True)(*inputs)
    torch.testing.assert_close(actual, all_four(*inputs), atol=1e-4, rtol=1e-4)
"""


def test_a_bare_call_breaks_the_graph_and_models_of_transformers_match_eager_torch():
    packages = os.environ.get("HFKERNELS_TEST_EXPORTERS", str(ROOT / ".env" / "exporters"))
    paths = [packages, str(ROOT), str(ROOT / "benchmarks"), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"PYTHONPATH": os.pathsep.join(paths)}
    said = run_python(BARE_CALLS + MODELS, env=env, timeout=400)
    assert "wrapped with hfkernels.torch.op(kernel)" in said
