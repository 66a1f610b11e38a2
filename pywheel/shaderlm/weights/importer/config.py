"""A model's config.json, with each value checked as it is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shaderlm.errors import ModelError


@dataclass(frozen=True)
class Config:
    name: str  # what error messages call it
    values: Mapping[str, Any]

    def get(self, key: str, default: Any = None) -> Any:
        """Null counts as absent, as it does in Transformers."""
        value = self.values.get(key)
        return default if value is None else value

    def count(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) is not int or not 0 < value < 1 << 31:
            raise ModelError(f"{self.name} is malformed: {key} must be a positive integer.")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 < value < 1e38:
            raise ModelError(f"{self.name} is malformed: {key} must be a positive number.")
        return float(value)

    def section(self, key: str) -> "Config":
        values = self.get(key, {})
        if not isinstance(values, dict):
            raise ModelError(f"{self.name} is malformed: {key} must be an object.")
        return Config(self.name, values)

    def unsupported(self, key: str, known: str = "") -> ModelError:
        hint = f" Supported: {known}." if known else ""
        return ModelError(f"{self.name} has the unsupported {key} {str(self.get(key))[:80]!r}.{hint}")

    @property
    def heads(self) -> int:
        return self.count("num_attention_heads")

    @property
    def head_size(self) -> int:
        return self.count("head_dim", self.count("hidden_size") // self.heads)
