"""A kernel's files, each checked against its digest."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from hfkernels._artifact.digests import check_digest
from hfkernels._artifact.documents import decode_json
from hfkernels._artifact.limits import SizeBudget
from hfkernels._artifact.metadata import MANIFEST, METADATA, SIDECAR, Metadata, parse_metadata
from hfkernels._errors import IntegrityError, ManifestError

TEMPLATE_SUFFIXES = (".wgsl", ".wgsl.jinja")


@dataclass(frozen=True, slots=True)
class KernelFiles:
    """Verified contents by name relative to `build/webgpu`. `files` does not hold `metadata.json`."""

    metadata: Metadata
    metadata_bytes: bytes = field(repr=False)
    files: Mapping[str, bytes] = field(repr=False)

    def with_metadata(self) -> dict[str, bytes]:
        """Everything that belongs in `build/webgpu`, with `metadata.json` last."""
        return {**self.files, METADATA: self.metadata_bytes}


class OpName(msgspec.Struct, kw_only=True):
    """The part of a manifest that names the op."""

    domain: str = "ai.onnx"
    name: str

    @property
    def op_id(self) -> str:
        return f"{self.domain}.{self.name}"


def is_needed_to_run(name: str) -> bool:
    """False for the files that a kernel loads without, such as `test.json` and `bench.json`."""
    return name in (MANIFEST, SIDECAR) or name.endswith(TEMPLATE_SUFFIXES)


def verify_files(metadata_bytes: bytes, read: Callable[[str], bytes | None], origin: str) -> KernelFiles:
    """Reads and checks the files that `metadata.json` lists. `read` gives None for a file that is absent."""
    metadata = parse_metadata(metadata_bytes, origin)
    budget = SizeBudget(origin)
    files = {}
    for name, digest in metadata.digest.files.items():
        data = read(name)
        if data is not None:
            budget.spend(name, len(data))
            check_digest(data, digest, f"{origin}: {name}")
            files[name] = data
        elif is_needed_to_run(name):
            raise IntegrityError(f"{origin}: {name} is listed in {METADATA}, but is missing")
    op_id = decode_json(files[MANIFEST], f"{origin}: {MANIFEST}", OpName).op_id
    if op_id != metadata.name:
        raise ManifestError(f"{origin}: {METADATA} names the op {metadata.name!r}, but {MANIFEST} describes {op_id!r}")
    return KernelFiles(metadata, metadata_bytes, files)
