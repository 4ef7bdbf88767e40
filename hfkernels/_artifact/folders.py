"""Kernels on disk: source folders, built repos, the built-in kernels and `LOCAL_KERNELS`."""

import difflib
import os
from pathlib import Path

from hfkernels._artifact.documents import read_file
from hfkernels._artifact.families import CONFIG
from hfkernels._artifact.files import KernelFiles, verify_files
from hfkernels._artifact.metadata import BUILD_FOLDER, METADATA
from hfkernels._artifact.sources import assemble
from hfkernels._errors import InputError, KernelNotFoundError

_PACKAGE = Path(__file__).parent.parent


def is_source_folder(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(path, CONFIG))


def read_local(path: str | os.PathLike[str]) -> KernelFiles:
    """Reads a source folder, a built repo's root, its `build` or its `build/webgpu`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a kernel's folder, got {type(path).__name__}")
    folder = Path(os.path.expanduser(path))
    if is_source_folder(folder):
        return assemble(folder)
    if built := built_folder(folder):
        return read_built(built)
    if not os.path.isdir(folder):
        raise KernelNotFoundError(f"{folder} is not a folder")
    raise KernelNotFoundError(f"{folder} is not a kernel: it has no {CONFIG}, {METADATA} or {BUILD_FOLDER}/{METADATA}")


def built_folder(folder: Path) -> Path | None:
    """The `build/webgpu` of a built repo's root, of its `build`, or that `folder` is itself."""
    candidates = (folder / BUILD_FOLDER, folder / "webgpu", folder)
    return next((each for each in candidates if os.path.isfile(each / METADATA)), None)


def read_built(folder: Path) -> KernelFiles:
    """Reads and verifies a `build/webgpu` folder."""

    def read(name: str) -> bytes | None:
        return read_file(folder / name) if os.path.exists(folder / name) else None

    return verify_files(read_file(folder / METADATA), read, str(folder))


def builtin_ids() -> list[str]:
    """The op ids of the kernels that ship with hfkernels."""
    folders = (config.parent.name for config in _builtin_root().glob(f"*/{CONFIG}"))
    return sorted(name for name in folders if not name.startswith("_"))


def builtin_folder(op_id: str) -> Path:
    """The source folder of a kernel that ships with hfkernels."""
    if not isinstance(op_id, str):
        raise InputError(f"an op id is a string, not a {type(op_id).__name__}")
    known = builtin_ids()
    if op_id in known:
        return _builtin_root() / op_id
    asked = op_id.rpartition("/")[2].lower()
    close = [name for name in known if name.lower().endswith(f".{asked}")] or difflib.get_close_matches(asked, known, 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The built-in kernels: {', '.join(known)}"
    raise KernelNotFoundError(f"there is no built-in kernel {op_id!r}. {hint}")


def builtin_family(name: str) -> Path:
    """The folder of a family that built-in kernels extend."""
    return _builtin_root() / "_families" / name


def _builtin_root() -> Path:
    packaged = _PACKAGE / "_kernel_repos"
    return packaged if packaged.is_dir() else _PACKAGE.parent / "kernel_repos"


def local_override(repo_id: str) -> Path | None:
    """The folder that `LOCAL_KERNELS` (`org/a=dir1:org/b=dir2`, with `;` on Windows) puts in place of a repo."""
    overrides = {}
    for entry in filter(str.strip, os.environ.get("LOCAL_KERNELS", "").split(os.pathsep)):
        name, _, folder = (part.strip() for part in entry.partition("="))
        if not name or not folder:
            raise InputError(f"LOCAL_KERNELS has the entry {entry!r}; expected org/a=folder{os.pathsep}org/b=folder")
        overrides[name] = Path(folder)
    return overrides.get(repo_id)
