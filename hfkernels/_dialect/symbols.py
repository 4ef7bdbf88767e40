"""Numbers that note in a ledger what is done with them, so that it can be done again with other numbers.

A `Symbol` stands in for an int or a float, in any code that asks for a number's type by `isinstance` or `__class__`.
Arithmetic gives another symbol. A comparison gives a plain bool, and the ledger notes which. Any other use, such as
printing or hashing, *pins* the symbol: the ledger notes its value. So other inputs for which its steps have the
same outcomes take the same path through that code.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

MAX_LEDGER_STEPS = 2048
#: The bounds of an integer of which nothing is known. Those of a symbol that could pass them are not used.
_FAR = 2**1024

Operation = Callable[[Any, Any], Any]


class LedgerFull(Exception):
    """Too much depends on the symbols."""


class LedgerStep(NamedTuple):
    """`registers[result] = operation(registers[left], registers[right])`"""

    operation: Operation
    left: int
    right: int
    result: int
    outcome: object


def outcome_of(value: object) -> object:
    """What decides the path: a number's type, and anything else as a whole."""
    return value if value is None or isinstance(value, (bool, str)) else type(value)


class Ledger:
    """The steps that depend on the inputs, each once. The inputs take the first registers."""

    def __init__(self) -> None:
        self.steps: list[LedgerStep] = []
        #: The constants, with None in the place of each input and result.
        self.registers: list[Any] = []
        self._constants: dict[object, int] = {}
        self._results: dict[object, Any] = {}
        self._uses = 0

    def inputs(self, values: list[int]) -> list[Any]:
        symbols: list[Any] = [Symbol(self, value, register=self.new_register()) for value in values]
        # Bounds that are tested here once decide most later tests against limits, which then need no step.
        for symbol in symbols:
            _ = symbol >= 1, symbol <= 2**14 or symbol <= 2**32
        return symbols

    def new_register(self, constant: object = None) -> int:
        self.registers.append(constant)
        return len(self.registers) - 1

    def register_of(self, value: object) -> int:
        """Where a number will be. A step that nothing has asked for yet is added now."""
        if type(value := _settled(value)) is not Symbol:
            if (key := _identity(value)) not in self._constants:
                self._constants[key] = self.new_register(value)
            return self._constants[key]
        if value.register is None:
            assert value.origin is not None
            value.register = self._add(*value.origin, value.value)
        return value.register

    def apply(self, operation: Operation, left: Any, right: Any, *, is_certain: bool = False) -> Any:
        """`is_certain` says that for any inputs the result is a number of the same type, so the step can wait."""
        self._uses += 1
        if self._uses > 16 * MAX_LEDGER_STEPS:
            raise LedgerFull
        if (key := (operation, _identity(left), _identity(right))) not in self._results:
            try:
                value = operation(_value(left), _value(right))
            except Exception:
                # The caller may catch it and go on, down a path that only these values are known to take.
                _pinned(left), _pinned(right)
                raise
            register = None if is_certain else self._add(operation, left, right, value)
            is_number = isinstance(outcome_of(value), type)
            self._results[key] = Symbol(self, value, register, (operation, left, right)) if is_number else value
        return self._results[key]

    def _add(self, operation: Operation, left: object, right: object, value: object) -> int:
        operands = self.register_of(left), self.register_of(right)
        if len(self.steps) >= MAX_LEDGER_STEPS:
            raise LedgerFull
        self.steps.append(LedgerStep(operation, *operands, self.new_register(), outcome_of(value)))
        return self.steps[-1].result


