"""GatherBlockQuantized in NumPy, in float64."""

import numpy as np


def reference(inputs, attrs):
    bits, size = attrs["bits"], attrs["block_size"]

    def unpacked(data):
        codes = data[..., None] >> np.arange(0, 8, bits) & 2**bits - 1
        return np.float64(codes).reshape(*data.shape[:-1], -1)

    codes = unpacked(inputs["dataT"])
    block = np.arange(codes.shape[-1]) // size
    zeros = unpacked(inputs["zeroPointsT"])[..., block] if "zeroPointsT" in inputs else 2 ** (bits - 1)
    return {"outputT": ((codes - zeros) * inputs["scalesT"][..., block])[inputs["indicesT"]]}
