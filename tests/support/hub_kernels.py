"""Small kernels for tests of files and of the Hub. They are never run, so their templates are only markers."""

import base64
import hashlib
import json

OP = "test.Copy"
REPO = f"webgpu-kernels/{OP}"
BUILD = "build/webgpu"
TEMPLATE = "copy.wgsl.jinja"


def sha256(data):
    return base64.b64encode(hashlib.sha256(data).digest()).decode()


def manifest(op=OP, shaders=(TEMPLATE,)):
    domain, _, name = op.rpartition(".")
    variants = [{"id": "only", "passes": [{"shader": shader} for shader in shaders]}]
    return json.dumps({"domain": domain, "name": name, "variants": variants}, indent=2).encode() + b"\n"


def built(marker="first", *, op=OP, version=1, extra=None, **overrides):
    """The contents of a `build/webgpu`, made without the code under test. `overrides` replace keys of the metadata."""
    files = {"manifest.json": manifest(op), TEMPLATE: f"// {marker}\n".encode(), "test.json": b'{"cases": []}\n'}
    files |= extra or {}
    metadata = {
        "name": op,
        "id": "_opaque",
        "version": version,
        "license": "MIT",
        "backend": {"type": "webgpu"},
        "digest": {"algorithm": "sha256", "files": {name: sha256(data) for name, data in files.items()}},
        "provenance": {"kernel": {"sha": "0" * 40, "dirty": False}},
        "webgpu": {"manifestSpec": "2.1", "variants": {"only": [TEMPLATE]}},
    }
    return {**files, "metadata.json": json.dumps(metadata | overrides, indent=2).encode()}


def source(marker="first", *, version=1):
    """The contents of a source folder."""
    config = f'format = 1\nversion = {version}\nlicense = "MIT"\ndescription = "Copies à la lettre."\n'
    return {"kernel.toml": config.encode(), "manifest.json": manifest(), TEMPLATE: f"// {marker}\n".encode()}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def serve(hub, marker="first", *, repo=REPO, version=1, **options):
    """Commits a built kernel to its version's branch, and returns the commit."""
    files = built(marker, version=version, **options)
    return hub.commit(repo, {f"{BUILD}/{name}": data for name, data in files.items()}, branch=f"v{version}")


def marker_of(kernel):
    return kernel.files.files[TEMPLATE].decode().removeprefix("// ").strip()


def snapshot(hub, commit, name, repo=REPO):
    """Where `huggingface_hub` caches a file."""
    return hub.cache_dir / f"kernels--{repo.replace('/', '--')}" / "snapshots" / commit / BUILD / name
