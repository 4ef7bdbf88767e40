"""Callbacks by which wgpu says that something has finished."""

from hfkernels._gpu.native import Handle, ffi, lib

# wgpu may call back long after a wait was interrupted, so a signal lives until it has been seen.
_unseen: set["Signal"] = set()


class Signal:
    """One callback of a kind such as "WGPUBufferMapCallback". It arrives during a poll of the device."""

    def __init__(self, kind: str) -> None:
        self._statuses: list[int] = []
        # It runs no Python code, where a Ctrl-C would be swallowed, and ignores all but its first argument.
        self._callback = ffi.callback("void(int)", self._statuses.append)
        self._info = ffi.new(f"{kind}Info *")
        self._info.mode = lib.WGPUCallbackMode_AllowProcessEvents
        self._info.callback = ffi.cast(kind, self._callback)
        _unseen.add(self)

    @property
    def info(self) -> Handle:
        return self._info[0]

    def status(self) -> int | None:
        """None until the callback has come."""
        if not self._statuses:
            return None
        _unseen.discard(self)
        return self._statuses[0]
