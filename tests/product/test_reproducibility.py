"""A pin gives the same shaders and the same bytes, whatever happens to its branch."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.processes import run_python

from hfkernels import IntegrityError, get_kernel
from hfkernels._artifact import read_local
from hfkernels.testing import LocalHub

REPO = "webgpu-kernels/ai.onnx.Scatter"
SOURCES = Path(__file__).parents[2] / "kernel_repos"

RUN = """
import json, sys
import numpy as np
from hfkernels import get_kernel

kernel = get_kernel(sys.argv[1], **json.loads(sys.argv[2]))
inputs = dict(np.load(sys.argv[3]))
wgsl = [dispatch.wgsl for dispatch in kernel.explain(inputs).plan.dispatches]
print(json.dumps({"commit": kernel.revision, "wgsl": wgsl, "bytes": kernel(**inputs).tobytes().hex()}))
"""


def last_wins(data, indices, updates):
    result = data.copy()
    for index, update in zip(indices, updates, strict=True):
        result[index] = update
    return result


@pytest.fixture
def hub():
    with LocalHub() as hub:
        yield hub


def test_a_pin_outlives_its_branch_in_new_processes_and_offline(hub, tmp_path):
    rng = np.random.default_rng(0)
    inputs = {"data": rng.random(40, "f4"), "indices": rng.integers(0, 30, 500), "updates": rng.random(500, "f4")}
    np.savez(tmp_path / "inputs.npz", **inputs)

    def run(offline="0", **which):
        env = hub.environ | {"HF_HUB_OFFLINE": offline}
        return json.loads(run_python(RUN, REPO, json.dumps(which), tmp_path / "inputs.npz", env=env))

    pin = hub.add_kernel(REPO, SOURCES / "ai.onnx.Scatter")
    first = run(version=1)
    assert (first["commit"], first["bytes"]) == (pin, last_wins(**inputs).tobytes().hex())

    # The next release only copies `data`, so both its shader and its result differ.
    release = tmp_path / "release"
    release.mkdir()
    manifest = json.loads(read_local(SOURCES / "ai.onnx.Scatter").files["manifest.json"])
    step = {"shader": "copy.wgsl.jinja", "bindings": ["data", "output"], "dispatch": {"x": "numel(shapes.data)"}}
    manifest |= {"bindings": {}, "variants": [{"passes": [step]}]}
    (release / "manifest.json").write_text(json.dumps(manifest))
    (release / "copy.wgsl.jinja").write_text(
        "{{ env.wgsl.resourceDeclarations }}\n@compute @workgroup_size(1)\n"
        "fn main(@builtin(workgroup_id) id: vec3<u32>) { output[id.x] = data[id.x]; }"
    )
    (release / "kernel.toml").write_text('format = 1\nversion = 1\nlicense = "Apache-2.0"\n')
    moved = hub.add_kernel(REPO, release)

    latest = run(version=1)
    assert (latest["commit"], latest["bytes"]) == (moved, inputs["data"].tobytes().hex())
    assert latest["wgsl"] != first["wgsl"]
    shutil.rmtree(hub.cache_dir)
    assert run(revision=pin) == first
    hub.stop()
    assert run(revision=pin, offline="1") == first


def test_one_changed_byte_in_any_file_that_runs_is_refused(hub):
    pin = hub.add_kernel(REPO, SOURCES / "ai.onnx.Scatter")
    files = hub.files(REPO, pin)
    used = [path for path in files if path.endswith(("manifest.json", "hfkernels.json", ".jinja"))]
    assert len(used) >= 3
    for path in used:
        hub.commit(REPO, files | {path: files[path][:-1] + b" "})
        with pytest.raises(IntegrityError, match=Path(path).name):
            get_kernel(REPO, version=1, endpoint=hub.endpoint)
