"""torch is an extra."""

import sys

import pytest
from support.processes import run_python

import hfkernels


def test_only_hfkernels_torch_needs_torch_and_it_names_the_extra():
    source = """
        import sys
        import hfkernels

        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        for use in ("import hfkernels.torch", "hfkernels.torch.op", "from hfkernels.torch import backend"):
            try:
                exec(use)
            except ModuleNotFoundError as error:
                print(error)
    """
    expected = "hfkernels.torch needs torch, which its extra installs: pip install 'hfkernels[torch]'\n"
    assert run_python(source) == expected * 3


@pytest.mark.exports
def test_the_backend_names_the_extra_where_torch_came_without_it(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.delitem(sys.modules, "hfkernels.torch._backend", raising=False)
    monkeypatch.delitem(sys.modules, "hfkernels.torch._export", raising=False)
    monkeypatch.setitem(sys.modules, "onnx_ir", None)
    with pytest.raises(ModuleNotFoundError, match=r"^hfkernels.torch needs onnx_ir, .*hfkernels\[torch\]'$"):
        torch.compile(abs, backend=hfkernels.torch.backend)
