from shaderlm.backends.webgpu.device import Adapter


def native_adapters() -> list[Adapter]:
    return []
