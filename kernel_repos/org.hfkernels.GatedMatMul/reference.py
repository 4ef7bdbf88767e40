"""GatedMatMul in NumPy, in float64."""

import numpy as np


def reference(inputs, attrs):
    gate, up = (np.float64(inputs["a"]) @ np.float64(inputs[name]) for name in ("gate", "up"))
    return {"y": gate * np.exp(-np.logaddexp(0, -attrs["alpha"] * gate)) * up}
