"""Decoding and resizing, against Pillow's own resizing and against pictures whose content is known."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from shaderlm.media.encoder import MediaError
from shaderlm.media.vision.decoding import decode_picture
from shaderlm.media.vision.header import checked_format
from shaderlm.media.vision.resizing import BICUBIC, BILINEAR, LANCZOS, resize
from tests.support.fuzzing import examples
from tests.support.pictures import BAD_FILES, KINDS, corners, drawing, saved

FILTERS = {Image.BILINEAR: BILINEAR, Image.BICUBIC: BICUBIC, Image.LANCZOS: LANCZOS}


@pytest.mark.parametrize("theirs", FILTERS)
@pytest.mark.parametrize("size", [(64, 48), (400, 333), (151, 20), (1, 1), (3, 700)])
def test_resizing_agrees_with_pillow(theirs, size):
    picture = drawing(151, 97)
    ours = resize(np.asarray(picture), size[1], size[0], FILTERS[theirs])
    difference = np.abs(ours.astype(int) - np.asarray(picture.resize(size, theirs)))
    assert difference.max() <= 1 and difference.mean() < 0.02


@pytest.mark.parametrize("kind", KINDS)
async def test_pictures_as_people_have_them(kind):
    data, expected = KINDS[kind]
    picture = await decode_picture(data)
    assert (picture.height, picture.width) == picture.pixels.shape[:2] == (32, 48)
    np.testing.assert_allclose(corners(picture.pixels), expected, atol=6)


@pytest.mark.parametrize("orientation", range(10))
async def test_every_orientation(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = saved(drawing(48, 32), exif=exif)
    np.testing.assert_array_equal(
        (await decode_picture(data)).pixels, ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    )


async def test_a_48_megapixel_photo_keeps_its_shape_and_not_its_pixels():
    photo = drawing(8, 6).resize((8000, 6000), Image.NEAREST)
    picture = await decode_picture(saved(photo, "JPEG"))
    assert (picture.height, picture.width, picture.pixels.shape) == (6000, 8000, (3000, 4000, 3))
    np.testing.assert_allclose(picture.pixels[250::500, 250::500], np.asarray(drawing(8, 6)), atol=4)


@pytest.mark.parametrize("name", BAD_FILES)
async def test_a_bad_file_is_named_for_what_it_is(name):
    data, message = BAD_FILES[name]
    with pytest.raises(MediaError, match=message):
        await decode_picture(data)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("JPEG", {}), ("PNG", {}), ("GIF", {}), ("WEBP", {}), ("WEBP", {"lossless": True}), ("WEBP", {"exif": b"II*\0"})],
)
def test_the_limit_is_read_from_each_kind_of_header(kind, options, monkeypatch):
    monkeypatch.setattr("shaderlm.media.vision.header.MAX_PICTURE_SIDE", 300)
    assert checked_format(saved(drawing(300, 7), kind, **options)).upper() == kind
    with pytest.raises(MediaError, match="301 x 7 pixels"):
        checked_format(saved(drawing(301, 7), kind, **options))


@examples(150)
@given(st.sampled_from(sorted(KINDS)), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=4))
@pytest.mark.filterwarnings("ignore::UserWarning")
async def test_a_changed_byte_gives_a_picture_or_a_refusal(kind, changes):
    data = bytearray(KINDS[kind][0])
    for at, value in changes:
        data[at % len(data)] = value
    try:
        pixels = (await decode_picture(bytes(data))).pixels
    except MediaError:
        return
    assert pixels.dtype == np.uint8 and pixels.shape[2] == 3 and pixels.size
