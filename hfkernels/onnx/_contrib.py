"""What we know of ONNX Runtime's own ops, for which `onnx` has no schema."""

from collections.abc import Callable, Set

import onnx
import onnx_ir as ir

from hfkernels._errors import InputError
from hfkernels.onnx._definitions import function
from hfkernels.onnx._qlinear import qlinear_definition

#: The names of an op's inputs and outputs by position, where a manifest leaves some out. Others go in its order.
SIGNATURES = {
    f"com.microsoft.{name}": (inputs.split(), outputs.split())
    for name, inputs, outputs in [
        (
            "MultiHeadAttention",
            "query key value bias key_padding_mask attention_bias past_key past_value past_sequence_length",
            "output present_key present_value qk",
        ),
        (
            "GroupQueryAttention",
            "query key value past_key past_value seqlens_k total_sequence_length cos_cache sin_cache position_ids "
            "attention_bias head_sink k_scale v_scale q_norm_weight k_norm_weight query_seqlens",
            "output present_key present_value output_qk",
        ),
        # The inputs after `bias`, and the second output, are those of our kernel, for the fusion with a norm.
        ("MatMulNBits", "A B scales zero_points g_idx bias skip norm_scale", "Y input_skip_bias_sum"),
        ("SkipLayerNormalization", "input skip gamma beta bias", "output mean inv_std_var input_skip_bias_sum"),
        ("SkipSimplifiedLayerNormalization", "input skip gamma bias", "output mean inv_std_var input_skip_bias_sum"),
    ]
}

_ACTIVATIONS = frozenset(
    {"Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"}
)


def contrib_function(node: ir.Node) -> onnx.FunctionProto | None:
    """The definition of an op that ONNX Runtime's optimiser makes of others, for when no kernel takes the node."""
    if node.domain != "com.microsoft" or not (found := _DEFINITIONS.get(node.op_type) or qlinear_definition(node)):
        return None
    inputs, attributes, body = found
    names = inputs.split()
    for name in node.attributes.keys() - attributes.split():
        raise InputError(f"its attribute {name!r} is not supported")
    for at, value in enumerate(node.inputs):
        if value is not None and (at >= len(names) or names[at].startswith("no_")):
            raise InputError(f"its input {at} is not supported")
    given = {name for name, value in zip(names, node.inputs, strict=False) if value is not None}
    # Opset 23 has the op that attends to a past.
    outputs, opset = (["y", "all_k", "all_v"], 23) if "past_k" in given else (["y"], 21)
    for at, value in enumerate(node.outputs):
        if value.name and at >= len(outputs):
            raise InputError(f"its output {at} is not supported")
    declared = f"<{', '.join(attributes.split())}>" if attributes else ""
    text = body if isinstance(body, str) else body(node, given)
    return function(f"{declared} ({', '.join(names)}) => ({', '.join(outputs)})", text, opset)


def _fused_gemm(node: ir.Node, given: Set[str]) -> str:
    activation = node.attributes["activation"].value if "activation" in node.attributes else None
    if not isinstance(activation, str) or activation not in _ACTIVATIONS:
        raise InputError(f"its activation {activation!r} is not supported")
    product = "alpha: float = @alpha, beta: float = @beta, transA: int = @transA, transB: int = @transB"
    settings = ", ".join(f"{name}: float = @activation_{name}" for name in ("alpha", "beta", "gamma"))
    return f"product = Gemm <{product}> (a, b, c) y = {activation} <{settings}> (product)"


def _integer_product(node: ir.Node, given: Set[str]) -> str:
    return f"""whole = MatMulInteger(a, b, a_zero, b_zero) real = Cast <to = 1> (whole)
        a_wide = Cast <to = 1> (a_scale) b_wide = Cast <to = 1> (b_scale) scale = Mul(a_wide, b_wide)
        scaled = Mul(real, scale) product = CastLike(scaled, b_scale)
        y = {"Add(product, bias)" if "bias" in given else "Identity(product)"}"""


def _quantizing_product(node: ir.Node, given: Set[str]) -> str:
    return f"a, a_scale, a_zero = DynamicQuantizeLinear(x) {_integer_product(node, given)}"


