"""Folders, lists and manifests, as people have them."""

import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import save_image
from tfuda.data.readers import list_files, listing, manifests
from tfuda.data.readers.classes import match_classes
from tfuda.data.readers.find import find_images, locate
from tfuda.errors import InputError

FILES = {"café/a b.jpg": "café", "café/c (1).png": "café", "mug/d.jpg": "mug"}


@pytest.fixture
def photos(tmp_path):
    for name in FILES:
        save_image(tmp_path / "photos" / name)
    return tmp_path / "photos"


@pytest.fixture
def find(cache):
    return lambda spec, data_dir=None: find_images(locate(str(spec), data_dir), data_dir, cache)


def labelled(found, root):
    pairs = zip(found.paths, found.labels, strict=True)
    return {Path(path).relative_to(root).as_posix(): label for path, label in pairs}


def test_clutter_is_not_listed(photos, find):
    for name in (".DS_Store", "Thumbs.db", "README.md", "mug/._d.jpg", "mug/notes.txt"):
        (photos / name).write_bytes(b"clutter")
    for name in ("__MACOSX/mug/d.jpg", "mug/.ipynb_checkpoints/d.jpg", ".ipynb_checkpoints/e.jpg"):
        save_image(photos / name)
    (photos / "empty").mkdir()
    assert labelled(find(photos), photos) == FILES


def test_nested_folders_links_and_odd_names(photos, tmp_path, find):
    save_image(photos / "mug/2024/[x] 杯.PNG")
    save_image(photos / "mug/no_extension", format="JPEG")
    save_image(tmp_path / "elsewhere/e.jpg")
    (photos / unicodedata.normalize("NFD", "ручка й")).symlink_to(tmp_path / "elsewhere")
    (photos / "mug/loop").symlink_to(photos)
    (photos / "mug/above").symlink_to(tmp_path)
    found = find(photos)
    assert sorted(found.labels) == ["café"] * 2 + ["mug"] * 3 + ["ручка й"]


@pytest.mark.parametrize("wrapper", ["images", "photos/images"])
def test_levels_shared_by_all_classes_are_skipped(photos, tmp_path, find, wrapper):
    shutil.copytree(photos, tmp_path / "domain" / wrapper)
    assert find("domain").class_names == ["café", "mug"]


@pytest.mark.parametrize("path", ["flat/a.jpg", "flat/images/a.jpg"])
def test_a_flat_folder_has_no_labels(find, path):
    save_image(path)
    assert find("flat").labels == [None]


def test_office_homes_real_world_in_any_spelling(find):
    save_image("home/Real World/Drill/1.jpg")
    save_image("home/Clipart/Drill/1.jpg")
    Path("list.txt").write_text("/data/office-home/Real_World/Drill/1.jpg 0")
    expected = [os.path.abspath("home/Real World/Drill/1.jpg")]
    assert find("Real_World", "home").paths == find("list.txt", "home").paths == expected


def test_imageclefs_flat_folders_take_their_labels_from_the_lists(find):
    for name in ("p/1.jpg", "p/2.jpg", "i/1.jpg"):
        save_image(f"clef/{name}")
    Path("clef/list").mkdir()
    Path("clef/list/pList.txt").write_text(
        "/data/image-clef/p/1.jpg 0\r\n/data/image-clef/p/2.jpg 11"
    )
    assert labelled(find("p", "clef"), Path.cwd()) == {"clef/p/1.jpg": "0", "clef/p/2.jpg": "11"}


def test_visdas_folder_and_its_list_agree(photos, find):
    (photos / "image_list.txt").write_text("café/a b.jpg 0\ncafé/c (1).png 0\nmug/d.jpg 1", "utf-8")
    assert labelled(find(photos / "image_list.txt"), photos) == labelled(find(photos), photos)


PLAIN = "café/a b.jpg 3\ncafé/c (1).png 3\nmug/d.jpg 17\n"
TABLE = "path,label\ncafé/a b.jpg,café\ncafé/c (1).png,café\nmug/d.jpg,mug\n"


