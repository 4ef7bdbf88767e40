"""Writing the files that a user asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hfkernels._artifact import replace_file
from hfkernels._errors import InputError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error


def save(path: Path, data: bytes) -> None:
    """All of it or nothing."""
    with writing(path):
        replace_file(path, data)
