import pytest

from tfuda.data.readers.classes import match_classes
from tfuda.data.readers.listing import Listing

NAMES = ["back_pack", "bike", "mug"]


def listing(labels, ids=()):
    return Listing("list", ["x.jpg"] * len(labels), labels, dict(zip(labels, ids, strict=False)))


@pytest.mark.parametrize(
    ("source", "target", "labels", "unknown", "warning"),
    [
        (listing(NAMES), listing(["mug", "bike", None]), [2, 1, -1], [], None),
        (listing(NAMES), listing(["Back Pack", "MUG"]), [0, 2], [], None),
        (listing(NAMES), listing(["mug", "pen"]), [2, -1], ["pen"], "unknown to the source: pen"),
        (listing(NAMES), listing(["day1", "day2"]), [-1, -1], ["day1", "day2"], "as unlabelled"),
        (listing(NAMES), listing(["0", "1"], [0, 1]), [-1, -1], ["0", "1"], "as unlabelled"),
        (listing(NAMES, [7, 3, 5]), listing(["3", "7"], [3, 7]), [1, 0], [], None),
        (listing(NAMES, [0, 1, 2]), listing(["mug", "bike"], [0, 1]), [2, 1], [], "differently"),
        (listing(["12", "A"]), listing(["1-2", "A-", "a"]), [-1, -1, 1], ["1-2", "A-"], "unknown"),
        (listing(["1", "2", "10"]), listing(["010", "2"]), [2, 1], [], None),
        (listing(["1", "2"], [0, 1]), listing(["2", "1"], [0, 1]), [1, 0], [], "differently"),
    ],
)
def test_matching(caplog, source, target, labels, unknown, warning):
    matched, unmatched = match_classes(source, source.class_names, target)
    assert (matched.tolist(), unmatched) == (labels, unknown)
    assert warning in caplog.text if warning else caplog.text == ""
