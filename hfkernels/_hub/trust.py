"""Whose kernels may run. A kernel repo is code for the user's GPU."""

from collections.abc import Collection
from typing import Literal

import msgspec

from hfkernels._errors import InputError, KernelNotFoundError, UntrustedKernelError
from hfkernels._hub.cache import RepoCache
from hfkernels._hub.client import Client
from hfkernels._hub.failures import HubRefusedError
from hfkernels._hub.names import DEFAULT_OWNER

Consent = Literal["trust-remote-code", "trusted-publisher"]
TrustRemoteCode = bool | Collection[str]


class _Organisation(msgspec.Struct, rename="camel"):
    trusted_kernel_publisher: bool | None = None


def given_consent(repo_id: str, trust_remote_code: TrustRemoteCode) -> Consent | None:
    """The caller's consent to this repo: `True`, or a list of repo ids that has it."""
    if not isinstance(trust_remote_code, bool | list | tuple | set | frozenset):
        raise InputError(f"trust_remote_code must be True, False or a list of repo ids, got {trust_remote_code!r}")
    trusted = trust_remote_code if isinstance(trust_remote_code, bool) else repo_id in trust_remote_code
    return "trust-remote-code" if trusted else None


def require_trust(client: Client, cache: RepoCache, commit: str, given: Consent | None) -> Consent | None:
    """Why this commit may run; None for the owner that needs no consent. Asks the Hub only as a last resort."""
    owner = cache.repo_id.partition("/")[0]
    if owner == DEFAULT_OWNER:
        return None
    if given is not None:
        return given
    receipt = cache.receipt(commit)
    if receipt is not None and receipt.trusted_publisher:
        return "trusted-publisher"
    if client.offline:
        verdict = f"offline, the Hub cannot be asked whether {owner} is a trusted kernel publisher"
    elif _is_trusted_publisher(client, owner):
        return "trusted-publisher"
    else:
        verdict = f"the Hub does not mark {owner} as a trusted kernel publisher"
    raise UntrustedKernelError(
        f"{cache.repo_id} is code that would run on your GPU, and {verdict}. If you trust its authors, pass"
        " trust_remote_code=True (--trust-remote-code on the command line)"
    )


def _is_trusted_publisher(client: Client, owner: str) -> bool:
    try:
        return bool(client.get(owner, f"organizations/{owner}/overview", _Organisation).trusted_kernel_publisher)
    except KernelNotFoundError:
        return False
    except HubRefusedError as error:
        # A personal account has no such page.
        if error.status == 404:
            return False
        raise
