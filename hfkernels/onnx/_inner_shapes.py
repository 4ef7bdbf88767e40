"""The shape of a value inside a fused group, worked out from the group's inputs, since the value is never computed."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from hfkernels._dtypes import Shape
from hfkernels._errors import InputError
from hfkernels._graph import Context, Use, Value
from hfkernels.onnx._host import slices_of
from hfkernels.onnx._reading import as_input_error, attributes_of
from hfkernels.onnx._views import integers, position_of, positions_of, reshaped_extents

_ELEMENTWISE = frozenset(
    {"Add", "Cast", "Div", "Erf", "IsNaN", "Mul", "Neg", "Pow", "Reciprocal", "Sigmoid", "Softmax", "Sqrt", "Sub"}
    | {"RMSNormalization", "Swish", "Tanh", "Where"}
)
#: The ops whose later inputs are lists that decide the shape.
_WITH_SETTINGS = frozenset({"Expand", "ReduceMean", "Reshape", "Slice", "Tile", "Unsqueeze"})
_KNOWN = _ELEMENTWISE | _WITH_SETTINGS | {"Concat", "FusedMatMul", "MatMul", "Transpose"}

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
        elif node.op_type not in _KNOWN or None in node.inputs:
            return None
        else:
            pending += (operands := list(filter(None, node.inputs)))
            if node.op_type in _WITH_SETTINGS:
                needs.update(dict.fromkeys(operands[1:], Use.HOST))
    return needs


def shape_compute(value: ir.Value, inputs: Sequence[ir.Value], start: int = 0, end: int | None = None) -> _ShapeCompute:
    """The computation of a Shape node that takes `inputs` in place of `value`."""
    return _ShapeCompute(_formula(value, inputs), start, end)


def shape_after(op_type: str, attributes: Mapping[str, Any], shape: Shape, *settings: Value) -> Shape:
    """The shape that one of the ops with settings makes of `shape`."""
    if op_type == "Reshape":
        return reshaped_extents(shape, *settings, **attributes)
    if op_type == "Slice":
        return tuple(len(range(n)[part]) for n, part in zip(shape, slices_of(shape, *settings), strict=True))
    listed = integers(settings[0], f"the second input of {op_type}")
    if op_type == "ReduceMean":
        # It is in a group only as part of a norm, where it has axes and keeps them.
        reduced = positions_of(listed, len(shape)) or range(len(shape))
        return tuple(1 if axis in reduced else extent for axis, extent in enumerate(shape))
    if op_type == "Unsqueeze":
        new, old = positions_of(listed, rank := len(shape) + len(listed)), iter(shape)
        return tuple(1 if axis in new else next(old) for axis in range(rank))
    with as_input_error(f"{op_type} cannot take {list(shape)} with {listed}"):
        if op_type == "Tile":
            return np.broadcast_shapes(tuple(n * times for n, times in zip(shape, listed, strict=True)))
        return np.broadcast_shapes(shape, tuple(listed))


def _formula(value: ir.Value, inputs: Sequence[ir.Value]) -> _Formula | int:
    if value in inputs or (node := value.producer()) is None:
        return inputs.index(value)
    operands = tuple(_formula(each, inputs) for each in node.inputs if each)
    return _Formula(node.op_type, frozen(attributes_of(node)), operands)


def _shape(formula: _Formula | int, given: Sequence[Value]) -> Shape:
    if isinstance(formula, int):
        return tuple(given[formula].shape)
    op_type, attributes, operands = formula.op_type, dict(formula.attributes), formula.operands
    if op_type in _WITH_SETTINGS:
        settings = [given[at] for at in operands[1:] if isinstance(at, int)]
        return shape_after(op_type, attributes, _shape(operands[0], given), *settings)
    first, *others = (_shape(operand, given) for operand in operands)
    if op_type == "Transpose":
        return tuple(first[axis] for axis in attributes.get("perm", reversed(range(len(first)))))
    if op_type == "Concat":
        axis = position_of(attributes["axis"], len(first))
        return (*first[:axis], sum(each[axis] for each in (first, *others)), *first[axis + 1 :])
    if op_type in _ELEMENTWISE:
        return np.broadcast_shapes(first, *others)
    (second,) = others
    columns = () if len(second) < 2 else (second[-2] if attributes.get("transB") else second[-1],)
    return (*np.broadcast_shapes(first[:-2], second[:-2]), *first[-2:-1], *columns)
