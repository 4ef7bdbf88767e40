"""The values of constant expressions, as far as array lengths and workgroup sizes need them."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

from hfkernels._wgsl.expressions import Node, parse
from hfkernels._wgsl.module import Declaration, Module
from hfkernels._wgsl.source import Span

#: A tuple is a vector or an array, and a dict is a struct.
Value = int | float | tuple["Value", ...] | dict[str, "Value"]

_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]+|[0-9]+)[iu]?")
_VECTOR = re.compile(r"vec([234])([iufh]?)")
_SHORT_NAMES = {"i": "i32", "u": "u32", "f": "f32", "h": "f16"}


def _divide(left: float, right: float) -> float:
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "bool": bool,
    "f16": float,
    "f32": float,
    "i32": lambda x=0: (int(x) + 2**31) % 2**32 - 2**31,
    "u32": lambda x=0: int(x) % 2**32,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    ">>": operator.rshift,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "%": lambda left, right: left - right * math.trunc(_divide(left, right)),
    "<<": lambda left, right: left << min(right, 65),
}
_UNARY: dict[str, Callable[..., Any]] = {"-": operator.neg, "!": operator.not_, "~": operator.invert}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_CONVERSIONS,
    "abs": abs,
    "min": min,
    "max": max,
    "sqrt": math.sqrt,
    "log2": math.log2,
    "exp2": math.exp2,
    "pow": math.pow,
    "ceil": lambda x: float(math.ceil(x)),
    "floor": lambda x: float(math.floor(x)),
    "round": lambda x: float(round(x)),
    "trunc": lambda x: float(math.trunc(x)),
    "clamp": lambda x, low, high: min(max(x, low), high),
    "select": lambda if_false, if_true, condition: if_true if condition else if_false,
    "countOneBits": lambda x: (x % 2**32).bit_count(),
    "countLeadingZeros": lambda x: 32 - (x % 2**32).bit_length(),
    "countTrailingZeros": lambda x: (x & -x).bit_length() - 1 if x else 32,
    "firstLeadingBit": lambda x: x.bit_length() - 1,
    "firstTrailingBit": lambda x: (x & -x).bit_length() - 1,
}


def _componentwise(function: Callable[..., Any], *values: Any) -> Any:
    widths = [len(value) for value in values if isinstance(value, tuple)]
    if not widths:
        result = function(*values)
        if isinstance(result, int) and abs(result) > 2**64:
            raise OverflowError
        return result
    if max(widths) > 4:
        raise TypeError
    columns = [value if isinstance(value, tuple) else (value,) * widths[0] for value in values]
    if any(isinstance(item, tuple) for column in columns for item in column):
        raise TypeError
    return tuple(_componentwise(function, *row) for row in zip(*columns, strict=True))


def literal_value(word: str) -> float:
    if word in ("true", "false"):
        return word == "true"
    if match := _INTEGER.fullmatch(word):
        return int(match[1], 0)
    if word[:2] in ("0x", "0X"):
        return float.fromhex(word.rstrip("fh") if "p" in word.lower() else word)
    return float(word.rstrip("fh"))


class Constants:
    """Overrides have their default values, because pipelines here set none. `None` means "cannot tell"."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._known: dict[Declaration, Value | None] = {}

    def value(self, node: Node) -> Value | None:
        try:
            value: Value = self._evaluate(node)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return None
        return value

    def integer(self, span: Span) -> int | None:
        value = self.value(parse(self.module.source, span))
        return value if isinstance(value, int) else None

    def _evaluate(self, node: Node) -> Any:
        if node.kind == "literal":
            return literal_value(node.word)
        if node.kind == "name":
            return self._named(node)
        if node.kind == "binary" and node.word in ("&&", "||"):
            left = self._evaluate(node.operands[0])
            return left if bool(left) == (node.word == "||") else self._evaluate(node.operands[1])
        values = [self._evaluate(operand) for operand in node.operands]
        match node.kind:
            case "group":
                return values[0]
            case "index":
                return values[0][values[1]]
            case "member" if isinstance(values[0], dict):
                return values[0][node.word]
            case "member":
                picked = tuple(values[0]["xyzwrgba".index(letter) % 4] for letter in node.word)
                return picked if len(picked) > 1 else picked[0]
            case "call":
                return self._call(node.span.start, values)
        return _componentwise((_UNARY if node.kind == "unary" else _BINARY)[node.word], *values)

    def _named(self, node: Node) -> Value:
        declaration = self.module.resolve(node.span.start)
        if declaration is None or declaration.kind not in ("const", "override", "let") or not declaration.value:
            raise LookupError
        if declaration not in self._known:
            self._known[declaration] = None
            value = self.value(parse(self.module.source, declaration.value))
            if value is not None and declaration.type:
                value = self._converted(declaration.type.start, value)
            self._known[declaration] = value
        if (value := self._known[declaration]) is None:
            raise LookupError
        return value

    def _unaliased(self, at: int) -> int:
        while (declaration := self.module.resolve(at)) and declaration.kind == "alias":
            at = declaration.value.start
        return at

    def _converted(self, type_at: int, value: Value) -> Any:
        """`value` in the scalar or vector type that is written at a token; other types leave it as it is."""
        words, type_at = self.module.source.words, self._unaliased(type_at)
        scalar = words[type_at]
        if vector := _VECTOR.fullmatch(scalar):
            spelled_out = words[type_at + 1] == "<"
            scalar = words[self._unaliased(type_at + 2)] if spelled_out else _SHORT_NAMES.get(vector[2], "")
        return _componentwise(_CONVERSIONS[scalar], value) if scalar in _CONVERSIONS else value

    def _call(self, at: int, values: list[Any]) -> Any:
        at = self._unaliased(at)
        name = self.module.source.words[at]
        if declaration := self.module.resolve(at):
            if declaration.kind != "struct":
                raise LookupError
            return {member.name: value for member, value in zip(declaration.parts, values, strict=True)}
        if name == "array":
            return tuple(values)
        if vector := _VECTOR.fullmatch(name):
            flat = [item for value in values for item in (value if isinstance(value, tuple) else [value])] or [0]
            return self._converted(at, tuple(flat * int(vector[1]))[: int(vector[1])])
        return _componentwise(_FUNCTIONS[name], *values)
