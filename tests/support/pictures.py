"""Pictures for tests, drawn from a seed."""

import base64
import io

import numpy as np
from PIL import ExifTags, Image


def drawing(width, height, seed=0):
    """Blocks of colour under noise, so that both a patch's place and the resizing matter."""
    rng = np.random.RandomState(seed)
    blocks = rng.randint(0, 200, (5, 6, 3))[np.arange(height) * 5 // height][:, np.arange(width) * 6 // width]
    return Image.fromarray((blocks + rng.randint(0, 56, blocks.shape)).astype(np.uint8))


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_url(data, kind="image/png"):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def picture_part(data, **more):
    return {"type": "image_url", "image_url": {"url": data_url(data), **more}}


def corners(pixels):
    """A pixel from the middle of each quarter."""
    return np.asarray(pixels)[8::16, 12::24].reshape(4, 3).tolist()


def _quarters(values, dtype=np.uint8):
    return Image.fromarray(np.array([values[:2], values[2:]], dtype).repeat(16, axis=0).repeat(24, axis=1))


def _turned():
    """As a phone stores a picture that was taken upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Make] = "Pinhole"
    return saved(_PLAIN.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)


_COLOURS = [[255, 0, 0], [0, 255, 0], [0, 0, 255], [0, 0, 0]]
_PLAIN, _GREYS = _quarters(_COLOURS), [0, 60, 128, 255]
_FADING = _quarters([[*colour, alpha] for colour, alpha in zip(_COLOURS, (255, 128, 255, 0), strict=True)])
_ON_WHITE = [[255, 0, 0], [127, 255, 127], [0, 0, 255], [255, 255, 255]]
_PALETTE = _PLAIN.quantize(4)

# Files of 48 x 32 pixels, and the `corners` that a person sees in them.
KINDS = {
    "png": (saved(_PLAIN), _COLOURS),
    "jpeg": (saved(_PLAIN, "JPEG", quality=95, progressive=True), _COLOURS),
    "jpeg, turned": (_turned(), _COLOURS),
    "jpeg, turned, with text where a number belongs": (_turned().replace(b"\1\x0f\0\2", b"\1\x1a\0\2"), _COLOURS),
    "jpeg, cmyk": (saved(_PLAIN.convert("CMYK"), "JPEG", quality=95), _COLOURS),
    "jpeg, grey": (saved(_quarters(_GREYS), "JPEG", quality=95), [[grey] * 3 for grey in _GREYS]),
    "jpeg, with a second view": (saved(_PLAIN, "MPO", quality=95, save_all=True, append_images=[_PLAIN]), _COLOURS),
    "png, 16 bits": (saved(_quarters([257 * grey for grey in _GREYS], np.uint16)), [[grey] * 3 for grey in _GREYS]),
    "png, alpha": (saved(_FADING), _ON_WHITE),
    "webp": (saved(_PLAIN, "WEBP", quality=95), _COLOURS),
    "webp, alpha": (saved(_FADING, "WEBP", lossless=True), _ON_WHITE),
    "gif, animated": (saved(_PLAIN, "GIF", save_all=True, append_images=[_PLAIN.rotate(180)]), _COLOURS),
    "gif, transparent": (saved(_PALETTE, "GIF", transparency=_PALETTE.getpixel((47, 31))), [*_COLOURS[:3], [255] * 3]),
}
_PNG = saved(drawing(48, 32))
BAD_FILES = {
    "empty": (b"", "is empty"),
    "text": (b"<svg></svg>", "is not a PNG, JPEG, WebP or GIF picture"),
    "heic": (b"\0\0\0\x18ftypheic" + bytes(20), "convert HEIC"),
    "header only": (_PNG[:20], "damaged or incomplete PNG"),
    "cut png": (_PNG[: len(_PNG) // 2], "damaged or incomplete PNG"),
    "cut jpeg": (saved(drawing(48, 32), "JPEG")[:900], "damaged or incomplete JPEG"),
    "huge": (_PNG[:16] + (30_000).to_bytes(4) * 2 + _PNG[24:], "30,000 x 30,000 pixels; the limit is 80 megapixels"),
}
