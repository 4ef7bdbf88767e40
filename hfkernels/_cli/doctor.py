"""`hfkernels devices` and `doctor`: this machine's GPUs, and what they get wrong."""

import platform
import sys
from dataclasses import asdict
from importlib import metadata
from typing import TYPE_CHECKING, Any

import click

from hfkernels._cli import options
from hfkernels._cli.output import Failure, counted, progress_bar, say, say_as, say_json
from hfkernels._errors import DeviceError

if TYPE_CHECKING:
    from hfkernels._gpu.adapters import Adapter

_LIMITS_SHOWN = ("maxBufferSize", "maxStorageBufferBindingSize", "maxComputeWorkgroupStorageSize")


@click.command()
@options.as_json
def devices(as_json: bool) -> None:
    """List this machine's adapters and their features."""
    from hfkernels._api import catalog
    from hfkernels._gpu import list_adapters
    from hfkernels._gpu.adapters import FXC_ADVICE, INSTALL_ADVICE

    adapters = list_adapters()
    described = [each._asdict() for each in catalog.devices()]
    if as_json:
        say_json(described)
    if not adapters:
        raise Failure(f"no GPU adapter was found. {INSTALL_ADVICE}")
    for adapter, each in zip(adapters, () if as_json else described, strict=False):
        say(f"{adapter} ({'software' if adapter.is_software else adapter.kind})")
        say(f"  driver: {adapter.driver}\n  features: {', '.join(each['features']) or 'none'}")
        say("\n".join(f"  {name}: {each['limits'][name]:,}" for name in _LIMITS_SHOWN))
    if all(adapter.is_software for adapter in adapters):
        say_as("note", f"there is no hardware GPU, so kernels run slowly. {INSTALL_ADVICE}", err=True)
    if any(adapter.uses_fxc for adapter in adapters):
        say_as("note", FXC_ADVICE, err=True)
    if adapters[0].may_cut_loops_short:
        say_as("warning", "old Mesa versions cut long loops short, which gives wrong results: upgrade Mesa", err=True)


@click.command()
@options.device
@options.as_json
def doctor(device: str | None, as_json: bool) -> None:
    """Find what this machine's GPU gets wrong.

    Checks WGSL's operations against the specification, and runs a sample of the built-in kernels. The status is 1 if
    anything is wrong. Attach the output of --json to a bug report: it holds no user name and no path.
    """
    from hfkernels._doctor.examination import Examination, examine
    from hfkernels._gpu import open_device

    adapter, result = None, Examination()
    with progress_bar("opening the device") as progress:
        try:
            opened = open_device(device)
        except DeviceError as error:
            result.add("opening a device", str(error), "No kernel can run.")
        else:
            adapter, result = opened.adapter, examine(device, progress)
    if as_json:
        say_json({"ok": not result.findings, "system": _system(), "adapter": _described(adapter), **asdict(result)})
    else:
        if adapter:
            say(f"{adapter}, driver {adapter.driver}")
            say(f"features: {', '.join(sorted(adapter.capabilities.features)) or 'none'}")
        for reason in result.skipped:
            say_as("skipped", reason)
        for finding in result.findings:
            say_as("failed", f"{finding.subject}: {finding.detail}\n  {finding.consequence}")
        ran = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in result.checked.items())
        if adapter and result.findings:
            say(f"{counted(len(result.findings), 'fault')} in {ran}. Please report the output of --json.")
        elif adapter:
            say_as("ok", f"no fault in {ran}")
    if result.findings:
        sys.exit(1)


def _system() -> dict[str, str | None]:
    def version(name: str) -> str | None:
        return next((each.version for each in metadata.distributions(name=name)), None)

    system = {"os": platform.system(), "machine": platform.machine(), "python": platform.python_version()}
    system["os_version"] = platform.mac_ver()[0] or platform.win32_ver()[1] or platform.release().partition("-")[0]
    return {**system, **{name: version(name) for name in ("hfkernels", "wgpu", "numpy")}}


def _described(adapter: "Adapter | None") -> dict[str, Any] | None:
    from hfkernels._doctor.examination import anonymous

    if adapter is None:
        return None
    capabilities = adapter.capabilities
    return {
        **{name: getattr(adapter, name) for name in ("name", "backend", "kind", "uses_fxc")},
        "driver": anonymous(adapter.driver),
        "features": sorted(capabilities.features),
        "info": dict(capabilities.adapter_info),
        "limits": dict(capabilities.limits),
    }
