"""From what a user types to a kernel: a folder, a built-in op id, or `owner/name[@revision]` on the Hub."""

import os
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from hfkernels._api.kernel import Kernel
from hfkernels._artifact import KernelFiles, builtin_folder, is_source_folder, local_override, read_local
from hfkernels._contract import Contract, load_contract
from hfkernels._errors import HubError, InputError, KernelNotFoundError


@dataclass(frozen=True, slots=True)
class HubAccess:
    """How to reach the Hub; the fields are `get_kernel`'s arguments."""

    token: str | bool | None = None
    endpoint: str | None = None
    cache_dir: str | None = None
    trust_remote_code: bool = False


DEFAULT_ACCESS = HubAccess()


@dataclass(frozen=True)
class Located:
    """A kernel in a folder, which is read on first use, or one that was fetched."""

    origin: Path | KernelFiles
    repo_id: str | None = None
    commit: str | None = None

    @property
    def folder(self) -> Path | None:
        return self.origin if isinstance(self.origin, Path) else None

    @property
    def source_folder(self) -> Path | None:
        """The folder, if it holds sources. Only there may a kernel's Python (`reference.py`) be run."""
        return self.folder if self.folder and is_source_folder(self.folder) else None

    @cached_property
    def files(self) -> KernelFiles:
        return read_local(self.origin) if isinstance(self.origin, Path) else self.origin

    @cached_property
    def contract(self) -> Contract:
        return load_contract(self.files.files, self.files.metadata.manifest_spec)

    def kernel(self, device: object) -> Kernel:
        return Kernel(self.files, device=device)

    def __str__(self) -> str:
        return str(self.folder or f"{self.repo_id}@{self.commit}")


def locate(name: str | os.PathLike[str], access: HubAccess = DEFAULT_ACCESS, *, with_cases: bool = True) -> Located:
    """A folder that exists comes first. A repo id without `@revision` means its newest version."""
    if not isinstance(name, str | os.PathLike) or not name:
        raise InputError(f"expected a kernel's folder, a built-in op id or a repo id, not {name!r}")
    path = Path(os.path.expanduser(name))
    if not isinstance(name, str) or os.path.exists(path):
        return Located(path)
    if path.name == name:
        try:
            return Located(builtin_folder(name))
        except KernelNotFoundError as error:
            raise KernelNotFoundError(f"{name} is not a folder, and {error}") from None
    from hfkernels._hub import is_repo_id

    repo_id, at, revision = name.partition("@")
    if not is_repo_id(repo_id):
        return Located(path)
    if folder := local_override(repo_id):
        return Located(folder)
    try:
        return _fetch(repo_id, revision if at else None, access, with_cases)
    except (KernelNotFoundError, HubError) as error:
        if not at:
            # It may as well be a mistyped path, and then the Hub's trouble is not the cause.
            error.args = (f"{name} is not a folder, and as a repo id: {error}",)
        raise


def _fetch(repo_id: str, revision: str | None, access: HubAccess, with_cases: bool) -> Located:
    from hfkernels._hub import fetch_kernel

    if revision is None:
        versions = versions_of(repo_id, access)
        if not versions:
            raise KernelNotFoundError(f"no version of it was found: name a branch or commit, as in {repo_id}@v1")
        revision = f"v{max(versions)}"
    found = fetch_kernel(repo_id, revision=revision, with_cases=with_cases, **asdict(access))
    return Located(found.files, found.repo_id, found.commit)


def versions_of(repo_id: str, access: HubAccess) -> dict[int, str]:
    from hfkernels._hub import list_versions

    return list_versions(repo_id, token=access.token, endpoint=access.endpoint, cache_dir=access.cache_dir)
