import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import noisy_image, save_image
from tfuda.backbones import load_backbone
from tfuda.data.readers.folders import list_folder
from tfuda.data.store import images as images_module
from tfuda.data.store.images import load_image, load_images
from tfuda.data.store.rows import RowFile, writing_rows
from tfuda.errors import InputError
from tfuda.fitting.inputs import cached_outputs


@pytest.fixture
def load(cache):
    for index in range(5):
        save_image(f"photos/{index}.bmp", noisy_image(128, index))
    return lambda cache=cache: load_images(list_folder(Path("photos")), 20, cache, "source")


def everything(images):
    return images.read(np.arange(len(images)))


def assert_matches_the_files(images):
    paths = list_folder(Path("photos")).paths
    expected = [load_image(Path(paths[index]).read_bytes(), 20) for index in images.indices]
    assert len(expected) == len(paths)
    assert_array_equal(everything(images), expected)


def test_images_are_decoded_once_and_the_size_is_told_first(load, monkeypatch, caplog):
    first = everything(load())
    assert "decoded images will take" in caplog.text
    monkeypatch.delattr(images_module, "decode")
    assert_array_equal(everything(load()), first)


def test_another_size_comes_from_the_originals_and_not_from_the_cache(load, cache):
    images = load().where(np.array([4, 2, 0]))
    expected = [load_image(noisy_image(128, images.indices[position]), 30) for position in (2, 0)]
    assert_array_equal(images.at_size(30, np.array([2, 0])), expected)
    assert len(list(cache.root.glob("images/**/*.rows"))) == 1


def test_the_order_depends_on_the_pixels_alone(load):
    first = everything(load())
    for index in range(5):
        os.remove(f"photos/{index}.bmp")
        save_image(f"photos/deep/{9 - index}.png", noisy_image(128, index))
    assert_array_equal(everything(load()), first)


def test_a_file_changed_under_the_same_size_and_date_is_noticed(load):
    load()
    stamp = os.stat("photos/0.bmp")
    save_image("photos/0.bmp", noisy_image(128, 99))
    os.utime("photos/0.bmp", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert_matches_the_files(load())


@pytest.mark.parametrize("name", ["images", "digests"])
@pytest.mark.parametrize("kept", [0, 100])
def test_a_half_written_entry_is_made_again(load, cache, name, kept):
    load()
    (path,) = cache.root.glob(f"{name}/**/*.rows")
    os.truncate(path, kept)
    path.with_name(".partial-left.npy").touch()
    assert_matches_the_files(load())
    assert not list(cache.root.rglob(".partial-*"))


@pytest.mark.parametrize("name", ["images", "digests"])
def test_a_damaged_entry_of_the_right_length_is_made_again(load, cache, name):
    digests = load().digests
    (path,) = cache.root.glob(f"{name}/**/*.rows")
    whole = path.read_bytes()
    path.write_bytes(whole[:100] + bytes(50) + whole[150:])
    assert_matches_the_files(load())
    assert_array_equal(load().digests, digests)


def test_rows_are_whole_only_with_a_matching_checksum():
    path, rows = Path("rows.npy"), np.arange(24, dtype="float16").reshape(4, 3, 2)
    with writing_rows(path, rows.shape, "float16") as append:
        for part in (rows[:3], rows[:0], rows[3:]):
            append(part)
    assert_array_equal(RowFile.if_whole(path)[:], rows, strict=True)
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        assert RowFile.if_whole(path) is None
    np.save(path, rows)
    assert RowFile.if_whole(path) is None


def test_runs_at_the_same_time_share_one_entry(load, cache):
    with ThreadPoolExecutor(4) as pool:
        for images in pool.map(lambda _: load(), range(4)):
            assert_matches_the_files(images)
    assert len(list(cache.root.glob("images/**/*.rows"))) == 1


def test_above_the_limit_images_stream_with_the_same_result(load, cache, caplog):
    streamed = load(dataclasses.replace(cache, limit=1000))
    assert "are not kept" in caplog.text
    assert not list(cache.root.glob("images/**/*.rows"))
    assert_array_equal(everything(streamed), everything(load()))
    save_image("photos/0.bmp", noisy_image(128, 99))
    with pytest.raises(InputError, match=r"0\.bmp changed"):
        everything(streamed)


def test_broken_files_are_all_named_also_from_the_cache(load):
    for name in ("empty.jpg", "also_empty.png"):
        Path("photos", name).touch()
    Path("photos/dangling.jpg").symlink_to("nowhere")
    for images in (load(), load()):
        assert len(images) == 5
        assert {Path(path).stem for path in images.problems} == {"empty", "also_empty", "dangling"}


def test_features_are_keyed_by_images_weights_and_preprocessing(load, cache, originals):
    def features(backbone):
        images = load()
        cached = cached_outputs(backbone, images, cache, "source")(np.arange(len(images)))
        assert_allclose(cached, backbone.model(everything(images)[:, 2:18, 2:18]), atol=1e-5)
        return len(list(cache.root.glob("features/**/*.rows")))

    def tiny(**options):
        return load_backbone(str(originals / "tiny.keras"), **options)

    assert [features(tiny()), features(tiny())] == [1, 1]
    assert features(tiny(pixel_range="0,1")) == 2
    changed = tiny()
    changed.model.weights[0].assign(changed.model.weights[0] * 2)
    assert features(changed) == 3
    save_image("photos/new.png")
    assert features(tiny()) == 4
    smallest = min(path.stat().st_size for path in cache.root.glob("features/**/*.rows"))
    assert smallest == 16 + 6 * 4 + 4


def test_only_a_new_image_is_decoded(load, monkeypatch):
    load()
    decoded, decode = [], images_module.decode
    monkeypatch.setattr(images_module, "decode", lambda data: decoded.append(data) or decode(data))
    new = save_image("photos/new.png").read_bytes()
    assert len(load()) == 6 and decoded == [new]
