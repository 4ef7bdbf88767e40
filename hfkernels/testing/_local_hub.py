"""`LocalHub`: a Hub for kernel repos that lives in this process."""

import contextlib
import os
import re
import secrets
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Self

from hfkernels._artifact import BUILD_FOLDER, read_local
from hfkernels._errors import InputError, KernelNotFoundError
from hfkernels._hub.names import check_repo_id
from hfkernels._hub.sandbox import proxy_bypass, sandbox
from hfkernels.testing._routes import Reply, json_reply
from hfkernels.testing._server import Fault, Request, Server, State
from hfkernels.testing._store import Account, Repo

_FILE_DOWNLOADS = "GET .*/resolve/"


class LocalHub:
    """Serves kernel repos from memory, on loopback, to the real `huggingface_hub` client.

    Example:
        with LocalHub() as hub:
            hub.add_kernel("webgpu-kernels/my.Op", "path/to/my.Op")
            kernel = get_kernel("webgpu-kernels/my.Op", version=1, endpoint=hub.endpoint)

    Attributes:
        endpoint: The URL to pass as `endpoint=`.
        token: A token that may create and write any repo.
        cache_dir: Where loads from `endpoint` are cached. It is removed on exit.
        requests: Every request so far, as `(method, path, user)`. Clear it to count afresh.

    The fault methods act on the next `times` requests (None: all) in whose `"METHOD /path"` the regular expression
    `match` is found.
    """

    endpoint: str
    cache_dir: Path

    def __init__(self) -> None:
        self._state = State()
        self._server: Server | None = None
        self._released = threading.Event()
        self._cleanup = contextlib.ExitStack()
        self.requests: list[Request] = self._state.requests
        self.token = self.add_token("local")

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="hfkernels-hub-", ignore_cleanup_errors=True))
            self.cache_dir = Path(home, "hub")
            self._server = Server(self._state)
            self.endpoint = self._server.endpoint
            stack.callback(self.stop)
            stack.enter_context(sandbox(self.endpoint, self.cache_dir))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def environ(self) -> dict[str, str]:
        """Variables that give a subprocess this hub as its default, with `cache_dir` and `token`."""
        return {
            "HF_ENDPOINT": self.endpoint,
            "HF_HOME": str(self.cache_dir.parent),
            "HF_HUB_CACHE": str(self.cache_dir),
            "HF_TOKEN": self.token,
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            **proxy_bypass(),
        }

    def stop(self) -> None:
        """Refuses connections from now on. The cache is kept until exit."""
        self.clear_faults()
        if self._server is not None:
            self._server.stop()
            self._server = None

    def add_kernel(self, repo_id: str, path: str | os.PathLike[str], *, private: bool = False) -> str:
        """Puts a source folder or built repo on its version's branch, with no checks or card. Returns the commit."""
        kernel = read_local(path)
        branch = f"v{kernel.metadata.version}"
        built = {f"{BUILD_FOLDER}/{name}": data for name, data in kernel.with_metadata().items()}
        with self._state.lock:
            repo = self._repo(repo_id, private)
            held = repo.commits[repo.branches.get(branch, repo.branches["main"])]
            stale = dict.fromkeys(name for name in held if name.startswith(f"{BUILD_FOLDER}/"))
            return self.commit(repo_id, {**stale, **built}, branch=branch)

    def commit(self, repo_id: str, files: Mapping[str, bytes | None], *, branch: str = "v1") -> str:
        """Writes files as they are, or removes those given as None, creating repo and branch. Returns the commit."""
        with self._state.lock:
            repo = self._repo(repo_id)
            repo.branches[branch] = repo.commit(repo.branches.get(branch, repo.branches["main"]), files)
            return repo.branches[branch]

    def files(self, repo_id: str, revision: str = "main") -> dict[str, bytes]:
        """Every file of a repo at a branch, tag or commit, by path."""
        with self._state.lock:
            repo = self._state.store.repos.get(repo_id)
            commit = repo.resolve(revision) if repo else None
            if repo is None or commit is None:
                raise KernelNotFoundError(f"this hub has no {repo_id} at {revision}")
            return dict(repo.commits[commit])

    def trust(self, organisation: str, trusted: bool = True) -> None:
        """Marks an organisation as a trusted kernel publisher, or as not one. Other owners count as users."""
        self._state.store.trusted[organisation] = trusted

    def add_token(
        self, user: str, *, write: bool = True, approved: bool = True, orgs: Iterable[str] | None = None
    ) -> str:
        """A new token. An account that is not `approved` cannot create repos; without `orgs` it belongs to all."""
        token = f"hf_{secrets.token_hex(17)}"
        self._state.store.accounts[token] = Account(user, write, approved, None if orgs is None else tuple(orgs))
        return token

    def fail(
        self,
        status: int,
        *,
        times: int | None = 1,
        match: str = "",
        headers: Mapping[str, str] | None = None,
        after: bool = False,
    ) -> None:
        """Answers with an error. With `after`, the request takes effect first, like a commit whose reply is lost."""

        def act(answer: Callable[[], Reply]) -> Reply:
            if after:
                answer()
            return json_reply({"error": "Injected fault"}, status, dict(headers or {}))

        self._add_fault(match, times, act)

    def hang(self, *, times: int | None = 1, match: str = "") -> None:
        """Never answers. The connection is dropped by `clear_faults`, `stop` or exit."""
        released = self._released

        def act(answer: Callable[[], Reply]) -> None:
            released.wait()

        self._add_fault(match, times, act)

    def cut(self, *, times: int | None = 1, match: str = _FILE_DOWNLOADS) -> None:
        """Drops the connection halfway through the body."""

        def act(answer: Callable[[], Reply]) -> Reply:
            reply = answer()
            size = len(reply.body)
            return Reply(reply.status, reply.body[: size // 2], {**reply.headers, "Content-Length": str(size)})

        self._add_fault(match, times, act)

    def rewrite(self, change: Callable[[bytes], bytes], *, times: int | None = 1, match: str = _FILE_DOWNLOADS) -> None:
        """Sends `change(body)` in place of the body, as a faulty mirror or proxy would."""

        def act(answer: Callable[[], Reply]) -> Reply:
            reply = answer()
            return Reply(reply.status, change(reply.body), reply.headers)

        self._add_fault(match, times, act)

    def before(self, callback: Callable[[], object], *, times: int | None = 1, match: str = "") -> None:
        """Calls `callback` while the client waits, then answers as usual: for a branch that moves, or a kill."""

        def act(answer: Callable[[], Reply]) -> Reply:
            callback()
            return answer()

        self._add_fault(match, times, act)

    def clear_faults(self) -> None:
        """Removes all faults, and drops the connections that hang."""
        with self._state.lock:
            self._state.faults.clear()
            self._released.set()
            self._released = threading.Event()

    def _add_fault(self, match: str, times: int | None, act: Callable[[Callable[[], Reply]], Reply | None]) -> None:
        try:
            re.compile(match)
        except re.error as error:
            raise InputError(f"match is not a regular expression: {error}") from None
        with self._state.lock:
            self._state.faults.append(Fault(match, times, act))

    def _repo(self, repo_id: str, private: bool = False) -> Repo:
        check_repo_id(repo_id)
        return self._state.store.repos.setdefault(repo_id, Repo(repo_id, private))
