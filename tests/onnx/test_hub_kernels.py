"""Models that run on kernels from a Hub organisation or a lock file."""

import pickle

import numpy as np
import pytest
from support.authoring import cli, editing
from support.builtins import write_flat_source
from support.numeric import assert_close, parse_model, sample

from hfkernels import InputError, UntrustedKernelError
from hfkernels._artifact import builtin_folder
from hfkernels.onnx import prepare, run_model
from hfkernels.testing import LocalHub

X, WEIGHT, BIAS = sample(3, 4), sample(4, 8), sample(8)
LINEAR = parse_model("(float[n, 4] x) => (y) { p = MatMul(x, w) y = Add(p, b) }", w=WEIGHT, b=BIAS)


@pytest.fixture
def hub():
    with LocalHub() as hub:
        for op in ("ai.onnx.MatMul", "ai.onnx.Add"):
            hub.add_kernel(f"acme/{op}", builtin_folder(op))
        yield hub


def from_acme(hub):
    return {"organization": "acme", "endpoint": hub.endpoint, "trust_remote_code": True}


def test_an_organisation_is_followed_and_a_lock_is_kept_to(hub, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.hfkernels.dependencies]\n"acme/ai.onnx.MatMul" = 1\n"acme/ai.onnx.Add" = 1\n'
    )
    cli("lock", tmp_path, "--trust-remote-code", "--endpoint", hub.endpoint)
    subtracts = write_flat_source(tmp_path / "subtracts", "Sub")
    with editing(subtracts / "manifest.json") as manifest:
        manifest["name"] = "Add"
    hub.add_kernel("acme/ai.onnx.Add", subtracts)
    assert_close(run_model(LINEAR, X, **from_acme(hub)).y, X @ WEIGHT - BIAS)
    hub.stop()
    locked = {"organization": "acme", "endpoint": hub.endpoint, "lockfile": tmp_path / "hfkernels.lock"}
    assert_close(run_model(LINEAR, X, **locked).y, X @ WEIGHT + BIAS)


def test_trust_is_needed_and_no_built_in_stands_in(hub):
    with pytest.raises(UntrustedKernelError):
        prepare(LINEAR, organization="acme", endpoint=hub.endpoint)
    with pytest.raises(InputError, match=r"(?s)acme/ai\.onnx\.Erf.*acme/ai\.onnx\.Sqrt"):
        prepare(parse_model("(float[2] x) => (y) { r = Sqrt(x) y = Erf(r) }"), **from_acme(hub))


def test_built_ins_fill_what_an_organisation_lacks_if_asked(hub):
    model = parse_model("(float[2] x) => (y) { r = Sqrt(x) y = Add(r, r) }")
    assert run_model(model, [[4, 9]], fill_with_builtins=True, **from_acme(hub)).y.tolist() == [4, 6]
    steps = prepare(LINEAR, fill_with_builtins=True, **from_acme(hub)).explain(X).steps
    assert [step.op_id for step in steps] == ["ai.onnx.MatMul", "ai.onnx.Add"]
    with pytest.raises(InputError, match="pass it with organization= or lockfile="):
        prepare(model, fill_with_builtins=True)


def test_a_kernel_of_the_hub_joins_no_chain_and_takes_none(hub):
    body = "p = MatMul(x, w) n = Neg(p) r = Relu(n) s = Add(r, b) y = Tanh(s)"
    model = parse_model(f"(float[n, 4] x) => (y) {{ {body} }}", w=WEIGHT, b=BIAS)
    session = prepare(model, fill_with_builtins=True, **from_acme(hub))
    assert [step.op_id.rpartition(".")[2] for step in session.explain(X).steps] == ["MatMul", "Chain", "Add", "Tanh"]
    assert_close(session.run(X).y, np.tanh(np.maximum(-X @ WEIGHT, 0) + BIAS))


def test_what_no_feed_reaches_is_folded_without_the_organisation(hub):
    model = parse_model("(float[8] x) => (y) { wave = Sin(b) y = Add(x, wave) }", b=BIAS)
    assert_close(run_model(model, BIAS, **from_acme(hub)).y, BIAS + np.sin(BIAS))


def test_a_pickled_session_keeps_its_commits_and_not_the_token(hub, tmp_path):
    token = hub.add_token("acme")
    pickled = pickle.dumps(prepare(LINEAR, token=token, **from_acme(hub)))
    subtracts = write_flat_source(tmp_path / "subtracts", "Sub")
    with editing(subtracts / "manifest.json") as manifest:
        manifest["name"] = "Add"
    hub.add_kernel("acme/ai.onnx.Add", subtracts)
    assert token.encode() not in pickled
    assert_close(pickle.loads(pickled).run(X).y, X @ WEIGHT + BIAS)


def test_an_int64_feed_suits_a_kernel_that_has_only_int32(hub, tmp_path):
    cast = write_flat_source(tmp_path / "cast", "Cast")
    with editing(cast / "manifest.json") as manifest:
        manifest["typeConstraints"]["T"].remove("int64")
    hub.add_kernel("acme/ai.onnx.Cast", cast)
    model = parse_model("(int64[n] mask) => (y) { flat = Flatten(mask) y = Cast <to = 1> (flat) }")
    session = prepare(model, **from_acme(hub))
    assert session.run(np.int64([1, -7])).y.tolist() == [[1], [-7]]
    with pytest.raises(InputError, match=r"mask\[1, 0\] = 2147483648 is outside"):
        session.run(np.int64([1, 2**31]))
