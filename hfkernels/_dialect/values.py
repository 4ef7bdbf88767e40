"""The values of the dialect.

As in the JS engine, every number is a double with a tag, integer or float, which decides how it prints: `8 / 4` gives
`2.0`. A plain Python number counts as an integer exactly when it is whole, so scopes need no conversion. `TaggedFloat`
and `TaggedInteger` hold the numbers whose tag does not follow from their value.
"""

import enum
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from hfkernels._dialect.errors import DialectError
from hfkernels._dialect.limits import MAX_DEPTH, SLOW, spend, spend_items, too_deep
from hfkernels._dialect.symbols import Symbol, lifted

Value: TypeAlias = Any
Scope: TypeAlias = Mapping[str, Value]

#: Up to here, Python's integer arithmetic and that of doubles agree.
SAFE_INTEGER = 2**53
LISTS = (list, tuple)


class Undefined(enum.Enum):
    """The value of a missing member, or of a name that a template's scope lacks."""

    UNDEFINED = "undefined"

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "undefined"


UNDEFINED: Final = Undefined.UNDEFINED


class TaggedFloat(float):
    """A number tagged float, such as `8 / 4`."""

    __slots__ = ()


class TaggedInteger(float):
    """A number tagged integer that is not finite, such as `1 // 0`."""

    __slots__ = ()


class TupleLiteral(list[Value]):
    """A list written in round brackets. The JS engine cannot print one."""

    __slots__ = ()


@dataclass(frozen=True, slots=True, eq=False)
class Namespace:
    """The one value whose members `set` can change."""

    members: dict[str, Value]


@dataclass(frozen=True, slots=True, eq=False)
class Routine:
    """A macro or method. Unlike a function from the scope, it sees keywords, tags and its call site's variables."""

    run: Callable[[list[Value], dict[str, Value], Scope], Value]


@dataclass(frozen=True, slots=True, init=False)
class NameSet:
    """A set of names that expressions query with `.has(name)`."""

    names: frozenset[str]

    def __init__(self, names: Iterable[str]) -> None:
        object.__setattr__(self, "names", frozenset(names))

    def has(self, name: Value) -> bool:
        return isinstance(name, str) and name in self.names


def is_truthy(value: Value) -> bool:
    """Whether `if` takes the value as true: as in Python, except that NaN is false."""
    return bool(value) and not (isinstance(value, float) and value != value)


def is_nothing(value: Value) -> bool:
    return value is None or value is UNDEFINED


def is_number(value: Value) -> bool:
    return isinstance(value, (int, float)) and value is not True and value is not False


def is_integer(value: Value) -> bool:
    kind = value.__class__
    return kind is int or kind is TaggedInteger or (kind is float and value.is_integer())


def is_function(value: Value) -> bool:
    return type(value) is Routine or callable(value)


def is_map(value: Value) -> bool:
    return type(value) is dict or isinstance(value, Mapping)


def members_of(value: Value) -> Scope | None:
    """The entries of a map or namespace."""
    if type(value) is Namespace:
        return value.members
    return value if is_map(value) else None


def double(number: float) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def tagged(number: float, *, integer: bool) -> float:
    """The result of arithmetic on doubles, as a value."""
    if not integer:
        return TaggedFloat(number)
    if not math.isfinite(number):
        return TaggedInteger(number)
    # An `int` would lose the sign of zero.
    return int(number) if number or math.copysign(1, number) > 0 else number


def position(number: float) -> int:
    """An integer-tagged number as an index or count: NaN is 0, and infinities stay out of range."""
    return int(max(-SAFE_INTEGER, min(number, SAFE_INTEGER))) if number == number else 0


def kind_of(value: Value) -> str:
    """The value's type, as messages name it."""
    if is_nothing(value):
        return "none" if value is None else "undefined"
    if is_number(value):
        return "an integer" if is_integer(value) else "a float"
    for types, name in ((bool, "a boolean"), (str, "a string"), (LISTS, "a list"), (Namespace, "a namespace")):
        if isinstance(value, types):
            return name
    return "a map" if is_map(value) else "a function" if is_function(value) else "a set of names"


def expect(value: Value, what: str, *kinds: str) -> Value:
    """Returns `value` if it is of one of the kinds, which are named as by `kind_of`."""
    spend(SLOW)
    if kind_of(value) not in kinds:
        raise DialectError(f"{what} must be {' or '.join(kinds)}, not {kind_of(value)}")
    return value


def argument(args: Sequence[Value], named: Scope, index: int, name: str, default: Value) -> Value:
    """An optional argument, given by position or by keyword."""
    return args[index] if index < len(args) else named.get(name, default)


def plain(value: Value, depth: int = 0) -> Value:
    """A deep copy without tags. Whole floats (except negative zero) become ints, and sequences become lists."""
    if isinstance(value, float):
        if type(value) is Symbol:  # type: ignore[comparison-overlap]
            return _plain_symbol(value)
        if abs(value) > SAFE_INTEGER:
            spend(2 * SLOW)  # As an int, it takes up to 164 bytes.
        return tagged(float(value), integer=True) if value.is_integer() else float(value)
    if value is None or isinstance(value, (int, str)):
        return value
    if depth > MAX_DEPTH:
        raise too_deep("lists and maps")
    if isinstance(value, LISTS):
        spend_items(len(value), 6)
        return [item if type(item) is int else plain(item, depth + 1) for item in value]
    members = members_of(value)
    if members is None:
        spend(SLOW)
        return value
    spend_items(len(members) + 1, SLOW)
    return {key: plain(item, depth + 1) for key, item in members.items()}


def safe_quotient(left: int, right: int) -> float:
    """`left / right`, for integers from 0 and from 1 up to `SAFE_INTEGER`."""
    return TaggedFloat(left / right)


def _plain_symbol(number: Value) -> Value:
    """An exact quotient stays in integer arithmetic, where a ledger knows its bounds."""
    operation, left, right = number.origin
    return left // right if operation is safe_quotient and left % right == 0 else lifted(plain_step, number, None)


def plain_step(number: Value, _: None) -> Value:
    return plain(number)
