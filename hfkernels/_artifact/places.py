"""From a value in a kernel's JSON files to the file and line where it was written, which may be a base's."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from hfkernels._artifact.documents import decode_text, read_file
from hfkernels._artifact.families import SourceFolder
from hfkernels._artifact.faults import FileError, Keys, json_lines, nearest_line
from hfkernels._artifact.includes import NoSuchShader, Origins, SourceLine
from hfkernels._artifact.metadata import MANIFEST, SIDECAR
from hfkernels._errors import KernelError, did_you_mean


class Places:
    """Reads nothing until it is asked."""

    def __init__(self, files: Mapping[str, bytes], source: SourceFolder | None = None) -> None:
        self._files, self._source = files, source
        self._documents: dict[str, Any] = {}
        self._merged = cache(source.merged) if source and source.merges else None
        self._lines: dict[str, dict[Keys, int]] = {}

    def of(self, name: str, keys: Keys) -> SourceLine | None:
        """A list's item may be given by its id or name. None if the file cannot be read."""
        try:
            keys, _ = self._walk(name, keys)
            path = None
            if self._source and self._merged:
                node = self._merged(name)
                for key in keys:
                    node = node.value[key]
                name, path, keys = self._source.label(node.file), node.file, node.keys
            if name not in self._lines:
                self._lines[name] = json_lines(decode_text(read_file(path) if path else self._files[name], name))
        except (KernelError, LookupError, TypeError, ValueError, RecursionError):
            # The files were malformed, or have been edited since they were loaded.
            return None
        return SourceLine(name, nearest_line(self._lines[name], keys))

    def of_expression(self, expression: str, near: Keys = ()) -> SourceLine | None:
        """Looks in the manifest at `near`, then further and further out, and then in the sidecar."""
        starts = [(MANIFEST, near[:length]) for length in range(len(near), -1, -1)]
        for name, start in starts + [(SIDECAR, ())] * (SIDECAR in self._files):
            for keys, text in texts_in(*self._walk(name, start)):
                # A folded grid is evaluated as a longer expression, with what was written in brackets.
                if text == expression or ("dispatch" in keys and f"({text})" in expression):
                    return self.of(name, keys)
        return None

    def _walk(self, name: str, keys: Keys) -> tuple[Keys, Any]:
        """As many of `keys` as exist, with positions for ids and names, and the value there."""
        if name not in self._documents:
            self._documents[name] = json.loads(decode_text(self._files[name], name))
        found: Keys = ()
        value = self._documents[name]
        for key in keys:
            step = _position(value, key) if isinstance(value, list) else key
            if not (step in value if isinstance(value, dict) else isinstance(value, list) and step is not None):
                break
            assert step is not None
            found, value = (*found, step), value[step]
        return found, value


def _position(items: list[Any], key: str | int) -> int | None:
    if isinstance(key, str):
        for position, item in enumerate(items):
            if key == (item.get("id", item.get("name")) if isinstance(item, dict) else item):
                return position
        unnamed = re.fullmatch(r"(?:variant|pass)_(\d{1,6})", key)
        key = int(unnamed[1]) if unnamed else len(items)
    return key if key < len(items) else None


def texts_in(keys: Keys, value: Any) -> Iterator[tuple[Keys, str]]:
    """Every string in a JSON value that is at `keys`, with its own keys."""
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in((*keys, key), item)


def placed_template_error(
    error: KernelError, origins: Origins, files: Mapping[str, bytes], source: SourceFolder | None
) -> KernelError:
    """An error of `inline_includes`, in the manifest or template that names the faulty file. That may be a base's."""
    if isinstance(error, NoSuchShader) and (found := Places(files, source).of_expression(error.name)):
        present = [path.name for folder in source.search_path for path in folder.glob("*")] if source else files
        problem = f"there is no template file {error.name!r}.{did_you_mean(error.name, present)}"
        return FileError(found.file, problem, line=found.line)
    if tag := re.fullmatch(r"(.+?), line (\d+): (.*)", str(error)):
        return FileError(origins.label(tag[1]), tag[3], line=int(tag[2]))
    return error


class SourceFiles(dict[str, bytes]):
    """The built files of a source folder, which remember where their contents were written."""

    def __init__(self, files: Mapping[str, bytes], origins: Origins, source: SourceFolder | None) -> None:
        super().__init__(files)
        self.origins, self.source = origins, source

    def __reduce__(self) -> tuple[type, tuple[dict[str, bytes]]]:
        """A pickle holds only what is published."""
        return dict, (dict(self),)
