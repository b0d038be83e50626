import io
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.helpers import noisy_image
from tfuda.data.store.decode import BadImageError, decode, quiet_pillow

PICTURE = noisy_image(128, 0)
GREY = np.repeat(PICTURE[..., :1], 3, axis=-1)


def encoded(image, format, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF", "PPM", "WEBP"])
def test_lossless_formats_give_the_picture(format):
    assert_array_equal(decode(encoded(PICTURE, format, lossless=True)), PICTURE)


@pytest.mark.parametrize("format", ["PNG", "BMP", "GIF"])
def test_palettes(format):
    image = Image.fromarray(PICTURE).quantize(16)
    colours = np.reshape(image.getpalette(), (-1, 3))
    assert_array_equal(decode(encoded(image, format)), colours[np.asarray(image)])


@pytest.mark.parametrize(
    ("pixels", "format"),
    [
        (PICTURE[..., 0], "PNG"),
        (PICTURE[..., 0].astype("uint16") * 257, "PNG"),
        (PICTURE[..., 0].astype("uint16") * 257, "TIFF"),
        (PICTURE[..., 0].astype("int32"), "TIFF"),
        (PICTURE[..., 0].astype("float32") / 255, "TIFF"),
    ],
)
def test_grey_of_any_depth(pixels, format):
    assert_array_equal(decode(encoded(pixels, format)), GREY)


def test_a_float_tiff_that_overshoots_is_clipped():
    pixels = np.array([[-0.01, 0.2, 1.01]], "float32")
    assert decode(encoded(pixels, "TIFF"))[0, :, 0].tolist() == [0, 51, 255]


def test_transparency_shows_white():
    rgba = np.array([[[10, 20, 30, 255], [10, 20, 30, 0], [0, 0, 0, 128]]], "uint8")
    assert_array_equal(decode(encoded(rgba, "PNG")), [[[10, 20, 30], [255] * 3, [127] * 3]])


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(format, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert_array_equal(decode(encoded(np.rot90(PICTURE, turns), format, exif=exif)), PICTURE)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>", "not a readable"),
        (encoded(PICTURE, "JPEG")[:-200], "[Tt]runcated"),
    ],
)
def test_broken_files_say_why(data, reason):
    with pytest.raises(BadImageError, match=reason):
        decode(data)


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    data = bytearray(encoded(PICTURE, "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with quiet_pillow(), pytest.raises(BadImageError, match="150 megapixels"):
        decode(bytes(data))


def test_every_awkward_image_shows_the_same_picture(shared_data):
    folder = shared_data / "awkward_images"
    clean = decode((folder / "rgb.bmp").read_bytes()).astype(float)
    grey = np.repeat(clean @ [[0.299], [0.587], [0.114]], 3, axis=-1)
    for path in folder.iterdir():
        if path.name in ("empty.jpg", "truncated.jpg"):
            with pytest.raises(BadImageError):
                decode(path.read_bytes())
            continue
        pixels, expected = decode(path.read_bytes()), clean
        if path.name == "exif6.jpg":
            expected = np.rot90(clean, -1)
        elif path.name == "grey16.png":
            expected = np.broadcast_to(np.arange(0, 256, 4)[:, None], clean.shape)
        elif path.name.startswith("grey"):
            expected = grey
        elif path.name.startswith("rgba"):
            alpha = np.asarray(Image.open(path))[..., 3:] / 255
            expected = clean * alpha + 255 * (1 - alpha)
        if path.name == "bilevel.png":
            assert_allclose(pixels.mean(), grey.mean(), atol=3)
        else:
            tolerance = 20 if path.name.startswith("palette") else 8
            assert np.abs(pixels - expected).mean() < tolerance, path.name
