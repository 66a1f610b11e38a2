"""How a model is loaded and served."""

from dataclasses import dataclass
from typing import Literal

DeviceChoice = Literal["auto", "gpu", "cpu"]
CacheType = Literal["f16", "q8_0"]


@dataclass(frozen=True)
class EngineOptions:
    device: DeviceChoice = "auto"
    ctx_size: int | None = None  # None: the model's own, where it fits
    gpu_memory: int | None = None  # bytes for the weights and the cache together
    cache_type: CacheType = "f16"
    prefill_step_size: int | None = None  # None: chosen for the device
    max_queue: int = 256
