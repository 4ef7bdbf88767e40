"""Matrix products: with the Add that follows one, three of the same rows, or of a transposed factor."""

import math
from contextlib import suppress
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from hfkernels._errors import InputError
from hfkernels._graph import Value
from hfkernels.onnx._patterns.rule import (
    Group,
    KernelCall,
    Match,
    Rule,
    Surroundings,
    both_orders,
    require,
)
from hfkernels.onnx._reading import attributes_of, dtype_of, op_id
from hfkernels.onnx._views import reshaped

#: Past this, a product's own tiles save more time than fewer dispatches do.
_FEW_ROWS = 8


def has_few_rows(x: Value) -> bool:
    return math.prod(x.shape[:-1]) <= _FEW_ROWS


def with_weights(group: Group, around: Surroundings) -> str | None:
    """Passes over a group unless each of its products is by a weight."""
    return None if all(is_by_weight(node, around) for node in group.nodes if node.op_type == "MatMul") else ""


def is_by_weight(node: ir.Node, around: Surroundings) -> bool:
    return op_id(node) == "ai.onnx.MatMul" and (weight := node.inputs[-1]) is not None and not around.varies(weight)


def _linear_layers(op: Any) -> list[Any]:
    return both_orders(op.Add, op.MatMul(Var("x"), Var("weight")), Var("bias"))


def _may_be_linear(group: Group, around: Surroundings) -> str | None:
    """A product of stacks of matrices is left to a chain."""
    return None if (shape := group.bound["weight"].shape) is None or len(shape) == 2 else ""


def _as_gemm(group: Group) -> tuple[dict[str, str], dict[str, Any]]:
    return {"a": "x", "b": "weight", "bias": "bias"}, {}


def _run_linear(kernel: KernelCall, match: Match) -> Value:
    x, weight, bias = map(match.tensor, ("x", "weight", "bias"))
    require(len(x.shape) >= 1 and len(weight.shape) == 2, "the weight is not a matrix")
    result, rows = (*x.shape[:-1], weight.shape[1]), math.prod(x.shape[:-1])
    is_bias = bias.shape == (1,) * (min(len(bias.shape), len(result)) - 1) + result[-1:]
    require(is_bias or bias.shape == result, "what is added is neither a bias nor a residual")
    # Before opset 29, and in the published kernel, Gemm takes only matrices.
    added = reshaped(bias, result[-1:] if is_bias else (rows, result[-1]))
    return kernel(x.reshape(rows, x.shape[-1]), weight, added).reshape(result)


def _products(op: Any) -> list[Any]:
    return [op.MatMul(Var("x"), Var("weight"))]


def _take_siblings(group: Group, around: Surroundings) -> str | None:
    others = [
        node
        for node in group.bound["x"].consumers()
        if node is not group.last and around.free_producer(node.outputs[0]) and is_by_weight(node, around)
    ][-2:]
    if len(others) < 2:
        return ""
    group.nodes.update(others)
    group.outputs += [node.outputs[0] for node in others]
    group.bound.update(zip(("second", "third"), filter(None, (node.inputs[1] for node in others)), strict=True))
    return with_weights(group, around)


def _run_three(kernel: KernelCall, match: Match) -> Value:
    x, *weights = map(match.tensor, ("x", "weight", "second", "third"))
    if has_few_rows(x):
        with suppress(InputError):
            return kernel(x, *weights, also=[1, 2])
    return [match.call("MatMul", x, weight) for weight in weights]


def _take_transposes(group: Group, around: Surroundings) -> str | None:
    for variable, flag in (("x", "transA"), ("weight", "transB")):
        node = around.free_producer(factor := group.bound[variable])
        if node is None or op_id(node) != "ai.onnx.Transpose" or (source := node.inputs[0]) is None:
            continue
        perm = list(attributes_of(node).get("perm", range(len(source.shape or ()))[::-1]))
        swaps_last_two = perm == [*range(len(perm) - 2), len(perm) - 1, len(perm) - 2]
        if swaps_last_two and not around.is_read_outside(factor, {group.last, node}):
            group.nodes.add(node)
            group.bound[variable], group.attributes[flag] = source, 1
    return None if group.attributes and dtype_of(group.outputs[0]) in ("float16", "float32") else ""


def _run_transposed(kernel: KernelCall, match: Match) -> Value:
    return kernel(match.tensor("x"), match.tensor("weight"), **match.attributes)


def _as_transposed(group: Group) -> tuple[dict[str, str], dict[str, Any]]:
    return {"A": "x", "B": "weight"}, group.attributes


RULES = [
    Rule("ai.onnx.Gemm", "MatMul", 1, _linear_layers, _run_linear, _may_be_linear, _as_gemm),
    Rule("org.hfkernels.TripleMatMul", "MatMul", 0, _products, _run_three, _take_siblings),
    Rule("com.microsoft.FusedMatMul", "MatMul", 0, _products, _run_transposed, _take_transposes, _as_transposed),
]
