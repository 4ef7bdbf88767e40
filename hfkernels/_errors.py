"""Every error that hfkernels raises."""

import difflib
from collections import Counter
from collections.abc import Iterable

_LONGEST_COMPARED = 100
#: Just lets `xx` suggest `x`. With difflib's own 0.6, `operands` suggests `ranks`.
_LEAST_LIKENESS = 0.66


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a space before it, that names the nearest of `known`. Empty if none is near."""
    by_lower = {each.lower(): each for each in known if len(each) <= _LONGEST_COMPARED}
    close = difflib.get_close_matches(name[:_LONGEST_COMPARED].lower(), by_lower, 1, _LEAST_LIKENESS)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def misspelling(name: str, known: Iterable[str]) -> str:
    """As `did_you_mean`, but only for a slip of a letter or two. A name that is further off may be a newer format's."""

    def is_slip(other: str) -> bool:
        theirs = Counter(other[:_LONGEST_COMPARED].lower())
        return (letters - theirs).total() + (theirs - letters).total() <= 2

    letters = Counter(name[:_LONGEST_COMPARED].lower())
    return did_you_mean(name, filter(is_slip, known))


class KernelError(Exception):
    """Base of every error that hfkernels raises.

    Example:
        >>> import hfkernels
        >>> try:
        ...     hfkernels.get_builtin_kernel("no.such.Op")
        ... except hfkernels.KernelError as error:
        ...     print(type(error).__name__)
        KernelNotFoundError
    """


class KernelNotFoundError(KernelError, LookupError):
    """The repo, version, revision or folder is missing, or hidden from this token.

    Example:
        >>> import hfkernels
        >>> hfkernels.get_local_kernel("no/such/folder")
        Traceback (most recent call last):
        hfkernels._errors.KernelNotFoundError: ...
    """


class HubError(KernelError):
    """The Hub could not be reached, or refused a request.

    Example:
        >>> import hfkernels
        >>> from hfkernels.testing import LocalHub
        >>> with LocalHub() as hub:
        ...     hub.fail(400, times=None)
        ...     try:
        ...         hfkernels.get_kernel("webgpu-kernels/ai.onnx.Add", version=1, endpoint=hub.endpoint)
        ...     except hfkernels.HubError as error:
        ...         print("400" in str(error))
        True
    """


class UntrustedKernelError(KernelError):
    """The repo's owner is not trusted, and `trust_remote_code` was not given.

    Example:
        >>> import tempfile
        >>> import hfkernels
        >>> from hfkernels.testing import LocalHub
        >>> with LocalHub() as hub, tempfile.TemporaryDirectory() as folder:
        ...     _ = hub.add_kernel("stranger/ai.onnx.Add", hfkernels.build("ai.onnx.Add", folder))
        ...     hfkernels.get_kernel("stranger/ai.onnx.Add", version=1, endpoint=hub.endpoint)
        Traceback (most recent call last):
        hfkernels._errors.UntrustedKernelError: ...
    """


class IntegrityError(KernelError):
    """A file is not the one that its digest or lock describes.

    Example:
        >>> import tempfile
        >>> import hfkernels
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     repo = hfkernels.build("ai.onnx.Add", folder)
        ...     _ = (repo / "build/webgpu/manifest.json").write_text("{}")
        ...     hfkernels.get_local_kernel(repo)
        Traceback (most recent call last):
        hfkernels._errors.IntegrityError: ...
    """


class ManifestError(KernelError):
    """A kernel's files, or a lock file, are malformed, past a limit, or use something unknown to this release.

    Example:
        >>> import tempfile
        >>> import hfkernels
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     repo = hfkernels.build("ai.onnx.Add", folder)
        ...     _ = (repo / "build/webgpu/metadata.json").write_text("{}")
        ...     hfkernels.get_local_kernel(repo)
        Traceback (most recent call last):
        hfkernels._errors.ManifestError: ...
    """


class InputError(KernelError, ValueError):
    """The caller's arguments do not fit the function or the kernel's contract.

    Example:
        >>> import hfkernels
        >>> hfkernels.get_builtin_kernel("ai.onnx.Gather")([5.0, 6.0], [0, 7])
        Traceback (most recent call last):
        hfkernels._errors.InputError: indices[1] = 7 is outside [-2, 1] on axis 0
    """


class BadIndexError(InputError, IndexError):
    """A subscript does not fit a `Tensor`. Python and array code expect an `IndexError` for that."""


class WrongTypeError(InputError, TypeError):
    """An `InputError` where Python and array code expect a `TypeError`."""


class DeviceError(KernelError):
    """There is no usable GPU, or it cannot do what was asked.

    Example:
        >>> import hfkernels
        >>> hfkernels.zeros(1, device="no such adapter")
        Traceback (most recent call last):
        hfkernels._errors.DeviceError: ...
    """
