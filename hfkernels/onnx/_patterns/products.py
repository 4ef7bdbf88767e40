"""Matrix products, with what follows them."""

import math
from typing import Any

from onnxscript.rewriter.pattern import Var

from hfkernels._graph import Value
from hfkernels.onnx._patterns.rule import (
    KernelCall,
    Match,
    Rule,
    both_orders,
    require,
)
from hfkernels.onnx._views import reshaped


def _linear_layers(op: Any) -> list[Any]:
    return both_orders(op.Add, op.MatMul(Var("x"), Var("weight")), Var("bias"))


def _run_linear(kernel: KernelCall, match: Match) -> Value:
    x, weight, bias = map(match.tensor, ("x", "weight", "bias"))
    require(len(x.shape) >= 1 and len(weight.shape) == 2, "the weight is not a matrix")
    result, rows = (*x.shape[:-1], weight.shape[1]), math.prod(x.shape[:-1])
    is_bias = bias.shape == (1,) * (min(len(bias.shape), len(result)) - 1) + result[-1:]
    require(is_bias or bias.shape == result, "what is added is neither a bias nor a residual")
    # Before opset 29, and in the published kernel, Gemm takes only matrices.
    added = reshaped(bias, result[-1:] if is_bias else (rows, result[-1]))
    return kernel(x.reshape(rows, x.shape[-1]), weight, added).reshape(result)


RULES = [Rule("ai.onnx.Gemm", "MatMul", 1, _linear_layers, _run_linear)]
