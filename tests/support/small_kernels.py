"""Kernels of a few lines, for tests of the runtime."""

import json
from pathlib import Path

GRID = {"threads": "numel(shapes.y)", "workgroupSize": 64}
COUNT = {"name": "params", "struct": [{"name": "count", "type": "u32", "value": "numel(shapes.y)"}]}
EVERY_DTYPE = ["float32", "float16", "int32", "uint32", "int16", "int8", "uint8", "bool", "int64"]


def shader(body):
    return f"""{{{{ env.wgsl.resourceDeclarations }}}}
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
  let i = id.x + id.y * 65535u * 64u;
  if (i >= params.count) {{ return; }}
  {body}
}}
"""


def write_kernel(folder, body, *, inputs=None, outputs=None, bindings=None, sidecar=None, shaders=None, **manifest):
    """A source folder whose one pass runs `body` for each element `i` of `y`."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    inputs = inputs or {"x": {"dtype": "T"}}
    outputs = outputs or {"y": {"dtype": "T", "shape": "shapes.x"}}
    step = {"shader": "main.wgsl.jinja", "bindings": bindings or [*(inputs | outputs), COUNT], "dispatch": GRID}
    defaults = {"typeConstraints": {"T": EVERY_DTYPE}, "variants": [{"id": "only", "passes": [step]}]}
    document = {"domain": "org.example", "name": "Small", "inputs": inputs, "outputs": outputs} | defaults | manifest
    (folder / "manifest.json").write_text(json.dumps(document))
    (folder / "kernel.toml").write_text('format = 1\nversion = 1\nlicense = "Apache-2.0"\n')
    for name, text in {"main.wgsl.jinja": shader(body), **(shaders or {})}.items():
        (folder / name).write_text(text)
    if sidecar:
        (folder / "hfkernels.json").write_text(json.dumps({"format": 1, **sidecar}))
    return folder


def write_copy(folder):
    return write_kernel(folder, "y[i] = x[i];", sidecar={"moved": {"T": "true"}})


def write_axpy(folder):
    """y = alpha * x + z"""
    alpha = {"name": "alpha", "type": "f32", "value": "attrs.alpha"}
    return write_kernel(
        folder,
        "y[i] = {{ T }}(params.alpha) * x[i] + z[i];",
        inputs={"x": {"dtype": "T", "onnx": "X"}, "z": {"dtype": "T"}},
        bindings=["x", "z", "y", {"name": "params", "struct": [*COUNT["struct"], alpha]}],
        attributes={"alpha": {"default": 1}},
        typeConstraints={"T": ["float32", "float16", "int32"]},
        when=["sameShape(shapes.x, shapes.z)"],
    )
