"""Parse one GGUF file's header. Every count in it is checked before anything is allocated for it."""

import struct
from typing import Any

from shaderlm import limits
from shaderlm.errors import ModelError
from shaderlm.weights.ggml_types import ggml_type
from shaderlm.weights.model_file import TensorInfo
from shaderlm.weights.sniff import wrong_kind
from shaderlm.weights.source import ByteSource, truncated

MAGIC = b"GGUF"
DEFAULT_ALIGNMENT = 32
STRING, ARRAY = 8, 9
# GGUF's other value types, as `struct` spells them.
SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}

_READ_AHEAD = 2 << 20  # few round trips when the source is a URL
_LENGTH = struct.Struct("<Q")


async def read_header(source: ByteSource) -> tuple[dict[str, Any], list[TensorInfo]]:
    if not source.size or not MAGIC.startswith(await source.read(0, min(source.size, len(MAGIC)))):
        raise await wrong_kind(source, "a GGUF file")
    return await _Parser(source).header()


class _Parser:
    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._buffer = b""
        self._buffer_start = 0  # the buffer's offset in the file
        self._at = 0  # the cursor, within the buffer
        self._values_left = limits.MAX_GGUF_VALUES

    async def header(self) -> tuple[dict[str, Any], list[TensorInfo]]:
        _, version = await self._unpack("4sI")
        self._check_version(version)
        tensor_count, key_count = await self._unpack("QQ")
        if tensor_count > limits.MAX_TENSORS:
            raise self._damaged(f"it claims {tensor_count:,} tensors; the limit is {limits.MAX_TENSORS:,}")
        metadata = await self._metadata(key_count)
        entries = [await self._tensor_entry() for _ in range(tensor_count)]
        alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
        if type(alignment) is not int or alignment <= 0 or alignment & (alignment - 1):
            raise self._damaged("general.alignment is not a power of two")
        data_start = -(-(self._buffer_start + self._at) // alignment) * alignment
        tensors = [self._tensor(name, shape, code, data_start + offset) for name, shape, code, offset in entries]
        self._check_extents(tensors)
        return metadata, tensors

    def _check_version(self, version: int) -> None:
        if version in (2 << 24, 3 << 24):
            raise ModelError(f"{self._source.name} is a big-endian GGUF file; only little-endian ones are supported.")
        if version not in (2, 3):
            raise ModelError(f"{self._source.name} is GGUF version {version}; only versions 2 and 3 are supported.")

    async def _metadata(self, count: int) -> dict[str, Any]:
        if count > limits.MAX_GGUF_KEYS:
            raise self._damaged(f"it claims {count:,} metadata keys; the limit is {limits.MAX_GGUF_KEYS:,}")
        metadata: dict[str, Any] = {}
        for _ in range(count):
            key = await self._string()
            if key in metadata:
                raise self._damaged(f"the key {key[:80]!r} appears twice")
            (kind,) = await self._unpack("I")
            metadata[key] = await self._string() if kind == STRING else (await self._values(kind, 1, 0))[0]
        return metadata

    async def _values(self, kind: int, count: int, depth: int) -> list[Any]:
        # A nested array takes far longer to read than a number, so it is charged more.
        self._values_left -= count * 64 if kind == ARRAY else count
        if self._values_left < 0:
            raise self._damaged(f"it claims more than the limit of {limits.MAX_GGUF_VALUES:,} metadata values")
        if kind in SCALARS:
            return list(await self._unpack(f"{count}{SCALARS[kind]}"))
        if kind == STRING:
            return await self._strings(count)
        if kind != ARRAY:
            raise self._damaged(f"its metadata has the unknown value type {kind}")
        if depth == limits.MAX_GGUF_ARRAY_DEPTH:
            raise self._damaged(f"its arrays are nested deeper than the limit of {depth}")
        arrays = []
        for _ in range(count):
            element_kind, length = await self._unpack("IQ")
            arrays.append(await self._values(element_kind, length, depth + 1))
        return arrays

    async def _strings(self, count: int) -> list[str]:
        """A vocabulary has 10^5 strings, so those that lie whole in the buffer are read without awaiting."""
        strings: list[str] = []
        while len(strings) < count:
            strings.append(await self._string(errors="surrogateescape"))
            buffer, at, end, unpack = self._buffer, self._at, len(self._buffer), _LENGTH.unpack_from
            for _ in range(count - len(strings)):
                start = at + 8
                if start > end or (stop := start + unpack(buffer, at)[0]) > end:
                    break
                strings.append(buffer[start:stop].decode("utf-8", "surrogateescape"))
                at = stop
            self._at = at
        return strings

    async def _string(self, errors: str = "replace") -> str:
        (length,) = await self._unpack("Q")
        return (await self._take(length)).decode("utf-8", errors)

    async def _tensor_entry(self) -> tuple[str, tuple[int, ...], int, int]:
        name = await self._string()
        (axes,) = await self._unpack("I")
        if axes > limits.MAX_TENSOR_AXES:
            raise self._damaged(f"the tensor {name[:80]!r} claims {axes:,} axes")
        *extents, code, offset = await self._unpack(f"{axes}QIQ")
        return name, tuple(reversed(extents)) or (1,), code, offset

    def _tensor(self, name: str, shape: tuple[int, ...], code: int, offset: int) -> TensorInfo:
        kind = ggml_type(code)
        if shape[-1] % kind.block_weights:
            raise self._damaged(f"the rows of {name[:80]!r} are not whole {kind.name} blocks")
        return TensorInfo(name, kind.name, shape, kind.row_bytes(shape[-1]), self._source, offset)

    def _check_extents(self, tensors: list[TensorInfo]) -> None:
        end = 0
        for tensor in sorted(tensors, key=lambda tensor: (tensor.offset, tensor.nbytes)):
            if tensor.offset < end:
                raise self._damaged(f"the tensor {tensor.name[:80]!r} overlaps another")
            end = tensor.offset + tensor.nbytes
        if end > self._source.size:
            raise truncated(self._source.name, self._source.size, end)

    async def _unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", await self._take(struct.calcsize(f"<{layout}")))

    async def _take(self, length: int) -> bytes:
        if self._at + length > len(self._buffer):
            await self._refill(length)
        self._at += length
        return self._buffer[self._at - length : self._at]

    async def _refill(self, length: int) -> None:
        start = self._buffer_start + self._at
        if start + length > limits.MAX_GGUF_HEADER_BYTES:
            raise self._damaged(f"its header is larger than the limit of {limits.MAX_GGUF_HEADER_BYTES >> 20} MiB")
        if start + length > self._source.size:
            raise truncated(self._source.name, self._source.size, start + length)
        have = self._buffer_start + len(self._buffer)
        stop = min(start + length + _READ_AHEAD, self._source.size, limits.MAX_GGUF_HEADER_BYTES)
        self._buffer = self._buffer[self._at :] + await self._source.read(have, stop - have)
        self._buffer_start, self._at = start, 0

    def _damaged(self, cause: str) -> ModelError:
        return ModelError(f"{self._source.name} is damaged: {cause}.")
