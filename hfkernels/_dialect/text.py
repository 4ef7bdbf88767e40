"""Values to text and text to numbers, as JavaScript does it."""

import json
import math
import re
from dataclasses import dataclass
from decimal import Decimal

from hfkernels._dialect.errors import DialectError
from hfkernels._dialect.limits import MAX_DEPTH, SLOW, join, spend, spend_items, spend_text, too_deep
from hfkernels._dialect.values import (
    LISTS,
    SAFE_INTEGER,
    UNDEFINED,
    TaggedFloat,
    TupleLiteral,
    Value,
    double,
    is_nothing,
    kind_of,
    members_of,
)

_DECIMAL = re.compile(r"[+-]?(?:Infinity|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)")
_INTEGER = re.compile(r"[+-]?[0-9]+")
_RADIX = re.compile(r"0(?:[xX][0-9a-fA-F]+|[oO][0-7]+|[bB][01]+)")


def number_text(number: float) -> str:
    """The shortest digits that read back as the same double, whatever the tag."""
    if number.__class__ is int and -SAFE_INTEGER <= number <= SAFE_INTEGER:
        return str(number)
    spend(4 * SLOW)
    number = double(number)
    if not math.isfinite(number):
        return "NaN" if number != number else "Infinity" if number > 0 else "-Infinity"
    if number == 0:
        return "0"
    if 1e-6 <= abs(number) < 1e21:
        return format(Decimal(repr(number)), "f").removesuffix(".0")
    return repr(number).replace("e-0", "e-")


def printed(value: Value) -> str:
    """What `{{ value }}` writes."""
    kind = value.__class__
    if kind is str:
        return value  # type: ignore[no-any-return]
    if kind is int:
        return number_text(value)
    if kind is TaggedFloat and value.is_integer() and abs(value) < 1e21:
        spend(SLOW)
        return f"{value:.1f}"
    if is_nothing(value):
        return ""
    return js_string(value) if isinstance(value, (int, float, str)) else Json(undefined="undefined").write(value)


def js_string(value: Value) -> str:
    """What `~`, `join` and `==` see of a value: JavaScript's own string for it."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, (int, float)):
        return number_text(value)
    if is_nothing(value):
        return ""
    if isinstance(value, LISTS):
        spend_items(len(value), SLOW)
        return join(["undefined" if is_nothing(item) else printed(item) for item in value], ",")
    if members_of(value) is None:
        raise DialectError(f"cannot turn {kind_of(value)} into text")
    return "[object Map]"


@dataclass(frozen=True, slots=True)
class Json:
    """A way of writing JSON."""

    indent: int = 0
    separators: tuple[str, str] | None = None
    ascii_only: bool = False
    sort_keys: bool = False
    undefined: str = "null"

    def write(self, value: Value, depth: int = 0) -> str:
        spend(SLOW)
        if is_nothing(value):
            return self.undefined if value is UNDEFINED else "null"
        if isinstance(value, str):
            spend_text(len(value) * (12 if self.ascii_only else 6))
            return json.dumps(value, ensure_ascii=self.ascii_only)
        if isinstance(value, (int, float)):
            return js_string(value) if math.isfinite(double(value)) else "null"
        if depth > MAX_DEPTH:
            raise too_deep("lists and maps")
        comma, colon = self.separators or ("," if self.indent else ", ", ": ")
        if isinstance(value, LISTS) and type(value) is not TupleLiteral:
            items = [self.write(item, depth + 1) for item in value]
            return self._enclose("[]", items or [""], comma, depth)
        members = members_of(value)
        if members is None:
            raise DialectError(f"cannot print {'a tuple' if type(value) is TupleLiteral else kind_of(value)}")
        keys = sorted(members, key=_collation) if self.sort_keys else members
        items = [join((self.write(key), colon, self.write(members[key], depth + 1))) for key in keys]
        return self._enclose("{}", items, comma, depth)

    def _enclose(self, brackets: str, items: list[str], comma: str, depth: int) -> str:
        spend(2 * SLOW)
        outer = inner = ""
        if self.indent:
            outer, inner = (join(("\n", spaces(self.indent * level))) for level in (depth, depth + 1))
        return join((brackets[0], inner if items else "", join(items, join((comma, inner))), outer, brackets[1]))


def _collation(key: str) -> tuple[str, str]:
    spend_text(4 * len(key))
    return key.lower(), key.swapcase()


def spaces(count: int) -> str:
    if count < 0:
        raise DialectError("an indent cannot be negative")
    spend_text(count, 8)
    return " " * count


def text_to_number(text: str) -> float:
    """The number that the whole text spells, or NaN."""
    spend_text(len(text) + 2 * SLOW)
    text = text.strip()
    if _RADIX.fullmatch(text):
        return double(int(text, 0))
    return float(text) if _DECIMAL.fullmatch(text) else math.nan if text else 0.0


def leading_number(text: str, *, integer: bool) -> float | None:
    """The number that the text starts with."""
    spend_text(len(text) + 2 * SLOW)
    match = (_INTEGER if integer else _DECIMAL).match(text.lstrip())
    return float(match[0]) if match else None
