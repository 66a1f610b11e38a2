"""The built chat site: where it is, and copying it for a static host."""

import shutil
from pathlib import Path

from shaderlm.errors import ShaderLMError

_PACKAGE = Path(__file__).resolve().parent


def site_folder() -> Path:
    """Inside the package when installed or bundled; web/dist in a checkout."""
    for folder in (_PACKAGE / "static", _PACKAGE.parents[1] / "web" / "dist"):
        if (folder / "index.html").is_file():
            return folder
    raise ShaderLMError("The web app has not been built in this checkout. Run: python build.py web")


def write_site(target: Path) -> None:
    """Files of the same name are replaced. Others in `target`, such as models, stay."""
    source = site_folder()
    if target.resolve().is_relative_to(source):
        raise ShaderLMError(f"{target} lies inside the site that would be copied. Choose another folder.")
    if (target / "index.html").exists() and not (target / "runtime" / "manifest.json").exists():
        raise ShaderLMError(f"{target} holds another site, whose index.html would be lost. Choose another folder.")
    # The page goes last: a host that is live meanwhile never serves one whose parts are missing.
    for path in sorted(source.rglob("*"), key=lambda path: (path.parent == source, path.name == "manifest.json")):
        if path.is_file():
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
