import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def suites():
    from suite_folder import SUITES

    if not SUITES.is_dir():
        pytest.skip(f"the public suites are not at {SUITES}; set POSTERITY_SUITES")
    return SUITES


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of compiled models."""
    if "POSTERITY_CACHE" not in os.environ:
        os.environ["POSTERITY_CACHE"] = str(Path(tmp_path_factory.mktemp("compiled")))
