"""Small models for faults that users of other runtimes reported, with the right values."""

import json

import numpy as np
import onnx

import hfkernels.onnx


def arrays(described):
    return {
        name: np.array(each["values"]).astype(each["dtype"]).reshape(each["shape"]) for name, each in described.items()
    }


def test_each_gives_the_right_values(shared):
    for case in json.loads((shared / "cases" / "onnx.json").read_text(encoding="utf-8")):
        outputs = hfkernels.onnx.run_model(onnx.parser.parse_model(case["model"]), arrays(case["inputs"]))
        for name, expected in arrays(case["outputs"]).items():
            if case["rtol"] or case["atol"]:
                np.testing.assert_allclose(
                    outputs[name], expected, case["rtol"], case["atol"], err_msg=case["name"], strict=True
                )
            else:
                np.testing.assert_array_equal(outputs[name], expected, err_msg=case["name"], strict=True)
