import functools
import socket
import threading
import time
import types

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http
from support.hub_kernels import REPO

from hfkernels._hub import fetch_kernel
from hfkernels.testing import LocalHub


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    """Stands in for the user's HF_HOME, with no token in it."""
    home = tmp_path / "user-home"
    for name, folder in [("HF_HUB_CACHE", "hub"), ("HF_ASSETS_CACHE", "assets"), ("HF_TOKEN_PATH", "token")]:
        monkeypatch.setattr(constants, name, str(home / folder))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HFKERNELS_HUB_TIMEOUT"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    strangers = []
    look_up = socket.getaddrinfo

    def guarded(host, *args, **options):
        if host != "127.0.0.1":
            strangers.append(host)
            raise socket.gaierror(f"tests may not contact {host}")
        return look_up(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not strangers


@pytest.fixture
def hub(monkeypatch):
    # The client sleeps for seconds between its retries.
    monkeypatch.setattr(_http, "time", types.SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setattr(
        "huggingface_hub.file_download.time", types.SimpleNamespace(sleep=lambda _: None, time=time.time)
    )
    with LocalHub() as hub:
        yield hub
        # Requests that were given up on must end here, or their retries would reach into the next test.
        hub.clear_faults()
        for thread in threading.enumerate():
            if thread.name == "hfkernels-hub":
                thread.join(30)


@pytest.fixture
def fetch(hub):
    """`fetch_kernel` on the hub, for version 1 of the usual repo unless told otherwise."""

    def fetch(repo=REPO, **options):
        default = {} if "revision" in options else {"version": 1}
        return fetch_kernel(repo, **{"endpoint": hub.endpoint, **default, **options})

    return fetch


@pytest.fixture
def offline(fetch):
    return functools.partial(fetch, local_files_only=True)
