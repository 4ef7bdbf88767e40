"""A small file can declare a huge model. It is refused before it takes the memory or the time."""

import os

import numpy as np
import onnx
import pytest
from support.numeric import parse_model

from hfkernels import DeviceError, InputError
from hfkernels.onnx import _files, is_compatible, prepare


def with_constant(body, **weights):
    return parse_model(f"(float x) => (y) {{ {body} y = Add(x, c) }}", 21, **weights)


@pytest.mark.parametrize(("dtype", "data"), [("FLOAT", None), ("INT4", None), ("INT4", b"\x21"), ("UINT2", b"")])
@pytest.mark.parametrize("extent", [100, 10**15])
def test_a_weight_that_lacks_data_is_not_filled_with_zeros(dtype, data, extent):
    model = with_constant("c = Cast <to = 1> (w)")
    model.graph.initializer.add(name="w", data_type=getattr(onnx.TensorProto, dtype), dims=[extent], raw_data=data)
    with pytest.raises(InputError, match=rf"'w': it has too little data for its shape, \[{extent}\]"):
        prepare(model)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c = ConstantOfShape(huge)", "the limit is 4,294,967,295 elements"),
        ("c = Tile(list, huge)", "the limit is 4,294,967,295 elements"),
        ("c = Expand(list, huge)", "the limit is 4,294,967,295 elements"),
        ("r = Range(one, far, one) c = Cast <to = 1> (r)", "its limit is 134,217,728 values"),
        ("e = ConstantOfShape(empty) s = SplitToSequence(e) c = SequenceAt(s, zero)", "the limit is 65,536"),
    ],
)
def test_a_huge_constant(body, message):
    weights = {"huge": [10**12], "list": np.float32([1]), "one": 1.0, "far": 1e12, "empty": [10**9, 0], "zero": 0}
    with pytest.raises((InputError, DeviceError), match=message):
        prepare(with_constant(body, **weights))


@pytest.mark.parametrize(("last", "message"), [("Neg", "expand to more than 262,144"), ("own.f0", "calls itself")])
def test_functions_without_end(last, message):
    header = '<domain: "own", opset_import: ["": 21, "own": 1]>'
    bodies = [f"t = own.f{at + 1}(a) b = own.f{at + 1}(t)" for at in range(40)] + [f"b = {last}(a)"]
    model = with_constant("c = own.f0(x)")
    model.opset_import.add(domain="own", version=1)
    for at, body in enumerate(bodies):
        model.functions.append(onnx.parser.parse_function(f"{header} f{at} (a) => (b) {{ {body} }}"))
    with pytest.raises(InputError, match=message):
        prepare(model)


def test_a_file_past_protobufs_limit_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "MAX_BYTES", 10)
    onnx.save(with_constant("c = Neg(x)"), path := tmp_path / "model.onnx")
    with pytest.raises(InputError, match="must be saved as external data"):
        prepare(path)


@pytest.mark.skipif(os.name == "nt", reason="it has no such device")
def test_a_stream_without_end_is_not_read():
    with pytest.raises(InputError, match="is not a file"):
        prepare("/dev/zero")


@pytest.mark.parametrize("function", [prepare, is_compatible])
def test_running_out_of_memory_gives_no_verdict(function, monkeypatch):
    monkeypatch.setattr(_files, "_parsed", lambda contents: bytes(2**60))
    with pytest.raises(InputError, match="does not fit in this process's memory"):
        function(b"")
