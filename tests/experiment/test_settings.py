from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import ROOT
from tfuda.cli.flags import parse_flags
from tfuda.errors import InputError
from tfuda.experiment.flagfiles import format_flag, format_flags, read_flagfile
from tfuda.experiment.resolve import baseline_settings, complete, resolve
from tfuda.experiment.settings import FIELDS


@pytest.fixture(autouse=True)
def domains(isolated):
    for name in ("amazon", "webcam"):
        Path("data/office31", name).mkdir(parents=True)


def settings(*arguments):
    data = ["--source=data/office31/amazon", "--target=data/office31/webcam"]
    return complete(resolve(*parse_flags(FIELDS, [*data, *arguments])), 224)


def test_the_papers_recipe():
    resolved = settings(f"--flagfile={ROOT / 'office31.flags'}").applicable()
    assert resolved.items() >= {
        ("source", str(Path.cwd() / "data/office31/amazon")),
        *{"method": "cdan", "norm": "transnorm", "batch_size": 36, "adversary_units": 1024}.items(),
        *{"freeze_backbone": False, "preserve_outputs": False, "stretch_schedules": False}.items(),
    }


def test_defaults_suit_the_method_and_the_backbone():
    frozen, whole = settings("--method=safn"), settings("--method=safn", "--nofreeze_backbone")
    assert (frozen.freeze_backbone, frozen.resize_to, frozen.augment) == (True, 256, None)
    assert (whole.learning_rate, whole.backbone_rate, whole.augment) == (0.001, 1.0, "crop")
    assert (whole.delta_r, whole.radius, whole.adversary_units) == (1.0, None, None)
    digits = settings("--backbone=dtn", "--method=cdan")
    assert (digits.freeze_backbone, digits.learning_rate, digits.adversary_units) == (
        False,
        0.03,
        500,
    )


def test_the_baseline_is_frozen_unless_the_backbone_has_yet_to_learn():
    assert baseline_settings(settings("--nofreeze_backbone")).freeze_backbone
    scratch = baseline_settings(settings("--backbone=dtn", "--steps=7"))
    assert (scratch.method, scratch.norm) == ("source_only", "bn")
    assert (scratch.freeze_backbone, scratch.steps) == (False, 7)


def test_what_does_not_apply_is_dropped_from_a_flagfile_but_refused_when_typed(caplog):
    Path("f.flags").write_text("--method=hafn\n--radius=9\n--norm=transnorm\n--steps=5")
    resolved = settings("--flagfile", "f.flags", "--method=source_only", "--steps=6")
    assert (resolved.radius, resolved.norm, resolved.steps) == (None, "bn", 6)
    assert [record.message.partition(": ")[2] for record in caplog.records] == ["--norm, --radius"]
    with pytest.raises(InputError, match=r"--radius does not apply.*--method=hafn"):
        settings("--flagfile=f.flags", "--method=dann", "--radius=9")
    with pytest.raises(InputError, match="--norm=transnorm needs a method that adapts"):
        settings("--method=source_only", "--norm=transnorm")


def test_run_flags_repeat_the_run():
    original = settings("--method=safn", "--max_norm=30", "--nofreeze_backbone", "--noxla")
    Path("run.flags").write_text(format_flags(original))
    assert settings("--flagfile=run.flags") == original
    assert "output_dir" not in format_flags(original)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_flagfiles_as_people_type_them(encoding):
    lines = [
        "# é",
        "",
        '  --source="Real World" ',
        "--target Café B  # why",
        "--steps = 5 \\",
        "--xla",
    ]
    Path("f.flags").write_bytes("\r\n".join(lines).encode(encoding))
    expected = ["--source=Real World", "--target=Café B", "--steps=5", "--xla"]
    assert read_flagfile(Path("f.flags")) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--seed=1\nsteps=5", "line 2"),
        ("--seed=1 --steps=5", "line 1"),
        ("--flagfile=f.flags", "includes itself"),
        ("# tfuda flagfile, format 2", "newer tfuda"),
    ],
)
def test_unusable_flagfiles(text, message):
    Path("f.flags").write_text(text)
    with pytest.raises(InputError, match=message):
        settings("--flagfile=f.flags")


def test_any_path_survives_a_flagfile():
    @given(st.text("a/ #\"'=-\\é", min_size=1))
    def check(path):
        Path("f.flags").write_text(format_flag("source", path), "utf-8")
        assert read_flagfile(Path("f.flags")) == [f"--source={path}"]

    check()
