"""How long the seeded searches run."""

import os

#: Each multiplies its number of rounds by this.
FUZZ_SCALE = int(os.environ.get("HFKERNELS_TEST_FUZZ_SCALE", "1"))
