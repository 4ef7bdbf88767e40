"""The operators. Each has a quick path for small integers, and otherwise computes in doubles."""

import math
import operator
from collections.abc import Callable

from hfkernels._dialect.errors import DialectError
from hfkernels._dialect.identity import same_object
from hfkernels._dialect.limits import SLOW, join, spend, spend_items, spend_text
from hfkernels._dialect.symbols import Symbol, lifted
from hfkernels._dialect.text import js_string, text_to_number
from hfkernels._dialect.values import (
    LISTS,
    SAFE_INTEGER,
    UNDEFINED,
    TaggedFloat,
    Value,
    double,
    is_function,
    is_integer,
    is_map,
    is_nothing,
    is_number,
    is_truthy,
    kind_of,
    safe_quotient,
    tagged,
)

Binary = Callable[[Value, Value], Value]
_SCALARS = (int, float, str)


def _refuse(symbol: str, *operands: Value) -> DialectError:
    return DialectError(f"cannot apply '{symbol}' to {' and '.join(map(kind_of, operands))}")


def _doubles(symbol: str, left: Value, right: Value) -> tuple[float, float]:
    spend(2 * SLOW)
    if not (is_number(left) and is_number(right)):
        raise _refuse(symbol, left, right)
    return double(left), double(right)


def _in_doubles(symbol: str, compute: Callable[[float, float], float], left: Value, right: Value) -> Value:
    if type(left) is Symbol or type(right) is Symbol:
        return lifted(BINARY[symbol], left, right)
    return tagged(compute(*_doubles(symbol, left, right)), integer=is_integer(left) and is_integer(right))


def quotient(left: float, right: float) -> float:
    """IEEE division, which never raises."""
    return left / right if right else left * math.copysign(math.inf, right)


def floor(number: float) -> float:
    return float(math.floor(number)) if number and math.isfinite(number) else number


