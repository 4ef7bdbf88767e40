"""Evaluating what a manifest writes as expressions: single ones, JSON made of them, and `derive` maps."""

from collections.abc import Iterator, Mapping
from typing import Any

from hfkernels._contract.manifest import Formula
from hfkernels._dialect import UNDEFINED, DialectError, DialectLimitError, UnknownNameError, compile_expression

Scope = dict[str, Any]


class ExpressionFailed(Exception):
    """A valid expression has no value for this call. That is routine for guards, so the message is built on demand."""

    def __init__(self, source: str, scope: Scope, cause: DialectError) -> None:
        self._source, self._scope, self._cause = source, scope, cause

    def __str__(self) -> str:
        return f"{self._cause} ({compile_expression(self._source).describe(self._scope)})"


def evaluate(formula: Formula, scope: Scope) -> Any:
    """Strings are expressions, lists and maps are evaluated member by member, and anything else is a constant."""
    if isinstance(formula, str):
        expression = compile_expression(formula)
        try:
            return expression.evaluate(scope)
        except DialectError as error:
            error.expression = formula
            if isinstance(error, UnknownNameError | DialectLimitError):
                raise
            raise ExpressionFailed(formula, scope, error) from error
    if isinstance(formula, list):
        return [evaluate(item, scope) for item in formula]
    if isinstance(formula, dict):
        return {key: evaluate(item, scope) for key, item in formula.items()}
    return int(formula) if isinstance(formula, float) and formula and formula.is_integer() else formula


def evaluate_counts(formula: Formula, scope: Scope) -> Any:
    """As `evaluate`, for an integer or a list of them. Negative zero, which `ceil(-0.5)` gives, counts as 0."""
    value = evaluate(formula, scope)
    return [_unsigned_zero(item) for item in value] if isinstance(value, list) else _unsigned_zero(value)


def _unsigned_zero(value: object) -> object:
    return 0 if value.__class__ is float and value == 0 else value


def leaves(formula: Formula) -> Iterator[Formula]:
    """The expressions and constants that a formula is made of. An empty list or map is a constant."""
    if formula and isinstance(formula, list | dict):
        for item in formula.values() if isinstance(formula, dict) else formula:
            yield from leaves(item)
    else:
        yield formula


def names_in(formula: Formula) -> set[str]:
    return {name for leaf in leaves(formula) if isinstance(leaf, str) for name in compile_expression(leaf).names}


def derive(entries: Mapping[str, Formula], outer: Scope) -> Scope:
    """A scope inside `outer` with the entries evaluated in order."""
    scope = outer.copy()
    inherited = outer["derive"]
    # A manifestSpec 1.0 kernel may use `derive` as the name of a value of its own, which need not be a map.
    derived = scope["derive"] = inherited.copy() if isinstance(inherited, dict) else {}
    for name, formula in entries.items():
        scope[name] = derived[name] = evaluate(formula, scope)
    return scope


def is_missing(value: object) -> bool:
    return value is None or value is UNDEFINED
