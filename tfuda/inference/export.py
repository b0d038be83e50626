"""Exporting a finished run, in any format."""

import csv
import dataclasses
import io
import logging
import random
from pathlib import Path
from typing import Any, cast

import numpy as np

from tfuda.data.readers.listing import Content, Listing
from tfuda.data.readers.locate import locate
from tfuda.data.readers.manifests import as_spreadsheet_text
from tfuda.data.store.images import load_images
from tfuda.declarations import declare
from tfuda.errors import InputError
from tfuda.export.portable import RUNTIMES, write_portable
from tfuda.export.servable import trial_pictures
from tfuda.files import check_writable, read_text
from tfuda.inference.opened_run import new_images
from tfuda.run.folder import RunFolder
from tfuda.run.publish import add_version, as_servable, default_export_dir
from tfuda.run.reference import NEW, read_reference
from tfuda.run.stored_classifier import read_classifier, read_value_range, stored_resize
from tfuda.types import DOMAINS, DomainName

logger = logging.getLogger(__name__)

# So many images calibrate, and as many others are compared.
_SAMPLE = 100
_GOOD_AGREEMENT = 0.95


@dataclasses.dataclass(frozen=True)
class ExportRequest:
    """The flags of `tfuda export`."""

    run: str = declare("The folder of a finished run.")
    format: str = declare(
        "For TensorFlow Serving, LiteRT or ONNX Runtime.",
        "saved_model",
        choices=("saved_model", *RUNTIMES),
    )
    int8: bool = declare("For litert or onnx: compute in 8 bits, calibrated on the images.", False)
    images: str | None = declare(
        "For litert or onnx: the images to calibrate and check on. By default the run's own."
    )
    export_dir: str | None = declare(
        "Gets a new version. By default under saved_models/, named as the run."
    )
    domain: str = declare(
        "Whose images it will serve. The source's default folder ends in -source.",
        "target",
        choices=DOMAINS,
    )

    @property
    def served(self) -> DomainName:
        return cast(DomainName, self.domain)


@dataclasses.dataclass(frozen=True)
class Exported:
    """A SavedModel's folder, or a LiteRT or ONNX file. It can stand wherever a path does.

    Attributes:
        size: In bytes.
        agreement: For a file, the share of `unseen_images` that get the trained model's class.
        seconds_an_image: For a file, on this machine.
    """

    path: Path
    size: int
    agreement: float | None = None
    unseen_images: int = 0
    seconds_an_image: float | None = None

    def __fspath__(self) -> str:
        return str(self.path)


def export(request: ExportRequest) -> Exported:
    folder = RunFolder(request.run)
    metrics = folder.read_metrics()
    default = default_export_dir(folder, metrics["class_names"])
    # Among the target's versions, a server would switch to it.
    default = default if request.domain == "target" else default.with_name(f"{default.name}-source")
    export_dir = Path(request.export_dir or default).expanduser()
    check_writable("export_dir", export_dir)
    if request.format in RUNTIMES:
        return _export_portable(request, folder, metrics, export_dir)
    if request.int8 or request.images:
        raise InputError("--int8 and --images need --format=litert or --format=onnx.")
    version = add_version(folder, metrics, export_dir, request.served)
    return Exported(version, sum(p.stat().st_size for p in version.rglob("*") if p.is_file()))


def _export_portable(
    request: ExportRequest, folder: RunFolder, metrics: dict[str, Any], export_dir: Path
) -> Exported:
    RUNTIMES[request.format].check_installed()
    classifier = read_classifier(folder, metrics["class_names"], request.served)
    side, resize = classifier.resize_to, stored_resize(metrics)
    try:
        unseen, others = _sample(request, folder, metrics["settings"], side, resize)
    except InputError as error:
        if request.images:
            raise
        if request.int8:
            raise InputError(
                f"--int8 calibrates on the run's {request.domain}. {error} Pass --images."
            ) from error
        unseen, others = [], list(trial_pictures((side, side, 3)))
    # The images that are compared calibrate only where there are too few others.
    calibration = np.stack([*others, *unseen[::-1]])[: _SAMPLE if request.int8 else 0]
    compared = np.stack((unseen or others)[:_SAMPLE])
    logger.info(f"Converting to {request.format}.")
    servable = as_servable(classifier, folder, resize, request.served)
    written = write_portable(servable, export_dir, request.format, compared, calibration, resize)
    if request.int8 and written.agreement < _GOOD_AGREEMENT:
        logger.warning("8 bits change many of this model's answers. Consider leaving --int8 out.")
    agreement = written.agreement if unseen else None
    size, count = written.path.stat().st_size, len(compared) if unseen else 0
    return Exported(written.path, size, agreement, count, written.seconds_an_image)


def _sample(
    request: ExportRequest, folder: RunFolder, settings: dict[str, Any], side: int, resize: str
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Random readable images that the model never trained on, and others. The rest are not read."""
    places = (request.images or settings.get(request.domain) or "").splitlines()
    data_dir = None if request.images else folder.read_data_dir()
    kept, held_out = read_value_range(folder, request.served), _held_out_by_path(folder)
    reference = read_reference(folder.reference, folder.repair) if request.images else None
    unseen: list[np.ndarray] = []
    others: list[np.ndarray] = []
    for place in places:
        with new_images(locate(place, data_dir), data_dir, kept) as (listing, cache):
            paths = [*map(as_spreadsheet_text, listing.paths)]
            may_be_unseen = np.array([held_out.get(path, bool(request.images)) for path in paths])
            # Where all are unseen, half of them calibrate.
            drawn = _draw(may_be_unseen, max(2 * _SAMPLE // len(places), 1))
            images = load_images(_part_of(listing, drawn), side, cache, "images", resize)
            indices = drawn[images.indices]
            is_unseen = may_be_unseen[indices]
            if reference and images:
                is_held_out = np.array([paths[index] in held_out for index in indices])
                is_unseen &= is_held_out | (reference.roles_of(images) == NEW)
            for position, is_new in enumerate(is_unseen):
                (unseen if is_new else others).extend(images.read(np.array([position])))
    if not (unseen or others):
        raise InputError(f"There is no readable image in {', '.join(places) or 'it'}.")
    # Mixes several sources.
    random.Random(0).shuffle(others)
    return unseen, others


def _held_out_by_path(folder: RunFolder) -> dict[str, bool]:
    """For each target image, as `predictions.csv` spells its path. Older runs held none out."""
    if not folder.predictions.exists():
        return {}
    rows = csv.DictReader(io.StringIO(read_text(folder.predictions)))
    return {row.get("path", ""): (row.get("held_out") or "").lower() == "true" for row in rows}


def _draw(mask: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` random indices inside the mask, and as many outside it."""
    order = np.random.default_rng(0).permutation(len(mask))
    return np.concatenate([order[mask[order]][:count], order[~mask[order]][:count]])


def _part_of(listing: Listing, indices: np.ndarray) -> Listing:
    def read(number: int) -> Content:
        return listing.content(indices[number])

    paths = [listing.paths[index] for index in indices]
    return Listing(listing.origin, paths, [None] * len(paths), read_pixels=read)
