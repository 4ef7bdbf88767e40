"""Keeping a forked child away from the driver, whose threads it lacks and whose objects are still the parent's."""

import ctypes
from collections.abc import Iterable

from hfkernels._gpu.device import Device
from hfkernels._gpu.native import stop_releasing

FORKED = (
    "the GPU was opened before this process was forked, and a driver does not survive a fork. "
    'Start workers with multiprocessing.get_context("spawn")'
)


def fence_off(devices: Iterable[Device]) -> None:
    stop_releasing()
    for device in devices:
        device.lose(FORKED)
        # Never collected: wgpu would wait for the device's polling thread.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(device))
    # C exit handlers run newest first, so once Python has shut down, this ends the child before the driver's can run.
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)
