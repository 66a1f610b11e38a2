"""Finds the WebGPU adapters of this platform."""

import sys

from shaderlm.backends.webgpu.device import Adapter


async def find_adapters() -> list[Adapter]:
    """The best first."""
    if sys.platform == "emscripten":
        from shaderlm.backends.webgpu.browser import browser_adapters

        return await browser_adapters()
    from shaderlm.backends.webgpu.native.device import native_adapters

    return await native_adapters()
