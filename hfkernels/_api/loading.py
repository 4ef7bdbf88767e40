"""The four places that a kernel can come from."""

import os

from hfkernels._api.graph_breaks import breaks_torch_graphs
from hfkernels._api.kernel import Kernel, with_tuning
from hfkernels._artifact import builtin_folder, local_override, read_local
from hfkernels._errors import InputError, KernelNotFoundError

_Path = str | os.PathLike[str]


@breaks_torch_graphs
def get_kernel(
    repo_id: str,
    *,
    version: int | None = None,
    revision: str | None = None,
    trust_remote_code: bool | list[str] = False,
    token: str | bool | None = None,
    endpoint: str | None = None,
    cache_dir: _Path | None = None,
    local_files_only: bool = False,
    device: object = None,
) -> Kernel:
    """Load a kernel from the Hub, and check its files against their digests.

    Args:
        repo_id: Such as "webgpu-kernels/ai.onnx.Gather".
        version: Follow the branch `v<version>`. Give either this or `revision`.
        revision: A full commit id, which pins the bytes, or a branch or tag.
        trust_remote_code: Allow an owner that is neither `webgpu-kernels` nor a trusted kernel publisher.
            A list allows only the repo ids in it.
        token: As in huggingface_hub.
        endpoint: Another Hub, which gets a cache of its own.
        cache_dir: In place of huggingface_hub's cache.
        local_files_only: Use the cache, and make no request.
        device: Part of an adapter's name, "gpu", "software", or a wgpu device. It is opened by the first call.

    Example:
        >>> import tempfile
        >>> import hfkernels
        >>> from hfkernels.testing import LocalHub
        >>> repo_id = "webgpu-kernels/ai.onnx.Add"
        >>> with LocalHub() as hub, tempfile.TemporaryDirectory() as folder:
        ...     commit = hub.add_kernel(repo_id, hfkernels.build("ai.onnx.Add", folder))
        ...     add = hfkernels.get_kernel(repo_id, version=1, endpoint=hub.endpoint)
        >>> add.revision == commit, add([1.0], [2.0])
        (True, array([3.], dtype=float32))
    """
    from hfkernels._hub import fetch_kernel
    from hfkernels._hub.names import check_repo_id

    check_repo_id(repo_id)
    if (version is None) == (revision is None):
        raise InputError(f"give exactly one of version and revision, as in get_kernel({repo_id!r}, version=1)")
    if (folder := local_override(repo_id)) is not None:
        return get_local_kernel(folder, device=device)
    found = fetch_kernel(
        repo_id,
        version=version,
        revision=revision,
        trust_remote_code=trust_remote_code,
        token=token,
        endpoint=endpoint,
        cache_dir=cache_dir,
        local_files_only=local_files_only,
    )
    return with_tuning(Kernel(found.files, found.pin, device))


@breaks_torch_graphs
def has_kernel(
    repo_id: str,
    *,
    version: int | None = None,
    revision: str | None = None,
    trust_remote_code: bool | list[str] = False,
    token: str | bool | None = None,
    endpoint: str | None = None,
    cache_dir: _Path | None = None,
    local_files_only: bool = False,
) -> bool:
    """Whether `get_kernel` finds a kernel with these arguments. One that it finds is then in the cache.

    Only a missing repo, version or WebGPU build gives False. An outage or an untrusted owner is an error, as there.

    Example:
        >>> import hfkernels
        >>> from hfkernels.testing import LocalHub
        >>> with LocalHub() as hub:
        ...     hfkernels.has_kernel("webgpu-kernels/ai.onnx.Add", version=1, endpoint=hub.endpoint)
        False
    """
    try:
        get_kernel(
            repo_id,
            version=version,
            revision=revision,
            trust_remote_code=trust_remote_code,
            token=token,
            endpoint=endpoint,
            cache_dir=cache_dir,
            local_files_only=local_files_only,
        )
    except KernelNotFoundError:
        return False
    return True


@breaks_torch_graphs
def get_locked_kernel(
    repo_id: str,
    *,
    lockfile: _Path = "hfkernels.lock",
    token: str | bool | None = None,
    endpoint: str | None = None,
    cache_dir: _Path | None = None,
    local_files_only: bool = False,
    device: object = None,
) -> Kernel:
    """Load exactly the bytes that `hfkernels lock` recorded. The other arguments are those of `get_kernel`.

    Example:
        >>> import os, pathlib, subprocess, sys, tempfile
        >>> import hfkernels
        >>> from hfkernels.testing import LocalHub
        >>> repo_id = "webgpu-kernels/ai.onnx.Add"
        >>> with LocalHub() as hub, tempfile.TemporaryDirectory() as folder:
        ...     project = pathlib.Path(folder)
        ...     commit = hub.add_kernel(repo_id, hfkernels.build("ai.onnx.Add", project / "repo"))
        ...     _ = (project / "pyproject.toml").write_text(f'tool.hfkernels.dependencies."{repo_id}" = 1')
        ...     lock = [sys.executable, "-m", "hfkernels", "lock", folder]
        ...     _ = subprocess.run(lock, env=os.environ | hub.environ, capture_output=True, check=True)
        ...     add = hfkernels.get_locked_kernel(repo_id, lockfile=project / "hfkernels.lock", endpoint=hub.endpoint)
        >>> add.revision == commit
        True
    """
    from hfkernels._hub import fetch_locked

    found = fetch_locked(
        repo_id, lockfile, token=token, endpoint=endpoint, cache_dir=cache_dir, local_files_only=local_files_only
    )
    return with_tuning(Kernel(found.files, found.pin, device))


@breaks_torch_graphs
def get_local_kernel(path: _Path, *, device: object = None) -> Kernel:
    """Load a source folder, a built repo's root, or its `build/webgpu`.

    Example:
        >>> import tempfile
        >>> import hfkernels
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     add = hfkernels.get_local_kernel(hfkernels.build("ai.onnx.Add", folder))
        >>> add([1.0], [2.0])
        array([3.], dtype=float32)
    """
    return with_tuning(Kernel(read_local(path), None, device))


@breaks_torch_graphs
def get_builtin_kernel(op_id: str, *, device: object = None) -> Kernel:
    """Load one of the kernels that ship with hfkernels, such as "ai.onnx.Gather". Needs no network.

    Example:
        >>> import hfkernels
        >>> hfkernels.get_builtin_kernel("ai.onnx.Gather")([5.0, 6.0, 7.0], [2, 0])
        array([7., 5.], dtype=float32)
    """
    return get_local_kernel(builtin_folder(op_id), device=device)
