import os

import numpy as np
import pytest

from hfkernels import get_kernel


@pytest.mark.skipif(not os.environ.get("HFKERNELS_TEST_LIVE_HUB"), reason="HFKERNELS_TEST_LIVE_HUB=1 asks for it")
def test_the_published_scatter_loads_from_the_live_hub(tmp_path):
    latest = get_kernel("webgpu-kernels/ai.onnx.Scatter", version=1, cache_dir=tmp_path)
    pinned = get_kernel(latest.repo_id, revision=latest.revision, cache_dir=tmp_path, local_files_only=True)
    rng = np.random.default_rng(0)
    data, updates = rng.random((6, 9), np.float32), rng.random((6, 4), np.float32)
    # Distinct indices, because the published kernel races on duplicates.
    indices = rng.random((6, 9)).argsort()[:, :4]
    expected = data.copy()
    np.put_along_axis(expected, indices, updates, axis=1)
    for kernel in (latest, pinned):
        np.testing.assert_array_equal(kernel(data, indices, updates, axis=1), expected)
