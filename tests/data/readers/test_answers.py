from pathlib import Path

import pytest

from tfuda.data.readers.answers import read_answers
from tfuda.errors import InputError

PATHS = ["/d/a/1.jpg", "/d/b/1.jpg", "/d/b/杯 2.jpg", "/d/digits.npz#12", "/d/b/Café.png"]
CLASSES = ["007", "desk lamp"]


def read(text, encoding="utf-8"):
    Path("labels.csv").write_bytes(text.encode(encoding, "replace"))
    return read_answers(Path("labels.csv"), PATHS, CLASSES)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (
            "path,true_class\n/d/b/1.jpg,007\n/d/b/杯 2.jpg,desk lamp\n/d/digits.npz#12,none",
            "utf-8",
        ),
        (
            "True class;Path\r\n7;b/1.jpg\r\nDesk_Lamp;杯 2.jpg\r\nother;digits.npz#12\r\n;x",
            "cp1252",
        ),
        (
            "path\ttrue_class\nC:\\moved\\b\\1.jpg\t7.0\n.\\杯 2.jpg\tdesk lamp\n"
            "digits.npz#12\tunknown\n/d/a/1.jpg\t?\nb/1.jpg\t007",
            "utf-16",
        ),
    ],
)
def test_a_table_as_people_save_it(text, encoding):
    assert read(text, encoding) == {1: "007", 2: "desk lamp", 3: None}


def test_accents_match_in_either_form():
    assert read("path,true_class\nCafe\u0301.png,007", "utf-8-sig") == {4: "007"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1.jpg,007", "could be /d/a/1.jpg, /d/b/1.jpg"),
        ("3.jpg,007", "not among the readable images"),
        (",007", "without a path"),
        ("a/1.jpg,desk lmap", "Did you mean desk lamp"),
        ("a/1.jpg,007\n/d/a/1.jpg,desk lamp", "listed twice"),
        ("a/1.jpg,", "no answers yet"),
    ],
)
def test_a_table_that_is_ambiguous_or_wrong(rows, message):
    with pytest.raises(InputError, match=message):
        read(f"path,true_class\n{rows}")
