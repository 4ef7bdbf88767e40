"""SingleMatMul, GatedMatMul and TripleMatMul in NumPy, in float64."""

import numpy as np


def reference(inputs, attrs):
    x = total = np.float64(inputs["a"]) + inputs.get("skip", 0)
    if "norm_scale" in inputs:
        x = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + attrs["epsilon"]) * inputs["norm_scale"]
    if "gate" in inputs:
        gate = x @ inputs["gate"]
        return {"y": gate * np.exp(-np.logaddexp(0, -attrs["alpha"] * gate)) * (x @ inputs["up"]), "sum": total}
    if "b" in inputs:
        return {"y": x @ inputs["b"], "sum": total}
    return {f"y{at}": x @ inputs[f"b{at}"] for at in (1, 2, 3)} | {"sum": total}
