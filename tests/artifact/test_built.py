import codecs
import json
import os

import pytest
from support.hub_kernels import BUILD, OP, TEMPLATE, built, manifest, sha256, write

from hfkernels._artifact import digest_of, limits, local_override, parse_metadata, read_local, write_built
from hfkernels._errors import InputError, IntegrityError, KernelNotFoundError, ManifestError


@pytest.mark.parametrize("inside", ["", "build", BUILD])
def test_root_build_and_variant_folder_all_load(tmp_path, inside):
    write(tmp_path / BUILD, built())
    kernel = read_local(str(tmp_path / inside))
    assert kernel.with_metadata() == built()
    metadata = kernel.metadata
    assert (metadata.name, metadata.version, metadata.license, metadata.manifest_spec) == (OP, 1, "MIT", "2.1")


def test_written_repo_reads_back(tmp_path):
    kernel = read_local(write(tmp_path / "in", built(extra={"parts/a.wgsl": b"a"})))
    write_built(kernel, tmp_path / "out")
    assert read_local(tmp_path / "out") == kernel


def test_published_metadata_parses_and_matches_published_manifests(shared):
    paths = list(shared.glob(f"upstream/*/{BUILD}/metadata.json"))
    assert paths
    for path in paths:
        metadata = parse_metadata(path.read_bytes(), "published")
        assert metadata.name == path.parents[2].name
        assert metadata.digest.files["manifest.json"] == digest_of(path.with_name("manifest.json").read_bytes())


@pytest.mark.parametrize("name", ["manifest.json", TEMPLATE, "test.json"])
def test_one_changed_byte_names_the_file_and_both_digests(tmp_path, name):
    files = built()
    changed = b"!" + files[name][1:]
    with pytest.raises(IntegrityError) as error:
        read_local(write(tmp_path, files | {name: changed}))
    assert all(part in str(error.value) for part in (name, sha256(changed), sha256(files[name])))
    assert "line endings" not in str(error.value)


@pytest.mark.parametrize(
    ("digested", "found", "cause"),
    [
        (b"a\nb\n", b"a\r\nb\r\n", "line endings"),
        (b"a\r\nb\r\n", b"a\nb\n", "line endings"),
        (b"a\nb\n", codecs.BOM_UTF8 + b"a\r\nb\r\n", "line endings"),
        (b"a\nb\n", codecs.BOM_UTF8 + b"a\nb\n", "byte order mark"),
    ],
)
def test_mismatch_from_an_editor_says_so(tmp_path, digested, found, cause):
    with pytest.raises(IntegrityError, match=cause):
        read_local(write(tmp_path, built(extra={TEMPLATE: digested}) | {TEMPLATE: found}))


def test_absent_cases_and_unlisted_files_are_left_out(tmp_path):
    write(tmp_path, built() | {"hfkernels.json": b"{}", "stray.wgsl": b""})
    (tmp_path / "test.json").unlink()
    assert set(read_local(tmp_path).files) == {"manifest.json", TEMPLATE}


@pytest.mark.parametrize("name", ["manifest.json", "hfkernels.json", TEMPLATE])
def test_absent_file_that_running_needs_is_refused(tmp_path, name):
    write(tmp_path, built(extra={"hfkernels.json": b"{}"}))
    (tmp_path / name).unlink()
    with pytest.raises(IntegrityError, match=f"{name} is listed"):
        read_local(tmp_path)


def listing(*names, algorithm="sha256"):
    return {"algorithm": algorithm, "files": dict.fromkeys(names, sha256(b""))}


@pytest.mark.parametrize(
    "name",
    ["../x", "a/../b", "a..b", "/x", "a//b", "a/", "./a", "a.", "a\\b", "C:x", "a b", "é", "a\n", "", "x" * 201],
)
def test_file_names_stay_inside_the_kernel(name):
    with pytest.raises(ManifestError, match="not a file name inside the kernel"):
        parse_metadata(built(digest=listing("manifest.json", name))["metadata.json"], "here")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backend": {"type": "cuda"}}, "backend.type"),
        ({"digest": listing("manifest.json", algorithm="sha512")}, "digest.algorithm"),
        ({"digest": listing(TEMPLATE)}, "no digest for manifest.json"),
        ({"digest": listing("manifest.json", "Manifest.json")}, "clashes"),
        ({"digest": listing("manifest.json", "metadata.json")}, "clashes"),
        ({"digest": {"algorithm": "sha256", "files": {"manifest.json": "ab" * 32}}}, "digest.files"),
        ({"digest": listing("manifest.json", *map(str, range(512)))}, "limit of 512 files"),
        ({"webgpu": {}}, "manifestSpec"),
        ({"name": "test.Other"}, "names the op 'test.Other'"),
    ],
)
def test_metadata_is_held_to_the_loader_rules(tmp_path, change, message):
    with pytest.raises(ManifestError, match=message):
        read_local(write(tmp_path, built(**change)))


def test_first_spec_has_no_variants_and_the_domain_has_a_default(tmp_path):
    extra = {"manifest.json": json.dumps({"name": "Copy"}).encode()}
    files = built(op="ai.onnx.Copy", extra=extra, webgpu={"manifestSpec": "1.0", "specialized": True})
    assert read_local(write(tmp_path, files)).metadata.manifest_spec == "1.0"


def test_oversized_file_is_refused_unread(tmp_path):
    write(tmp_path, built())
    os.truncate(tmp_path / TEMPLATE, limits.MAX_FILE_BYTES + 1)
    with pytest.raises(ManifestError, match="limit of 16 MiB"):
        read_local(tmp_path)


def test_total_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TOTAL_BYTES", len(manifest()) + 100)
    with pytest.raises(ManifestError, match="MiB for one kernel"):
        read_local(write(tmp_path, built(extra={"a.wgsl": b"a" * 60, "b.wgsl": b"b" * 60})))


def test_paths_that_hold_no_kernel(tmp_path):
    with pytest.raises(KernelNotFoundError, match="not a kernel"):
        read_local(tmp_path)
    for path in (tmp_path / "absent", "a\0b", "x" * 5000):
        with pytest.raises(KernelNotFoundError, match="not a folder"):
            read_local(path)
    with pytest.raises(InputError):
        read_local(None)


def test_local_kernels_variable(monkeypatch, tmp_path):
    monkeypatch.delenv("LOCAL_KERNELS", raising=False)
    assert local_override("org/a") is None
    monkeypatch.setenv("LOCAL_KERNELS", os.pathsep.join([f"org/a={tmp_path}", " org/b = x=y", ""]))
    assert (local_override("org/a"), str(local_override("org/b")), local_override("org/c")) == (tmp_path, "x=y", None)
    monkeypatch.setenv("LOCAL_KERNELS", "org/a")
    with pytest.raises(InputError, match="LOCAL_KERNELS"):
        local_override("org/a")
