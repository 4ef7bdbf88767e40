"""Repo ids, versions and revisions. They become parts of URLs and cache paths, so each is checked first."""

import numbers
import re
from typing import Annotated

import msgspec

from hfkernels._artifact.metadata import MAX_VERSION, is_hub_name
from hfkernels._errors import InputError

#: Hugging Face's own organisation, whose kernels need no consent.
DEFAULT_OWNER = "webgpu-kernels"
CARD = "README.md"

_COMMIT = r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z"
_REF_PART = re.compile(r"(?!\.)[^\x00-\x20\x7f~^:?*\[\\\ud800-\udfff]{1,200}")

Commit = Annotated[str, msgspec.Meta(pattern=_COMMIT)]


def is_repo_id(text: object) -> bool:
    """Whether `text` has the form `owner/name`."""
    return isinstance(text, str) and text.count("/") == 1 and all(map(is_hub_name, text.split("/")))


def check_repo_id(repo_id: str) -> None:
    if not is_repo_id(repo_id):
        shown = repr(repo_id) if isinstance(repo_id, str) else f"a {type(repo_id).__name__}"
        raise InputError(f"{shown} is not a repo id. Expected 'owner/name', such as 'webgpu-kernels/<op id>'")


def check_repo_name(repo_id: str, op_id: str) -> None:
    check_repo_id(repo_id)
    owner, _, name = repo_id.partition("/")
    if name != op_id:
        raise InputError(f"loaders refuse a repo that is not named after its op: use {owner}/{op_id}, not {repo_id}")


def is_commit(revision: str) -> bool:
    return re.match(_COMMIT, revision) is not None


def is_version(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and 0 <= int(value) <= MAX_VERSION


def version_of(branch: str) -> int | None:
    """The version that a branch such as `v1` holds."""
    return int(branch[1:]) if re.fullmatch("v(0|[1-9][0-9]{0,8})", branch) else None


def choose_revision(version: int | None, revision: str | None) -> str:
    """The branch, tag or commit that exactly one of the two arguments names."""
    if (version is None) == (revision is None):
        raise InputError(
            "pass exactly one of version= (such as 1, to follow branch v1) and revision= (a commit to pin)"
        )
    if version is not None:
        if not is_version(version):
            raise InputError(f"version must be a whole number such as 1, got {version!r}; for a name, pass revision=")
        return f"v{version}"
    if not isinstance(revision, str) or ".." in revision or not all(map(_REF_PART.fullmatch, revision.split("/"))):
        raise InputError(f"revision must be a commit, a branch or a tag, got {revision!r}")
    return revision.lower() if is_commit(revision.lower()) else revision
