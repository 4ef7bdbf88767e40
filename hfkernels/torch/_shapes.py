"""A kernel's outputs as fake tensors, whose extents follow torch's symbolic ones.

The planner runs on symbols of its own, which fill a ledger (see `_dialect/symbols.py`). The ledger is then worked
through with torch's symbols: its arithmetic gives the extents, and its tests become torch's guards.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar, statically_known_true
from torch.utils._pytree import tree_leaves, tree_map_only

from hfkernels._api.arguments import parse_arguments
from hfkernels._api.arrays import dtype_name, numpy_dtype
from hfkernels._api.operators import Operator
from hfkernels._dialect import Symbol
from hfkernels._dialect.numeric import NUMERIC_FUNCTIONS, ceil_step, floor_step
from hfkernels._dialect.operators import divide, floor_divide
from hfkernels._dialect.symbols import Ledger, LedgerStep, outcome_of
from hfkernels._dialect.values import plain_step, safe_quotient
from hfkernels._dtypes import TensorType
from hfkernels._errors import InputError
from hfkernels._plan import Request
from hfkernels._plan.adaptation import input_dtypes
from hfkernels._plan.output_types import output_types

#: A test against a number this large only guards against overflow.
_HUGE = 2**31 - 1
#: A ledger gives None as the right side of a step that has none. Here None is an integer that only the data tells.
_NO_OPERAND = object()
_ON_INTEGERS: dict[object, Callable[[Any, Any], Any]] = {
    **{each: each for each in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)},
    min: torch.sym_min,
    max: torch.sym_max,
    floor_divide: operator.floordiv,
    NUMERIC_FUNCTIONS["ceilDiv"]: lambda left, right: -(-left // right),
}


class _Quotient(NamedTuple):
    """Of two integers. It is kept exact, since it is mostly rounded next."""

    left: Any
    right: Any


class _Unknown(Exception):
    """The planner's path depends on a size that only the data tells."""


