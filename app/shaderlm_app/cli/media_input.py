"""Pictures and sound files that are named on the command line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shaderlm.errors import RequestError, ShaderLMError
from shaderlm.limits import MAX_ATTACHMENT_BYTES


@dataclass(frozen=True)
class MediaPart:
    kind: str
    path: Path
    content: dict[str, Any]  # a part of a message


def media_part(kind: str, path: Path, *, low_detail: bool = False) -> MediaPart:
    """Read at once, so that a mistaken name shows before a download."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_ATTACHMENT_BYTES + 1)
    except OSError as error:
        raise ShaderLMError(f"Cannot read {path}: {error.strerror}.") from error
    return MediaPart(kind, path, {"type": kind, "data": data, "detail": "low" if low_detail else None})


def named_by_file(error: RequestError, parts: Sequence[MediaPart]) -> RequestError:
    """The engine names a part by its place in the request, which this user never sees."""
    place = re.search(r"content\[(\d+)\]\.data$", error.field or "")
    if not place or int(place[1]) >= len(parts):
        return error
    return RequestError(str(error).replace(f"`{error.field}`", str(parts[int(place[1])].path)))
