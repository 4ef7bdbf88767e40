"""RotaryEmbedding in NumPy, as a product of complex numbers."""

import numpy as np


def reference(inputs, attrs):
    x = inputs["x"].astype(np.float64)
    turns = inputs["cos"].astype(np.float64) + 1j * inputs["sin"].astype(np.float64)
    if (positions := inputs.get("positionIds")) is not None:
        turns = turns[positions if positions.ndim == 2 else positions + np.arange(x.shape[-2])[None]]
    count = attrs.get("num_heads") or x.shape[-1] // (2 * turns.shape[-1])
    heads = x.swapaxes(1, 2) if x.ndim == 4 else x.reshape(*x.shape[:2], count, -1)
    pair = np.arange(turns.shape[-1])
    first, second = (2 * pair, 2 * pair + 1) if attrs.get("interleaved") else (pair, pair + pair.size)
    turned = (heads[..., first] + 1j * heads[..., second]) * turns[:, :, None]
    heads[..., first], heads[..., second] = turned.real, turned.imag
    return {"y": heads.swapaxes(1, 2) if x.ndim == 4 else heads.reshape(x.shape)}
