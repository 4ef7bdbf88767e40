"""`metadata.json`: what a built kernel is, and the digest of each of its files."""

import hashlib
import re
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from hfkernels._artifact.digests import Digest, digest_of
from hfkernels._artifact.documents import decode_json
from hfkernels._artifact.limits import MAX_FILES, MAX_PATH_LENGTH
from hfkernels._errors import ManifestError

BUILD_FOLDER = "build/webgpu"
METADATA = "metadata.json"
MANIFEST = "manifest.json"
SIDECAR = "hfkernels.json"
WRITTEN_MANIFEST_SPEC = "2.1"
MAX_VERSION = 999_999_999

Version = Annotated[int, msgspec.Meta(ge=0, le=MAX_VERSION)]

# The browser loader's rule, except that no segment ends in a dot: "." is no name, and Windows drops a last dot.
_PATH = re.compile(r"[A-Za-z0-9._-]+(?<!\.)(/[A-Za-z0-9._-]+(?<!\.))*")
_HUB_NAME = re.compile(r"(?!.*(--|\.\.|\.git$))\w([\w.-]{0,94}\w)?", re.ASCII)


class Backend(msgspec.Struct, frozen=True):
    type: Literal["webgpu"]


class Digests(msgspec.Struct, frozen=True):
    algorithm: Literal["sha256"]
    files: dict[str, Digest]


class WebGpu(msgspec.Struct, frozen=True, rename="camel"):
    manifest_spec: str
    variants: dict[str, list[str]] = {}


class Metadata(msgspec.Struct, frozen=True, kw_only=True):
    """The keys that hfkernels reads. Like the browser loader, it ignores the others."""

    name: str
    id: str = ""
    version: Version
    license: str = ""
    backend: Backend
    digest: Digests
    webgpu: WebGpu

    @property
    def manifest_spec(self) -> str:
        return self.webgpu.manifest_spec


def is_hub_name(name: str) -> bool:
    """Whether the Hub takes `name` for an owner or a repo. An op id must pass, since it names its repo."""
    return _HUB_NAME.fullmatch(name) is not None


def check_path(path: str, where: str) -> None:
    """Refuses a file name that the browser loader would refuse, or that could leave the kernel's folder."""
    if len(path) > MAX_PATH_LENGTH or ".." in path or not _PATH.fullmatch(path):
        raise ManifestError(
            f"{where}: {path[:MAX_PATH_LENGTH]!r} is not a file name inside the kernel. Use at most {MAX_PATH_LENGTH}"
            " letters, digits, '.', '_' and '-', with '/' between folders and no '..'"
        )


def parse_metadata(data: bytes, origin: str) -> Metadata:
    """Reads `metadata.json`, holding it to the browser loader's rules. `origin` names the kernel in errors."""
    where = f"{origin}: {METADATA}"
    metadata = decode_json(data, where, Metadata)
    names = metadata.digest.files
    if len(names) > MAX_FILES:
        raise ManifestError(f"{where} lists {len(names):,} files, over the limit of {MAX_FILES} files for one kernel")
    if MANIFEST not in names:
        raise ManifestError(f"{where} has no digest for {MANIFEST}")
    taken = {METADATA: METADATA}
    for name in names:
        check_path(name, where)
        # Windows and macOS would store two such files as one.
        if name.lower() in taken:
            raise ManifestError(f"{where}: the file name {name!r} clashes with {taken[name.lower()]!r}")
        taken[name.lower()] = name
    return metadata


def write_metadata(
    name: str, version: int, license: str, files: Mapping[str, bytes], variants: dict[str, list[str]]
) -> bytes:
    """The `metadata.json` of these files. It depends on the arguments alone, so builds are reproducible."""
    digests = {file: digest_of(files[file]) for file in sorted(files)}
    fingerprint = hashlib.sha256(msgspec.json.encode([version, license, digests])).hexdigest()[:7]
    metadata = Metadata(
        name=name,
        id=f"_{re.sub('[^a-z0-9]', '_', name.lower())}_webgpu_{fingerprint}",
        version=version,
        license=license,
        backend=Backend("webgpu"),
        digest=Digests("sha256", digests),
        webgpu=WebGpu(WRITTEN_MANIFEST_SPEC, variants),
    )
    return msgspec.json.format(msgspec.json.encode(metadata), indent=2) + b"\n"
