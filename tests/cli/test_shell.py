"""What all commands share, and the commands that only look."""

import os
from pathlib import Path
from unittest.mock import Mock

import pytest
from click.testing import CliRunner
from support.authoring import OP, REPO, cli, cli_json, editing, no_adapters, replace, tree
from support.processes import run_python

from hfkernels._cli import main


def test_help_imports_nothing_heavy():
    source = """
        import sys
        from hfkernels._cli import main
        for command in ([], *([name] for name in main.commands)):
            main([*command, "--help"], standalone_mode=False)
        print({"huggingface_hub", "matplotlib", "onnx", "rich", "wgpu"} & set(sys.modules))
    """
    assert run_python(source).endswith("set()\n")
    assert cli("--version").stdout.startswith("hfkernels ")


def test_new_names_the_op_and_replaces_nothing(starter):
    assert cli_json("new", "blur")["op_id"] == "org.example.blur"
    assert cli_json("new", "my [kernel]", "--op-id", "io.me.Blur")["op_id"] == "io.me.Blur"
    assert cli_json("info", "my [kernel]")["op_id"] == "io.me.Blur"
    replace(starter / "kernel.toml", "Multiplies", "Scales")
    before = tree(starter)
    assert "already has" in cli("new", starter, status=1).stderr
    assert tree(starter) == before
    assert "--op-id" in cli("new", 'say "hi"', status=1).stderr
    assert not os.path.exists('say "hi"')


@pytest.mark.parametrize("command", [["new", "file/a.B"], ["build", OP, "--out", "file/dist"]])
def test_a_path_that_cannot_be_written(starter, command):
    Path("file").write_text("")
    assert "error: cannot write file" in cli(*command, status=1).stderr


@pytest.mark.parametrize(
    ("kernel", "said"),
    [
        ("Scatter", "Did you mean 'ai.onnx.Scatter'?"),
        ("./a/b", "is not a folder"),
        (".", "is not a kernel"),
        ("", "expected a kernel's folder"),
        ("acme/absent", "has no kernel repo acme/absent"),
        (f"{REPO}@v9", "available versions: 1"),
    ],
)
def test_a_kernel_that_is_not_there(starter, hub, kernel, said):
    hub.add_kernel(REPO, starter)
    assert said in cli("info", kernel, *hub.options, status=1).stderr


def test_a_mistyped_path_is_not_blamed_on_the_hub(hub):
    hub.fail(400, times=None)
    assert "kernels/Sclae is not a folder" in cli("info", "kernels/Sclae", *hub.options, status=1).stderr


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [(KeyboardInterrupt, 130, "interrupted"), (MemoryError, 1, "out of memory"), (KeyError, 1, "HFKERNELS_TRACEBACK")],
)
def test_no_traceback(starter, error, status, said, monkeypatch):
    monkeypatch.setattr("hfkernels._authoring.cases.runner.compare", Mock(side_effect=error))
    result = CliRunner().invoke(main, ["test", OP], catch_exceptions=False)
    assert result.exit_code == status and said in result.stderr


def test_text_from_a_repo_is_neither_markup_nor_a_terminal_code(starter):
    with editing(starter / "manifest.json") as manifest:
        manifest["description"] = manifest["inputs"]["x"]["description"] = "[/bold] :smile: \x1b[2J\x07 \u20ac"
    assert cli("info", starter).stdout.count("[/bold] :smile: \\x1b[2J\\x07 \u20ac") == 2
    in_ascii = CliRunner(charset="ascii").invoke(main, ["info", OP], catch_exceptions=False)
    assert in_ascii.stdout.count("\\u20ac") == 2


def test_info_and_search(starter, hub):
    first = hub.add_kernel(REPO, starter)
    replace(starter / "kernel.toml", "version = 1", "version = 2")
    second = hub.add_kernel(REPO, starter)
    hub.commit("acme/com.acme.Blur", {"README.md": b""})
    info = cli_json("info", REPO, *hub.options)
    assert (info["version"], info["commit"], info["versions"]) == (2, second, {"1": first, "2": second})
    assert info["typeConstraints"] == {"T": ["float32", "float16"]} and info["attributes"]["scale"]["default"] == 1
    assert f"v1      {first}" in cli("info", f"{REPO}@v1", *hub.options).stdout
    assert cli_json("search", "acme", *hub.options) == ["acme/com.acme.Blur", REPO]
    assert cli("search", "acme", "SCALE", *hub.options).stdout == f"{REPO}\n"
    assert "hfkernels search webgpu-kernels scale" in cli("search", "scale", *hub.options).stderr


def test_devices(monkeypatch):
    best = cli_json("devices")[0]
    assert best["name"] in cli("devices").stdout and best["limits"]["maxBufferSize"] >= 2**27
    no_adapters(monkeypatch)
    assert "libvulkan1" in cli("devices", status=1).stderr
