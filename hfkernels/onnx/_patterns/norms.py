"""LayerNorm and RMSNorm, alone or with the Add of a residual before them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter.pattern import AttrVar, Var

from hfkernels._dtypes import Shape
from hfkernels._errors import InputError
from hfkernels._graph import Value
from hfkernels.onnx._patterns.rule import (
    Group,
    KernelCall,
    Match,
    Rule,
    Surroundings,
    alone,
    any_of,
    both_orders,
    either,
    require,
)
from hfkernels.onnx._reading import attributes_of, op_id
from hfkernels.onnx._views import position_of

#: With ONNX's code for each.
_FLOATS = {"float32": 1, "float16": 10}
#: The position of the sum among the outputs of the Skip kernels.
_SUM = 3
_SKIP_RMS = "com.microsoft.SkipSimplifiedLayerNormalization"
#: For each op that is an RMS norm: the variables for its inputs, and its default epsilon.
_RMS_NODES = {
    _SKIP_RMS: (("x", "skip", "scale"), 1e-12),
    "ai.onnx.SimplifiedLayerNormalization": (("x", "scale"), 1e-5),
    "ai.onnx.RMSNormalization": (("x", "scale"), 1e-5),
}


def _maybe_cast(op: Any, x: Any) -> Any:
    """Exporters move between float16 and float32 at almost any point of a normalisation."""
    return any_of(op.Cast(x, to=1), op.Cast(x, to=10), x)


def _divided_by_root_mean_square(op: Any, x: Callable[[], Any]) -> list[Any]:
    """Each call of `x` spells it anew, since a graph may compute it once for each use."""
    squares = _maybe_cast(op, any_of(op.Pow(x(), 2), op.Mul(x(), x())))
    padded = either(op.Add, _maybe_cast(op, op.ReduceMean(squares, Var("axes"), keepdims=1)), Var("epsilon"))
    root = any_of(op.Sqrt(padded), op.Pow(padded, 0.5))
    inverse = _maybe_cast(op, any_of(op.Reciprocal(root), op.Div(1.0, root), op.Pow(padded, -0.5)))
    return [op.Div(x(), _maybe_cast(op, root)), *both_orders(op.Mul, x(), inverse)]


def _norm_inputs(op: Any) -> list[Callable[[], Any]]:
    """The second leaves a cast to float32 outside the group, for graphs that read it elsewhere too."""
    return [lambda: any_of(op.Cast(Var("x"), to=1), Var("x")), lambda: Var("x")]


def _scaled(op: Any, plain: Sequence[Any]) -> list[Any]:
    return both_orders(op.Mul, _maybe_cast(op, any_of(*plain)), Var("scale"))


def _layer_norms(op: Any) -> list[Any]:
    def centred(x: Callable[[], Any]) -> Any:
        return _maybe_cast(op, op.Sub(x(), op.ReduceMean(x(), Var(f"axes{next(means)}"), keepdims=1)))

    spellings = []
    for x in _norm_inputs(op):
        means = count()
        plain = _divided_by_root_mean_square(op, partial(centred, x))
        scaled = _scaled(op, plain)
        spellings += [*both_orders(op.Add, any_of(*scaled), Var("bias")), *scaled, *plain]
    return spellings


def _rms_norms(op: Any) -> list[Any]:
    plains = [_divided_by_root_mean_square(op, x) for x in _norm_inputs(op)]
    return [spelling for plain in plains for spelling in (*_scaled(op, plain), *plain)]


def _whole_norms(op_type: str, op: Any) -> list[Any]:
    settings = {name: AttrVar(f"{name}_attribute", can_match_none=True) for name in ("axis", "epsilon")}
    return [getattr(op, op_type)(Var("x"), Var("scale"), Var("bias", can_match_none=True), **settings)]


def _settings(match: Match, rank: int) -> tuple[int, float]:
    """How many of the last axes are normalised, and epsilon."""
    if "epsilon" not in match:
        axis = position_of(match.attributes.get("axis_attribute", -1), rank)
        return rank - axis, match.attributes.get("epsilon_attribute", 1e-5)
    given = [sorted(a + rank * (a < 0) for a in match.array(name).flat) for name in match if name.startswith("axes")]
    last = list(range(rank - len(given[0]), rank))
    require(bool(last) and all(axes == last for axes in given), "the axes are not the last ones")
    return len(last), match.number("epsilon", rank)


def _weights(match: Match, shape: Shape) -> list[Value]:
    require(match.dtype in _FLOATS, "the result is not known to be float16 or float32")
    scale = match.tensor("scale") if "scale" in match else np.ones(shape, match.dtype)
    return [scale, match.tensor("bias")] if "bias" in match else [scale]


def _normalised(kernel: KernelCall, match: Match, x: Value) -> Value:
    axes, epsilon = _settings(match, len(x.shape))
    operands = [x, *_weights(match, x.shape[-axes:])]
    if all(each.dtype == match.dtype for each in operands):
        return kernel(*operands, axis=-axes, epsilon=epsilon)
    wide = [each if each.dtype == np.float32 else match.call("Cast", each, to=_FLOATS["float32"]) for each in operands]
    result = kernel(*wide, axis=-axes, epsilon=epsilon)
    return result if match.dtype == "float32" else match.call("Cast", result, to=_FLOATS["float16"])


def _run_norm(kernel: KernelCall, match: Match) -> Value:
    return _normalised(kernel, match, match.tensor("x"))


def rms_norm_of(value: ir.Value, around: Surroundings) -> Group | None:
    """The RMS norm that makes it, as a rule's group or as one node. Its second output, if any, is `x + skip`."""
    if group := around.group_of(value):
        return group if group.op_id in (f"ai.onnx.{_RMS}", _SKIP_RMS) and "bias" not in group.bound else None
    return rms_node_of(value, around)


