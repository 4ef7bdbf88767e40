"""The rows that a decoder takes from its table of positions. A context that outgrows the table must be an error."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import partial

import onnx_ir as ir

from hfkernels._errors import InputError
from hfkernels._graph import Compute, Context, Node, Use, Value
from hfkernels.onnx._host import slices_of
from hfkernels.onnx._reading import dtype_of, op_id, static_shape
from hfkernels.onnx._views import VIEWS

#: Indices that pass only through these are checked as they were fed.
_KEEP_VALUES = frozenset({*VIEWS, "ai.onnx.Cast"})


def with_checked_positions(
    node: ir.Node, made: Node, name_of: Callable[[ir.Value], str], varying: Set[str], feeds: Set[str]
) -> Node:
    """A node of a model with a cache, changed so that the host sees which rows of a table it takes."""
    if made.op_id == "ai.onnx.Gather" and made.inputs[0] not in varying and made.inputs[1] in varying:
        makers = _makers(node.inputs[1], lambda value: name_of(value) in varying, lambda value: name_of(value) in feeds)
        if makers is not None and not _KEEP_VALUES.issuperset(map(op_id, makers)):
            return replace(made, uses=[Use.DATA, Use.HOST])
    elif made.op_id == "ai.onnx.Slice" and made.compute and made.host and _slides_along_a_table(node):
        host = replace(made.host, compute=partial(_sliced_on_host, made.host.compute))
        uses, signature = [Use.DATA, *[Use.HOST] * len(made.uses[1:])], made.signature and (_sliced, made.signature)
        return replace(made, compute=partial(_sliced, made.compute), host=host, uses=uses, signature=signature)
    return made


def _makers(
    value: ir.Value | None, varies: Callable[[ir.Value], bool], is_fed: Callable[[ir.Value], bool]
) -> set[ir.Node] | None:
    """The nodes that compute it from fed integers, or None if any other data reaches it."""
    found: set[ir.Node] = set()
    waiting = [value]
    while waiting:
        if (value := waiting.pop()) is None or not varies(value) or (node := value.producer()) in found:
            continue
        if dtype_of(value) not in ("int32", "int64", "bool"):
            return None
        if is_fed(value):
            continue
        if node is None or op_id(node) in ("ai.onnx.If", "ai.onnx.Loop", "ai.onnx.Scan"):
            return None
        found.add(node)
        waiting += node.inputs
    return found


def _slides_along_a_table(node: ir.Node) -> bool:
    """Whether it takes `table[past : past + new]`, as far as that shows: both bounds are computed."""
    table, starts, ends, *_ = node.inputs
    if table is None or table.const_value is None or len(static_shape(table) or ()) != 2:
        return False
    is_computed = all(each is not None and each.const_value is None for each in (starts, ends))
    return is_computed and "float" in (dtype_of(table) or "")


def _check_end(inputs: Sequence[Value]) -> None:
    """Slice would give too few rows, and broadcasting would then drop the token or repeat the last position."""
    table, *bounds = inputs
    rows = slices_of(table.shape, *bounds)[0]
    # An end that is far past the table is how exporters write `table[start:]`.
    if rows.step == 1 and table.shape[0] < rows.stop < 2**31 - 1:
        raise InputError(f"position {rows.stop - 1} is past the end of a table of {table.shape[0]} positions")


def _sliced(plain: Compute, context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    _check_end(inputs)
    return plain(context, inputs)


def _sliced_on_host(plain: Callable[[Sequence[Value]], Sequence[Value]], inputs: Sequence[Value]) -> Sequence[Value]:
    _check_end(inputs)
    return plain(inputs)
