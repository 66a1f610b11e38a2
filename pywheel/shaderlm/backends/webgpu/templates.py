"""Turns a kernel's description into WGSL."""

import hashlib
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jinja2

from shaderlm.backends.webgpu.device import Access
from shaderlm.graph import step

_PACKAGE = Path(__file__).resolve().parents[2]
FOLDER = _PACKAGE / "wgsl" if (_PACKAGE / "wgsl").is_dir() else _PACKAGE.parents[1] / "wgsl"  # a wheel, a checkout
ADDRESS_SPACES: dict[Access, str] = {"uniform": "uniform", "read": "storage, read", "write": "storage, read_write"}


@dataclass(frozen=True)
class Binding:
    name: str
    access: Access
    type: str


@dataclass(frozen=True)
class Kernel:
    """All that a kernel's source depends on, and so the key of its pipeline."""

    template: str
    bindings: tuple[Binding, ...]
    parameters: tuple[tuple[str, Any], ...]
    features: tuple[str, ...] = ()


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update({name: value for name, value in vars(step).items() if name.isupper()})
    return environment


@lru_cache(maxsize=512)
def render(kernel: Kernel, subgroup_directive: str) -> str:
    directives = {"f16": "enable f16;", "subgroups": subgroup_directive}
    lines = [directives.get(feature, "") for feature in kernel.features]
    lines += [
        f"@group(0) @binding({index}) var<{ADDRESS_SPACES[binding.access]}> {binding.name}: {binding.type};"
        for index, binding in enumerate(kernel.bindings)
    ]
    bound = [binding.name for binding in kernel.bindings]
    body = _environment().get_template(f"{kernel.template}.wgsl").render(dict(kernel.parameters), bound=bound)
    return "\n".join([*lines, body])


@cache
def kernels_version() -> str:
    """Changes whenever a template does."""
    digest = hashlib.sha256()
    for path in sorted(FOLDER.rglob("*.wgsl")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
