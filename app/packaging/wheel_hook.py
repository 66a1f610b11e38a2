"""Put the kernels and the built site in the wheel, so that an installed copy needs neither Node nor a CDN."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SiteHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # a checkout finds both folders where they are
            return
        root = Path(self.root)
        subprocess.run([sys.executable, root / "build.py", "web"], check=True)
        build_data["force_include"][str(root / "wgsl")] = "shaderlm/wgsl"
        build_data["force_include"][str(root / "web" / "dist")] = "shaderlm_app/static"
