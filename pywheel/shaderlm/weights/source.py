"""The one way that model bytes are read."""

from typing import Protocol


class ByteSource(Protocol):
    """Random access to a file, a Blob or a URL."""

    @property
    def name(self) -> str:
        """What error messages call it."""

    @property
    def size(self) -> int: ...

    async def read(self, offset: int, length: int) -> bytes:
        """Exactly `length` bytes, or a ModelError. Several reads may be under way at once."""

    def close(self) -> None: ...
