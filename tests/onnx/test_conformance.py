"""ONNX's backend test suite, through its own runner, for every op that has a built-in kernel."""

import re
import unittest
import warnings

import onnx.backend.test
import pytest
from onnx.backend.test.loader import load_model_tests

import hfkernels.onnx
from hfkernels._artifact import builtin_ids

OPS = [op_id.removeprefix("ai.onnx.") for op_id in builtin_ids() if op_id.startswith("ai.onnx.")]
VIEWS = ["Flatten", "Reshape", "Squeeze", "Unsqueeze"]

#: The cases that docs/onnx.md lists, all for a dtype that WebGPU's kernel format lacks.
LEFT_OUT = re.compile(
    r"""_(add|sub|mul|div|(de)?quantizelinear)_uint(16|64)$
      | _pow_types_float32_uint64$
      | _cast(like)?_.*(DOUBLE|BFLOAT16|FLOAT8|FLOAT4|INT4|INT2)
      | quantizelinear_(e4m3fn|e5m2|float4e2m1|u?int[24]$)""",
    re.VERBOSE,
)


@pytest.fixture(scope="module")
def suite():
    """Each case with its test. Making the cases takes seconds, so it waits until one is wanted."""
    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(hfkernels.onnx, __name__).test_cases["OnnxBackendNodeModelTest"]
    return [(case, runner(f"{case.name}_cpu")) for case in load_model_tests(kind="node")]


@pytest.mark.parametrize("op", OPS + VIEWS)
def test_the_cases_of_an_op(op, suite):
    result = unittest.TestResult()
    for case, test in suite:
        if [node.op_type for node in case.model.graph.node] != [op]:
            continue
        if LEFT_OUT.search(case.name):
            with pytest.raises(hfkernels.InputError, match=r"is \w+, and the kernel takes"):
                hfkernels.onnx.prepare(case.model)
        else:
            test.run(result)
    problems = [f"{test}\n{text}" for test, text in result.errors + result.failures + result.skipped]
    assert not problems, "\n".join(problems)
    assert result.testsRun > 0
