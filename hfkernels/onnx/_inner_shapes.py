"""The shape of a value inside a fused group, worked out from the group's inputs, since the value is never computed."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from hfkernels._dtypes import Shape
from hfkernels._errors import InputError
from hfkernels._graph import Context, Use, Value
from hfkernels.onnx._reading import attributes_of
from hfkernels.onnx._views import reshaped_extents

_ELEMENTWISE = frozenset({"Add", "Cast", "Div", "Erf", "IsNaN", "Mul", "Pow", "Softmax", "Sub", "Tanh", "Where"})
_KNOWN = _ELEMENTWISE | {"FusedMatMul", "MatMul", "Reshape", "Transpose"}


Attributes = tuple[tuple[str, Any], ...]


def frozen(attributes: Mapping[str, Any]) -> Attributes:
    """Attributes that are numbers, strings or lists of those, in a form that can be hashed."""
    return tuple(sorted((name, tuple(v) if isinstance(v, list) else v) for name, v in attributes.items()))


class _Formula(NamedTuple):
    """A node without its graph. An operand is another formula, or the position of an input."""

    op_type: str
    attributes: Attributes
    operands: tuple["_Formula | int", ...]


@dataclass(frozen=True)
class _ShapeCompute:
    """Equal ones compute the same, so it is its own signature."""

    formula: _Formula | int
    start: int
    end: int | None

    def __call__(self, context: Context, given: Sequence[Value]) -> list[Value]:
        try:
            return [np.array(_shape(self.formula, given)[self.start : self.end], np.int64)]
        except (IndexError, ValueError) as error:
            raise InputError(f"the shapes before it do not fit together: {error}") from error


def shape_needs(value: ir.Value, group: Set[ir.Node]) -> dict[ir.Value, Use] | None:
    """What is needed of each of the group's inputs. None if the shape cannot be worked out."""
    needs, pending = dict[ir.Value, Use](), [value]
    while pending:
        if (node := (each := pending.pop()).producer()) is None or node not in group:
            needs.setdefault(each, Use.SHAPE)
        elif node.op_type not in _KNOWN:
            return None
        else:
            pending += (operands := list(filter(None, node.inputs)))
            if node.op_type == "Reshape":
                needs[operands[1]] = Use.HOST
    return needs


def shape_compute(value: ir.Value, inputs: Sequence[ir.Value], start: int = 0, end: int | None = None) -> _ShapeCompute:
    """The computation of a Shape node that takes `inputs` in place of `value`."""
    return _ShapeCompute(_formula(value, inputs), start, end)


def _formula(value: ir.Value, inputs: Sequence[ir.Value]) -> _Formula | int:
    if value in inputs or (node := value.producer()) is None:
        return inputs.index(value)
    operands = tuple(_formula(each, inputs) for each in node.inputs if each)
    return _Formula(node.op_type, frozen(attributes_of(node)), operands)


def _shape(formula: _Formula | int, given: Sequence[Value]) -> Shape:
    if isinstance(formula, int):
        return tuple(given[formula].shape)
    op_type, attributes, operands = formula.op_type, dict(formula.attributes), formula.operands
    first, *others = (_shape(operand, given) for operand in operands)
    if op_type == "Transpose":
        return tuple(first[axis] for axis in attributes.get("perm", reversed(range(len(first)))))
    if op_type == "Reshape":
        assert isinstance(operands[1], int)
        return reshaped_extents(first, given[operands[1]], **attributes)
    if op_type in _ELEMENTWISE:
        return np.broadcast_shapes(first, *others)
    (second,) = others
    columns = () if len(second) < 2 else (second[-2] if attributes.get("transB") else second[-1],)
    return (*np.broadcast_shapes(first[:-2], second[:-2]), *first[-2:-1], *columns)