class Symbol:
    """A number that depends on a ledger's inputs."""

    __slots__ = ("high", "is_pinned", "ledger", "low", "multiple", "origin", "register", "value")

    def __init__(
        self, ledger: Ledger, value: Any, register: int | None, origin: tuple[Operation, Any, Any] | None = None
    ) -> None:
        self.ledger, self.value, self.register, self.origin = ledger, value, register, origin
        self.is_pinned = False
        #: What holds of an integer for all inputs that pass the steps so far: its bounds, and what it is a multiple of.
        self.low, self.high, self.multiple = -_FAR, _FAR, 1

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def __bool__(self: Any) -> bool:
        return bool(self != 0)

    def __neg__(self: Any) -> Any:
        return self * -1

    def __abs__(self: Any) -> Any:
        return (self if self >= 0 else -self) if type(self.value) is int else abs(_pinned(self))

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)  # What the number lacks does not depend on its value.
        return getattr(_pinned(self), name)


def _settled(value: Any) -> Any:
    """The number itself, if the steps so far leave a symbol only one value."""
    return value.value if type(value) is Symbol and (value.is_pinned or value.low == value.high) else value


def _pinned(value: Any) -> Any:
    """The number itself, with a step that admits no other."""
    if type(value := _settled(value)) is not Symbol:
        return value
    value.ledger.apply(_spelling, value, None)
    value.is_pinned = True
    return value.value


def lifted(operation: Operation, left: Any, right: Any, *, is_certain: bool = False) -> Any:
    """`operation(left, right)`, as one step if there is a symbol. It must give a number, a bool or None."""
    left, right = _settled(left), _settled(right)
    symbol = left if type(left) is Symbol else right
    if type(symbol) is Symbol and all(side is None or isinstance(side, (int, float)) for side in (left, right)):
        return symbol.ledger.apply(operation, left, right, is_certain=is_certain)
    return operation(_pinned(left), _pinned(right))


def _spelling(number: float, _: None) -> str:
    return repr(number)


def _value(number: Any) -> Any:
    return number.value if type(number) is Symbol else number


def _identity(number: object) -> object:
    return id(number) if type(number) is Symbol else (type(number), repr(number))


class _Facts(NamedTuple):
    low: int
    high: int
    multiple: int


def _facts(number: Any) -> _Facts:
    if type(number) is Symbol:
        return _Facts(number.low, number.high, number.multiple)
    return _Facts(number, number, abs(number))


def _is_bounded(*facts: _Facts) -> bool:
    return all(each.low > -_FAR and each.high < _FAR for each in facts)


def _facts_after(operation: Operation, left: _Facts, right: _Facts) -> _Facts:
    low, high, multiple = -_FAR, _FAR, math.gcd(left.multiple, right.multiple)
    if operation is operator.mul:
        multiple = left.multiple * right.multiple
    elif operation is operator.floordiv:
        multiple = left.multiple // right.low if _divides(right, left) else 1
    if operation is operator.mod:
        if _divides(right, left):
            low = high = 0
        elif right.low > 0 and _is_bounded(right):
            low, high = 0, right.high - 1
    elif _is_bounded(left, right) and (operation is not operator.floordiv or right.low > 0):
        # The other operations are monotonic in each operand.
        corners = [operation(a, b) for a in left[:2] for b in right[:2]]
        low, high = max(min(corners), -_FAR), min(max(corners), _FAR)
    return _Facts(low, high, multiple) if low < _FAR and high > -_FAR and multiple < _FAR else _Facts(-_FAR, _FAR, 1)


def _divides(divisor: _Facts, number: _Facts) -> bool:
    return 0 < divisor.low == divisor.high and number.multiple % divisor.low == 0


def _gives_left(operation: Operation, left: _Facts, right: _Facts) -> bool:
    if not _is_bounded(left, right):
        return False
    if operation is operator.mod:
        return left.low >= 0 and left.high < right.low
    if operation in (min, max):
        return left.high <= right.low if operation is min else left.low >= right.high
    return right.low == right.high == (operation in (operator.mul, operator.floordiv))


