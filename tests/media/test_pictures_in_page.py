"""The browser's decoders give what Pillow gives."""

import numpy as np
from PIL import Image

from tests.support.pictures import BAD_FILES, KINDS, corners, drawing, saved

DECODE = """
from shaderlm.media.encoder import MediaError
from shaderlm.media.vision.decoding import decode_picture

async def decoded(data):
    try:
        picture = await decode_picture(bytes.fromhex(data))
    except MediaError as error:
        return str(error)
    return picture.height, picture.width, picture.pixels[step // 2 :: step, step // 2 :: step].tolist()

{name: await decoded(data) for name, data in given.items()}
"""


def test_pictures_as_people_have_them(in_chromium):
    results = in_chromium.run(DECODE, given={kind: data.hex() for kind, (data, _) in KINDS.items()}, step=1)
    for kind, (height, width, pixels) in results.items():
        assert (height, width) == (32, 48), kind
        np.testing.assert_allclose(corners(pixels), KINDS[kind][1], atol=6, err_msg=kind)


def test_a_48_megapixel_photo(in_chromium):
    photo = saved(drawing(8, 6).resize((8000, 6000), Image.NEAREST), "JPEG")
    height, width, pixels = in_chromium.run(DECODE, given={"photo": photo.hex()}, step=500)["photo"]
    assert (height, width) == (6000, 8000)
    np.testing.assert_allclose(pixels, np.asarray(drawing(8, 6)), atol=4)


def test_bad_files(in_chromium):
    results = in_chromium.run(DECODE, given={name: data.hex() for name, (data, _) in BAD_FILES.items()}, step=1)
    assert [name for name, (_, cause) in BAD_FILES.items() if cause not in results[name]] == []
