"""Ascend C's Scatter on plain bytes. An offset that is misaligned or out of range is skipped."""

import numpy as np


def chosen_pairs(attrs, size, available):
    """The position in src and in dstOffset of each element to write, in order."""
    if "repeatTime" not in attrs:
        return [(i, i) for i in range(attrs.get("count", available))]
    period = 128 if size == 1 else 256 // size
    stride = attrs["srcRepStride"] * 32 // size if "srcRepStride" in attrs else period
    mask = attrs.get("mask", period)
    bits = sum(word << 32 * i for i, word in enumerate(mask)) if isinstance(mask, list) else 2**mask - 1
    chosen = [i for i in range(period) if bits >> i & 1]
    return [(repeat * stride + i, repeat * period + i) for repeat in range(attrs["repeatTime"]) for i in chosen]


def reference(inputs, attrs):
    dst, src = inputs["dst"], inputs["src"].tobytes()
    size, memory = dst.itemsize, bytearray(dst.tobytes())
    for source, entry in chosen_pairs(attrs, size, len(src) // size):
        address = attrs.get("dstBaseAddr", 0) + int(inputs["dstOffset"].flat[entry])
        if address % size == 0 and address < len(memory):
            memory[address : address + size] = src[source * size : (source + 1) * size]
    return {"output": np.frombuffer(memory, dst.dtype).reshape(dst.shape)}
