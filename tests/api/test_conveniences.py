"""What users of the `kernels` package look for."""

import inspect
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from support.small_kernels import write_kernel

import hfkernels
from hfkernels import HubError, InputError, UntrustedKernelError, get_builtin_kernel, get_local_kernel, has_kernel
from hfkernels.testing import LocalHub

ROOT = Path(__file__).parents[2]


def test_has_kernel_is_false_only_for_what_is_missing():
    repo, source = "webgpu-kernels/ai.onnx.Relu", ROOT / "kernel_repos" / "ai.onnx.Relu"
    with LocalHub() as hub:
        where = {"endpoint": hub.endpoint, "cache_dir": hub.cache_dir, "token": False}
        commit = hub.add_kernel(repo, source)
        hub.add_kernel("stranger/ai.onnx.Relu", source)
        cuda_only = hub.commit("webgpu-kernels/relu", {"build/torch-cuda/__init__.py": b""})
        assert not has_kernel(repo, version=1, local_files_only=True, **where)
        assert has_kernel(repo, version=1, **where)
        assert has_kernel(repo, revision=commit, local_files_only=True, **where)
        assert not has_kernel(repo, version=2, **where)
        assert not has_kernel("webgpu-kernels/ai.onnx.Absent", version=1, **where)
        assert not has_kernel("webgpu-kernels/relu", revision=cuda_only, **where)
        assert has_kernel("stranger/ai.onnx.Relu", version=1, trust_remote_code=True, **where)
        with pytest.raises(UntrustedKernelError):
            has_kernel("stranger/ai.onnx.Relu", version=1, **where)
        with pytest.raises(InputError, match="exactly one of version and revision"):
            has_kernel(repo, **where)
        hub.fail(400, times=None)
        with pytest.raises(HubError):
            has_kernel(repo, version=3, **where)


def test_the_version_is_the_installed_one():
    assert hfkernels.__version__ == metadata.version("hfkernels")


def test_the_built_ins_are_the_folders_that_ship():
    assert hfkernels.builtin_kernels() == sorted(each.name for each in ROOT.glob("kernel_repos/*.*.*"))


def test_a_signature_shows_ports_args_and_attributes():
    top_k = get_builtin_kernel("ai.onnx.TopK").bind(check_indices=False)
    assert str(inspect.signature(top_k)) == "(x, *, k, axis=-1, largest=1, sorted=1)"
    bound = inspect.signature(top_k).bind([1.0, 3.0, 2.0], k=1)
    bound.apply_defaults()
    assert top_k(**bound.arguments)[0].tolist() == [3]


def test_a_signature_survives_what_python_does_not_allow(tmp_path):
    inputs = {"lambda": {"dtype": "T", "optional": True}, "x": {"dtype": "T"}}
    attributes = {"x": {"default": 1}, "from": {"default": 2}, "mode": {}}
    kernel = get_local_kernel(write_kernel(tmp_path, "y[i] = x[i];", inputs=inputs, attributes=attributes))
    assert str(inspect.signature(kernel)) == "(input0=None, x, *, mode=None, **others)"


@pytest.mark.parametrize("to", ["float16", np.float16, np.dtype("int8"), "bool", bool])
def test_a_dtype_attribute_takes_a_dtype(to):
    x = np.float32([0, 1.5, -3])
    for given in (x, hfkernels.tensor(x)):
        for _ in range(2):
            np.testing.assert_array_equal(get_builtin_kernel("ai.onnx.Cast")(given, to=to), x.astype(to), strict=True)


def test_dtypes_are_taken_by_attribute_and_not_by_op(tmp_path):
    assert get_builtin_kernel("ai.onnx.EyeLike")(np.zeros((2, 2), np.float32), dtype="int32").dtype == np.int32
    with pytest.raises(InputError, match=r"'to' takes a dtype \(float32, .*not 'half-ish'"):
        get_builtin_kernel("ai.onnx.Cast")([1.0], to="half-ish")
    # Outside ONNX, an attribute of that name may want the text.
    folder = write_kernel(tmp_path, "y[i] = x[i];", attributes={"to": {}}, when=["attrs.to == 'float16'"])
    assert get_local_kernel(folder)([2.0], to=np.float16) == [2]


@pytest.mark.slow
def test_mypy_takes_a_models_outputs_by_position_name_and_attribute(tmp_path):
    (tmp_path / "use.py").write_text(
        "import hfkernels.onnx\n"
        "outputs = hfkernels.onnx.prepare('model.onnx').run({})\n"
        "first, second = outputs\n"
        "print(outputs.logits, outputs['logits'], outputs[0], hfkernels.onnx.run_model('model.onnx', {}).logits)\n"
        "wrong: int = outputs\n"
    )
    # From the root, so that this and the project's own check share a cache.
    done = subprocess.run([sys.executable, "-m", "mypy", tmp_path / "use.py"], cwd=ROOT, capture_output=True, text=True)
    (error,) = [line for line in done.stdout.splitlines() if ": error:" in line]
    assert "use.py:5:" in error
