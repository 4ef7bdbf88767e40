"""Gelu, Swish, and a Swish that gates another value."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from onnxscript.rewriter.pattern import Var

from hfkernels._errors import InputError
from hfkernels._graph import Value
from hfkernels.onnx._patterns.products import has_few_rows, with_weights
from hfkernels.onnx._patterns.rule import (
    Group,
    KernelCall,
    Match,
    Rule,
    any_of,
    both_orders,
    either,
    require,
)


def _halved_products(op: Any, x: Any, gate: Any) -> list[Any]:
    gate = either(op.Add, gate, 1.0)
    pairs = [(either(op.Mul, x, gate), 0.5), (either(op.Mul, x, 0.5), gate), (either(op.Mul, gate, 0.5), x)]
    return [spelling for pair in pairs for spelling in both_orders(op.Mul, *pair)]


def _gelus(op: Any) -> list[Any]:
    x = Var("x")
    return _halved_products(op, x, op.Erf(any_of(op.Div(x, math.sqrt(2)), *both_orders(op.Mul, x, math.sqrt(0.5)))))


def _tanh_gelus(op: Any) -> list[Any]:
    x = Var("x")
    cube = any_of(op.Pow(x, 3), *both_orders(op.Mul, op.Mul(x, x), x))
    cubic = either(op.Add, x, either(op.Mul, cube, 0.044715))
    return _halved_products(op, x, op.Tanh(either(op.Mul, cubic, math.sqrt(2 / math.pi))))


def _run_gelu(approximate: str, kernel: KernelCall, match: Match) -> Value:
    return kernel(match.tensor("x"), approximate=approximate)


def _gelu_rule(anchor: str, spellings: Callable[[Any], list[Any]], approximate: str) -> Rule:
    call = {"x": "x"}, {"approximate": approximate}
    return Rule("ai.onnx.Gelu", anchor, 3, spellings, partial(_run_gelu, approximate), as_call=lambda group: call)


def _swishes(op: Any, x: Any = None) -> list[Any]:
    x = x or Var("x")
    return [op.Mul(x, op.Sigmoid(any_of(x, *both_orders(op.Mul, x, Var("slope"))))), op.Mul(op.Sigmoid(x), x)]


def _gated(op: Any, gate: Any = None, linear: Any = None) -> list[Any]:
    gate = gate or Var("x")
    swish = any_of(*_swishes(op, gate), op.Swish(gate, alpha=Var("alpha")))
    return both_orders(op.Mul, swish, linear or Var("linear"))


def _gated_products(op: Any) -> list[Any]:
    return _gated(op, op.MatMul(Var("x"), Var("gate")), op.MatMul(Var("x"), Var("up")))


def slope_of(match: Match, x: Value) -> float:
    return float(match.attributes.get("alpha", match.number("slope", len(x.shape))))


def _run_swish(kernel: KernelCall, match: Match) -> Value:
    return kernel(x := match.tensor("x"), alpha=slope_of(match, x))


def _plain_swish(group: Group) -> tuple[dict[str, str], dict[str, Any]] | None:
    return None if "slope" in group.bound else ({"x": "x"}, {})


def _run_gated(kernel: KernelCall, match: Match) -> Value:
    x, linear = match.tensor("x"), match.tensor("linear")
    if x.shape != linear.shape:
        return match.call("Mul", match.call("Swish", x, alpha=slope_of(match, x)), linear)
    return kernel(x, linear, alpha=slope_of(match, x))


def _run_gated_products(kernel: KernelCall, match: Match) -> Value:
    x, gate, up = map(match.tensor, ("x", "gate", "up"))
    require(len(gate.shape) == 2 and gate.shape == up.shape, "the weights are not matrices of one shape")
    if has_few_rows(x):
        with suppress(InputError):
            return kernel(x, gate, up, alpha=slope_of(match, x))
    return match.call("SwiGLU", match.call("MatMul", x, gate), match.call("MatMul", x, up), alpha=slope_of(match, x))


RULES = [
    Rule("org.hfkernels.GatedMatMul", "MatMul", 1, _gated_products, _run_gated_products, with_weights),
    _gelu_rule("Erf", _gelus, "none"),
    _gelu_rule("Tanh", _tanh_gelus, "tanh"),
    Rule("ai.onnx.SwiGLU", "Sigmoid", 2, _gated, _run_gated),
    Rule("ai.onnx.SwiGLU", "Swish", 1, _gated, _run_gated),
    Rule("ai.onnx.Swish", "Sigmoid", 1, _swishes, _run_swish, as_call=_plain_swish),
]
