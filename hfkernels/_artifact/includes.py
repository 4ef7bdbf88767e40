"""`{% include "name" %}`, which the format defines as pasting raw text before any parsing."""

import posixpath
import re
from collections.abc import Callable, Iterable

from hfkernels._artifact.limits import MAX_INCLUDE_DEPTH, MAX_INCLUDES, MAX_TEMPLATE_CHARACTERS, SizeBudget
from hfkernels._artifact.metadata import check_path
from hfkernels._errors import KernelNotFoundError, ManifestError

_INCLUDE = re.compile(r"""\{%-?\s*include\s*(?:"([^"\n]*)"|'([^'\n]*)')\s*-?%\}""")


def inline_templates(names: Iterable[str], read: Callable[[str], str]) -> dict[str, str]:
    """`inline_includes` for each name, within one kernel's size limit: many templates may paste one large file."""
    budget = SizeBudget("the kernel with its includes inlined")
    templates = {}
    for name in dict.fromkeys(names):
        templates[name] = inline_includes(name, read)
        budget.spend(name, len(templates[name]))
    return templates


def inline_includes(name: str, read: Callable[[str], str]) -> str:
    """The template `name` with every include replaced by that file's text, recursively.

    `read` gets a name relative to the kernel's root, and raises `KeyError` or a `KernelError` if there is no such file.
    """
    inlined: dict[str, str] = {}
    characters = includes = 0

    def expand(file: str, chain: tuple[str, ...], where: str) -> str:
        nonlocal characters
        if file in chain:
            raise ManifestError(f"{where}: the includes form a cycle: {' -> '.join((*chain, file))}")
        if len(chain) > MAX_INCLUDE_DEPTH:
            raise ManifestError(f"{where}: includes are nested past the limit of {MAX_INCLUDE_DEPTH}")
        if file in inlined:
            characters += len(inlined[file])
            check_size()
            return inlined[file]
        try:
            text = read(file)
        except (KeyError, KernelNotFoundError):
            raise ManifestError(f"{where}: there is no template file {file!r}") from None
        characters += len(text)
        check_size()
        line, counted = 1, 0

        def paste(tag: re.Match[str]) -> str:
            nonlocal line, counted, includes
            includes += 1
            if includes > MAX_INCLUDES:
                raise ManifestError(f"{name} is over the limit of {MAX_INCLUDES:,} includes")
            line += text.count("\n", counted, tag.start())
            counted = tag.start()
            place = f"{file}, line {line}"
            return expand(_resolve(tag[1] or tag[2] or "", file, place), (*chain, file), place)

        inlined[file] = _INCLUDE.sub(paste, text)
        return inlined[file]

    def check_size() -> None:
        if characters > MAX_TEMPLATE_CHARACTERS:
            raise ManifestError(f"{name} with its includes is over the limit of {MAX_TEMPLATE_CHARACTERS:,} characters")

    return expand(name, (), name)


def _resolve(target: str, including: str, where: str) -> str:
    if target.startswith("."):
        target = posixpath.join(posixpath.dirname(including), target)
    path = posixpath.normpath(target)
    check_path(path, where)
    return path
