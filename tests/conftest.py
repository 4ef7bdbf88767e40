import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# The tests expect the kernels' defaults.
os.environ.pop("HFKERNELS_TUNING", None)
# At Python's own rate, looking for cycles among the objects of torch and ONNX takes a tenth of the suite's time.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_collection_modifyitems(items):
    """Tests that take minutes start first, so that no core waits for them at the end."""
    items.sort(key=lambda item: not any(map(item.get_closest_marker, ("conformance", "exports"))))


@pytest.fixture(scope="session")
def shared():
    """The folder of reference material: published contracts in `upstream/`, reported faults in `cases/`."""
    folder = os.environ.get("HFKERNELS_TEST_SHARED")
    if not folder:
        pytest.skip("HFKERNELS_TEST_SHARED does not name a folder of published contracts")
    return Path(folder)
