"""Load Scatter by version and by pin, run it, and check it against NumPy.

Without REPO_ID, the kernel is first published to a Hub embedded in this process.
"""

from pathlib import Path

import click
import numpy as np

import hfkernels
from hfkernels._gpu import open_device
from hfkernels.testing import LocalHub

SOURCE = Path(__file__).parents[1] / "kernel_repos" / "ai.onnx.Scatter"


def load_and_run(repo_id: str, endpoint: str | None = None, trust_remote_code: bool = False) -> None:
    latest = hfkernels.get_kernel(repo_id, version=1, endpoint=endpoint, trust_remote_code=trust_remote_code)
    pinned = hfkernels.get_kernel(
        repo_id, revision=latest.revision, endpoint=endpoint, trust_remote_code=trust_remote_code
    )
    data = np.zeros((2, 5), np.float32)
    indices = np.array([[1, 3], [-1, 0]])
    updates = np.float32([[1.5, 2.5], [3.5, 4.5]])
    expected = data.copy()
    np.put_along_axis(expected, indices, updates, axis=1)

    by_version = latest(data, indices, updates, axis=1)
    by_pin = pinned(hfkernels.tensor(data), indices, updates, axis=1)
    print(f"adapter: {open_device().name}")
    print(f"commit:  {repo_id}@{pinned.revision}")
    print(f"result:\n{by_version}")
    if not (np.array_equal(by_version, expected) and np.array_equal(by_pin, expected)):
        raise click.ClickException(f"NumPy gives\n{expected}")
    print("Loaded by version and by pin, it matches NumPy.")


@click.command(help=__doc__)
@click.argument("repo_id", required=False)
@click.option("--trust-remote-code", is_flag=True, help="Allow a repo of an owner that is not trusted.")
def main(repo_id: str | None, trust_remote_code: bool) -> None:
    try:
        if repo_id:
            load_and_run(repo_id, trust_remote_code=trust_remote_code)
            return
        with LocalHub() as hub:
            repo_id = f"webgpu-kernels/{SOURCE.name}"
            hfkernels.publish(SOURCE, repo_id=repo_id, endpoint=hub.endpoint, token=hub.token)
            print(f"published {SOURCE.name} to the embedded Hub at {hub.endpoint}")
            load_and_run(repo_id, hub.endpoint)
    except hfkernels.KernelError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
