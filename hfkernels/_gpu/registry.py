"""The devices of this process: opened once, waited for at exit, and unusable in a forked child."""

import atexit
import ctypes
import inspect
import os
import reprlib
import threading
import traceback
import warnings
import weakref
from contextlib import suppress
from itertools import takewhile

from hfkernels._errors import DeviceError, InputError
from hfkernels._gpu import adapters
from hfkernels._gpu.adapters import FEATURES, Adapter, adapters_to_try, describe
from hfkernels._gpu.device import Device
from hfkernels._gpu.native import Handle, stop_releasing, wgpu
from hfkernels._gpu.subgroups import with_subgroup_sizes

_FORKED = (
    "the GPU was opened before this process was forked, and a driver does not survive a fork. "
    'Start workers with multiprocessing.get_context("spawn")'
)

_lock = threading.Lock()
_by_adapter: dict[int, Device] = {}
_by_name: dict[str, Device] = {}
_by_native: "weakref.WeakValueDictionary[int, Device]" = weakref.WeakValueDictionary()
_uses_driver = False
_forked = False


def list_adapters() -> list[Adapter]:
    _enter_driver()
    return adapters.list_adapters()


def open_device(spec: object) -> Device:
    """The device that `spec` names; one that was lost is opened anew."""
    _enter_driver()
    if spec is None:
        spec = os.environ.get("HFKERNELS_DEVICE", "")
    if isinstance(spec, str):
        device = _by_name.get(spec)
        return _open_named(spec) if device is None or device.is_lost else device
    if isinstance(spec, Device):
        return spec
    if isinstance(spec, wgpu.GPUDevice):
        with _lock:
            return _by_native.get(id(spec)) or _adopt(spec)
    raise InputError(
        f'device must be part of an adapter\'s name, "gpu", "software" or a wgpu device, not {reprlib.repr(spec)}'
    )


def _enter_driver() -> None:
    global _uses_driver
    if _forked:
        raise DeviceError(_FORKED)
    _uses_driver = True


def _open_named(wanted: str) -> Device:
    with _lock:
        device, failures = _open_first(adapters_to_try(wanted))
        first_use = wanted not in _by_name
        _by_name[wanted] = device
    for failure in failures:
        _warn_the_caller(f"{failure}. Kernels run on {device.name} instead.")
    if (first_use or failures) and not wanted and device.is_software:
        _warn_of_software(device.adapter, "could be opened" if failures else "was found")
    return device


def _open_first(candidates: list[Adapter]) -> tuple[Device, list[str]]:
    """A device of the first adapter that opens, and why those before it did not."""
    failures = []
    for adapter in candidates:
        device = _by_adapter.get(id(adapter))
        if device is None or device.is_lost:
            features = [name for name in FEATURES if name in adapter.native.features]
            try:
                native = adapter.native.request_device_sync(label="hfkernels", required_features=features)
            except (RuntimeError, wgpu.GPUError) as error:
                failures.append(f"cannot open {adapter}: {' '.join(str(error).split())}")
                continue
            device = _by_adapter[id(adapter)] = _adopt(native)
        return device, failures
    raise DeviceError("; ".join(failures))


def _adopt(native: Handle) -> Device:
    adapter = with_subgroup_sizes(describe(native.adapter, native.features, native.limits), native)
    device = _by_native[id(native)] = Device(native, adapter)
    return device


def _warn_of_software(adapter: Adapter, outcome: str) -> None:
    problem = f"no GPU {outcome}, so kernels run slowly on the software adapter {adapter}."
    if adapter.may_cut_loops_short:
        problem += " Old Mesa versions end loops after 65,535 iterations, which gives wrong results: upgrade Mesa."
    _warn_the_caller(f"{problem} Set HFKERNELS_DEVICE=software to accept it.")


def _warn_the_caller(message: str) -> None:
    """At the program's own line, since a device is opened at any depth of the package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    depth = sum(1 for _ in takewhile(lambda module: module.partition(".")[0] == "hfkernels", modules))
    warnings.warn(message, RuntimeWarning, stacklevel=depth + 1)


@atexit.register
def _drain() -> None:
    """Wait for every device at exit: unloading a driver that is still working can crash the process."""
    for device in list(_by_native.values()):
        with suppress(DeviceError):
            device.synchronize()


def _after_fork() -> None:
    """Keep a forked child away from the driver: it lacks the driver's threads, and the objects are the parent's."""
    global _forked
    if not _uses_driver:
        return
    _forked = True
    stop_releasing()
    for device in list(_by_native.values()):
        device.lose(_FORKED)
        # Leak the device. Collecting it would make wgpu wait for a polling thread that the child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(device))
    # C exit handlers run newest first, so once Python has shut down, this ends the child before the driver's can run.
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc["_exit"], None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
