"""A manifestSpec 1.0 repo, as built, runs through the public API."""

import base64
import hashlib
import json

import numpy as np
from numpy.testing import assert_array_equal
from support.contracts import legacy_manifest

import hfkernels

TEMPLATE = """{{ env.wgsl.resourceDeclarations }}
@compute @workgroup_size({{ constants.width }})
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
  for (var i = id.x; i < params.count; i += groups.x * {{ width }}u) {
    b[i] += {{ T }}({{ source.factor }}) * a[i]{% if source.shifted %} + params.shift{% endif %};
  }
}
"""


def test_an_old_pin_still_runs(tmp_path):
    files = {"manifest.json": json.dumps(legacy_manifest()).encode(), "main.wgsl.jinja": TEMPLATE.encode()}
    digests = {name: base64.b64encode(hashlib.sha256(data).digest()).decode() for name, data in files.items()}
    metadata = {
        "name": "org.example.Old",
        "id": "_org_example_old_webgpu",
        "version": 1,
        "license": "Apache-2.0",
        "backend": {"type": "webgpu"},
        "digest": {"algorithm": "sha256", "files": digests},
        "webgpu": {"manifestSpec": "1.0", "specialized": True},
    }
    for name, data in (files | {"metadata.json": json.dumps(metadata).encode()}).items():
        (tmp_path / name).write_bytes(data)
    kernel = hfkernels.get_local_kernel(tmp_path)
    x = np.arange(200, dtype=np.float32).reshape(2, 100)
    assert_array_equal(kernel(x, shift=0.5), 2 * x + 0.5, strict=True)
    assert_array_equal(kernel(In=x, shift=-1, gain=3), 3 * x - 1, strict=True)
