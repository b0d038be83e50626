"""The demo's domains, which need no download: printed digits and handwritten ones."""

import functools
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfuda.data.readers.listing import Listing

PRINTED = "demo:printed"
HANDWRITTEN = "demo:handwritten"

# Those of matplotlib's fonts that have ordinary digits.
_FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono"),
    *("DejaVuSansMono-Bold", "DejaVuSansMono-Oblique", "DejaVuSerif", "DejaVuSerif-Bold"),
    *("DejaVuSerif-Italic", "STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic"),
    *("cmr10", "cmb10", "cmss10", "cmtt10"),
)
_PRINTED_COUNT = 4000
_CANVAS = 32
_BEND_PIXELS = 3.5
_KNOTS = 5


def demo_listing(name: str) -> Listing:
    images, digits = _printed_digits() if name == PRINTED else _handwritten_digits()
    paths = [f"{name}#{index}" for index in range(len(images))]
    return Listing(name, paths, [str(digit) for digit in digits], read_pixels=images.__getitem__)


def _handwritten_digits() -> tuple[np.ndarray, np.ndarray]:
    """The 8x8 digits of Alpaydin and Kaynak (UCI, 1998), which scikit-learn ships."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return np.rint(digits.images * (255 / 16)).astype("uint8"), digits.target


def _printed_digits() -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    digits = np.arange(_PRINTED_COUNT) % 10
    return np.stack([_print_digit(digit, random) for digit in digits.tolist()]), digits


def _print_digit(digit: int, random: np.random.Generator) -> np.ndarray:
    """One digit in a random font, weight and width, bent out of shape, and filling the height."""
    glyph = _glyph(digit, random.choice(_FONTS), stroke_width=int(random.integers(0, 3)))
    glyph = _bend(glyph.rotate(random.uniform(-12, 12), Image.Resampling.BILINEAR), random)
    width = int(random.integers(16, 26))
    left = (_CANVAS - width) // 2 + int(random.integers(-2, 3))
    canvas = Image.new("L", (_CANVAS, _CANVAS))
    canvas.paste(glyph.crop(glyph.getbbox()).resize((width, _CANVAS)), (left, 0))
    return np.asarray(canvas)


def _bend(glyph: Image.Image, random: np.random.Generator) -> Image.Image:
    """Moves the pixels along a smooth random field."""
    knots = random.normal(0, _BEND_PIXELS, (2, _KNOTS, _KNOTS)).astype("float32")
    field = [np.asarray(Image.fromarray(axis).resize(glyph.size)) for axis in knots]
    rows, columns = np.rint(np.indices(glyph.size) + field).astype(int).clip(0, glyph.width - 1)
    return Image.fromarray(np.asarray(glyph)[rows, columns])


@functools.cache
def _glyph(digit: int, font_name: str, stroke_width: int) -> Image.Image:
    import matplotlib

    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf", f"{font_name}.ttf"), 48)
    glyph = Image.new("L", (80, 80))
    ImageDraw.Draw(glyph).text((40, 40), str(digit), 255, font, "mm", stroke_width=stroke_width)
    return glyph
