"""Writes a kernel in the Hub's layout, without harming files that a build did not write."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hfkernels._artifact import BUILD_FOLDER, METADATA, decode_text, digest_of, parse_metadata, read_file, write_built
from hfkernels._authoring.card import CARD, card_for, is_untouched_card
from hfkernels._authoring.locating import Located, locate
from hfkernels._authoring.writing import save, writing
from hfkernels._errors import InputError, KernelError
from hfkernels._hub.names import check_repo_id

_PLACEHOLDER_OWNER = "your-org"


def build(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    repo_id: str | None = None,
    force: bool = False,
) -> Path:
    """Write a kernel's repo, `README.md` and `build/webgpu/`, and return its root. Any machine writes the same bytes.

    Args:
        source: A source folder, or anything else that the `hfkernels` command takes as a kernel.
        out: The root to write; by default `dist/<op id>`.
        repo_id: The repo that the card's examples load. `publish` puts the real one in.
        force: Also replace files that an earlier build did not write, or that were edited since.
    """
    return build_located(locate(source), out, repo_id, force)


def build_located(located: Located, out: str | os.PathLike[str] | None, repo_id: str | None, force: bool) -> Path:
    files, op_id = located.files, located.contract.op_id
    repo_id = repo_id or located.repo_id or f"{_PLACEHOLDER_OWNER}/{op_id}"
    check_repo_name(repo_id, op_id)
    root = Path("dist", op_id) if out is None else Path(os.path.expanduser(out))
    card = card_for(located, repo_id).encode()
    contents = {root / BUILD_FOLDER / name: data for name, data in files.with_metadata().items()} | {root / CARD: card}
    ours = _written_earlier(root, op_id)
    if not force and (foreign := _in_the_way(contents, ours)):
        raise InputError(
            f"building into {root} would replace files that were edited, or that no build of {op_id} wrote:"
            f" {', '.join(foreign)}. Move them, build into another folder, or pass --force"
        )
    with writing(root):
        # Before the new metadata, which no longer says that these are ours.
        for stale in ours - contents.keys():
            stale.unlink()
    save(root / CARD, card)
    write_built(files, root)
    return root


def check_repo_name(repo_id: str, op_id: str) -> None:
    check_repo_id(repo_id)
    owner, _, name = repo_id.partition("/")
    if name != op_id:
        raise InputError(f"loaders refuse a repo that is not named after its op: use {owner}/{op_id}, not {repo_id}")


def _in_the_way(contents: Mapping[Path, bytes], ours: set[Path]) -> list[str]:
    taken = (path for path in contents if path not in ours and os.path.lexists(path))
    return [str(path) for path in taken if _clean_bytes(path) != contents[path]]


def _written_earlier(root: Path, op_id: str) -> set[Path]:
    """The files that are still as an earlier build left them."""
    folder = root / BUILD_FOLDER
    ours = {root / CARD} if is_untouched_card(_clean_bytes(root / CARD).decode()) else set()
    with suppress(KernelError):
        metadata = parse_metadata(read_file(folder / METADATA), str(folder))
        if metadata.name == op_id:
            digests = metadata.digest.files
            ours.add(folder / METADATA)
            ours.update(folder / name for name in digests if digest_of(_clean_bytes(folder / name)) == digests[name])
    return {path for path in ours if path.is_file()}


def _clean_bytes(path: Path) -> bytes:
    """Line endings that git converted are no edit. A file that cannot be read as text counts as empty."""
    try:
        return decode_text(read_file(path), str(path)).encode()
    except KernelError:
        return b""
