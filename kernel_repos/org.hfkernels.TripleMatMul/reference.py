"""TripleMatMul in NumPy, in float64."""

import numpy as np


def reference(inputs, attrs):
    return {f"y{at}": np.float64(inputs["a"]) @ np.float64(inputs[f"b{at}"]) for at in (1, 2, 3)}
