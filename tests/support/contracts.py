"""Contracts made in memory, and simulated devices, for tests that need no GPU."""

import json

from hfkernels._contract import load_contract
from hfkernels._dtypes import TensorType
from hfkernels._plan import Capabilities, Request, plan_call

DECLARATIONS = "{{ env.wgsl.resourceDeclarations }}"
RAISED_LIMITS = {
    "maxBufferSize": 4 << 30,
    "maxStorageBufferBindingSize": 2 << 30,
    "maxStorageBuffersPerShaderStage": 32,
    "maxComputeWorkgroupStorageSize": 49152,
    "maxComputeInvocationsPerWorkgroup": 1024,
    "maxComputeWorkgroupSizeX": 1024,
    "maxComputeWorkgroupsPerDimension": 2**31 - 1,
}


def device(*features, limits=None, **adapter_info):
    return Capabilities(frozenset(features), frozenset(), limits or {}, adapter_info)


BARE = device()
FULL = device("shader-f16", "subgroups", limits=RAISED_LIMITS, subgroupMinSize=32, subgroupMaxSize=32)


class StubbedFiles(dict):
    """A kernel's files, in which any template that is not given only declares its bindings."""

    def __missing__(self, name):
        return DECLARATIONS.encode()


def step(**keys):
    return {"shader": "main.wgsl.jinja", "bindings": ["x", "y"], "dispatch": {"x": 1}} | keys


def variant(id="only", *passes, **keys):
    return {"id": id, "passes": list(passes) or [step()]} | keys


def manifest(*variants, **keys):
    """From `x` to a `y` of the same shape and dtype, unless `keys` say otherwise."""
    return {
        "domain": "org.example",
        "name": "Op",
        "inputs": {"x": {"dtype": "T"}},
        "outputs": {"y": {"dtype": "T", "shape": "shapes.x"}},
        "variants": list(variants) or [variant()],
    } | keys


def load(document, *, sidecar=None, template=DECLARATIONS, spec="2.1"):
    files = StubbedFiles({"manifest.json": json.dumps(document).encode(), "main.wgsl.jinja": template.encode()})
    if sidecar is not None:
        files["hfkernels.json"] = json.dumps({"format": 1} | sidecar).encode()
    return load_contract(files, spec)


def contract(*variants, sidecar=None, template=DECLARATIONS, **keys):
    return load(manifest(*variants, **keys), sidecar=sidecar, template=template)


def of(*shape, dtype="float32"):
    return TensorType(shape, dtype)


def plan(contract, inputs=None, *, on=FULL, values=None, rejected=None, **request):
    request = Request({"x": of(4)} if inputs is None else inputs, **request)
    return plan_call(contract, request, on, values=values, rejected=rejected)


def legacy_manifest():
    """A manifestSpec 1.0 kernel that uses each thing which the upgrade rewrites: y = gain * x + shift."""

    def buffer(name, access, **keys):
        return {"name": name, "buffer": {"type": access}, "elementType": "$T"} | keys

    fields = [
        {"name": "count", "type": "u32", "value": "numel(shapes.Out)", "description": "ignored"},
        {"name": "shift", "type": "f32"},
    ]
    params = {"name": "params", "semantic": "kernel.params", "buffer": {"type": "uniform"}, "immediate": True}
    params["struct"] = {"name": "Settings", "fields": fields}
    return {
        "domain": "org.example",
        "name": "Old",
        "futureKey": "ignored",
        "inputs": [{"role": "In", "dtype": "T"}],
        "outputs": [{"role": "Out", "dtype": "T", "shape": "shapes.In"}],
        "args": {
            "x": {"kind": "tensor", "semantic": "In", "role": "input"},
            "y": {"kind": "tensor", "semantic": "Out", "role": "output"},
            "shift": {"kind": "f32"},
        },
        "typeConstraints": {"T": ["float32"]},
        "attributes": {"gain": 2},
        "attributeNames": ["note"],
        "attributeConstraints": {"gain": {"values": [2, 3], "comparison": "float32"}},
        "tunables": {"WIDTH": 64},
        "derive": {"rows": "numel(shapes.In)", "gain": "attrs.gain"},
        "constants": {"gain": "1000", "width": "tunables.WIDTH"},
        "bindingSets": {
            "first": [buffer("a", "read-only-storage", arg="x"), buffer("b", "storage", semantic="half"), params]
        },
        "variants": [
            {"id": "never", "priority": 9, "when": False, "passes": [step(bindings=[params])]},
            {
                "id": "two_steps",
                "when": "rows > 0 and present.x",
                "constants": {"gain": "gain"},
                "bindings": "first",
                "intermediates": [{"id": "half", "dtype": "float32", "shape": "[rows]"}],
                "passes": [
                    {
                        "id": "scale",
                        "source": {"shader": "main.wgsl.jinja", "inputs": {"factor": "gain", "shifted": False}},
                        "dispatch": {"gridStride": "rows", "workgroupSize": "width"},
                    },
                    {
                        "id": "shift",
                        "constants": {"gain": "1", "derived": "gain"},
                        "source": {"shader": "main.wgsl.jinja", "inputs": {"factor": "gain", "shifted": True}},
                        "bindings": [
                            buffer("a", "read-only-storage", semantic="half"),
                            buffer("b", "storage", arg="y", semantic="Out"),
                            params,
                        ],
                        "dispatch": {"threads": "rows", "workgroupSize": "width", "z": 1},
                    },
                ],
            },
        ],
    }