def prefixed(prefix):
    return "".join(f"{prefix}{line}\n" for line in PLAIN.splitlines())


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("l.txt", PLAIN, "utf-8"),
        ("l.txt", "\n# a comment\n" + PLAIN.replace("\n", " \r\n\r\n"), "utf-8-sig"),
        ("l.txt", PLAIN.replace("\n", "\r"), "cp1252"),
        ("l.txt", PLAIN.replace("g ", "g\t"), "utf-16"),
        ("l.txt", PLAIN.replace("g ", "g, "), "utf-8"),
        ("l.txt", PLAIN.replace(" 3", " café").replace("17", "mug"), "utf-8"),
        ("l.txt", unicodedata.normalize("NFD", PLAIN), "utf-8"),
        ("l.txt", PLAIN.replace("d.jpg", "D.JPG"), "utf-8"),
        ("l.txt", prefixed('"./').replace("g ", 'g" '), "utf-8"),
        ("l.txt", prefixed("/home/someone/data/"), "utf-8"),
        ("l.txt", prefixed("C:/Users/A B/photos/").replace("/", "\\"), "utf-8"),
        ("l.csv", TABLE, "utf-8-sig"),
        ("l.csv", "sep=;\r\n" + TABLE.replace(",", ";").replace("\n", ";;\r\n") + ";;;", "cp1252"),
        ("l.csv", "Photos,\n,\n" + TABLE.replace("path,label", '"File Name", Class '), "utf-8"),
        ("l.csv", TABLE.replace("\n", "\r"), "utf-8"),
        ("l.csv", TABLE.removeprefix("path,label\n"), "utf-8"),
        ("l.csv", TABLE.replace("path,label", "Bild,Klasse"), "utf-8"),
        ("l.csv", "path,label\n" + PLAIN.replace("g ", "g,").replace("\n", ".0\n"), "utf-8"),
        (
            "l.csv",
            ",label,path\n0,café,café/a b.jpg\n1,café,café/c (1).png\n2,mug,mug/d.jpg",
            "utf-8",
        ),
        ("l.tsv", TABLE.replace(",", "\t"), "utf-8"),
        ("l.txt", TABLE.replace(",", "\t"), "utf-16"),
    ],
)
def test_every_way_of_saving_a_list_gives_the_same_images(photos, find, name, text, encoding):
    (photos / name).write_bytes(text.encode(encoding))
    assert labelled(find(photos / name), photos) == FILES


def test_a_list_without_labels(photos, find):
    Path("l.txt").write_text("\n".join(FILES), "utf-8")
    assert labelled(find("l.txt", str(photos)), photos) == dict.fromkeys(FILES)


def test_the_longest_tail_wins_and_a_tie_is_an_error(photos, find):
    shutil.copytree(photos, "data/amazon/images")
    shutil.copytree(photos, "data/webcam/images")
    Path("l.txt").write_text(prefixed("/mnt/webcam/images/"), "utf-8")
    assert labelled(find("l.txt", "data"), Path.cwd() / "data/webcam/images") == FILES

    shutil.rmtree("data/webcam/images/mug")
    assert not any("amazon" in path for path in find("l.txt", "data").paths)

    Path("l.txt").write_text(PLAIN, "utf-8")
    with pytest.raises(InputError, match=r"could be in .*amazon.*webcam.*--data_dir"):
        find("l.txt", "data")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("l.txt", b"", "no images in"),
        ("l.csv", b"path,label\n", "no images in"),
        ("l.txt", b"/gone/x.jpg 1", r"None of the images.*--data_dir"),
        ("l.xlsx", b"PK\x03\x04\x00\x00", "not a text file"),
        ("l.csv", b"a,b,c\nx.jpg,1,2", "none is headed `path`"),
    ],
)
def test_unusable_lists(find, name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        find(name)


def test_limits_on_size(photos, find, monkeypatch):
    Path("l.txt").write_text(PLAIN * 2, "utf-8")
    monkeypatch.setattr(listing, "MAX_IMAGES", 2)
    for spec in (photos, "l.txt"):
        with pytest.raises(InputError, match="more than 2 images"):
            find(spec)
    monkeypatch.setattr(list_files, "MAX_LIST_BYTES", 10)
    with pytest.raises(InputError, match="over the limit"):
        find("l.txt")


@given(st.text("'=+-@ab é,\"", min_size=1).filter(lambda text: text == text.strip()))
def test_text_written_for_a_spreadsheet_is_no_formula_and_reads_back(text):
    cell = manifests.as_spreadsheet_text(text)
    assert cell[0] not in "=+-@"
    table = 'path,label\nx.jpg,"{}"'.format(cell.replace('"', '""'))
    assert manifests.manifest_rows(table, Path("l.csv")) == [("x.jpg", text)]


def test_the_published_lists(shared_data, find):
    office = shared_data / "office31"
    webcam = labelled(find(office / "webcam"), office)
    assert labelled(find(shared_data / "lists/webcam_list.txt", str(office)), office) == webcam
    relative = find(shared_data / "lists/webcam_relative.txt", str(office / "webcam"))
    assert labelled(relative, office) == webcam
    partial = labelled(find(shared_data / "lists/webcam_partial_10.txt", str(office)), office)
    assert len(partial) == 295
    assert partial.items() <= webcam.items()


def test_the_published_office_home_lists_are_caught_and_matched_by_name(shared_data, find, caplog):
    lists = sorted((shared_data / "lists").glob("officehome_*"))
    for path in lists:
        for line in path.read_text().splitlines():
            image = Path("home", *line.split()[0].split("/")[-3:])
            image.parent.mkdir(parents=True, exist_ok=True)
            image.touch()
    art, clipart = (find(path, "home") for path in lists)
    labels, unknown = match_classes(art, art.class_names, clipart)
    assert list(np.array(art.class_names)[labels]) == [Path(p).parent.name for p in clipart.paths]
    assert unknown == []
    assert "number their classes differently" in caplog.text
