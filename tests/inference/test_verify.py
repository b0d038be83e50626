import json
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import read_table
from tfuda.inference.verify import verify
from tfuda.run.spot_check import draw_spot_check
from tfuda.run.tables import write_spot_check

CLASSES = ["007", "Café chair", "=mug", "desk, lamp"]
IMAGES = [
    {"path": "/photos/杯 1.jpg", "baseline": "007", "adapted": "Café chair"},
    {"path": "/photos/a;b,c.jpg", "baseline": "007", "adapted": "=mug"},
    {"path": "/photos/3.jpg", "baseline": "007", "adapted": "desk, lamp"},
    {"path": "/photos/4.jpg", "baseline": "007", "adapted": "=mug"},
    {"path": "/photos/5.jpg", "baseline": "=mug", "adapted": "007"},
]
ROWS = [
    ["number", "path", "baseline", "adapted", "true_class"],
    ["1", "/photos/杯 1.jpg", "7", "Café chair", "café_Chair "],
    ["2", "/photos/a;b,c.jpg", "7", "'=mug", "'=mug"],
    ["3", "/photos/3.jpg", "7", "desk, lamp", "7.0"],
    ["4", "/photos/4.jpg", "7", "'=mug", "None"],
    ["5", "/photos/5.jpg", "'=mug", "7", ""],
]
SHEET = Path("run/spot_check.csv")


@pytest.fixture(autouse=True)
def run(isolated):
    metrics = {"format_version": 1, "class_names": CLASSES, "spot_check": IMAGES}
    write_spot_check(SHEET, IMAGES)
    metrics |= {
        "target_images": 200,
        "predictions_changed": 0.2,
        "settings": {},
        "baseline": {},
        "kept_baseline": False,
        "fingerprints": {},
    }
    Path("run/metrics.json").write_text(json.dumps(metrics))


def save(rows, delimiter=",", encoding="utf-8", top="", newline="\r\n"):
    lines = [delimiter.join(f'"{c}"' if delimiter in c else c for c in row) for row in rows]
    SHEET.write_bytes((top + newline.join(lines)).encode(encoding, "replace"))


@pytest.mark.parametrize(
    ("rows", "style"),
    [
        (ROWS, {}),
        (ROWS, {"encoding": "utf-8-sig", "newline": "\r"}),
        (ROWS, {"delimiter": ";", "encoding": "cp1252", "top": "sep=;\r\n"}),
        (ROWS, {"delimiter": "\t", "encoding": "utf-16", "top": "Table 1\r\n"}),
        ([ROWS[0], *ROWS[:0:-1], ROWS[1], [""] * 5], {}),
        ([["notes", "True class", "Number"], *(["x", row[4], row[0]] for row in ROWS[1:])], {}),
        ([row[1:] for row in ROWS], {"encoding": "cp1252"}),
    ],
)
def test_a_partly_filled_table_as_spreadsheets_save_it(rows, style):
    save(rows, **style)
    verify("run")
    found = json.loads(Path("run/verification.json").read_text())["adapted"]
    assert [found[key] for key in ("wins", "losses", "labelled", "disagreements")] == [2, 1, 4, 40]
    assert found["gain"] == pytest.approx(0.2 * (2 - 1) / 4)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([ROWS[0], ROWS[5]], "no answers yet"),
        ([ROWS[0], [*ROWS[3][:4], "desk lamp"]], "image 3: 'desk lamp' is not a class. Did you"),
        ([*ROWS, [*ROWS[1][:4], "007"]], "image 1 is listed twice"),
        ([ROWS[0], ["1", "/other/run.jpg", "", "", "007"]], "not one of this run's"),
        (ROWS[1:], "no column headed true_class"),
    ],
)
def test_tables_that_cannot_be_used(rows, message, tfuda_command):
    save(rows)
    status, output = tfuda_command("verify", "--run=run")
    assert status == 1 and message in output


def test_what_is_written_and_what_is_printed(tfuda_command):
    assert [row["adapted"] for row in read_table(SHEET)][:2] == ["Café chair", "'=mug"]
    Path("run/spot_check.xlsx").touch()
    assert "spot_check.xlsx, save that as CSV" in tfuda_command("verify", "--run=run")[1]
    save(ROWS)
    SHEET.rename("filled.csv")
    status, output = tfuda_command("verify", "--run=run", "--labels=filled.csv")
    assert status == 0 and "+5.0 points (95% interval" in output


def test_up_to_fifty_disagreements_are_drawn_in_random_order_and_held_out_ones_first():
    differs, held_out = np.arange(400) % 4 > 0, np.arange(400) < 20
    drawn = draw_spot_check(differs, held_out, seed=0)
    assert len(set(drawn)) == 50 and differs[drawn].all() and held_out[drawn[:15]].all()
    assert list(drawn[:15]) != sorted(drawn[:15]) and drawn.max() > 300


def test_a_skipped_image_and_a_spoiled_class_are_told():
    save([ROWS[0], ROWS[3]])
    counts, _, harm, *_ = verify("run").lines
    assert counts.endswith("Skipping 2 images has widened the interval.")
    assert harm == "Got worse in the spot check: 007 (1 spoiled)."
