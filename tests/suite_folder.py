"""Where the public test suites lie."""

import os
from pathlib import Path

SUITES = Path(os.environ.get("POSTERITY_SUITES", Path(__file__).parents[2] / "shared" / "suites"))
