from pathlib import Path

from tests.helpers import read_table
from tfuda.benchmark.grid import METRICS
from tfuda.benchmark.published import Published
from tfuda.benchmark.tables import Entry, write_tables


def entry(accuracy, row="M", task="a → b", seed=0, role="plain", paper=None):
    result = accuracy and dict.fromkeys(METRICS, accuracy) | {"scores": {}, "seconds": 1}
    return Entry(row, role, task, seed, "name", Published(paper, 50.0, 6), result)


def test_means_deviations_and_the_papers_figures():
    runs = [
        ("a → b", 0, 0.8, 70.0),
        ("a → b", 1, 0.9, 70.0),
        ("b → a", 0, 0.6, 61.0),
        ("b → a", 1, 0.9, 61.0),
    ]
    entries = [entry(value, task=task, seed=seed, paper=paper) for task, seed, value, paper in runs]
    entries += [entry(0.5, row="N"), entry(None, row="N", task="b → a")]
    assert write_tables(Path(), entries, "target_accuracy").splitlines()[2:] == [
        "| method | a → b | b → a | mean |",
        "|---|---|---|---|",
        "| M | 85.0 ± 7.1 (70.0) | 75.0 ± 21.2 (61.0) | 80.0 ± 14.1 (65.5) |",
        "| N | 50.0 | unfinished | unfinished |",
    ]
    assert [*read_table("results.csv")[2].values()] == ["M", "mean", "80.0", "14.14", "2", "65.5"]
    assert [row["target_accuracy"] for row in read_table("runs.csv")][:2] == ["80.0", "90.0"]


def test_the_three_gaps():
    entries = [
        entry(0.70),
        entry(0.95, role="shared classes"),
        entry(0.80, row="Source only", role="few labels"),
    ]
    assert "| M | a → b | -15.0 | +25.0 | +10.0 |" in write_tables(Path(), entries, METRICS[0])
    assert [*read_table("gaps.csv")[0].values()] == ["M", "a → b", "-15.0", "25.0", "10.0"]


def test_folder_names_stay_text():
    text = write_tables(Path(), [entry(0.5, task="=a|<b> → c_d")], "target_accuracy")
    assert r"| =a\|\<b\> → c_d |" in text
    assert read_table("results.csv")[0]["task"] == "'=a|<b> → c_d"
