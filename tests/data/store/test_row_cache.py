import dataclasses
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tfuda.data.store import row_cache
from tfuda.data.store.cache import format_size
from tfuda.data.store.row_cache import KEY, CachedRows, RowKind

# With its key, a row takes 1,016 bytes.
WIDTH = 250


def fetch(cache, numbers, folder="features", made_from="weights"):
    """Returns the reader, and the numbers whose rows had to be computed."""
    numbers, computed = np.array(numbers), []

    def compute(positions):
        computed.extend(numbers[positions].tolist())
        return numbers[positions, None] + np.zeros(WIDTH)

    keys = np.array([int(number).to_bytes(16, "little") for number in numbers], KEY)
    kind = RowKind(folder, (made_from,), (WIDTH,), "float32", "The rows")
    read = CachedRows(cache, kind, keys).fill(compute, "", 8)
    first = sorted(computed)
    assert_array_equal(read(np.arange(len(numbers)))[:, -1], numbers)
    return read, first


def size_of(cache):
    return sum(path.stat().st_size for path in cache.root.rglob("*") if path.is_file())


def age(cache, days):
    for path in cache.root.rglob("*"):
        os.utime(path, (0, path.stat().st_mtime - days * 86_400))


def test_only_rows_that_no_earlier_set_had_are_computed(cache):
    assert fetch(cache, range(200))[1] == [*range(200)]
    assert fetch(cache, [500, 501])[1] == [500, 501]
    assert fetch(cache, [501, 7, 300, 199, 7, 300])[1] == [300]
    assert fetch(cache, [7], made_from="other weights")[1] == [7]


def test_a_stopped_run_keeps_the_shards_that_it_finished(cache, monkeypatch):
    def stop(path):
        if any(cache.root.rglob("*.rows")):
            raise KeyboardInterrupt
        return writing(path)

    writing = row_cache.writing_with_checksum
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(row_cache, "writing_with_checksum", stop)
        fetch(cache, range(100))
    assert len(fetch(cache, range(100))[1]) == 100 - 64


def test_the_least_recently_used_rows_make_room(cache):
    cache = dataclasses.replace(cache, limit=25_000)
    for start in (0, 10, 0, 20):
        fetch(cache, range(start, start + 10))
        age(cache, 1)
    assert size_of(cache) <= cache.limit
    assert fetch(cache, range(10))[1] == fetch(cache, range(20, 30))[1] == []
    assert fetch(cache, range(10, 20))[1] == [*range(10, 20)]


def test_images_go_before_features_and_stay_readable_for_a_run_that_has_them_open(cache):
    cache = dataclasses.replace(cache, limit=25_000)
    fetch(cache, range(10))
    age(cache, 1)
    fetch(cache, range(10), "images")
    fetch(cache, range(10, 20))
    assert fetch(cache, range(20))[1] == [] and not list(cache.root.glob("images/**/*.rows"))
    read = fetch(cache, range(20), "images")[0]
    fetch(cache, range(50, 70))
    assert read(np.array([3]))[0, 0] == 3 and size_of(cache) <= cache.limit


@pytest.mark.parametrize(("folder", "computed"), [("images", 0), ("features", 30)])
def test_what_cannot_fit_evicts_nothing(cache, folder, computed):
    cache = dataclasses.replace(cache, limit=25_000)
    fetch(cache, range(10), folder)
    assert len(fetch(cache, range(40), folder)[1]) == computed
    assert fetch(cache, range(10), folder)[1] == [] and size_of(cache) < 11_000


def test_old_unpacked_files_go_and_the_users_own_never_do(cache):
    cache = dataclasses.replace(cache, limit=15_000)
    paths = [cache.root / "images/mine.jpg"]
    for kind, name in (("models", "old"), ("zips", "old"), ("zips", "recent")):
        age(cache, 30)
        with cache.entry(kind, name) as entry:
            paths.append(entry / "file")
        for path in (paths[0], paths[-1]):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(bytes(9000))
    fetch(cache, range(10))
    assert [path.exists() for path in paths] == [True, True, False, True]


def test_rows_from_many_runs_are_merged_so_that_few_files_stay_open(cache, monkeypatch):
    monkeypatch.setattr(row_cache, "_MOST_OPEN", 4)
    for number in range(12):
        fetch(cache, [number])
    read, computed = fetch(cache, range(12))
    assert computed == [] and len(read.__self__._shards) <= 4


def test_sizes_keep_their_unit():
    sizes = [format_size(size) for size in (12, 310_400, 999_900, 5_140_000, 96e6, 1.5e9)]
    assert sizes == ["12 bytes", "310 kB", "1.0 MB", "5.1 MB", "96 MB", "1.5 GB"]
