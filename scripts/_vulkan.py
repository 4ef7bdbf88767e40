"""Prints the shell exports that give wgpu a good Vulkan driver on Linux, installing a software one if need be.

The driver is Mesa's lavapipe from conda-forge, fetched by conda's py-rattler, so it needs neither root nor conda.
"""

import asyncio
import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Mesa 22 ends long loops early without an error, and Dawn refuses it. The releases before this one are untried.
OLDEST_MESA = 26


def say(message: str) -> None:
    print(f"setup: {message}", file=sys.stderr)


def vulkan_adapters() -> list[dict[str, str]]:
    os.environ["NODEVICE_SELECT"] = "1"
    import wgpu
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    set_instance_extras(backends=["Vulkan"])
    return [dict(adapter.info) for adapter in wgpu.gpu.enumerate_adapters_sync()]


def is_good(adapter: dict[str, str]) -> bool:
    mesa = re.search(r"Mesa (\d+)", adapter["description"])
    return adapter["adapter_type"] != "CPU" or not mesa or int(mesa[1]) >= OLDEST_MESA


async def install_lavapipe(prefix: Path) -> None:
    # The installer is needed once, so it stays out of the project's environment.
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--target", folder, "py-rattler>=0.30,<0.31"], check=True, stdout=sys.stderr)
        sys.path.insert(0, folder)
        rattler = importlib.import_module("rattler")
        wanted = [f"mesa-lavapipe>={OLDEST_MESA}", "libvulkan-loader"]
        records = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)


def main(prefix: Path) -> None:
    adapters = vulkan_adapters()
    if any(map(is_good, adapters)):
        return
    stamp = prefix / "installed-at"
    if not stamp.exists() or stamp.read_text() != str(prefix):
        say("installing Mesa's lavapipe from conda-forge in .env/vulkan (about 300 MB)")
        shutil.rmtree(prefix, ignore_errors=True)
        asyncio.run(install_lavapipe(prefix))
        stamp.write_text(str(prefix))
    found = f"the Vulkan driver here is {adapters[0]['description']}" if adapters else "no Vulkan driver was found"
    say(f"{found}, so adding the software one in .env/vulkan")
    libraries = filter(None, [str(prefix / "lib"), os.environ.get("LD_LIBRARY_PATH")])
    # An old lavapipe has to be hidden. Otherwise ours is only added: a GPU may have lacked nothing but the loader.
    drivers = "VK_DRIVER_FILES" if adapters or "VK_DRIVER_FILES" in os.environ else "VK_ADD_DRIVER_FILES"
    print(f"export {drivers}={shlex.quote(str(next(prefix.glob('share/vulkan/icd.d/lvp_icd*.json'))))}")
    print(f"export LD_LIBRARY_PATH={shlex.quote(os.pathsep.join(libraries))}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