def _masked_attention(node: ir.Node, given: Set[str]) -> str:
    """MultiHeadAttention, with `mask` turned into a bias. It holds each sequence's length, or a flag for each key."""
    settings = "num_heads: int = @num_heads, scale: float = @scale, unidirectional: int = @unidirectional"
    attend = f"y = com.microsoft.MultiHeadAttention <{settings}> (q, k, v, qkv_bias, , {{}})"
    count = "keys = Shape <start = 1, end = 2> (k)"
    if "past_k" in given:
        attend = _attention_with_past(node, given)
        count = "new = Shape <start = 1, end = 2> (k) old = Shape <start = 2, end = 3> (past_k) keys = Add(old, new)"
    if "mask" not in given:
        return attend.format("attention_bias")
    hidden = (
        "value_float: float = @mask_filter_value" if "mask_filter_value" in node.attributes else "value_float = -1e4"
    )
    return f"""zero = Constant <value_int = 0> () one = Constant <value_int = 1> ()
        {count} extents = Shape(mask) rank = Size(extents) has_lengths = Equal(rank, one)
        flags = If(has_lengths) <
            then_branch = lengths () => (below) {{
                last = Constant <value_ints = [1]> () wide = Cast <to = 7> (mask) column = Unsqueeze(wide, last)
                count = Squeeze(keys) positions = Range(zero, count, one) below = Less(positions, column)
            }},
            else_branch = marks () => (marked) {{ marked = Cast <to = 9> (mask) }}>
        front = Constant <value_ints = [0, 1, -1]> () shape = Concat <axis = 0> (front, keys)
        seen = Reshape(flags, shape)
        shown = Constant <value_float = 0.0> () hidden = Constant <{hidden}> () real = Where(seen, shown, hidden)
        padding = CastLike(real, q)
        total = {"Add(padding, attention_bias)" if "attention_bias" in given else "Identity(padding)"}
        {attend.format("total")}"""


def _attention_with_past(node: ir.Node, given: Set[str]) -> str:
    """MultiHeadAttention as ONNX's Attention, with `{}` in the place of the mask."""
    heads = "q_num_heads: int = @num_heads, kv_num_heads: int = @num_heads"
    # Only MultiHeadAttention takes a scale of 0 to mean its default.
    scale = ", scale: float = @scale" if node.attributes.get_float("scale") else ""
    attend = f"y, all_k, all_v = Attention <{heads}, is_causal: int = @unidirectional{scale}>"
    if "qkv_bias" not in given:
        return f"{attend} (q, k, v, {{}}, past_k, past_v)"
    return f"""q_bias, k_bias, v_bias = Split <num_outputs = 3> (qkv_bias)
        q_sum = Add(q, q_bias) k_sum = Add(k, k_bias) v_sum = Add(v, v_bias)
        {attend} (q_sum, k_sum, v_sum, {{}}, past_k, past_v)"""


def _projected_attention(node: ir.Node, given: Set[str]) -> str:
    if "qkv_hidden_sizes" in node.attributes:
        parts = "sizes = Constant <value_ints: ints = @qkv_hidden_sizes> () q, k, v = Split <axis = 2> (all, sizes)"
    else:
        parts = "q, k, v = Split <axis = 2, num_outputs = 3> (all)"
    return f"all = MatMul(x, weights) {parts} {_masked_attention(node, given)}"


_ATTENTION = "mask_filter_value num_heads scale unidirectional"
#: For each op: its inputs (those that start with `no_` must be left out), its attributes, and its body.
_DEFINITIONS: dict[str, tuple[str, str, Callable[[ir.Node, Set[str]], str]]] = {
    "Attention": (
        "x weights qkv_bias mask no_past attention_bias",
        f"{_ATTENTION} qkv_hidden_sizes",
        _projected_attention,
    ),
    "DynamicQuantizeMatMul": ("x b b_scale b_zero bias", "", _quantizing_product),
    "FusedGemm": (
        "a b c",
        "alpha beta transA transB activation activation_alpha activation_beta activation_gamma",
        _fused_gemm,
    ),
    "MatMulIntegerToFloat": ("a b a_scale b_scale a_zero b_zero bias", "", _integer_product),
    "MultiHeadAttention": ("q k v qkv_bias mask attention_bias past_k past_v", _ATTENTION, _masked_attention),
}
