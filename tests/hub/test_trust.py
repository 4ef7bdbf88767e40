import logging
import pickle
import traceback

import pytest
from huggingface_hub import constants
from support.hub_kernels import OP, REPO, marker_of, serve, source, write

from hfkernels._errors import HubError, InputError, KernelError, KernelNotFoundError, UntrustedKernelError
from hfkernels._hub import fetch_kernel, fetch_pinned, update_lock

THEIRS = f"acme/{OP}"


@pytest.mark.parametrize("is_organisation", [False, True])
@pytest.mark.parametrize("consent", [False, [], ["acme/other"]])
def test_other_owners_are_refused_before_any_download(hub, fetch, is_organisation, consent):
    commit = serve(hub, repo=THEIRS)
    if is_organisation:
        hub.trust("acme", False)
    for options in ({}, {"revision": commit}):
        with pytest.raises(UntrustedKernelError, match="trust_remote_code=True"):
            fetch(THEIRS, trust_remote_code=consent, **options)
    assert not any("/resolve/" in request.path for request in hub.requests)


@pytest.mark.parametrize("consent", [True, [THEIRS]])
def test_consent_holds_for_the_call_and_its_pin_but_not_for_the_cache(hub, fetch, offline, tmp_path, consent):
    serve(hub, repo=THEIRS)
    pin = fetch(THEIRS, trust_remote_code=consent).pin
    assert marker_of(fetch_pinned(pin, cache_dir=tmp_path)) == "first"
    assert not any("organizations" in request.path for request in hub.requests)
    for load in (fetch, offline):
        with pytest.raises(UntrustedKernelError):
            load(THEIRS)


@pytest.mark.parametrize("cached_by_consent", [False, True])
def test_verdict_is_stored_with_the_download(hub, fetch, offline, cached_by_consent):
    commit = serve(hub, repo=THEIRS)
    hub.trust("acme")
    fetch(THEIRS, trust_remote_code=cached_by_consent)
    fetch(THEIRS)
    hub.requests.clear()
    assert fetch(THEIRS, revision=commit).commit == offline(THEIRS).commit == fetch(THEIRS).commit == commit
    assert len(hub.requests) == 1


def test_new_commit_needs_a_new_verdict(hub, fetch):
    serve(hub, repo=THEIRS)
    hub.trust("acme")
    fetch(THEIRS)
    hub.trust("acme", False)
    serve(hub, "second", repo=THEIRS)
    with pytest.raises(UntrustedKernelError):
        fetch(THEIRS)


@pytest.mark.parametrize("status", [429, 503])
def test_outage_is_not_a_verdict(hub, fetch, status):
    serve(hub, repo=THEIRS)
    hub.trust("acme")
    hub.fail(status, times=None, match="organizations")
    with pytest.raises(HubError, match=str(status)):
        fetch(THEIRS)


def test_private_repo_needs_a_token_that_can_see_it(hub, fetch, tmp_path, monkeypatch):
    hub.add_kernel(REPO, write(tmp_path / "op", source()), private=True)
    for token in (None, hub.add_token("stranger", orgs=[])):
        with pytest.raises(KernelNotFoundError, match="If it is private"):
            fetch(token=token)
    with pytest.raises(HubError, match="hf auth login"):
        fetch(token=True)
    assert marker_of(fetch(token=hub.token + "\n")) == "first"
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert marker_of(fetch()) == "first"
    with pytest.raises(KernelNotFoundError):
        fetch(token=False)


def test_token_reaches_no_log_error_lock_pickle_or_cache(hub, fetch, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, logger="huggingface_hub")
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    # httpcore's debug log quotes reply headers, and with them the echo that is injected below.
    caplog.set_level(logging.INFO, logger="httpcore2")
    serve(hub)
    write(tmp_path, {"pyproject.toml": f'[tool.hfkernels.dependencies]\n"{REPO}" = 1'.encode()})
    update_lock(tmp_path, token=hub.token, endpoint=hub.endpoint)
    kernel = fetch(token=hub.token)
    seen = [repr(kernel), str(pickle.dumps(kernel)), repr(hub.requests)]

    echo = {"X-Error-Message": f"bad token {hub.token}"}
    hub.fail(503, headers=echo)
    fetch(token=hub.token)
    hub.fail(401, headers=echo)
    for token, kind in [(hub.token, HubError), (f"{hub.token}\nx", InputError), (f"{hub.token}é", InputError)]:
        with pytest.raises(kind) as error:
            fetch(token=token)
        seen += traceback.format_exception(error.value)

    files = [path for folder in (tmp_path, hub.cache_dir) for path in folder.rglob("*") if path.is_file()]
    seen += [caplog.text, *(path.read_text(errors="replace") for path in files)]
    assert "bad token <token>" in caplog.text
    assert [text for text in seen if hub.token in text] == []


def test_password_in_an_endpoint_is_not_repeated(hub, monkeypatch):
    with_password = hub.endpoint.replace("//", "//me:sesame@")
    monkeypatch.setattr(constants, "ENDPOINT", with_password)
    for endpoint in (with_password, None):
        with pytest.raises(KernelError) as error:
            fetch_kernel(REPO, version=1, endpoint=endpoint)
        assert "sesame" not in "".join(traceback.format_exception(error.value))
