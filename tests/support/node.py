"""Finds the npm packages that serve as oracles."""

import os
from pathlib import Path

import pytest


def node_modules() -> Path:
    """The `node_modules` folder with the oracles. Without one the test skips, or fails where oracles are required."""
    folder = os.environ.get("HFKERNELS_TEST_NODE_MODULES")
    if folder:
        return Path(folder).resolve()
    reason = "HFKERNELS_TEST_NODE_MODULES does not name a node_modules folder; scripts/test installs one"
    if os.environ.get("HFKERNELS_TEST_REQUIRE_ORACLES") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
