import codecs
import functools
import json
from pathlib import Path

import pytest
from support.hub_kernels import BUILD, OP, REPO, TEMPLATE, built, marker_of, serve, sha256, snapshot
from support.hub_mutations import mutants

from hfkernels._artifact import read_local
from hfkernels._errors import (
    HubError,
    InputError,
    IntegrityError,
    KernelError,
    KernelNotFoundError,
    ManifestError,
    UntrustedKernelError,
)
from hfkernels._hub import (
    check_lock,
    download_locked,
    fetch_locked,
    read_dependencies,
    read_lock,
    update_lock,
    verify_locked,
)

THEIRS = f"acme/{OP}"
LOCK = Path("hfkernels.lock")
# Written by release 0.1.0. Never regenerate it: every later release must open it.
FORMAT_1 = Path(__file__).with_name("format-1.lock")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    depend({REPO: 1})


def depend(versions):
    lines = "".join(f'"{repo}" = {version}\n' for repo, version in versions.items())
    Path("pyproject.toml").write_text(f'[project]\nname = "app"\n\n[tool.hfkernels.dependencies]\n{lines}')


@pytest.fixture
def lock(hub):
    return functools.partial(update_lock, endpoint=hub.endpoint)


@pytest.fixture
def locked(hub):
    return functools.partial(fetch_locked, endpoint=hub.endpoint)


def test_lock_records_the_commit_and_every_digest(hub, lock):
    commit = serve(hub)
    assert lock() == ({}, read_lock())
    digests = {name: sha256(data) for name, data in built().items()}
    entry = {"version": 1, "commit": commit, "consent": None, "digests": digests}
    assert json.loads(LOCK.read_text()) == {"format": 1, "kernels": {REPO: entry}}


def test_frozen_lock_of_format_1_loads_and_is_what_this_release_writes(hub, lock, locked):
    for repo in (REPO, THEIRS, f"known/{OP}"):
        serve(hub, repo=repo)
        assert marker_of(locked(repo, FORMAT_1)) == "first"
    hub.trust("known")
    depend({REPO: 1, f"known/{OP}": 1, THEIRS: 1})
    lock(trust_remote_code=[THEIRS])
    assert LOCK.read_bytes() == FORMAT_1.read_bytes()


def test_pins_move_only_on_upgrade_or_a_new_version(hub, lock, locked):
    serve(hub, "first")
    lock()
    serve(hub, "fix")
    serve(hub, "next", version=2)
    hub.requests.clear()
    lock()
    assert (marker_of(locked(REPO)), hub.requests) == ("first", [])
    lock(upgrade=True)
    assert marker_of(locked(REPO)) == "fix"
    depend({REPO: 2})
    lock()
    assert marker_of(locked(REPO)) == "next"
    depend({})
    assert lock()[1] == read_lock() == {}


def test_upgrade_of_one_repo(hub, lock):
    depend({REPO: 1, THEIRS: 1})
    first = {repo: serve(hub, repo=repo) for repo in (REPO, THEIRS)}
    lock(trust_remote_code=True)
    second = {repo: serve(hub, "second", repo=repo) for repo in (REPO, THEIRS)}
    _, after = lock(upgrade=[REPO])
    assert (after[REPO].commit, after[THEIRS].commit) == (second[REPO], first[THEIRS])
    with pytest.raises(InputError, match="cannot upgrade a/b"):
        lock(upgrade=["a/b"])


def test_consent_is_recorded_for_one_commit(hub, lock, locked, tmp_path):
    depend({THEIRS: 1})
    serve(hub, repo=THEIRS)
    with pytest.raises(UntrustedKernelError):
        lock()
    assert not LOCK.exists()
    lock(trust_remote_code=True)
    lock(upgrade=True)
    serve(hub, "second", repo=THEIRS)
    with pytest.raises(UntrustedKernelError):
        lock(upgrade=True)
    assert marker_of(locked(THEIRS, cache_dir=tmp_path)) == "first"
    LOCK.write_text(LOCK.read_text().replace('"trust-remote-code"', "null"))
    with pytest.raises(UntrustedKernelError):
        locked(THEIRS)


@pytest.mark.parametrize("match", ["", "revision", "/resolve/"])
def test_upgrade_in_an_outage_fails_and_changes_nothing(hub, lock, match):
    serve(hub)
    lock()
    before = LOCK.read_bytes()
    serve(hub, "second")
    hub.fail(503, times=None, match=match)
    with pytest.raises(HubError):
        lock(upgrade=True)
    assert LOCK.read_bytes() == before


def test_failed_write_keeps_the_old_lock(hub, lock, monkeypatch):
    serve(hub)
    lock()
    before = LOCK.read_bytes()
    depend({})

    def write_half(path, data):
        path.write_text("{")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(InputError, match="No space left"):
        lock()
    assert LOCK.read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["hfkernels.lock", "pyproject.toml"]


def test_lock_holds_against_a_mirror_whose_other_bytes_match_their_digests(hub, lock, locked, fetch, tmp_path):
    commit = serve(hub, "first")
    lock()
    for name in ("metadata.json", TEMPLATE):
        hub.rewrite(lambda body, name=name: built("other")[name], times=None, match=f"GET .*{name}")
    assert marker_of(fetch(revision=commit, cache_dir=tmp_path)) == "other"
    with pytest.raises(IntegrityError, match=r"metadata\.json .* the lock or pin expects"):
        locked(REPO, cache_dir=tmp_path)
    hub.clear_faults()
    assert marker_of(locked(REPO, cache_dir=tmp_path)) == "first"