def rms_node_of(value: ir.Value, around: Surroundings) -> Group | None:
    """As `rms_norm_of`, for a norm that is one node."""
    node = around.free_producer(value)
    if node is None or op_id(node) not in _RMS_NODES or value is not node.outputs[0]:
        return None
    variables, epsilon = _RMS_NODES[op_id(node)]
    if any(node.inputs[len(variables) :]):
        return None
    group, given = alone(node, *variables), attributes_of(node)
    group.attributes.update(axis_attribute=given.get("axis", -1), epsilon_attribute=given.get("epsilon", epsilon))
    group.outputs += [each for each in node.outputs[_SUM:] if around.is_read_outside(each, {node})]
    return group


def rms_operands(match: Match) -> tuple[Value, Value, Value, float]:
    """`x`, the scale, `skip` and epsilon of what `rms_norm_of` gave."""
    x, skip = match.tensor("x"), match.tensor("skip")
    axes, epsilon = _settings(match, len(x.shape))
    require(axes == 1, "the norm spans several axes")
    (scale,) = _weights(match, x.shape[-1:])
    require(all(each is None or each.dtype == match.dtype for each in (x, scale, skip)), "the norm changes the dtype")
    return x, scale, skip, epsilon


def _take_residual(group: Group, around: Surroundings) -> str | None:
    add = around.free_producer(x := group.bound.pop("x"))
    if add is None or op_id(add) != "ai.onnx.Add" or x in group.bound.values():
        return ""
    group.nodes.add(add)
    group.bound.update(zip(("x", "skip"), filter(None, add.inputs), strict=True))
    if around.is_read_outside(x, group.nodes):
        group.outputs.append(x)
        group.attributes["gives_sum"] = True
    return None


def _run_skip_norm(plain: str, kernel: KernelCall, match: Match) -> Value:
    """Where the Skip kernel does not suit, the `plain` one still stands for all but the Add."""
    x, skip = sorted(map(match.tensor, ("x", "skip")), key=lambda each: (-len(each.shape), -math.prod(each.shape)))
    axes, epsilon = _settings(match, len(x.shape))
    operands, gives_sum = [x, skip, *_weights(match, x.shape[-1:])], "gives_sum" in match.attributes
    if axes == 1 and all(each.dtype == match.dtype for each in operands):
        with suppress(InputError):
            return kernel(*operands, epsilon=epsilon, also=[_SUM] if gives_sum else [])
    total = match.call("Add", x, skip)
    result = _normalised(partial(match.call, plain), match, total)
    return [result, total] if gives_sum else result


def _skip_rule(plain: str, anchor: str, reach: int, spellings: Callable[[Any], list[Any]]) -> Rule:
    op_type = "SkipLayerNormalization" if plain == _LAYER else "SkipSimplifiedLayerNormalization"
    return Rule(f"com.microsoft.{op_type}", anchor, reach, spellings, partial(_run_skip_norm, plain), _take_residual)


_LAYER, _RMS = "LayerNormalization", "RMSNormalization"

RULES = [
    _skip_rule(_LAYER, "ReduceMean", 6, _layer_norms),
    Rule(f"ai.onnx.{_LAYER}", "ReduceMean", 6, _layer_norms, _run_norm),
    _skip_rule(_RMS, "ReduceMean", 8, _rms_norms),
    Rule(f"ai.onnx.{_RMS}", "ReduceMean", 8, _rms_norms, _run_norm),
    *(
        _skip_rule(plain, op_type, 0, partial(_whole_norms, op_type))
        for plain, op_type in [(_LAYER, _LAYER), (_RMS, _RMS), (_RMS, "SimplifiedLayerNormalization")]
    ),
]
