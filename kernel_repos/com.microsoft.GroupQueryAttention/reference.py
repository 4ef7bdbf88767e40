"""GroupQueryAttention in NumPy, in float64."""

import numpy as np


def normed(heads, weights, epsilon):
    return heads / np.sqrt(np.mean(heads**2, -1, keepdims=True) + epsilon) * weights


def turned(heads, turns, interleaved):
    pair = np.arange(turns.shape[-1])
    first, second = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + pair.size)
    moved = (heads[..., first] + 1j * heads[..., second]) * turns[:, None]
    heads[..., first], heads[..., second] = moved.real, moved.imag


def new_heads(inputs, attrs, positions):
    """The queries, keys and values of the new tokens, as [batch, heads, tokens, size]."""
    heads, key_heads = attrs["num_heads"], attrs["kv_num_heads"]
    given = [inputs[name].astype(np.float64) for name in ("queryT", "keyT", "valueT") if name in inputs]
    if len(given) == 1:
        size = given[0].shape[2] // (heads + 2 * key_heads)
        given = np.split(given[0], [heads * size, (heads + key_heads) * size], axis=2)
    counts = heads, key_heads, key_heads
    query, key, value = (np.stack(np.split(x, count, axis=2), axis=1) for x, count in zip(given, counts, strict=True))
    if "qNormWeightT" in inputs:
        epsilon = attrs.get("qk_norm_epsilon", 1e-6)
        query, key = normed(query, inputs["qNormWeightT"], epsilon), normed(key, inputs["kNormWeightT"], epsilon)
    if attrs.get("do_rotary"):
        turns = (inputs["cosCacheT"].astype(np.float64) + 1j * inputs["sinCacheT"])[positions]
        turned(query, turns, attrs.get("rotary_interleaved"))
        turned(key, turns[:, : key.shape[2]], attrs.get("rotary_interleaved"))
    return query, key, value


def reference(inputs, attrs):
    lengths, tokens = inputs["seqlensKT"].reshape(-1) + 1, inputs["queryT"].shape[1]
    own = np.maximum(lengths - tokens, 0)[:, None] + np.arange(tokens)
    positions = inputs.get("positionIdsT", own)
    query, *new = new_heads(inputs, attrs, positions if own[:, :1].any() else positions[:1, :1] + own)
    caches = []
    for name, rows in zip(("pastKeyT", "pastValueT"), new, strict=True):
        past = inputs.get(name, rows[:, :, :0]).astype(np.float64)
        spare = max(inputs["totalSequenceLengthT"].item() - past.shape[2], 0)
        caches.append(np.pad(past, [(0, 0), (0, 0), (0, spare), (0, 0)]))
        for entry, start in enumerate(np.maximum(lengths - rows.shape[2], 0)):
            caches[-1][entry, :, start : start + rows.shape[2]] = rows[entry]

    sinks = inputs.get("headSinkT", np.array(0.0 if attrs.get("smooth_softmax") == 1 else -np.inf)).reshape(-1, 1, 1)
    output = np.zeros_like(query)
    for entry, length in enumerate(lengths):
        key, value = (each[entry, :, :length].repeat(query.shape[1] // each.shape[1], 0) for each in caches)
        scores = query[entry] @ key.swapaxes(1, 2) * (attrs.get("scale") or query.shape[3] ** -0.5)
        if (cap := attrs.get("softcap", 0)) > 0:
            scores = cap * np.tanh(scores / cap)
        if (bias := inputs.get("attentionBiasT")) is not None:
            scores = scores + bias[entry % len(bias), ..., :length]
        age = own[entry, :, None] - np.arange(length)
        if attrs.get("causal", 1):
            scores = np.where(age < 0, -np.inf, scores)
        if (window := attrs.get("local_window_size", -1)) > 0:
            scores = np.where(age >= window, -np.inf, scores)
        peak = np.maximum(scores.max(2, keepdims=True, initial=-1e300), sinks)
        weights = np.exp(scores - peak)
        output[entry] = weights / np.maximum(weights.sum(2, keepdims=True) + np.exp(sinks - peak), 1) @ value
    joined = np.concatenate(list(output.swapaxes(0, 1)), axis=2)
    return {"outputT": joined, "presentKeyT": caches[0], "presentValueT": caches[1]}
