"""Runs one kernel on the workers of a local Dask cluster. Each worker uses its own GPU device.

python examples/dask_cluster.py              publishes the built-in Scatter to an embedded Hub, and loads that
python examples/dask_cluster.py OWNER/NAME   loads a Scatter from the real Hub
"""

import os
import sys

import numpy as np
from distributed import Client, LocalCluster

import hfkernels
from hfkernels.testing import LocalHub

CLASSES = 10


def one_hot(scatter, labels):
    """Runs on a worker. `scatter` arrives as a pin, so the worker loads the very commit that the client resolved."""
    zeros = np.zeros((len(labels), CLASSES), np.float32)
    ones = np.ones((len(labels), 1), np.float32)
    return scatter(zeros, labels[:, None], ones, axis=1), scatter.revision, os.getpid()


def run_on_cluster(scatter):
    batches = np.random.default_rng(0).integers(CLASSES, size=(8, 1000))
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        results = client.gather([client.submit(one_hot, scatter, labels) for labels in batches])
    for labels, (encoded, revision, process) in zip(batches, results, strict=True):
        np.testing.assert_array_equal(encoded, np.eye(CLASSES)[labels])
        print(f"process {process} ran {scatter.repo_id}@{revision}")
    print(f"All {len(batches)} batches match NumPy.")


def main():
    if len(sys.argv) > 1:
        run_on_cluster(hfkernels.get_kernel(sys.argv[1], version=1))
        return
    repo_id = "webgpu-kernels/ai.onnx.Scatter"
    with LocalHub() as hub:
        hfkernels.publish("ai.onnx.Scatter", repo_id, skip_tests=True, endpoint=hub.endpoint, token=hub.token)
        run_on_cluster(hfkernels.get_kernel(repo_id, version=1, endpoint=hub.endpoint))


if __name__ == "__main__":
    main()
