"""The named tuple that a kernel with several outputs returns. Its pickles name `named_outputs`, which must stay."""

from collections import namedtuple
from functools import lru_cache
from typing import Any


def named_outputs(names: tuple[str, ...], *values: object) -> Any:
    return outputs_type(names)(*values)


@lru_cache
def outputs_type(names: tuple[str, ...]) -> Any:
    fields = namedtuple("Outputs", names, rename=True)  # type: ignore[misc]
    return type("Outputs", (fields,), {"__slots__": (), "__reduce__": lambda self: (named_outputs, (names, *self))})