def _remainder(left: float, right: float) -> float:
    # fmod works bit by bit, so its time grows with the ratio of the operands.
    spend(max(math.frexp(left)[1] - math.frexp(right)[1], 0) // 16)
    return math.fmod(left, right) if right and math.isfinite(left) else math.nan


def power(base: float, exponent: float) -> float:
    """JavaScript's `Math.pow`, which never raises."""
    if exponent != exponent or (abs(base) == 1 and math.isinf(exponent)):
        return math.nan
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and not exponent.is_integer():
            return math.nan
        return math.copysign(math.inf, base if exponent % 2 == 1 else 1)


def add(left: Value, right: Value) -> Value:
    if left.__class__ is right.__class__ is int and -SAFE_INTEGER <= (total := left + right) <= SAFE_INTEGER:
        return total
    if isinstance(left, LISTS) and isinstance(right, LISTS):
        spend_items(len(left) + len(right))
        return [*left, *right]
    if isinstance(left, str) or isinstance(right, str):
        return concatenate(left, right)
    return _in_doubles("+", operator.add, left, right)


def subtract(left: Value, right: Value) -> Value:
    if (
        left.__class__ is int
        and right.__class__ is int
        and -SAFE_INTEGER <= (difference := left - right) <= SAFE_INTEGER
    ):
        return difference
    return _in_doubles("-", operator.sub, left, right)


def multiply(left: Value, right: Value) -> Value:
    if left.__class__ is right.__class__ is int and 0 <= left <= SAFE_INTEGER and 0 <= right <= SAFE_INTEGER:
        product = left * right
        if product <= SAFE_INTEGER:
            return product
    return _in_doubles("*", operator.mul, left, right)


def divide(left: Value, right: Value) -> Value:
    if left.__class__ is right.__class__ is int and 0 <= left <= SAFE_INTEGER and 0 < right <= SAFE_INTEGER:
        if type(left) is type(right) is int:
            return safe_quotient(left, right)
        return lifted(safe_quotient, left, right, is_certain=True)
    if type(left) is Symbol or type(right) is Symbol:
        return lifted(divide, left, right)
    return TaggedFloat(quotient(*_doubles("/", left, right)))


def floor_divide(left: Value, right: Value) -> Value:
    if left.__class__ is right.__class__ is int and 0 <= left <= SAFE_INTEGER and 0 < right <= SAFE_INTEGER:
        return left // right
    return _in_doubles("//", lambda a, b: floor(quotient(a, b)), left, right)


def modulo(left: Value, right: Value) -> Value:
    if left.__class__ is right.__class__ is int and 0 <= left <= SAFE_INTEGER and right > 0:
        return left % right
    return _in_doubles("%", _remainder, left, right)


def _counted(value: Value) -> Value:
    """Signs and `**` count a boolean as 0 or 1; other arithmetic refuses it."""
    return int(value) if isinstance(value, bool) else value


def exponentiate(left: Value, right: Value) -> Value:
    spend(SLOW)
    left, right = _counted(left), _counted(right)
    result = power(*_doubles("**", left, right))
    if not math.isfinite(result):
        raise DialectError("the result of '**' is not a finite number")
    return tagged(result, integer=is_integer(left) and is_integer(right) and not right < 0)


def signed(sign: int, value: Value) -> Value:
    if value.__class__ is int and 0 < abs(value) <= SAFE_INTEGER:
        return sign * value
    spend(2 * SLOW)
    value = _counted(value)
    if not is_number(value):
        raise _refuse("-" if sign < 0 else "+", value)
    return tagged(sign * double(value), integer=is_integer(value))


def negation(value: Value) -> bool:
    """Unlike `if`, `not` takes every list and map as true."""
    if value is True or value is False or value is UNDEFINED or value is None:
        return not value
    return isinstance(value, _SCALARS) and not is_truthy(value)


def concatenate(left: Value, right: Value) -> str:
    spend(SLOW)
    if is_nothing(left) or is_nothing(right):
        raise DialectError(f"cannot join {kind_of(left)} and {kind_of(right)} as text")
    return join((js_string(left), js_string(right)))


def _tilde(left: Value, right: Value) -> str:
    """`~`. Undefined counts as empty text, as in later releases of the JS engine, which kernels may be written for."""
    return concatenate("" if left is UNDEFINED else left, "" if right is UNDEFINED else right)


def _ordering(symbol: str, compare: Callable[[float, float], bool]) -> Binary:
    def ordered(left: Value, right: Value) -> bool:
        if left.__class__ is right.__class__ is int:
            return compare(left, right)
        if type(left) is Symbol or type(right) is Symbol:
            return bool(lifted(ordered, left, right))
        return compare(*_doubles(symbol, left, right))

    return ordered


def _same_number(left: Value, right: Value) -> bool:
    if left.__class__ is right.__class__ is int and abs(left) <= SAFE_INTEGER and abs(right) <= SAFE_INTEGER:
        return left == right
    if type(left) is Symbol or type(right) is Symbol:
        return bool(lifted(_same_number, left, right))
    return double(left) == double(right)


def strictly_equal(left: Value, right: Value) -> bool:
    """JavaScript's `===`, except that none and undefined are alike, as they are inside the JS engine."""
    if isinstance(left, str):
        if len(left) > 256:
            spend_text(len(left), 64)
        return isinstance(right, str) and left == right
    if is_number(left):
        return is_number(right) and _same_number(left, right)
    if is_nothing(left):
        return is_nothing(right)
    return left is right if isinstance(left, bool) else same_object(left, right)


def equal(left: Value, right: Value) -> bool:
    """JavaScript's `==`."""
    kind = left.__class__
    if kind is right.__class__ and (kind is int or kind is bool or (kind is str and len(left) <= 256)):
        return left == right  # type: ignore[no-any-return]
    if left is UNDEFINED or left is None or right is UNDEFINED or right is None:
        return is_nothing(left) and is_nothing(right)
    spend(2 * SLOW)
    if is_number(left) and is_number(right):
        return _same_number(left, right)
    if not (isinstance(left, _SCALARS) or isinstance(right, _SCALARS)) or is_function(left) or is_function(right):
        return same_object(left, right)
    left, right = (side if isinstance(side, _SCALARS) else js_string(side) for side in (left, right))
    if isinstance(left, str) and isinstance(right, str):
        return strictly_equal(left, right)
    left, right = (text_to_number(side) if isinstance(side, str) else double(side) for side in (left, right))
    return bool(left == right)


def contained(item: Value, container: Value) -> bool:
    if container is UNDEFINED:
        return False
    if isinstance(container, LISTS) and not is_nothing(item) and not isinstance(item, LISTS):
        spend_items(len(container), 6)
        return any(strictly_equal(item, candidate) for candidate in container)
    if isinstance(item, str) and isinstance(container, str):
        spend_search(container, item)
        return item in container
    if isinstance(item, str) and is_map(container):
        spend_text(len(item), 64)
        return item in container
    raise _refuse("in", item, container)


def spend_search(text: str, pattern: str) -> None:
    """Spend the steps for the worst case of a substring search, which CPython does not always do in linear time."""
    spend(SLOW + len(text) * (8 + min(len(pattern), 2048)) // 64)


BINARY: dict[str, Binary] = {
    "+": add,
    "-": subtract,
    "~": _tilde,
    "*": multiply,
    "/": divide,
    "//": floor_divide,
    "%": modulo,
    "**": exponentiate,
    "<": _ordering("<", operator.lt),
    "<=": _ordering("<=", operator.le),
    ">": _ordering(">", operator.gt),
    ">=": _ordering(">=", operator.ge),
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "in": contained,
    "not in": lambda item, container: not contained(item, container),
}
