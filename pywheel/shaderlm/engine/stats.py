"""What the engine has done, and what it holds now."""

from dataclasses import dataclass


@dataclass
class EngineStats:
    # Counters
    steps: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0  # the part of `prompt_tokens` that the prefix cache held
    generated_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0  # the part of `drafted_tokens` that the model agreed with
    preemptions: int = 0
    device_restarts: int = 0
    # Gauges
    running: int = 0
    waiting: int = 0
    pages_used: int = 0
    pages_cached: int = 0
    pages_limit: int = 0
    memory_bytes: int = 0
