"""MatMulNBits and MatMulNBitsMlp in NumPy, in float64."""

import numpy as np


def unpacked(data, bits):
    """Each row of bytes as its codes."""
    return (data[..., None] >> np.arange(0, 8, bits) & 2**bits - 1).reshape(len(data), -1)


def product(x, attrs, codes, scales, bias, zeros=None):
    bits, (n, blocks, _) = attrs["bits"], codes.shape
    if zeros is None:
        zeros = np.full((n, blocks), 2.0 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = unpacked(zeros.reshape(n, -1), bits)[:, :blocks]
    centred = np.float64(unpacked(codes, bits)).reshape(n, blocks, -1) - zeros.reshape(n, blocks, 1)
    return x @ (centred * scales.reshape(n, blocks, 1)).reshape(n, -1)[:, : attrs["K"]].T + bias


def reference(inputs, attrs):
    x = total = np.float64(inputs["aT"]) + inputs.get("skipT", 0)
    if "normScaleT" in inputs:
        x = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + attrs["epsilon"]) * inputs["normScaleT"]
    if "bT" in inputs:
        y = product(x, attrs, inputs["bT"], inputs["scalesT"], inputs.get("biasT", 0), inputs.get("zeroPointsT"))
    else:
        gate, up = (
            product(x, attrs, inputs[f"{side}BT"], inputs[f"{side}ScalesT"], inputs.get(f"{side}BiasT", 0))
            for side in ("gate", "up")
        )
        y = gate * (1 + np.tanh(gate / 2)) / 2 * up
    return {"yT": y, "residualT": total}
