"""Ops that need no kernel: they give a tensor another shape, read its shape, or keep tensors in a sequence."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hfkernels._errors import InputError
from hfkernels._graph import Use, Value


def position_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InputError(f"the axis {axis} is outside [{-rank}, {rank - 1}]")
    return axis % rank


def positions_of(axes: Iterable[int], rank: int) -> list[int]:
    listed = list(axes)
    positions = [position_of(axis, rank) for axis in listed]
    if len(set(positions)) < len(positions):
        raise InputError(f"the axes {listed} name one axis twice")
    return positions


def integers(array: Value, what: str) -> list[int]:
    if array.dtype.kind not in "iu" or array.ndim > 1:
        raise InputError(f"{what} must be a list of integers, and is {array.dtype} of shape {list(array.shape)}")
    return list(array.reshape(-1).tolist())


def one_value(array: Value, what: str) -> Any:
    if array.size != 1:
        raise InputError(f"{what} must be one value, and has shape {list(array.shape)}")
    return array.item()


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    try:
        return x if x.shape == tuple(shape) else x.reshape(tuple(shape))
    except ValueError as error:
        raise InputError(str(error)) from error


def four_axes(x: Value) -> tuple[int, ...]:
    """Its shape, with leading extents of 1."""
    return (1,) * (4 - len(x.shape)) + tuple(x.shape)


def reshaped_extents(shape: Sequence[int], given: Value, allowzero: int = 0) -> tuple[int, ...]:
    """The shape that Reshape makes of `shape`."""
    wanted, size = integers(given, "the shape"), math.prod(shape)
    extents = [shape[at] if not (n or allowzero) and at < len(shape) else n for at, n in enumerate(wanted)]
    if extents.count(-1) == 1 and (known := -math.prod(extents)) > 0:
        extents[extents.index(-1)] = size // known
    if math.prod(extents) != size or min(extents, default=0) < 0 or (not allowzero and 0 in wanted[len(shape) :]):
        raise InputError(f"cannot reshape {list(shape)} to {wanted}")
    return tuple(extents)


def _flatten(x: Value, *, axis: int) -> Value:
    if abs(axis) > len(x.shape):
        raise InputError(f"the axis {axis} is outside the shape {list(x.shape)}")
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(x: Value, axes: Value = None) -> Value:
    # An empty list counts as none, as it does in ONNX Runtime.
    given = set() if axes is None else {position_of(axis, len(x.shape)) for axis in integers(axes, "axes")}
    if any(x.shape[at] != 1 for at in given):
        raise InputError(f"the axes {sorted(given)} of {list(x.shape)} must have extent 1")
    return reshaped(x, [n for at, n in enumerate(x.shape) if (at not in given if given else n != 1)])


def unsqueezed(x: Value, axes: Sequence[int]) -> Value:
    shape = list(x.shape)
    for position in sorted(positions_of(axes, len(shape) + len(axes))):
        shape.insert(position, 1)
    return reshaped(x, shape)


def _dropout(x: Value, ratio: Value = None, training_mode: Value = None, *, seed: int = 0) -> list[Value]:
    if training_mode is not None and one_value(training_mode, "training_mode") and (ratio is None or ratio.any()):
        raise InputError("training mode is not supported")
    return [x, np.broadcast_to(np.True_, x.shape)]


def as_sequence(value: Value) -> tuple[Value, ...]:
    if type(value) is not tuple:
        raise InputError("input 0 must be a sequence")
    return value


def _index_into(sequence: Value, position: Value, room: int = 0) -> int:
    if not -len(as_sequence(sequence)) <= (at := one_value(position, "the position")) < len(sequence) + room:
        raise InputError(f"the position {at} is outside a sequence of {len(sequence)}")
    return int(at + len(sequence) * (at < 0))


def _insert(sequence: Value, item: Value, position: Value = None) -> Value:
    at = len(as_sequence(sequence)) if position is None else _index_into(sequence, position, room=1)
    return (*sequence[:at], item, *sequence[at:])


def _erase(sequence: Value, position: Value = None) -> Value:
    at = _index_into(sequence, np.array(-1) if position is None else position)
    return (*sequence[:at], *sequence[at + 1 :])


def _element(optional: Value) -> Value:
    if optional is None:
        raise InputError("the optional is empty")
    return optional


class View(NamedTuple):
    #: Takes inputs by position and attributes by name. It returns the output, or a list of several.
    function: Callable[..., Value]
    #: What it needs of each input. The last holds for any further ones.
    uses: tuple[Use, ...] = (Use.DATA, Use.HOST)


#: By op id. Each takes tensors and arrays alike. A sequence is a tuple, and an empty optional is None.
VIEWS = {
    "ai.onnx.Identity": View(lambda x: x),
    "ai.onnx.Reshape": View(lambda x, shape, *, allowzero=0: reshaped(x, reshaped_extents(x.shape, shape, allowzero))),
    "ai.onnx.Flatten": View(_flatten),
    "ai.onnx.Squeeze": View(_squeeze),
    "ai.onnx.Unsqueeze": View(lambda x, axes: unsqueezed(x, integers(axes, "axes"))),
    "ai.onnx.Dropout": View(_dropout),
    "ai.onnx.Shape": View(lambda x, *, start=0, end=None: np.array(x.shape[start:end], np.int64), (Use.SHAPE,)),
    "ai.onnx.Size": View(lambda x: np.array(math.prod(x.shape), np.int64), (Use.SHAPE,)),
    "ai.onnx.SequenceEmpty": View(lambda *, dtype=None: ()),
    "ai.onnx.SequenceConstruct": View(lambda *items: items, (Use.DATA,)),
    "ai.onnx.SequenceAt": View(lambda sequence, position: sequence[_index_into(sequence, position)]),
    "ai.onnx.SequenceInsert": View(_insert, (Use.DATA, Use.DATA, Use.HOST)),
    "ai.onnx.SequenceErase": View(_erase),
    "ai.onnx.SequenceLength": View(lambda sequence: np.array(len(as_sequence(sequence)), np.int64), (Use.SHAPE,)),
    "ai.onnx.Optional": View(lambda x=None, *, type=None: x),
    "ai.onnx.OptionalGetElement": View(_element),
    "ai.onnx.OptionalHasElement": View(lambda x=None: np.array(x is not None), (Use.SHAPE,)),
}
