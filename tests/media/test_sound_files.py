"""Sound as people have it becomes the same samples, natively and with the browser's decoders."""

import base64

import numpy as np
import pytest

from shaderlm.limits import MAX_SOUND_SECONDS
from shaderlm.media.audio.decoding import RATE, decode_sound
from shaderlm.media.encoder import MediaError
from tests.support.hearing import sound_file, warble

SECONDS = 0.74
# Format, subtype, samples a second, channels, and the error allowed, as a share of the sound's own level.
KINDS = [
    ("WAV", "PCM_16", 16_000, 1, 0.001),
    ("WAV", "PCM_U8", 22_050, 1, 0.05),
    ("WAV", "PCM_24", 96_000, 6, 0.01),
    ("WAV", "FLOAT", 44_100, 2, 0.01),
    ("WAV", "ULAW", 8000, 1, 0.05),
    ("FLAC", "PCM_16", 44_100, 2, 0.01),
    ("MP3", "MPEG_LAYER_III", 44_100, 2, 0.1),
    ("OGG", "VORBIS", 48_000, 2, 0.15),
    ("OGG", "OPUS", 48_000, 1, 0.15),
]
BAD = {
    "empty": (b"", "is damaged, or is not sound"),
    "text": (b"RIFF is how this note starts" * 9, "is damaged, or is not sound"),
    "cut in its header": (sound_file(warble(1, RATE), RATE, "FLAC")[:30], "is damaged, or is not sound"),
    "a click": (sound_file(np.ones(100), RATE), "less than 20 milliseconds"),
    "a little too long": (sound_file(np.zeros(8000 * (MAX_SOUND_SECONDS + 1)), 8000, "FLAC"), "limit of 300 seconds"),
    "far too long": (
        sound_file(np.zeros(8000 * 3 * MAX_SOUND_SECONDS, np.int16), 8000, "FLAC"),
        "limit of 300 seconds",
    ),
}


def encoded(kind, subtype, rate, channels, _):
    """Channels differ in level, and their mean is the sound."""
    levels = np.linspace(0.5, 1.5, channels) if channels > 1 else [1]
    return sound_file(np.outer(warble(SECONDS, rate), levels), rate, kind, subtype)


def check(samples, kind, subtype, rate, channels, error):
    expected = warble(SECONDS, RATE, highest=0.44 * rate)
    assert abs(len(samples) - len(expected)) < 0.03 * RATE, (kind, subtype)
    length = min(len(samples), len(expected))
    assert np.linalg.norm(samples[:length] - expected[:length]) < error * np.linalg.norm(expected), (kind, subtype)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind[1])
async def test_every_format_gives_the_same_sound(kind):
    check(await decode_sound(encoded(*kind)), *kind)


async def test_what_lies_above_8_khz_does_not_fold_back():
    whistle = np.sin(2 * np.pi * 10_000 * np.arange(48_000) / 48_000) * np.hanning(48_000)
    assert np.abs(await decode_sound(sound_file(whistle, 48_000, subtype="FLOAT"))).max() < 1e-4


@pytest.mark.parametrize("name", BAD)
async def test_a_bad_file_is_refused_with_its_cause(name):
    with pytest.raises(MediaError, match=BAD[name][1]):
        await decode_sound(BAD[name][0])


async def test_impossible_samples_and_rates_are_refused():
    with pytest.raises(MediaError, match="not numbers"):
        await decode_sound(sound_file(np.full(RATE, np.nan), RATE, subtype="FLOAT"))
    with pytest.raises(MediaError, match="sample rate of 1 Hz"):
        await decode_sound(sound_file(np.zeros(100), 1))


def test_the_browser_decodes_and_refuses_the_same_files(in_chromium):
    files = [*(encoded(*kind) for kind in KINDS), *(data for data, _ in BAD.values())]
    results = in_chromium.run(
        """
        import base64
        from shaderlm.media.audio.decoding import decode_sound
        from shaderlm.media.encoder import MediaError

        async def outcome(text):
            try:
                return await decode_sound(base64.b64decode(text))
            except MediaError as error:
                return str(error)
        [await outcome(text) for text in sounds]
        """,
        sounds=[base64.b64encode(data).decode() for data in files],
    )
    for (*kind, error), samples in zip(KINDS, results, strict=False):
        # Its resampler is softer, and weakens the highest overtones.
        check(np.array(samples), *kind, error if kind[2] == RATE else error + 0.03)
    for (_, cause), message in zip(BAD.values(), results[len(KINDS) :], strict=True):
        assert cause in message