def test_every_digest_in_the_lock_counts(hub, lock, locked):
    serve(hub)
    lock()
    LOCK.write_text(LOCK.read_text().replace(sha256(built()[TEMPLATE]), sha256(b"")))
    with pytest.raises(IntegrityError, match=TEMPLATE):
        locked(REPO)


def test_check_names_each_difference_without_a_request(hub, lock):
    assert check_lock() == ["hfkernels.lock does not exist"]
    depend({REPO: 1, THEIRS: 1})
    serve(hub)
    serve(hub, repo=THEIRS)
    lock(trust_remote_code=True)
    hub.requests.clear()
    assert check_lock() == check_lock("pyproject.toml") == []
    depend({REPO: 2, "a/b": 1})
    assert check_lock() == [
        f"{THEIRS} is locked, but is not a dependency",
        "a/b is a dependency, but is not locked",
        f"{REPO} is locked at version 1, but version 2 is wanted",
    ]
    assert hub.requests == []


def test_download_fills_a_cache_and_verify_hashes_it(hub, lock, locked, tmp_path):
    serve(hub)
    lock()
    where = {"endpoint": hub.endpoint, "cache_dir": tmp_path / "cache"}
    assert "not in the cache" in verify_locked(**where)[REPO]
    folder = download_locked(**where)[REPO]
    hub.stop()
    assert verify_locked(**where) == {REPO: None}
    assert marker_of(fetch_locked(REPO, **where)) == "first"
    (folder / TEMPLATE).write_bytes(b"")
    assert f"{TEMPLATE} has the sha256 digest" in verify_locked(**where)[REPO]


def test_download_to_a_cache_that_cannot_be_written_fails(hub, lock):
    serve(hub)
    lock()
    with pytest.raises(HubError, match="could not be kept"):
        download_locked(endpoint=hub.endpoint, cache_dir="pyproject.toml")


def test_download_to_a_folder_serves_locked_and_local_loads(hub, lock):
    depend({THEIRS: 1})
    hub.trust("acme")
    commit = serve(hub, repo=THEIRS)
    lock()
    assert download_locked(to="vendor", endpoint=hub.endpoint) == {THEIRS: Path("vendor", THEIRS, BUILD)}
    hub.stop()
    snapshot(hub, commit, TEMPLATE, THEIRS).unlink()
    kernel = fetch_locked(THEIRS, cache_dir="vendor")
    assert (kernel.commit, kernel.files) == (commit, read_local(Path("vendor", THEIRS)))
    assert verify_locked(cache_dir="vendor") == {THEIRS: None}
    for name, data in built("other").items():
        Path("vendor", THEIRS, BUILD, name).write_bytes(data)
    assert "the lock or pin expects" in verify_locked(cache_dir="vendor")[THEIRS]


def test_files_saved_on_windows(hub, lock, locked):
    serve(hub)
    lock()
    for path in (LOCK, Path("pyproject.toml")):
        path.write_bytes(codecs.BOM_UTF8 + path.read_text().replace("\n", "\r\n").encode())
    assert (marker_of(locked(REPO)), check_lock()) == ("first", [])


def test_missing_lock_and_missing_entry_say_what_to_do(locked):
    with pytest.raises(KernelNotFoundError, match="`hfkernels lock` writes it"):
        locked(REPO)
    with pytest.raises(KernelNotFoundError, match=f"does not lock a/b .*{THEIRS}"):
        locked("a/b", FORMAT_1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "format 2.*upgrade hfkernels"),
        ('  "kernels"', '<<<<<<< HEAD\n  "kernels"', "line 3, column 1"),
        ('"commit": "', '"commit": "v1', f"entry {THEIRS}.*commit"),
        ('"metadata.json"', '"other.json"', "no digest for metadata.json"),
        (THEIRS, "../x", "not a repo id"),
    ],
)
def test_bad_lock_names_the_place(old, new, message):
    LOCK.write_text(FORMAT_1.read_text().replace(old, new, 1))
    with pytest.raises(ManifestError, match=message):
        read_lock()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[tool.kernels.dependencies]\n"a/b" = 1', r"no table \[tool.hfkernels.dependencies\]"),
        ('[tool.hfkernels.dependencies]\n"a/b" = "1"', "bad entry for 'a/b'"),
        ('[tool.hfkernels.dependencies]\n"a/b" = true', "bad entry for 'a/b'"),
        ("[tool.hfkernels.dependencies]\nai.onnx.Scatter = 1", "repo id in quotes"),
        ("[tool.hfkernels.dependencies]\na/b = 1", "pyproject.toml.*line 2"),
        ('[tool.hfkernels]\ndependencies = ["a/b"]', "tool.hfkernels.dependencies"),
    ],
)
def test_bad_dependencies_name_the_place(text, message):
    Path("pyproject.toml").write_text(text)
    with pytest.raises(ManifestError, match=message):
        read_dependencies()


@pytest.mark.parametrize("name", ["hfkernels.lock", "pyproject.toml"])
def test_damaged_file_gives_the_right_bytes_or_a_kernel_error(hub, locked, name):
    serve(hub)
    LOCK.write_bytes(FORMAT_1.read_bytes())
    locked(REPO)
    outcomes = set()
    for mutant in mutants(Path(name).read_bytes()):
        Path(name).unlink()
        Path(name).write_bytes(mutant)
        try:
            check_lock()
            outcomes.add(marker_of(locked(REPO, local_files_only=True)))
        except KernelError:
            outcomes.add("refused")
    assert outcomes == {"first", "refused"}
