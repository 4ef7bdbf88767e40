"""The built-in functions on numbers. None raises on a bad number: NaN and the infinities pass through."""

import math
from collections.abc import Callable

from hfkernels._dialect.limits import SLOW, spend
from hfkernels._dialect.operators import floor, power, quotient
from hfkernels._dialect.text import text_to_number
from hfkernels._dialect.values import SAFE_INTEGER, Value, double


def as_number(value: Value) -> float:
    """An argument as a double. Booleans count as 0 and 1, and what is no number as NaN."""
    spend(SLOW // 2)
    if isinstance(value, (int, float)):
        return double(value)
    return text_to_number(value) if isinstance(value, str) else math.nan


def _ceil(number: float) -> float:
    return -floor(-number)


def _ceil_div(left: Value, right: Value) -> float:
    if type(left) is int and type(right) is int and 0 <= left <= SAFE_INTEGER and 0 < right <= SAFE_INTEGER:
        return -(-left // right)
    return _ceil(quotient(as_number(left), as_number(right)))


def _log2_ceil(value: Value) -> float:
    number = as_number(value)
    return 0.0 if number <= 1 else _ceil(math.log2(number))


def _signed_order(number: float) -> tuple[float, float]:
    """Negative zero comes before zero."""
    return number, math.copysign(1, number)


def _extreme(choose: Callable[..., float], of_nothing: float) -> Callable[..., float]:
    def extreme(*values: Value) -> float:
        for value in values:
            if type(value) is not int:
                numbers = [as_number(value) for value in values]
                return math.nan if any(map(math.isnan, numbers)) else choose(numbers, key=_signed_order)
        return choose(values) if values else of_nothing

    return extreme


NUMERIC_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "ceil": lambda value: value if type(value) is int else _ceil(as_number(value)),
    "floor": lambda value: value if type(value) is int else floor(as_number(value)),
    "pow": lambda base, exponent: power(as_number(base), as_number(exponent)),
    "min": _extreme(min, math.inf),
    "max": _extreme(max, -math.inf),
    "ceilDiv": _ceil_div,
    "pow2ceil": lambda value: power(2.0, _log2_ceil(value)),
    "log2ceil": _log2_ceil,
}
