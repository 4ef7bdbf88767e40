"""torch is an extra."""

from support.processes import run_python


def test_only_hfkernels_torch_needs_torch_and_it_names_the_extra():
    source = """
        import sys
        import hfkernels

        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        try:
            import hfkernels.torch
        except ModuleNotFoundError as error:
            print(error)
    """
    expected = "hfkernels.torch needs torch, which its extra installs: pip install 'hfkernels[torch]'\n"
    assert run_python(source) == expected
