"""The built-in functions on numbers. None raises on a bad number: NaN and the infinities pass through."""

import math
from collections.abc import Callable
from functools import reduce

from hfkernels._dialect.limits import SLOW, spend
from hfkernels._dialect.operators import floor, power, quotient
from hfkernels._dialect.symbols import Symbol, calculated, lifted
from hfkernels._dialect.text import text_to_number
from hfkernels._dialect.values import SAFE_INTEGER, TaggedFloat, Value, double, is_number, plain


def as_number(value: Value) -> float:
    """An argument as a double. Booleans count as 0 and 1, and what is no number as NaN."""
    spend(SLOW // 2)
    if isinstance(value, (int, float)):
        return double(value)
    return text_to_number(value) if isinstance(value, str) else math.nan


def _ceil(number: float) -> float:
    return -floor(-number)


def _ceil_div(left: Value, right: Value) -> Value:
    if left.__class__ is int and right.__class__ is int and 0 <= left <= SAFE_INTEGER and 0 < right <= SAFE_INTEGER:
        return (left + (right - 1)) // right
    if type(left) is Symbol or type(right) is Symbol:
        if TaggedFloat in (left.__class__, right.__class__):
            return _ceil_div(plain(left), plain(right))
        return lifted(_ceil_div, left, right)
    return _ceil(quotient(as_number(left), as_number(right)))


def _log2_ceil(value: Value) -> float:
    number = as_number(value)
    return 0.0 if number <= 1 else _ceil(math.log2(number))


def _signed_order(number: float) -> tuple[float, float]:
    """Negative zero comes before zero."""
    return number, math.copysign(1, number)


def _extreme(choose: Callable[..., float], of_nothing: float) -> Callable[..., float]:
    def of_two(left: Value, right: Value) -> Value:
        if left.__class__ is right.__class__ is int:
            return calculated(choose, left, right)
        return lifted(extreme, left, right)

    def extreme(*values: Value) -> Value:
        for value in values:
            if type(value) is not int:
                if len(values) > 1 and Symbol in map(type, values) and all(map(is_number, values)):
                    return reduce(of_two, values)
                numbers = [as_number(value) for value in values]
                return math.nan if any(map(math.isnan, numbers)) else choose(numbers, key=_signed_order)
        return choose(values) if values else of_nothing

    return extreme


def _unary(function: Callable[[Value], float]) -> Callable[[Value], Value]:
    def step(value: Value, _: None) -> Value:
        return plain(function(value))

    return lambda value: lifted(step, value, None) if type(value) is Symbol else function(value)


def floor_step(value: Value, _: None) -> Value:
    return plain(floor(as_number(value)))


def ceil_step(value: Value, _: None) -> Value:
    return plain(_ceil(as_number(value)))


def _rounding(function: Callable[[float], float], step: Callable[[Value, None], Value]) -> Callable[[Value], Value]:
    def rounded(value: Value) -> Value:
        if value.__class__ is int:
            return value
        return lifted(step, value, None) if type(value) is Symbol else function(as_number(value))

    return rounded


def _pow(base: Value, exponent: Value) -> Value:
    if type(base) is Symbol or type(exponent) is Symbol:
        return lifted(_pow, base, exponent)
    return power(as_number(base), as_number(exponent))


NUMERIC_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "ceil": _rounding(_ceil, ceil_step),
    "floor": _rounding(floor, floor_step),
    "pow": _pow,
    "min": _extreme(min, math.inf),
    "max": _extreme(max, -math.inf),
    "ceilDiv": _ceil_div,
    "pow2ceil": _unary(lambda value: power(2.0, _log2_ceil(value))),
    "log2ceil": _unary(_log2_ceil),
}
