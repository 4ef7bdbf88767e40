"""Rotary position embedding: `x * cos + turned(x) * sin`, on a whole head or on its start.

A graph has an angle for each element, and the kernel one for each pair. So the tables must provably repeat themselves.
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from hfkernels._dtypes import Shape
from hfkernels._graph import Value
from hfkernels.onnx._host import slices_of
from hfkernels.onnx._patterns.rule import (
    Group,
    KernelCall,
    Match,
    Rule,
    Surroundings,
    any_of,
    both_orders,
    either,
    require,
)
from hfkernels.onnx._reading import array_of, op_id
from hfkernels.onnx._views import four_axes, integers, reshaped, reshaped_extents

#: The ops that treat all elements of the last axis alike.
_ELEMENTWISE = frozenset({"Add", "Cast", "Cos", "Div", "Mul", "Neg", "Sin", "Sub"})
_BOUNDS = "starts", "ends", "axes", "steps"


def _slice(op: Any, x: Any, name: str) -> Any:
    return op.Slice(x, *(Var(f"{name}_{bound}", can_match_none=at > 1) for at, bound in enumerate(_BOUNDS)))


def _split(op: Any, x: Any, name: str) -> Any:
    return op.Split(x, Var(f"{name}_sizes", can_match_none=True), axis=Var(f"{name}_axis"), _outputs=2)


def _rotations(op: Any, x: Any) -> list[Any]:
    first, second = _slice(op, x, "first"), op.Neg(_slice(op, x, "second"))
    low, high = _split(op, x, "first")
    halves = [op.Concat(*pair, axis=Var("axis")) for pair in ((second, first), (op.Neg(high), low))]
    stacked = op.Concat(
        *(op.Unsqueeze(each, Var(f"new_axis{at}")) for at, each in enumerate((second, first))), axis=Var("axis")
    )
    turned = either(op.Mul, any_of(*halves, op.Reshape(stacked, Var("unstacked"))), Var("sin"))
    return [spelling for kept in both_orders(op.Mul, x, Var("cos")) for spelling in both_orders(op.Add, kept, turned)]


def _spellings(op: Any) -> list[Any]:
    x = Var("x")
    parts = [(_slice(op, x, "front"), _slice(op, x, "rest")), _split(op, x, "front")]
    joined = [op.Concat(any_of(*_rotations(op, front)), rest, axis=Var("joined_axis")) for front, rest in parts]
    return [*joined, *_rotations(op, x)]


def _check_tables(group: Group, around: Surroundings) -> str | None:
    if any(node.op_type == "Split" and len(node.outputs) != 2 for node in group.nodes):
        return ""
    pending, seen = {group.bound["cos"], group.bound["sin"]}, set[ir.Value]()
    while pending:
        seen.add(table := pending.pop())
        if (sources := _repeats_if(table, "unstacked" in group.bound)) is None:
            return "nothing shows that both elements of a pair have the same angle"
        pending |= set(sources) - seen
    return None


def _repeats_if(value: ir.Value, is_interleaved: bool) -> list[ir.Value] | None:
    """The values that must repeat for this one to be sure to, or None if it may not repeat even then.

    A value repeats if its last axis holds the same number for both elements of each pair, or has an odd extent.
    """
    if value.const_value is not None:
        table = array_of(value.const_value)
        if table.ndim == 0 or table.shape[-1] % 2:
            return []
        pairs = (table[..., ::2], table[..., 1::2]) if is_interleaved else np.split(table, 2, -1)
        return [] if np.array_equal(*pairs) else None
    if (node := value.producer()) is None or node.domain or not node.inputs or (source := node.inputs[0]) is None:
        return None
    axis = node.attributes.get_int("axis", 0)
    match node.op_type, [*node.inputs[1:], None, None, None]:
        case "Concat", [second, None, *_] if second is source and not is_interleaved and _is_last(axis, value):
            return []
        case "Reshape", _ if is_interleaved and _is_doubled(source):
            return []
        case "Unsqueeze" | "Expand", _:
            return [source]
        case "Gather", _ if _is_last(axis, source) is False:
            return [source]
        case ("Squeeze", [axes, *_]) | ("Slice", [_, _, axes, *_]):
            return [source] if {_is_last(each, source) for each in _known(axes)} == {False} else None
    return list(filter(None, node.inputs)) if node.op_type in _ELEMENTWISE else None


def _is_doubled(value: ir.Value) -> bool:
    """Whether it is some tensor with a new last axis, along which each element stands twice."""
    if (node := value.producer()) is None or op_id(node) not in ("ai.onnx.Expand", "ai.onnx.Tile"):
        return False
    column, extents = [*node.inputs, None, None][:2]
    if column is None or (before := column.producer()) is None or op_id(before) != "ai.onnx.Unsqueeze":
        return False
    return _known(extents)[-1:] == [2] and any(_is_last(axis, column) for axis in _known(before.inputs[-1]))


def _known(value: ir.Value | None) -> list[int]:
    """The integers of a constant. Empty for any other value."""
    return [] if value is None or value.const_value is None else list(array_of(value.const_value).flat)


def _is_last(axis: int, value: ir.Value) -> bool | None:
    """None if that is not known."""
    if axis < 0:
        return bool(axis == -1)
    shape = value.shape if value.const_value is None else value.const_value.shape
    return None if shape is None else bool(axis == len(shape) - 1)


def _taken(match: Match, name: str, shape: Shape) -> range:
    """What a Slice takes of the last axis. It must take all of the others."""
    bounds: list[Value] = [match.array(each) if (each := f"{name}_{bound}") in match else None for bound in _BOUNDS]
    taken = [range(extent)[part] for extent, part in zip(shape, slices_of(shape, *bounds), strict=True)]
    require(taken[:-1] == list(map(range, shape[:-1])), "it does not turn the last axis")
    return taken[-1]


def _parts(match: Match, first: str, second: str, shape: Shape) -> tuple[range, range]:
    """What two Slices, or one Split, take of the last axis."""
    if f"{first}_starts" in match:
        return _taken(match, first, shape), _taken(match, second, shape)
    require(match.attributes[f"{first}_axis"] in (-1, len(shape) - 1), "it does not turn the last axis")
    halves = [-(-shape[-1] // 2), shape[-1] // 2]
    sizes = integers(match.array(f"{first}_sizes"), "the sizes") if f"{first}_sizes" in match else halves
    require(len(sizes) == 2, "it is not split in two")
    return range(sizes[0]), range(sizes[0], sum(sizes))


def _size_of_pairs(match: Match, shape: Shape) -> int:
    size, last = shape[-1], (-1, len(shape) - 1)
    if "joined_axis" in match.attributes:
        front, rest = _parts(match, "front", "rest", shape)
        size = len(front)
        is_kept = (front, rest) == (range(size), range(size, shape[-1])) and match.attributes["joined_axis"] in last
        require(is_kept, "the rest of the head does not stay in its place")
    shape, half = (*shape[:-1], size), size // 2
    pairs = _parts(match, "first", "second", shape)
    if "unstacked" in match:
        axes = {match.attributes["axis"], *match.array("new_axis0").flat, *match.array("new_axis1").flat}
        is_paired = pairs == (range(0, size, 2), range(1, size, 2)) and axes <= {-1, len(shape)}
        is_paired &= match.array("new_axis0").size == match.array("new_axis1").size == 1
        is_paired &= reshaped_extents((*shape[:-1], half, 2), match.array("unstacked")) == shape
    else:
        is_paired = pairs == (range(half), range(half, size)) and match.attributes["axis"] in last
    require(is_paired and size == 2 * half > 0, "the pairs are neither neighbours nor the two halves")
    return size


def turned_size(match: Match) -> int:
    """How many leading elements of each head are turned. Each table has an angle for every one of them."""
    x, cos, sin = map(match.tensor, ("x", "cos", "sin"))
    require(2 <= len(x.shape) <= 4 and len(cos.shape) <= len(x.shape), "it does not have two, three or four axes")
    size = _size_of_pairs(match, x.shape)
    shape, table = four_axes(x), four_axes(cos)
    require(cos.shape == sin.shape and table[0] in (1, shape[0]) and table[3] == size, "the tables do not suit it")
    return size


def angle_rows(match: Match, tokens: Shape, size: int) -> tuple[Value, Value, Value]:
    """The cosines and sines with one angle for each pair, and each token's row in them."""
    tables, count = map(match.tensor, ("cos", "sin")), math.prod(tokens)
    if "unstacked" in match:
        evens = [np.array([bound]) for bound in (0, size, -1, 2)]
        cos, sin = (match.call("Slice", reshaped(each, (count, size)), *evens) for each in tables)
        return cos, sin, np.arange(count).reshape(tokens)
    # Seen as rows of half the width, the tables need no cutting: each token looks up every second row.
    cos, sin = (reshaped(each, (2 * count, size // 2)) for each in tables)
    return cos, sin, np.arange(0, 2 * count, 2).reshape(tokens)


def _run(kernel: KernelCall, match: Match) -> Value:
    x, size = match.tensor("x"), turned_size(match)
    shape, table = four_axes(x), four_axes(match.tensor("cos"))
    settings = {"rotary_embedding_dim": size, "interleaved": int("unstacked" in match)}
    if table[1:3] != (1, shape[2]):
        require(table[1:3] == (shape[1], 1), "the heads do not share their angles")
        shape, settings["num_heads"] = (*shape[:2], shape[2] * shape[3]), shape[2]
    angles = angle_rows(match, (table[0], table[1] * table[2]), size)
    return reshaped(kernel(reshaped(x, shape), *angles, **settings), x.shape)


RULES = [Rule("ai.onnx.RotaryEmbedding", "Neg", 6, _spellings, _run, _check_tables)]
