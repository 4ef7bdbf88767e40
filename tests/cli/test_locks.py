"""`hfkernels lock`, `download` and `verify`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.authoring import REPO, SHADER, add_variant, cli, cli_json, replace, tree


@pytest.fixture
def first(starter, hub):
    Path("pyproject.toml").write_text(f'[tool.hfkernels.dependencies]\n"{REPO}" = 1\n')
    return hub.add_kernel(REPO, starter)


@pytest.fixture
def lock(hub):
    def lock(*options):
        (entry,) = cli_json("lock", "--trust-remote-code", *hub.options, *options)
        return entry["commit"], entry["change"]

    return lock


def test_pins_need_consent_and_move_only_when_asked(starter, hub, first, lock):
    assert "--trust-remote-code" in cli("lock", *hub.options, status=1).stderr
    assert not Path("hfkernels.lock").exists()
    assert lock() == (first, "added")
    for options in (["--upgrade"], ["--upgrade-kernel", REPO]):
        held, _ = lock()
        replace(starter / SHADER, "//", "///")
        newer = hub.add_kernel(REPO, starter)
        assert lock() == (held, "unchanged")
        assert lock(*options) == (newer, "moved")
    Path("pyproject.toml").write_text("[tool.hfkernels.dependencies]\n")
    assert lock() == (newer, "removed")


def test_check_serves_ci(hub, first, lock):
    assert "does not exist" in cli("lock", "--check", status=1).stderr
    lock()
    hub.stop()
    assert cli_json("lock", "--check") == {"problems": []}
    replace(Path("pyproject.toml"), "= 1", "= 2")
    assert "version 2 is wanted" in cli("lock", "--check", status=1).stderr
    cli("lock", "--check", "--upgrade", status=2)


def test_download_and_verify(hub, first, lock):
    lock()
    shutil.rmtree(hub.cache_dir)
    assert "not in the cache" in cli("verify", *hub.options, status=1).stdout
    assert first in cli_json("download", *hub.options)[REPO]
    assert cli("verify", *hub.options).stdout == f"ok: {REPO}\n"
    folder = Path(cli_json("download", "--to", "vendor", *hub.options)[REPO])
    hub.stop()
    cli("verify", "--cache-dir", "vendor")
    replace(folder / SHADER, "scale *", "scale +")
    (entry,) = cli_json("verify", "--cache-dir", "vendor", status=1)
    assert SHADER in entry["problem"]


def test_what_a_lock_downloads_is_enough_to_run_offline(hub, first, lock):
    lock()
    hub.stop()
    np.save("x", np.float32([1, 2]))
    cli("run", f"{REPO}@{first}", "x.npy", "--attr", "scale=2", "-o", "y.npy", "--trust-remote-code", *hub.options)
    assert np.load("y.npy").tolist() == [2, 4]


def test_downloading_again_removes_stale_files_and_keeps_edits(starter, hub, first, lock):
    manifest = (starter / "manifest.json").read_bytes()
    add_variant(starter, "extra", "0.0")
    hub.add_kernel(REPO, starter)
    lock()
    folder = Path(cli_json("download", "--to", "vendor", *hub.options)[REPO])
    (starter / "manifest.json").write_bytes(manifest)
    hub.add_kernel(REPO, starter)
    lock("--upgrade")
    replace(folder / SHADER, "scale *", "scale +")
    edited = tree(folder)
    assert SHADER in cli("download", "--to", "vendor", *hub.options, status=1).stderr
    assert tree(folder) == edited
    (folder / SHADER).unlink()
    cli("download", "--to", "vendor", *hub.options)
    assert sorted(tree(folder)) == [SHADER, "manifest.json", "metadata.json"]
    cli("verify", "--cache-dir", "vendor")
