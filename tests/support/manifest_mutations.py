"""Seeded mutations of valid manifests and sidecars, each loaded and planned."""

import contextlib
import copy
import json
import random

from support.contracts import BARE, FULL, StubbedFiles, legacy_manifest, manifest, of, step, variant

from hfkernels._contract import load_contract
from hfkernels._errors import KernelError
from hfkernels._plan import Request, explain_call, plan_call

TEMPLATE = b"{{ env.wgsl.resourceDeclarations }} {{ [shapes, derive, repeat, attrs, tunables, n] | length }}"
ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 0.5, 2**31, 2**32, 2**64, 1e308, 65536, [], {}, [[]], [None], [1, "x"], {"a": []}),
    *("", "x", "y", "T", "$T", "$n", "$", "int64", "uint8", "float16", "storage", "uniform", "derive", "repeat", "é\0"),
    *("0 / 0", "1 / 0", "-0.0", "none", "attrs.none", "shapes", "shapes.x", "shapes.y", "numel", "device", "'a'", "("),
    *("[0]", "[-1]", "[[1]]", "{'a': 1}", "pow(2, 64)", "true + 1", "device.features", "'a'.upper", "../x"),
]


def rich_manifest():
    fields = [{"name": "k", "type": "u32"}, {"name": "t", "type": "f32", "value": "repeat.t", "default": 0}]
    copy_pass = step(
        id="copy", viewAlias=[{"input": "x", "output": "y"}], dispatch={"threads": "n", "workgroupSize": 8}
    )
    bindings = ["params", "at", {"scratch": "s", "name": "t", "elementType": "$T", "length": 2}, "y"]
    group = {"repeat": {"count": 2, "index": "t"}, "passes": [step(bindings=bindings, derive={"m": ["n", {"a": 1}]})]}
    requires = {"features": ["subgroups"], "limits": {"maxBufferSize": 1}, "subgroupMinSize": 4}
    return manifest(
        variant("a", copy_pass, group, priority=1, when=["n > 1"], demoteWhen=["n > 9"], requires=requires)
        | {"intermediates": [{"id": "s", "dtype": "float32", "shape": "[n]"}], "tunables": {"W": {"default": 2}}},
        variant("b", supersededBy=["a"], derive={"w": "tunables.W"}, requires={"subgroupMatrixConfigs": [{"M": 8}]}),
        domain="ai.onnx",
        name="TopK",
        sinceVersion=11,
        inputs={"x": {"dtype": "T", "rank": 2}, "at": {"dtype": "int64", "storage": "int32", "narrowing": "checked"}},
        outputs={"y": {"dtype": "T", "shape": ["dim(shapes.x, 0)", "n"]}, "z": {"dtype": "I", "optional": True}},
        args={"k": {"kind": "u32", "onnx": "K"}},
        attributes={"axis": {"default": -1}},
        attributeConstraints={"axis": {"values": [-1, 0], "required": True}},
        typeConstraints={"T": ["float32", "int64"], "I": ["int64"]},
        tunables={"W": {"default": 1}},
        derive={"n": "dim(shapes.x, attrs.axis)"},
        when=["f16Ok(dtypes.T)"],
        bindings={"params": {"struct": fields, "structName": "P"}},
    )


SIDECAR = {
    "format": 1,
    "checks": [{"require": "n > 0", "message": "'n is ' ~ n"}],
    "indices": {"at": {"extent": "[n, n]", "axis": 0, "multipleOf": 1, "count": "n", "mask": [5], "maskPeriod": 3}},
    "moved": {"T": "true"},
    "writesWhole": {"a": ["y", "s"]},
    "ownWorkgroupMemory": ["main.wgsl.jinja"],
}
INPUTS = {"x": of(3, 4), "at": of(2, dtype="int64")}
REQUESTS = [
    Request(INPUTS, {"k": 2}),
    Request(INPUTS, {"k": 2}, {"axis": -1}, {"z": None}),
    Request(INPUTS | {"x": of(3, 4, dtype="float64")}, {"k": 2}, aliases=frozenset({("x", "y")})),
]
#: `(spec, files, requests)`, all of which plan as they are.
SEEDS = [
    ("2.1", {"manifest.json": rich_manifest(), "hfkernels.json": SIDECAR}, REQUESTS),
    ("1.0", {"manifest.json": legacy_manifest()}, [Request({"x": of(5)}, {"shift": 1})]),
]


def _places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def _mutate(document, rng):
    places = list(_places(document))
    if not places:
        return
    (parent, key), (other, other_key) = rng.choice(places), rng.choice(places)
    action = rng.randrange(8)
    if action == 0:
        del parent[key]
    elif action == 1:
        parent[key] = copy.deepcopy(other[other_key])
    elif action == 2 and isinstance(parent, dict):
        parent[str(other_key)] = parent.pop(key) if rng.random() < 0.5 else copy.deepcopy(other[other_key])
    elif action == 3 and isinstance(parent, list):
        parent.append(copy.deepcopy(parent[key]))
    else:
        alike = [value for value in ODD_VALUES if isinstance(value, str) == isinstance(parent[key], str)]
        parent[key] = copy.deepcopy(rng.choice(alike if action > 4 else ODD_VALUES))


def run_mutation(number, seeds=SEEDS):
    """How many of the mutant's requests planned. Anything but a result or a KernelError escapes."""
    rng = random.Random(number)
    spec, documents, requests = rng.choice(seeds)
    documents = copy.deepcopy(documents)
    for _ in range(rng.choice([1, 1, 2, 4])):
        _mutate(rng.choice(list(documents.values())), rng)
    files = StubbedFiles({name: json.dumps(document).encode() for name, document in documents.items()})
    if rng.random() < 0.05:
        data = bytearray(files["manifest.json"])
        data[rng.randrange(len(data))] = rng.randrange(256)
        files["manifest.json"] = bytes(data)
    files["main.wgsl.jinja"] = TEMPLATE
    planned = 0
    with contextlib.suppress(KernelError):
        contract = load_contract(files, spec)
        for request in requests:
            with contextlib.suppress(KernelError):
                capabilities = rng.choice([FULL, FULL, BARE])
                str(explain_call(contract, request, capabilities, values={}))
                plan_call(contract, request, capabilities)
                planned += 1
    return planned
