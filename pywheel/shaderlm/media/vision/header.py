"""A picture's format and size from its first bytes. A browser tells them only once it has decoded everything."""

import struct

from shaderlm.limits import MAX_PICTURE_PIXELS, MAX_PICTURE_SIDE
from shaderlm.media.encoder import MediaError

_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MAX_JPEG_SEGMENTS = 4096


def damaged(kind: str) -> MediaError:
    return MediaError(f"is a damaged or incomplete {kind} picture")


def checked_format(data: bytes) -> str:
    """Refuses what is of another format, or past the limits."""
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        kind, read_size = "PNG", _png_size
    elif data.startswith(b"\xff\xd8\xff"):
        kind, read_size = "JPEG", _jpeg_size
    elif data.startswith((b"GIF87a", b"GIF89a")):
        kind, read_size = "GIF", _gif_size
    elif data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        kind, read_size = "WebP", _webp_size
    else:
        hint = ": convert HEIC and AVIF photos first" if data[4:8] == b"ftyp" else ""
        raise MediaError(f"is not a PNG, JPEG, WebP or GIF picture{hint}" if data else "is empty")
    try:
        width, height = read_size(data)
    except struct.error:
        raise damaged(kind) from None
    if not width * height:
        raise damaged(kind)
    check_size(width, height)
    return kind


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PICTURE_PIXELS or max(width, height) > MAX_PICTURE_SIDE:
        limit = f"{MAX_PICTURE_PIXELS // 10**6} megapixels, and {MAX_PICTURE_SIDE:,} pixels a side"
        raise MediaError(f"is a picture of {width:,} x {height:,} pixels; the limit is {limit}")


def _png_size(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from(">II", data, 16) if data[12:16] == b"IHDR" else (0, 0)


def _gif_size(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from("<HH", data, 6)


def _jpeg_size(data: bytes) -> tuple[int, ...]:
    at = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        if (at := data.find(b"\xff", at)) < 0:  # some cameras leave stray bytes between segments
            break
        marker, length = struct.unpack_from(">BH", data, at + 1)
        if marker in _JPEG_FRAMES:
            return struct.unpack_from(">HH", data, at + 5)[::-1]
        at += 1 if marker in (0, 0xFF) else 2 + length
    return 0, 0


def _webp_size(data: bytes) -> tuple[int, ...]:
    if data[12:16] == b"VP8X":
        return tuple(int.from_bytes(side, "little") + 1 for side in struct.unpack_from("3s3s", data, 24))
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
