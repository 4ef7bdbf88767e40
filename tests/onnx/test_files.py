"""The forms that a model comes in: bytes, files with external data, sparse tensors, and odd opsets."""

import gc
import os
import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.numeric import assert_same, parse_model, sample

from hfkernels import InputError
from hfkernels.onnx import is_compatible, prepare, run_model

ZEROS = np.zeros(4, np.float32)


def shifting(shift=None, opset=20):
    return parse_model("(float[4] x) => (y) { y = Add(x, w) }", opset, **({} if shift is None else {"w": shift}))


def saved(folder, shift):
    folder.mkdir(parents=True)
    onnx.save(shifting(shift), folder / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    return folder / "model.onnx"


def test_bytes():
    assert_same(run_model(shifting(sample(4)).SerializeToString(), ZEROS).y, sample(4))
    assert not is_compatible(b"not a model")


def test_damaged_bytes():
    model = shifting(sample(4))
    model.opset_import[0].domain = "acme"
    with pytest.raises(InputError, match="is not text"):
        prepare(model.SerializeToString().replace(b"acme", b"ac\xffe"))
    model = shifting(np.int32([1]))
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.initializer[0].int64_data.append(1)
    with pytest.raises(InputError, match="cannot read the model"):
        prepare(model)


def test_external_data_never_comes_from_the_working_directory(tmp_path, monkeypatch):
    path = saved(tmp_path / "ours", sample(4))
    monkeypatch.chdir(saved(tmp_path / "other", sample(4, seed=1)).parent)
    assert_same(run_model(path, ZEROS).y, sample(4))
    for model in (path.read_bytes(), onnx.load(path, load_external_data=False)):
        with pytest.raises(InputError, match="it is in the file 'data', so pass the model's path"):
            prepare(model)


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_external_data_behind_the_links_of_the_hub_cache(tmp_path):
    blobs, snapshot = saved(tmp_path / "blobs", sample(4)).parent, tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, blob in ("model.onnx", "a1"), ("data", "b2"):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    assert_same(run_model(snapshot / "model.onnx", ZEROS).y, sample(4))
    (snapshot / "data").unlink()
    (snapshot / "data").symlink_to(saved(tmp_path / "private", ZEROS).with_name("data"))
    with pytest.raises(InputError, match="'data' is outside the model's folder"):
        prepare(snapshot / "model.onnx")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../other/data", "outside the model's folder"),
        ("location", ".", "is not a file"),
        ("offset", "4", "has 16 bytes, and it needs 16 from byte 4"),
        ("length", "8", r"its length does not suit its shape, \[4\]"),
    ],
)
def test_bad_external_data(tmp_path, key, value, message):
    path, _ = saved(tmp_path / "ours", ZEROS), saved(tmp_path / "other", ZEROS)
    model = onnx.load(path, load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = value
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match=message):
        prepare(path)


def test_a_pickle_holds_the_files_unless_they_have_changed(tmp_path):
    session = prepare(path := saved(tmp_path / "ours", sample(4)))
    pickled = pickle.dumps(session)
    path.with_name("data").write_bytes(bytes(32))
    assert_same(pickle.loads(pickled).run(ZEROS).y, sample(4))
    with pytest.raises(InputError, match="has changed since the model was prepared"):
        pickle.dumps(session)


def test_a_missing_file_gets_no_verdict(tmp_path):
    with pytest.raises(InputError, match="cannot read the model"):
        is_compatible(tmp_path / "missing.onnx")


@pytest.mark.parametrize("indices", [[1, 3], [[1], [3]]])
def test_sparse_tensors(indices):
    parts = numpy_helper.from_array(np.float32([5, 6]), "w"), numpy_helper.from_array(np.int64(indices))
    as_initializer, as_node, sparse = shifting(), shifting(), helper.make_sparse_tensor(*parts, [4])
    as_initializer.graph.sparse_initializer.append(sparse)
    as_node.graph.node.append(helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    assert [run_model(model, ZEROS).y.tolist() for model in (as_initializer, as_node)] == [[0, 5, 0, 6]] * 2


def test_the_default_domain_may_be_spelled_out():
    model = shifting(sample(4))
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    assert_same(run_model(model, ZEROS).y, sample(4))


def test_an_unknown_opset_is_refused():
    with pytest.raises(InputError, match=r"the model has opset 999, and onnx \S+ knows opsets up to"):
        prepare(shifting(ZEROS, 999))


def test_an_opset_from_before_numpys_broadcasting():
    model = parse_model(
        "(float[2, 3] x) => (float[2, 3] y) { y = Add <broadcast = 1, axis = 0> (x, w) }", 6, w=sample(2)
    )
    assert_same(run_model(model, sample(2, 3)).y, sample(2, 3) + sample(2)[:, None])


@pytest.mark.parametrize("is_enabled", [False, True])
def test_the_garbage_collector_is_left_as_it_was(is_enabled):
    try:
        (gc.enable if is_enabled else gc.disable)()
        with pytest.raises(InputError):
            prepare(b"not a model")
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
