from pathlib import Path

import numpy as np
import pytest

from tfuda.cli.flags import parse_flags
from tfuda.config.flagfiles import format_flags
from tfuda.config.resolve import resolve
from tfuda.config.settings import setting_fields
from tfuda.data.readers.listing import Listing
from tfuda.data.readers.pool import pooled
from tfuda.errors import InputError


def listing(origin, *labels):
    paths = [f"{origin}#{index}" for index in range(len(labels))]
    return Listing(origin, paths, list(labels), read_pixels=lambda i: np.array([len(origin), i]))


def test_classes_are_matched_by_name(caplog):
    both = pooled(
        [listing("a", "desk lamp", "mug"), listing("bb", "Mug", "pen", "Desk_Lamp", None)]
    )
    assert both.labels == ["desk lamp", "mug", "mug", "pen", "desk lamp", None]
    assert [both.content(index).tolist() for index in (1, 2, 5)] == [[1, 1], [2, 0], [2, 3]]
    assert both.starts == (2,)
    assert "Not every source has these classes: pen" in caplog.text


@pytest.mark.parametrize(("labels", "message"), [(("0", "1"), "shares no"), ((None,), "no labels")])
def test_a_source_that_cannot_be_matched(labels, message):
    with pytest.raises(InputError, match=message):
        pooled([listing("a", "mug", "pen"), listing("b", *labels)])


def test_typed_sources_replace_a_flagfiles_and_are_written_back(workspace):
    def sources(*arguments):
        settings = resolve(parse_flags(setting_fields(), ["--target=target", *arguments])[0])
        Path("written.flags").write_text(format_flags(settings))
        return [Path(source).name for source in settings.sources]

    Path("two.flags").write_text("--source=source/mug\n--source source/pen")
    assert sources("--flagfile=two.flags") == ["mug", "pen"]
    assert sources("--flagfile=two.flags", "--source=source", "--source=./source") == ["source"]
    assert sources("--flagfile=two.flags", "--source", "source", "--source=target") == [
        "source",
        "target",
    ]
    assert sources("--flagfile=written.flags") == ["source", "target"]
