"""Several sources as one, with their classes matched by name."""

import bisect
import itertools
import logging
from collections.abc import Sequence

from tfuda.data.readers.classes import match_names
from tfuda.data.readers.listing import Content, Listing, check_image_count
from tfuda.errors import InputError, some_of

logger = logging.getLogger(__name__)


def pooled(sources: Sequence[Listing]) -> Listing:
    """A class keeps the spelling of the first source that has it."""
    if len(sources) == 1:
        return sources[0]
    names: list[str] = []
    spelled = []
    for source in sources:
        if not source.class_names:
            raise InputError(f"The source {source.origin} has no labels. Leave it out.")
        matches = match_names(names, source.class_names)
        names += [name for name in source.class_names if name not in matches]
        spelled.append([label and matches.get(label, label) for label in source.labels])
    _check_overlap(sources, [set(filter(None, labels)) for labels in spelled])

    origin = " + ".join(source.origin for source in sources)
    starts = [0, *itertools.accumulate(len(source.paths) for source in sources)]
    check_image_count(starts[-1], origin)

    def content(index: int) -> Content:
        number = bisect.bisect_right(starts, index) - 1
        return sources[number].content(index - starts[number])

    paths = [path for source in sources for path in source.paths]
    ids = sources[0].ids if all(source.ids == sources[0].ids for source in sources) else {}
    return Listing(
        origin, paths, list(itertools.chain(*spelled)), ids, content, tuple(starts[1:-1])
    )


def _check_overlap(sources: Sequence[Listing], classes: list[set[str]]) -> None:
    everywhere = set.intersection(*classes)
    for number, (source, own) in enumerate(zip(sources, classes, strict=True)):
        others = set().union(*classes[:number], *classes[number + 1 :])
        if not own & others:
            raise InputError(
                f"The source {source.origin} shares no class with the others: it has "
                f"{some_of(sorted(own))}, and they have {some_of(sorted(others))}. Give the same "
                "classes the same names, or put different ones in one folder."
            )
    if partly := sorted(set.union(*classes) - everywhere):
        logger.warning(
            f"Not every source has these classes: {some_of(partly, 20)}. If two of the names mean "
            "one class, rename one."
        )
