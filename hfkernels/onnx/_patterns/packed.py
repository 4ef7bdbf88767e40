"""Products with packed weights: a gated pair of them, a bias after one, and the RMS norm that only they read."""

import math
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from hfkernels._graph import Value
from hfkernels.onnx._patterns.norms import rms_node_of
from hfkernels.onnx._patterns.rule import Group, KernelCall, Match, Rule, Surroundings, any_of, both_orders, require
from hfkernels.onnx._reading import op_id

_PRODUCT = "com.microsoft.MatMulNBits"
_SETTINGS = ("K", "N", "bits", "block_size", "weight_prepacked")
#: MatMulNBits normalises only in its variant for a few rows, which can be slower than tiles for more than this.
_FEW_ROWS = 16


def _gated(op: Any) -> list[Any]:
    gate = Var("gate")
    quick = op.QuickGelu(gate, alpha=1.0, _domain="com.microsoft")
    silu = any_of(*both_orders(op.Mul, gate, op.Sigmoid(gate)), op.Swish(gate, alpha=1.0), quick)
    return both_orders(op.Mul, silu, Var("up"))


def _settings(product: ir.Node) -> dict[str, Any]:
    return {name: product.attributes[name].value for name in _SETTINGS if name in product.attributes}


def _bind(group: Group, node: ir.Node, *variables: str) -> bool:
    """Add the node, and name its inputs. False, and no change, if it has an input for which there is no variable."""
    given = {at: value for at, value in enumerate(node.inputs) if value is not None}
    if not all(at < len(variables) and variables[at] for at in given):
        return False
    group.nodes.add(node)
    group.bound.update({variables[at]: value for at, value in given.items()})
    return True


def _take_products(group: Group, around: Surroundings) -> str | None:
    gate, up = (around.free_producer(group.bound.pop(side)) for side in ("gate", "up"))
    if gate is None or up is None or not op_id(gate) == op_id(up) == _PRODUCT:
        return ""
    if gate.inputs[:1] != up.inputs[:1] or _settings(gate) != _settings(up):
        return "the two products differ in their input or their settings"
    for side, node in ("gate", gate), ("up", up):
        if not _bind(group, node, "x", f"{side}_codes", f"{side}_scales", "", "", f"{side}_bias"):
            return "a product has zero points"
    group.attributes.update(_settings(gate))
    _take_norm(group, around)
    return None


def _take_norm(group: Group, around: Surroundings) -> bool:
    """Add the norm that makes `x`, if nothing else needs its result or its statistics."""
    norm = rms_node_of(group.bound["x"], around) if "x" in group.bound else None
    if norm is None or any(around.is_read_outside(value, group.nodes) for value in norm.last.outputs[:3]):
        return False
    group.nodes |= norm.nodes
    group.bound |= norm.bound
    group.outputs += norm.outputs[1:]
    group.attributes.update(epsilon=norm.attributes["epsilon_attribute"], axis=norm.attributes["axis_attribute"])
    group.attributes["gives_sum"] = len(group.outputs) > 1
    return True


def _call(kernel: KernelCall, match: Match, *variables: str, **more: Any) -> Value:
    settings = dict(match.attributes)
    require(settings.pop("axis", -1) in (-1, len(match.tensor("x").shape) - 1), "the norm spans several axes")
    require(not settings.pop("weight_prepacked", 0), "the weights are in the layout of another runtime")
    also = [1] if settings.pop("gives_sum", False) else []
    return kernel(*map(match.tensor, variables), also=also, **settings, **more)


def _run_gated(kernel: KernelCall, match: Match) -> Value:
    weights = [f"{side}_{part}" for side in ("gate", "up") for part in ("codes", "scales", "bias")]
    return _call(kernel, match, "x", "skip", "scale", *weights, activation="silu")


def _products(op: Any) -> list[Any]:
    return [op.MatMulNBits(Var("x"), Var("codes"), Var("scales"), _domain="com.microsoft", _allow_other_inputs=True)]


def _take_own_norm(group: Group, around: Surroundings) -> str | None:
    group.attributes.update(_settings(group.last))
    return None if _bind(group, group.last, "x", "codes", "scales") and _take_norm(group, around) else ""


def _biased(op: Any) -> list[Any]:
    return both_orders(op.Add, _products(op)[0], Var("bias"))


def _take_bias(group: Group, around: Surroundings) -> str | None:
    (product,) = group.nodes - {group.last}
    group.attributes.update(_settings(product))
    is_bias = not around.varies(group.bound["bias"])
    return None if is_bias and _bind(group, product, "x", "codes", "scales", "zero_points") else ""


def _run_product(kernel: KernelCall, match: Match) -> Value:
    return _call(kernel, match, "x", "codes", "scales", "zero_points", "g_idx", "bias", "skip", "scale")


def _run_normed(kernel: KernelCall, match: Match) -> Value:
    require(math.prod(match.tensor("x").shape[:-1]) <= _FEW_ROWS, "with many rows, the norm has its own dispatch")
    return _run_product(kernel, match)


RULES = [
    *(
        Rule(f"{_PRODUCT}Mlp", anchor, reach, _gated, _run_gated, _take_products)
        for anchor, reach in [("Sigmoid", 2), ("Swish", 1), ("QuickGelu", 1)]
    ),
    Rule(_PRODUCT, "MatMulNBits", 1, _biased, _run_product, _take_bias),
    Rule(_PRODUCT, "MatMulNBits", 0, _products, _run_normed, _take_own_norm),
]