def calculated(operation: Operation, left: Any, right: Any) -> Any:
    """Python's `+`, `-`, `*`, `//`, `%`, `min` or `max`. On integers it needs no step if the result is known."""
    left, right = _settled(left), _settled(right)
    if not (left.__class__ is right.__class__ is int and Symbol in map(type, (left, right))):
        return lifted(operation, left, right)
    if operation in (operator.floordiv, operator.mod) and not right:
        return lifted(operation, left, right)
    known = _facts(left), _facts(right)
    if _gives_left(operation, *known):
        return left
    if operation in (operator.add, operator.mul, min, max) and _gives_left(operation, *known[::-1]):
        return right
    result = lifted(operation, left, right, is_certain=True)
    if type(result) is Symbol:
        low, high, result.multiple = _facts_after(operation, *known)
        result.low, result.high = max(result.low, low), min(result.high, high)
    return _settled(result)


def _is_less(left: Any, right: Any) -> bool:
    """`left < right` for integers. The answer narrows a symbol's bounds."""
    (low, high, _), (other_low, other_high, _) = _facts(left), _facts(right)
    if left is right or (low >= other_high and low > -_FAR and other_high < _FAR):
        return False
    if high < other_low and high < _FAR and other_low > -_FAR:
        return True
    is_less: bool = lifted(operator.lt, left, right)
    lower, upper, gap = (left, right, 1) if is_less else (right, left, 0)
    if type(upper) is not Symbol and abs(upper) < _FAR - 1:
        lower.high = min(lower.high, upper - gap)
    elif type(lower) is not Symbol and abs(lower) < _FAR - 1:
        upper.low = max(upper.low, lower + gap)
    return is_less


def _is_equal(left: Any, right: Any) -> bool:
    known, other = _facts(left), _facts(right)
    if left is right or (_is_bounded(known, other) and (known.high < other.low or other.high < known.low)):
        return left is right
    is_equal: bool = lifted(operator.eq, left, right)
    if is_equal and type(right) is not Symbol:
        left.is_pinned = True
    return is_equal


_ON_INTEGERS: dict[Operation, Operation] = {
    operator.lt: _is_less,
    operator.gt: lambda left, right: _is_less(right, left),
    operator.le: lambda left, right: not _is_less(right, left),
    operator.ge: lambda left, right: not _is_less(left, right),
    operator.eq: _is_equal,
    operator.ne: lambda left, right: not _is_equal(left, right),
}


def _compared(operation: Operation, left: Any, right: Any) -> Any:
    left, right = _settled(left), _settled(right)
    if type(left) is Symbol and left.__class__ is right.__class__ is int:
        return _ON_INTEGERS[operation](left, right)
    return lifted(operation, left, right)


def _define(name: str, method: Callable[..., Any], operation: Operation, *, is_reflected: bool = False) -> None:
    def binary(self: Symbol, other: object) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        return method(operation, other, self) if is_reflected else method(operation, self, other)

    setattr(Symbol, f"__{'r' * is_reflected}{name}__", binary)


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(_pinned, operands))


def _on_numbers(operation: Operation, left: Any, right: Any) -> Any:
    return operation(_pinned(left), _pinned(right))


# Symbol's special methods: every one that ints and floats have.
for _operation in _ON_INTEGERS:
    _define(_operation.__name__, _compared, _operation)
for _method, _names in (
    (calculated, ("add", "sub", "mul", "floordiv", "mod")),
    (lifted, ("truediv",)),
    (_on_numbers, ("pow", "divmod", "and", "or", "xor", "lshift", "rshift")),
):
    for _name in _names:
        _operation = getattr(operator, f"__{_name}__", divmod)
        _define(_name, _method, _operation)
        _define(_name, _method, _operation, is_reflected=True)
_UNARY = (operator.index, operator.pos, operator.invert, math.floor, math.ceil, math.trunc)
for _function in (int, float, hash, str, repr, format, round, *_UNARY):
    setattr(Symbol, f"__{_function.__name__}__", _pinning(_function))
