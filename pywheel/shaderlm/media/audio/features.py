"""Log-mel spectrograms, as Gemma 4 was trained on them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from shaderlm.media.audio.decoding import RATE, Samples
from shaderlm.media.encoder import Rows

_WINDOW, _HOP, _FFT = RATE // 50, RATE // 100, 512
_FLOOR = 1e-3


def _mel_filters(bands: int) -> NDArray[np.float64]:
    """Frequencies x bands: triangles of height one, evenly spaced on HTK's scale."""
    edges = 700 * np.expm1(np.linspace(0, np.log1p(RATE / 2 / 700), bands + 2))
    frequencies = np.fft.rfftfreq(_FFT, 1 / RATE)
    return np.stack([np.interp(frequencies, edges[band : band + 3], (0, 1, 0)) for band in range(bands)], axis=1)


def log_mel(samples: Samples, bands: int) -> Rows:
    """A row for every 10 ms. The first is centred on the first sample, and each ends before the last."""
    frames = sliding_window_view(np.pad(samples[:-1], (_WINDOW // 2, 0)), _WINDOW)[::_HOP]
    magnitudes = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW + 1)[:-1], _FFT))
    return np.asarray(np.log(magnitudes @ _mel_filters(bands) + _FLOOR), np.float32)