def fake_outputs(
    kernel: Operator, inputs: Mapping[str, Any], attrs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> list[torch.Tensor]:
    """The arguments are those of `Kernel.run`, with fake tensors, and any integer may be symbolic."""
    trace = _Trace(kernel, inputs, attrs, outputs)
    if not trace.has_unknown_sizes:
        trace.infer(_hint, checks=True)
    first_error = None
    for guess in trace.guesses():
        try:
            types = trace.symbolic(guess)
        except InputError as error:
            first_error = first_error or error
            continue
        context = torch.library.get_ctx()
        return [
            torch.empty([context.new_dynamic_size() if n is None else n for n in shape], dtype=getattr(torch, dtype))
            for shape, dtype in types
        ]
    assert first_error is not None
    raise first_error


class _Trace:
    def __init__(
        self, kernel: Operator, inputs: Mapping[str, Any], attrs: Mapping[str, Any], outputs: Mapping[str, Any]
    ) -> None:
        self._kernel = kernel
        tensors = {name: each for name, each in inputs.items() if isinstance(each, torch.Tensor)}
        self._dtypes = {name: dtype_name(each.dtype) for name, each in tensors.items()}
        others = {name: each for name, each in inputs.items() if name not in tensors}
        self._given = {name: list(each.shape) for name, each in tensors.items()}, others, dict(attrs), dict(outputs)
        self._integers = [each for each in tree_leaves(self._given) if isinstance(each, int | torch.SymInt)]
        self.has_unknown_sizes = None in map(_hint, self._integers)

    def guesses(self) -> Iterator[int]:
        """Stand-ins for sizes that depend on data. Such a size may have to equal another, so those are tried too."""
        yield 2
        if self.has_unknown_sizes:
            yield from sorted({hint for hint in map(_hint, self._integers) if hint and hint > 0} | {1, 64})

    def infer(self, stand_in: Callable[[Any], Any], *, checks: bool) -> tuple[dict[str, TensorType], set[str]]:
        """As `output_types`, with `stand_in` for each of torch's symbols. It gets None for a size that is measured."""
        contract = self._kernel.contract
        shapes, others, attrs, outputs = tree_map_only(torch.SymInt, stand_in, self._given)
        blanks = {name: np.zeros((), numpy_dtype(dtype)) for name, dtype in self._dtypes.items()}
        plain_others, plain_outputs = tree_map_only(_is_symbol, lambda each: each.value, (others, outputs))
        arguments = parse_arguments(contract, blanks | plain_others, attrs, plain_outputs)
        values = {name: np.asarray(each) for name, each in arguments.inputs.items() if name not in shapes}
        dtypes = input_dtypes(contract, {name: each.dtype.name for name, each in arguments.inputs.items()})
        shapes |= {name: each.shape for name, each in values.items()}
        for name, array in values.items():
            if any(map(_is_symbol, leaves := tree_leaves(others[name]))):
                values[name] = np.fromiter(leaves, object).reshape(array.shape)
        request = Request(
            {name: TensorType(tuple(shape), dtypes[name]) for name, shape in shapes.items()},
            {name: others[name] for name in arguments.args}
            | {name: stand_in(None) or 0 for name in self._kernel.unmeasured(arguments)},
            attrs,
            {name: each and TensorType(tuple(each[0]), each[1]) for name, each in outputs.items()},
            self._kernel.tunables,
        )
        return output_types(contract, request, self._kernel.capabilities, values, checks=checks)

    def symbolic(self, guess: int) -> list[tuple[list[Any], str]]:
        """Each output's extents and dtype. An extent is None if only the data tells it."""
        ledger = Ledger()
        symbols: dict[object, Symbol] = {}
        sources: dict[int, Any] = {}

        def symbol_for(number: Any) -> Symbol:
            key = object() if number is None else number.node.expr
            if key not in symbols:
                hint, register = _hint(number), ledger.new_register()
                symbols[key], sources[register] = Symbol(ledger, guess if hint is None else hint, register), number
                if number is None or statically_known_true(number >= 0):
                    symbols[key].low, symbols[key].high = 0, 2**32
            return symbols[key]

        types, unread = self.infer(symbol_for, checks=False)
        places = {name: [ledger.register_of(each) for each in shape] for name, (shape, _) in types.items()}
        registers = [sources.get(at, _NO_OPERAND if each is None else each) for at, each in enumerate(ledger.registers)]
        try:
            for step in ledger.steps:
                registers[step.result] = _worked(step, registers[step.left], registers[step.right])
        except _Unknown:
            unread = set(types)
        return [
            ([None if name in unread else registers[at] for at in places[name]], types[name].dtype) for name in types
        ]


def _is_symbol(value: object) -> bool:
    return type(value) is Symbol


def _hint(number: Any) -> Any:
    """Its value in the call that is being traced. None if that depends on data."""
    return number.node.hint if isinstance(number, torch.SymInt) else number


def _worked(step: LedgerStep, left: Any, right: Any) -> Any:
    """The step's result on torch's symbols, where None is an unknown integer. A test that it makes becomes a guard."""
    operation = step.operation
    if isinstance(left, _Quotient):
        if operation in (floor_step, ceil_step):
            operation, (left, right) = floor_divide if operation is floor_step else NUMERIC_FUNCTIONS["ceilDiv"], left
        elif operation is plain_step and step.outcome is not int:
            return left
    if all(isinstance(each, int | torch.SymInt | None) for each in (left, right)):
        is_known = left is not None and right is not None
        if operation in (operator.lt, operator.eq):
            return _tested(step, left, right)
        if operation in _ON_INTEGERS and step.outcome is int:
            return _ON_INTEGERS[operation](left, right) if is_known else None
        if operation in (divide, safe_quotient) and is_known:
            return _Quotient(left, right)
    # Any other step holds only for the numbers of this call.
    if outcome_of(result := step.operation(_fixed(left), _fixed(right))) != step.outcome:
        raise _Unknown
    return result


def _tested(step: LedgerStep, left: Any, right: Any) -> Any:
    constants = [each for each in (left, right) if type(each) is int]
    if any(abs(each) >= _HUGE for each in constants):
        return step.outcome
    if _hint(left) is not None and _hint(right) is not None:
        return bool(step.operation(left, right))
    if left is not None and right is not None:
        test = step.operation(left, right)
        if statically_known_true(test if step.outcome else torch.sym_not(test)):
            return step.outcome
    # As torch's own ops do, take a size that depends on data to be neither empty nor broadcast.
    if step.operation is operator.eq and not step.outcome and constants in ([0], [1]):
        return False
    raise _Unknown


def _fixed(number: Any) -> Any:
    if isinstance(number, _Quotient):
        return divide(_fixed(number.left), _fixed(number.right))
    if number is _NO_OPERAND:
        return None
    if _hint(number) is None:
        raise _Unknown
    return guard_scalar(number) if isinstance(number, torch.SymInt) else number
