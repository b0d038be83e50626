from pathlib import Path

import numpy as np
import pytest

from tfuda.benchmark.grid import Grid, cells_of
from tfuda.benchmark.published import DATA_SETS, published
from tfuda.errors import InputError

OFFICE = {"source": "amazon", "target": "webcam"}
CLASSES = [f"class_{index:02}" for index in range(31)]


@pytest.fixture(autouse=True)
def folders():
    for name in ("amazon", "dslr", "webcam"):
        Path(name).mkdir()


def cells(given=OFFICE, from_flagfile=(), **flags):
    grid = Grid(**dict.fromkeys(Grid.__dataclass_fields__) | flags)
    return cells_of(grid, given, from_flagfile)


def test_a_setting_is_left_out_where_it_does_not_apply_and_twins_run_once():
    found = cells(
        methods="source_only, hafn,SAFN+ENT", norms="bn,transnorm", sweep=["radius=10,20"]
    )
    assert [cell.row for cell in found] == [
        "Source only",
        *(f"HAFN + {norm}, radius={r}" for norm in ("BN", "TransNorm") for r in (10.0, 20.0)),
        *("SAFN + BN + ENT", "SAFN + TransNorm + ENT"),
    ]
    assert [cell.settings.applicable().get("entropy_weight") for cell in found] == [
        None,
        0,
        0,
        0,
        0,
        0.1,
        0.1,
    ]


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        (None, "aw"),
        ("dslr:amazon, webcam -> dslr", "da wd"),
        ("amazon,dslr", "ad da"),
        ("all", "aw dw wd ad da wa"),
    ],
)
def test_ways_to_name_tasks(tasks, expected):
    found = [cell.settings for cell in cells(tasks=tasks)]
    assert [Path(s.source).name[0] + Path(s.target).name[0] for s in found] == expected.split()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"tasks": "amazon"}, "not SOURCE:TARGET"),
        ({"tasks": "amazon:nowhere"}, "no folder or file"),
        ({"methods": "safm"}, "Did you mean safn"),
        ({"seeds": "0,x"}, "--seed must be of type int"),
        ({"seeds": ","}, "--seeds needs at least one value"),
        ({"sweep": ["radios=1"]}, "Did you mean radius"),
        ({"sweep": ["radius"]}, "NAME=V1,V2"),
        ({"sweep": ["radius=1,2"], "methods": "cdan"}, "--radius applies to none"),
        ({"sweep": ["seed=1,2"]}, "use --seeds"),
        ({"sweep": ["target_share=0.5,2"]}, "at most 1"),
        ({"negative_transfer": True}, "needs --target_classes"),
        ({"seeds": ",".join(map(str, range(10_001)))}, "limit is 10,000"),
    ],
)
def test_mistakes(flags, message):
    with pytest.raises(InputError, match=message):
        cells(**flags)


def test_the_papers_figure_is_for_the_same_task_method_and_classes():
    def figure(names=CLASSES, **given):
        return published(cells(OFFICE | {"method": "cdan"} | given)[0].settings, names).figure

    assert figure() == 95.7
    assert figure(source="dslr", target="amazon", alpha="one") == 71.5
    assert figure(method="safn", norm="bn", entropy_weight=0.1) == 90.1
    assert figure(CLASSES[:10]) is figure(target_classes="office31") is None
    assert figure(backbone="InceptionV3") is figure(method="mdd") is None


def test_the_papers_figures_add_up_to_their_means():
    for data_set in DATA_SETS:
        for text in (text for rows in data_set.figures.values() for text in rows.values()):
            *tasks, mean = map(float, text.split())
            assert len(tasks) in (0, len(data_set.tasks))
            assert np.mean(tasks or [mean]) == pytest.approx(mean, abs=0.15)
