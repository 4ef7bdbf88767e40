"""Every error that hfkernels raises."""


class KernelError(Exception):
    """Base of every error that hfkernels raises."""


class KernelNotFoundError(KernelError, LookupError):
    """The repo, version, revision or folder is missing, or hidden from this token."""


class HubError(KernelError):
    """The Hub could not be reached, or refused a request."""


class UntrustedKernelError(KernelError):
    """The repo's owner is not trusted, and `trust_remote_code` was not given."""


class IntegrityError(KernelError):
    """A file is not the one that its digest or lock describes."""


class ManifestError(KernelError):
    """A kernel's files, or a lock file, are malformed, past a limit, or use something unknown to this release."""


class InputError(KernelError, ValueError):
    """The caller's arguments do not fit the function or the kernel's contract."""


class DeviceError(KernelError):
    """There is no usable GPU, or it cannot do what was asked."""
