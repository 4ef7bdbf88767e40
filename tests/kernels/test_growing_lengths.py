"""A sequence that grows renders only a few templates for each kernel of a transformer, and so compiles as few."""

import numpy as np
import pytest
from support.builtins import ROOMY_DEVICE, kernel

from hfkernels._dialect import Template
from hfkernels._dtypes import TensorType
from hfkernels._plan import Request, plan_call, shaders

#: Each remainder of 4, at sizes on both sides of the kernels' thresholds.
LENGTHS = [*range(2, 10), *(size + extra for size in (32, 128, 512, 2048, 4092) for extra in (0, 1, 2, 3, 4))]
F, H, L, B = "float32", "float16", "int64", "bool"


def host(*values):
    return np.int64(values)


#: The op; its inputs for a length, each a dtype and extents or a host array; its settings; the most shaders.
SWEEPS = [
    ("Sigmoid", lambda n: [(F, 1, n, 576)], {}, 1),
    ("Cast", lambda n: [(B, 1, 1, n, n)], {"to": 1}, 2),
    ("Add", lambda n: [(F, 1, n, 576), (F, 576)], {}, 1),
    ("Add", lambda n: [(H, 2, 9, 1, n), (H, 2, 1, 1, n)], {}, 3),
    ("Mul", lambda n: [(F, 1, 9, n, 64), (F, 1, 1, n, 64)], {}, 1),
    ("SwiGLU", lambda n: [(H, 1, n, 1536), (H, 1, n, 1536)], {}, 1),
    ("LessOrEqual", lambda n: [(L, 1, n), (L, n, 1)], {}, 1),
    ("And", lambda n: [(B, 1, 1, n, n), (B, 2, 1, 1, n)], {}, 3),
    ("Where", lambda n: [(B, 1, 1, n, n), (F,), (F, 1, 9, n, n)], {}, 2),
    ("Max", lambda n: [(F, 1, 9, n, n), (F,)], {}, 2),
    ("Clip", lambda n: [(F, 2, n), (F,)], {}, 2),
    ("Expand", lambda n: [(F, 1, 3, 1, n, 64), host(1, 3, 3, n, 64)], {}, 2),
    ("Range", lambda n: [np.array(each, L) for each in (0, n, 1)], {}, 1),
    ("ConstantOfShape", lambda n: [host(n, n)], {}, 2),
    ("Trilu", lambda n: [(F, n, n)], {}, 2),
    ("Slice", lambda n: [(F, 1, 4096, 4096), host(0, 0), host(n, n), host(1, 2)], {}, 2),
    ("Pad", lambda n: [(F, 2, n, 64)], lambda n: {"pads": [0, 0, 0, 0, n, 0]}, 2),
    ("Tile", lambda n: [(F, 1, 1, n), host(2, n, 1)], {}, 2),
    ("Concat", lambda n: [(F, 1, 3, n, 64), (F, 1, 3, 1, 64)], {"axis": 2}, 1),
    ("Concat", lambda n: [(F, 2, n), (F, 2, n)], {"axis": 1}, 3),
    ("Split", lambda n: [(F, 1, n, 2304)], {"axis": 2}, 1),
    ("Transpose", lambda n: [(F, 1, n, 9, 64)], {"perm": [0, 2, 1, 3]}, 1),
    ("Transpose", lambda n: [(F, 1, 9, n, 64)], {"perm": [0, 1, 3, 2]}, 3),
    ("Gather", lambda n: [(F, 49152, 576), (L, 1, n)], {}, 1),
    ("GatherElements", lambda n: [(F, 12, n, 512), (L, 12, n, n)], {"axis": 2}, 1),
    ("GatherND", lambda n: [(B, 2, n), (L, 2, n, 2)], {}, 1),
    ("ScatterND", lambda n: [(F, 1, 3, n, 64), (L, 3, 3), (F, 3, 64)], {}, 1),
    ("TensorScatter", lambda n: [(H, 1, 3, 4096, 64), (H, 1, 3, n, 64), (L, 1)], {}, 1),
    ("Softmax", lambda n: [(F, 1, 32, 1, n)], {}, 1),
    ("Softmax", lambda n: [(H, 1, 9, n, n)], {}, 2),
    ("CumSum", lambda n: [(L, 2, n)], {"axis": 1}, 1),
    ("ReduceMean", lambda n: [(F, 1, n, 576)], {"axes": [-1]}, 1),
    ("ReduceSum", lambda n: [(F, 2, n, 384)], {"axes": [1]}, 3),
    ("ArgMax", lambda n: [(F, 1, n, 49152)], {"axis": -1}, 3),
    ("TopK", lambda n: [(F, 2, n)], {"k": 2}, 3),
    ("LayerNormalization", lambda n: [(F, 2, n, 768), (F, 768), (F, 2, 1, 768)], {}, 1),
    ("SimplifiedLayerNormalization", lambda n: [(H, 1, n, 8192), (H, 8192)], {}, 1),
    ("SkipSimplifiedLayerNormalization", lambda n: [(H, 1, n, 576), (H, 1, n, 576), (H, 576)], {}, 1),
    (
        "MatMulNBits",
        lambda n: [(H, 1, n, 576), ("uint8", 960, 18, 16), (H, 960, 18)],
        {"K": 576, "N": 960, "block_size": 32},
        8,
    ),
    (
        "GatherBlockQuantized",
        lambda n: [("uint8", 999, 288), (L, 1, n), (H, 999, 18)],
        {"block_size": 32},
        1,
    ),
]


def planned(op, inputs, settings, **request):
    contract = kernel(op)._contract
    given = dict(zip(contract.manifest.inputs, inputs, strict=False))
    values = {name: each for name, each in given.items() if isinstance(each, np.ndarray)}
    types = {
        name: TensorType(each.shape, L) if name in values else TensorType(each[1:], each[0])
        for name, each in given.items()
    }
    args = {name: value for name, value in settings.items() if name in contract.manifest.args}
    attrs = {name: value for name, value in settings.items() if name not in args}
    return plan_call(contract, Request(types, args, attrs, **request), ROOMY_DEVICE, values=values)


@pytest.mark.parametrize(("op", "inputs", "settings", "most"), SWEEPS, ids=[sweep[0] for sweep in SWEEPS])
def test_a_growing_length_needs_few_shaders(op, inputs, settings, most, monkeypatch):
    renders, render = [], Template.render
    monkeypatch.setattr(shaders, "_cache", shaders._TextCache())
    monkeypatch.setattr(Template, "render", lambda *arguments: renders.append(op) or render(*arguments))
    plans = [planned(op, inputs(n), settings(n) if callable(settings) else settings) for n in LENGTHS]
    texts = {dispatch.wgsl for plan in plans for dispatch in plan.dispatches}
    assert 1 <= len(texts) <= most
    # Two remainders of a length may give one text.
    assert len(texts) <= len(renders) <= len(texts) + 1


@pytest.mark.parametrize("capacity", [64, 4096, 131072])
def test_a_token_enters_a_cache_with_one_workgroup(capacity):
    inputs = [(H, 2, 8, capacity, 128), (H, 2, 8, 1, 128), (L, 2)]
    plan = planned("TensorScatter", inputs, {}, aliases=frozenset({("past", "present")}))
    assert [dispatch.grid for dispatch in plan.dispatches] == [(1, 1, 1)]
    assert not plan.copied | plan.zeroed
