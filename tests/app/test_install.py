"""The wheel that people install, used outside the checkout."""

import json
import subprocess
import sys
import zipfile

import pytest

from tests.support.command import shaderlm
from tests.support.models import ROOT
from tests.support.random_models import TEMPLATE
from tests.support.scripted_model import cue, write_scripted_model


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    target = tmp_path_factory.mktemp("installed")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT], check=True)
    return target


def test_installed_copy_chats_on_webgpu_and_writes_the_site(installed, tmp_path):
    outside = {"env": {"PYTHONPATH": str(installed)}, "cwd": tmp_path}
    assert str(installed / "shaderlm_app" / "static") in shaderlm("doctor", **outside)[0]
    write_scripted_model(tmp_path / "model.gguf", TEMPLATE, ["Installed."])
    output, errors = shaderlm("run", "model.gguf", cue(0), "--device", "gpu", **outside)
    assert output == "Installed.\n" and "on WebGPU" in errors
    shaderlm("site", "site", **outside)
    assert (tmp_path / "site" / "index.html").exists()


def test_page_gets_exactly_the_installed_engine(installed):
    runtime = installed / "shaderlm_app" / "static" / "runtime"
    [name] = [name for name in json.loads((runtime / "manifest.json").read_text())["wheels"] if "shaderlm" in name]
    with zipfile.ZipFile(runtime / name) as wheel:
        in_page = {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name}
    files = [path for path in (installed / "shaderlm").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    native = {path.relative_to(installed).as_posix(): path.read_bytes() for path in files}
    assert in_page.keys() == native.keys()
    assert [name for name in native if in_page[name] != native[name]] == []
    assert any(name.startswith("shaderlm/wgsl/") for name in native)
