"""From an image file's bytes to upright 8-bit RGB."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tfuda.errors import first_line

# Above the 108 megapixels of phone cameras, and below where Pillow itself refuses.
MAX_PIXELS = 150_000_000

# How far resampling can push float pixels outside their range, as a share of that range.
MAX_OVERSHOOT = 0.4

# Listed, because Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")

# HEIC cannot be decoded, but is listed so that a phone's photos are reported and not overlooked.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".jp2", ".heic", ".heif"),
)


class BadImageError(ValueError):
    """Says in a few words why one image cannot be used."""


def looks_like_an_image(path: str) -> bool:
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


def decode(data: bytes, enough: int | None = None) -> np.ndarray:
    """Returns `(height, width, 3)` uint8: the first frame, turned as its EXIF tag says.

    Args:
        enough: A side down to which a JPEG may shrink, which saves most of the decoding.
    """
    if not data:
        raise BadImageError("the file is empty")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (enough, enough) if enough else None)
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except Image.DecompressionBombError:
        raise BadImageError(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise BadImageError("not a readable kind of image; save it as JPEG or PNG") from None
    except Exception as error:
        # Pillow's decoders fail on damaged files with almost any exception.
        raise BadImageError(first_line(error)) from error


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Brings uint8 pixels with one to four channels, or none, to RGB; transparency shows white."""
    pixels = np.atleast_3d(pixels)
    if pixels.shape[-1] in (2, 4):
        colour, alpha = pixels[..., :-1].astype("uint16"), pixels[..., -1:].astype("uint16")
        pixels = ((colour * alpha + 255 * (255 - alpha) + 127) // 255).astype("uint8")
    return np.repeat(pixels, 3, axis=-1) if pixels.shape[-1] == 1 else pixels


def full_scale(brightest: float) -> int:
    """The value that stands for white, 1 or 255, in images whose largest value is `brightest`."""
    return 1 if brightest <= 1 + MAX_OVERSHOOT else 255


def to_bytes(pixels: np.ndarray, white: int) -> np.ndarray:
    """Scales pixels that run from 0 to `white` to uint8, and clips those outside that range."""
    return np.rint(pixels * (255 / white)).clip(0, 255).astype("uint8")


def quiet_pillow() -> warnings.catch_warnings:
    """Pillow warns of large images and odd EXIF data, neither of which is the user's problem."""
    return warnings.catch_warnings(action="ignore")


def _to_rgb(image: Image.Image) -> np.ndarray:
    # Pillow's own conversion clips deep grey images instead of scaling them.
    if image.mode.startswith("I"):
        values = np.asarray(image).clip(0, 65535)
        # 32-bit integers say nothing of their range, and often hold plain bytes.
        is_deep = image.mode != "I" or values.max() > 255
        return as_rgb((values >> 8 if is_deep else values).astype("uint8"))
    if image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        return as_rgb(to_bytes(values, full_scale(values.max())))
    return as_rgb(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")))
