"""torch's own layers: keeping them in captured graphs, and spelling out the fused forms that its exporter refuses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hfkernels.torch._corrections import additive_mask


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    q, k, v = (
        torch.unflatten(functional.linear(x, weight, bias), -1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    if mask is not None:
        # The fused layers hide a key wherever the mask is not zero, whatever its dtype. Type 1 is [batch, keys].
        mask = additive_mask((mask[:, None, None] if mask_type == 1 else mask) == 0, q)
    weights = None
    if need_weights:
        scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
        weights = (scores if mask is None else scores + mask).softmax(-1)
        mixed, weights = weights @ v, weights.mean(1) if average_weights else weights
    else:
        mixed = functional.scaled_dot_product_attention(q, k, v, mask)
    return functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (uses_gelu, norm_first, epsilon), (mask, mask_type) = rest[:4], rest[4:7], rest[15:]
    norms, widening, narrowing = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]

    def attend(x: Tensor) -> Tensor:
        return _multi_head_attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(x: Tensor) -> Tensor:
        wide = functional.linear(x, *widening)
        return functional.linear(functional.gelu(wide) if uses_gelu else wide.relu(), *narrowing)

    for block, (scale, shift) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, epsilon)
    return x


#: Calls in a captured graph, and what stands in for each.
FUSED_LAYERS: dict[object, Callable[..., Any]] = {
    torch._native_multi_head_attention: _multi_head_attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}


def keep_layers_in_graphs() -> None:
    """Otherwise torch leaves these layers out of every graph, and runs them on the CPU without a word."""
    torch._dynamo.config.allow_rnn = True

    # nn.Transformer's layers read their mask to see if it is causal. That is only a hint: they apply it either way.
    @torch.compiler.substitute_in_graph(torch.nn.modules.transformer._detect_is_causal_mask)
    def _(mask: Tensor | None, is_causal: bool | None = None, size: int | None = None) -> bool:
        return is_causal is True
