"""The order that `sort` and `dictsort` use."""

from collections.abc import Callable, Sequence

from hfkernels._dialect.errors import DialectError
from hfkernels._dialect.limits import spend, spend_items
from hfkernels._dialect.values import UNDEFINED, Value, double, kind_of


def sort(items: Sequence[Value], key: Callable[[Value], Value], *, reverse: bool, case_sensitive: bool) -> list[Value]:
    """A stable sort by keys that are all strings, all numbers and booleans, all none or all undefined."""
    rounds = len(items).bit_length()
    spend_items(len(items), 24 + rounds)
    keys = [key(item) for item in items]
    if len(keys) < 2 or all(key is None for key in keys) or all(key is UNDEFINED for key in keys):
        return list(items)
    if all(isinstance(key, str) for key in keys):
        spend(sum(map(len, keys)))
        keys = keys if case_sensitive else [key.lower() for key in keys]
    elif all(isinstance(key, (int, float)) for key in keys):
        keys = [double(key) for key in keys]
    else:
        raise DialectError(f"cannot sort by {' and '.join(sorted(set(map(kind_of, keys))))}")
    return [items[index] for index in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]
