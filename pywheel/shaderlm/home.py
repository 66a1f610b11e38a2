"""Where native installs keep their data."""

import os
from pathlib import Path


def data_home() -> Path:
    if home := os.environ.get("SHADERLM_HOME"):
        return Path(home).expanduser()
    from platformdirs import user_data_path  # not installed in the page

    return user_data_path("shaderlm", appauthor=False)
