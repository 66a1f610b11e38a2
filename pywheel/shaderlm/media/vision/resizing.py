"""Resizes as Pillow does, since models are trained on its output. A browser's own scaling is not specified."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shaderlm.media.vision.decoding import Pixels

_BAND = 8  # output lines a product: more would multiply mostly zeros


@dataclass(frozen=True)
class Filter:
    reach: int
    weight: Callable[[NDArray[np.float64]], NDArray[np.float64]]  # of a distance within the reach


BILINEAR = Filter(1, lambda x: 1 - x)
BICUBIC = Filter(2, lambda x: np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2))
LANCZOS = Filter(3, lambda x: np.sinc(x) * np.sinc(x / 3))


def resize(pixels: Pixels, height: int, width: int, kind: Filter) -> Pixels:
    """Across and then down, with rounding after each, unless that would make a huge picture on the way."""
    if len(pixels) > 100 * pixels.shape[1]:
        pixels = _resize_lines(pixels, height, kind)
    across = _resize_lines(pixels.swapaxes(0, 1), width, kind).swapaxes(0, 1)
    return np.ascontiguousarray(_resize_lines(across, height, kind))


def _resize_lines(lines: Pixels, count: int, kind: Filter) -> Pixels:
    if count == len(lines):
        return lines
    step = len(lines) / count
    spread = max(step, 1.0)  # when shrinking, the filter widens
    result = np.empty((count, *lines.shape[1:]), np.uint8)
    for first in range(0, count, _BAND):
        centres = (np.arange(first, min(first + _BAND, count)) + 0.5) * step
        start = max(int(centres[0] - kind.reach * spread), 0)
        stop = min(int(centres[-1] + kind.reach * spread) + 1, len(lines))
        distances = np.abs(np.arange(start, stop) + 0.5 - centres[:, None]) / spread
        weights = np.where(distances < kind.reach, kind.weight(distances), 0)
        weights /= weights.sum(axis=1, keepdims=True)
        band = weights.astype(np.float32) @ lines[start:stop].astype(np.float32, order="C").reshape(stop - start, -1)
        result[first : first + _BAND] = np.clip(band + 0.5, 0, 255).reshape(-1, *lines.shape[1:])
    return result
