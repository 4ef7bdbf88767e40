"""MultiHeadAttention in NumPy, in float64."""

import numpy as np


def reference(inputs, attrs):
    tensors = [inputs[name].astype(np.float64) for name in ("queryT", "keyT", "valueT")]
    if "biasT" in inputs:
        tensors = [each + bias for each, bias in zip(tensors, np.split(inputs["biasT"], 3), strict=True)]
    query, key, value = (each.reshape(*each.shape[:2], attrs["num_heads"], -1) for each in tensors)
    scores = np.einsum("bqhd,bkhd->bhqk", query, key) * (attrs.get("scale") or query.shape[-1] ** -0.5)
    scores = scores + inputs.get("attentionBiasT", 0)
    if attrs.get("unidirectional"):
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    output = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(axis=-1, keepdims=True), value)
    return {"outputT": output.reshape(inputs["queryT"].shape).astype(inputs["queryT"].dtype)}
