"""Assembles a source folder into the files of a built kernel, to the same bytes on any machine."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from hfkernels._artifact.documents import decode_json, decode_text, decode_toml, read_file
from hfkernels._artifact.files import TEMPLATE_SUFFIXES, KernelFiles, OpName
from hfkernels._artifact.includes import inline_templates
from hfkernels._artifact.limits import SizeBudget
from hfkernels._artifact.metadata import (
    MANIFEST,
    SIDECAR,
    Version,
    check_path,
    is_hub_name,
    parse_metadata,
    write_metadata,
)
from hfkernels._errors import ManifestError

CONFIG = "kernel.toml"


class SourceConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`kernel.toml`."""

    format: Literal[1]
    version: Version
    license: Annotated[str, msgspec.Meta(min_length=1)]
    description: str = ""
    include: tuple[str, ...] = ()


class _Format(msgspec.Struct):
    format: int


class _Step(msgspec.Struct):
    """A pass, or a group of passes."""

    shader: str | None = None
    passes: list[_Step] = []


class _Variant(msgspec.Struct):
    id: str = ""
    passes: list[_Step] = []


class _Outline(OpName):
    """As much of a manifest as says which templates it uses. The contract layer validates the rest."""

    variants: tuple[_Variant, ...] = ()


def read_source_config(folder: str | os.PathLike[str]) -> SourceConfig:
    """The `kernel.toml` of a source folder."""
    path = Path(folder, CONFIG)
    data = read_file(path)
    if (found := decode_toml(data, str(path), _Format).format) != 1:
        raise ManifestError(f"{path} has format {found}, but this release reads format 1: upgrade hfkernels")
    return decode_toml(data, str(path), SourceConfig)


def documents_in(folder: Path) -> list[str]:
    """The JSON files of a source folder that are published."""
    return [MANIFEST, *(name for name in (SIDECAR, "test.json", "bench.json") if os.path.lexists(folder / name))]


def assemble(folder: Path) -> KernelFiles:
    config = read_source_config(folder)
    files = {name: _read_text(folder / name).encode() for name in documents_in(folder)}
    where = str(folder / MANIFEST)
    outline = decode_json(files[MANIFEST], where, _Outline)
    if not is_hub_name(outline.op_id):
        raise ManifestError(
            f"{where}: the op id {outline.op_id!r} cannot be a repo's name. Use at most 96 letters, digits, '_',"
            " and single '.' or '-' between them"
        )
    variants: dict[str, list[str]] = {}
    for index, variant in enumerate(outline.variants):
        variants[variant.id or f"variant_{index}"] = sorted(set(_shaders(variant.passes)))
    search_path = [folder, *(_include_folder(folder, entry) for entry in config.include)]

    @functools.cache
    def read_template(name: str) -> str:
        for root in search_path:
            if os.path.isfile(root / name):
                return _read_text(root / name)
        raise KeyError(name)

    shaders = sorted({shader for names in variants.values() for shader in names})
    for name in shaders:
        check_path(name, where)
        if not name.endswith(TEMPLATE_SUFFIXES):
            raise ManifestError(f"{where}: the shader {name!r} must end in {' or '.join(TEMPLATE_SUFFIXES)}")
    try:
        files |= {name: text.encode() for name, text in inline_templates(shaders, read_template).items()}
    except ManifestError as error:
        raise ManifestError(f"{folder}: {error}") from None
    budget = SizeBudget(str(folder))
    for name, data in files.items():
        budget.spend(name, len(data))

    metadata_bytes = write_metadata(outline.op_id, config.version, config.license, files, variants)
    return KernelFiles(parse_metadata(metadata_bytes, str(folder)), metadata_bytes, dict(sorted(files.items())))


def _read_text(path: Path) -> str:
    return decode_text(read_file(path), str(path))


def _include_folder(folder: Path, entry: str) -> Path:
    if "\\" in entry or not os.path.isdir(folder / entry):
        raise ManifestError(f"{folder / CONFIG}: the include {entry!r} is not a folder (write paths with '/')")
    return folder / entry


def _shaders(steps: list[_Step]) -> Iterator[str]:
    pending = list(steps)
    while pending:
        step = pending.pop()
        pending += step.passes
        if step.shader is not None:
            yield step.shader
