"""MatMulNBits in NumPy, in float64."""

import numpy as np


def unpacked(data, bits):
    """Each row of bytes as its codes."""
    shifts = np.arange(0, 8, bits)
    return (data[..., None] >> shifts & 2**bits - 1).reshape(len(data), -1)


def reference(inputs, attrs):
    bits, (n, blocks, _) = attrs["bits"], inputs["bT"].shape
    zeros = inputs.get("zeroPointsT", np.full((n, blocks), 2.0 ** (bits - 1))).reshape(n, -1)
    if zeros.dtype == np.uint8:
        zeros = unpacked(zeros, bits)[:, :blocks]
    codes = np.float64(unpacked(inputs["bT"], bits)).reshape(n, blocks, -1)
    weights = ((codes - zeros[..., None]) * inputs["scalesT"].reshape(n, blocks, 1)).reshape(n, -1)
    return {"yT": np.float64(inputs["aT"]) @ weights[:, : attrs["K"]].T + inputs.get("biasT", 0)}
