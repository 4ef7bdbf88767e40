"""Starts a source folder from the small kernel in `starter/`."""

import os
from pathlib import Path

from hfkernels._artifact import decode_text, replace_file
from hfkernels._artifact.metadata import is_hub_name
from hfkernels._errors import InputError

_STARTER = Path(__file__).with_name("starter")
_DEFAULT_DOMAIN = "org.example"


def create_kernel(folder: Path, op_id: str | None = None) -> tuple[str, list[Path]]:
    """Returns the op id, which by default is the folder's name, and the new files. Replaces none."""
    domain, _, name = (op_id or Path(os.path.abspath(folder)).name).rpartition(".")
    domain = domain or _DEFAULT_DOMAIN
    if not is_hub_name(full_id := f"{domain}.{name}"):
        raise InputError(
            f"{full_id!r} cannot be an op id, which also names the repo. Use letters, digits, '_', '-' and '.', as in"
            " com.acme.Scale (--op-id gives one that differs from the folder's name)"
        )
    sources = {folder / source.stem: source for source in sorted(_STARTER.glob("*.in"))}
    if taken := [path.name for path in sources if os.path.lexists(path)]:
        raise InputError(f"{folder} already has {', '.join(taken)}: choose another folder")
    for path, source in sources.items():
        text = decode_text(source.read_bytes(), source.name)
        replace_file(path, text.replace("@DOMAIN@", domain).replace("@NAME@", name).encode())
    return full_id, list(sources)
