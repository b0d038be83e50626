"""The sources that are not files of their own: `.npz` and tensorflow-datasets."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.helpers import noisy_image
from tfuda.data.readers.arrays import read_npz
from tfuda.data.readers.tfds import read_tfds
from tfuda.data.store.cache import Cache
from tfuda.data.store.images import load_image
from tfuda.errors import InputError

IMAGES = np.stack([noisy_image(128, seed, (8, 8)) for seed in range(4)])
LABELS = np.array([0, 10, 2, 2])


def pixels(listing):
    return np.stack([load_image(listing.content(index), 8) for index in range(len(listing.paths))])


@pytest.mark.parametrize(
    "images",
    [
        IMAGES,
        IMAGES / 255,
        IMAGES.astype("int64"),
        np.moveaxis(IMAGES, -1, 1),
        np.asfortranarray(IMAGES),
    ],
)
def test_layouts_and_ranges(cache, images):
    np.savez_compressed("d.npz", images=images, labels=LABELS[:, None])
    listing = read_npz(Path("d.npz"), cache)
    assert_array_equal(pixels(listing), IMAGES)
    assert (listing.labels, listing.class_names) == (["0", "10", "2", "2"], ["0", "2", "10"])


def test_grey_images_and_names(cache):
    np.savez("d.npz", images=IMAGES[..., 0], labels=[1, 0, -1, 1], class_names=["cat", "dog"])
    listing = read_npz(Path("d.npz"), cache)
    assert_array_equal(pixels(listing), IMAGES[..., [0, 0, 0]])
    assert listing.labels == ["dog", "cat", None, "dog"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES}, "no array `images`, only x"),
        ({"images": IMAGES.reshape(4, -1)}, "shaped"),
        ({"images": IMAGES / 127.5 - 1}, "unnormalized"),
        ({"images": IMAGES, "labels": LABELS[:3]}, "each of the 4"),
        ({"images": IMAGES, "labels": LABELS.astype(object)}, "plain arrays"),
        ({"images": IMAGES.astype(object)}, "plain arrays"),
    ],
)
def test_unusable_files(cache, arrays, message):
    np.savez("d.npz", **arrays)
    with pytest.raises(InputError, match=message):
        pixels(read_npz(Path("d.npz"), cache))


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("overshoot", [1e-6, 0.25])
def test_overshoot_from_resampling_is_clipped(cache, white, overshoot):
    images, expected = IMAGES / 255, IMAGES.copy()
    images[0, 0, 0, :2], expected[0, 0, 0, :2] = (-overshoot, 1 + overshoot), (0, 255)
    np.savez("d.npz", images=images * white)
    assert_array_equal(pixels(read_npz(Path("d.npz"), cache)), expected)


@pytest.mark.parametrize(("low", "high"), [(-0.5, 0.5), (-0.42, 2.82), (-124, 151), (0, np.nan)])
def test_normalized_pixels_are_refused(cache, low, high):
    np.savez("d.npz", images=np.linspace(low, high, 128).reshape(2, 8, 8))
    with pytest.raises(InputError, match=r"unnormalized|all NaN"):
        pixels(read_npz(Path("d.npz"), cache))


def test_a_copy_that_is_not_to_be_kept_has_no_name(tmp_path):
    np.savez_compressed("d.npz", images=IMAGES)
    listing = read_npz(Path("d.npz"), Cache(tmp_path / "scratch", limit=0))
    assert not list((tmp_path / "scratch").iterdir())
    assert_array_equal(pixels(listing), IMAGES)


def test_damage_anywhere_in_a_compressed_file_is_harmless_or_an_input_error(cache):
    np.savez_compressed("d.npz", images=IMAGES, labels=LABELS)
    whole = Path("d.npz").read_bytes()
    for position in range(0, len(whole), 7):
        Path("d.npz").write_bytes(whole[:position] + b"\xff" + whole[position + 1 :])
        try:
            assert_array_equal(pixels(read_npz(Path("d.npz"), cache)), IMAGES)
        except InputError as error:
            assert "d.npz" in str(error)


def test_a_damaged_unpacked_copy_is_made_again(cache):
    np.savez("d.npz", images=IMAGES)
    read_npz(Path("d.npz"), cache)
    (copy,) = cache.root.rglob("images.npy")
    copy.write_bytes(copy.read_bytes()[:-100] + bytes(100))
    assert_array_equal(pixels(read_npz(Path("d.npz"), cache)), IMAGES)


def test_a_tensorflow_dataset(cache, tmp_path):
    import tensorflow_datasets as tfds

    class TinyShapes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["square", "circle"])
            features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            return {"train": self._generate_examples([0]), "test": self._generate_examples([1, 2])}

        def _generate_examples(self, indices):
            for index in indices:
                yield index, {"image": IMAGES[index], "label": index % 2}

    listing = read_tfds("tfds:tiny_shapes:test", tmp_path / "tfds", cache)
    by_label = dict(zip(listing.labels, pixels(listing), strict=True))
    np.testing.assert_equal(by_label, {"circle": IMAGES[1], "square": IMAGES[2]})
    expected = pixels(listing)
    Path(listing.paths[0]).write_bytes(Path(listing.paths[1]).read_bytes())
    remade = read_tfds("tfds:tiny_shapes:test", tmp_path / "tfds", cache)
    assert_array_equal(pixels(remade), expected)
    assert read_tfds("tfds:tiny_shapes", tmp_path / "tfds", cache).labels == ["square"]
    with pytest.raises(InputError, match="Could not load tfds:tiny_shapes:valid"):
        read_tfds("tfds:tiny_shapes:valid", tmp_path / "tfds", cache)
