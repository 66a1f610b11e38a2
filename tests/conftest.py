import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.support.browser"]

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Third-party templates and vocabularies, which are kept beside the checkout and not in it."""
    if not SHARED.is_dir():
        reason = "the third-party test data in ../shared is absent"
        (pytest.fail if os.environ.get("SHADERLM_REQUIRE_SHARED") else pytest.skip)(reason)
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep tests out of the user's own data folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHADERLM_HOME", str(tmp_path_factory.mktemp("home")))
        yield
