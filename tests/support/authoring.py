"""The starter kernel as an author would edit it, and the command line run in this process."""

import json
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from hfkernels._authoring.scaffold import create_kernel
from hfkernels._cli import main
from hfkernels.testing import LocalHub

OP = "com.acme.Scale"
REPO = f"acme/{OP}"
SHADER = "main.wgsl.jinja"


@pytest.fixture
def starter(tmp_path, monkeypatch):
    """A new kernel, in a folder of the working folder."""
    monkeypatch.chdir(tmp_path)
    create_kernel(tmp_path / OP)
    return tmp_path / OP


@pytest.fixture
def hub():
    with LocalHub() as hub:
        hub.options = ("--endpoint", hub.endpoint)
        hub.writer = (*hub.options, "--token", hub.token)
        yield hub


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    assert "HFKERNELS_TRACEBACK" not in result.stderr, result.stderr
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def replace(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_bytes(text.replace(old, new).encode())


@contextmanager
def editing(path):
    document = json.loads(path.read_bytes())
    yield document
    path.write_bytes(json.dumps(document, indent=1).encode())


def add_variant(folder, name, body, **keys):
    """A second variant of the starter, which computes `value` as `body`."""
    shader = (folder / SHADER).read_text().replace("params.scale * f32(x[i])", body)
    (folder / f"{name}.wgsl.jinja").write_text(shader)
    with editing(folder / "manifest.json") as manifest:
        step = manifest["variants"][0]["passes"][0] | {"shader": f"{name}.wgsl.jinja"}
        manifest["variants"].append({"id": name, "passes": [step], **keys})


def tree(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def no_adapters(monkeypatch):
    monkeypatch.setattr("hfkernels._gpu.adapters.list_adapters", list)
    monkeypatch.setattr("hfkernels._gpu.registry._by_name", {})
