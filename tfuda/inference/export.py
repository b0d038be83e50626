"""Exporting a finished run, in any format."""

import contextlib
import dataclasses
import logging
from pathlib import Path
from typing import Any, cast

import numpy as np

from tfuda.data.readers.locate import locate
from tfuda.data.store.cache import format_size
from tfuda.data.store.decode import BadImageError, quiet_pillow
from tfuda.data.store.images import load_image
from tfuda.declarations import declare
from tfuda.errors import InputError
from tfuda.export.portable import RUNTIMES, write_portable
from tfuda.export.servable import trial_pictures
from tfuda.files import check_writable
from tfuda.inference.opened_run import new_images
from tfuda.run.folder import RunFolder
from tfuda.run.publish import as_servable, default_export_dir, publish
from tfuda.run.stored_classifier import read_classifier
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


def export(request: ExportRequest) -> list[str]:
    """Returns what there is to tell."""
    folder = RunFolder(request.run)
    metrics = folder.read_metrics()
    names, default = metrics["class_names"], default_export_dir(folder, metrics["class_names"])
    # Among the target's versions, a server would switch to it.
    default = default if request.domain == "target" else default.with_name(f"{default.name}-source")
    export_dir = Path(request.export_dir or default).expanduser()
    check_writable("export_dir", export_dir)
    if request.format in RUNTIMES:
        return _export_portable(request, folder, metrics, export_dir)
    if request.int8 or request.images:
        raise InputError("--int8 and --images need --format=litert or --format=onnx.")
    return [f"SavedModel: {publish(folder, names, export_dir, always=True, domain=request.served)}"]


def _export_portable(
    request: ExportRequest, folder: RunFolder, metrics: dict[str, Any], export_dir: Path
) -> list[str]:
    RUNTIMES[request.format].check_installed()
    classifier = read_classifier(folder, metrics["class_names"], request.served)
    side, count, kind = classifier.resize_to, _SAMPLE * (1 + request.int8), "images"
    if request.images:
        images = _sample([request.images], None, side, count)
    else:
        try:
            places = metrics["settings"].get(request.domain, "").splitlines()
            images = _sample(places, folder.read_data_dir(), side, count)
        except InputError as error:
            if request.int8:
                raise InputError(
                    f"--int8 calibrates on the run's {request.domain}. {error} Pass --images."
                ) from error
            images, kind = trial_pictures((side, side, 3)), "test patterns; pass --images for more"
    calibration = images[: _SAMPLE * request.int8]
    logger.info(f"Converting to {request.format}.")
    written = write_portable(
        as_servable(classifier), export_dir, request.format, images[-_SAMPLE:], calibration
    )
    if request.int8 and written.agreement < _GOOD_AGREEMENT:
        logger.warning("8 bits change many of this model's answers. Consider leaving --int8 out.")
    return [
        f"Model: {written.path}, with its class names and preprocessing in model.json beside it",
        f"Size: {format_size(written.path.stat().st_size)}",
        f"Agreement with the trained model: {written.agreement:.1%} of "
        f"{len(images[-_SAMPLE:])} {kind}",
        f"Latency on this machine: {1000 * written.seconds_an_image:.1f} ms for one image",
    ]


def _sample(places: list[str], data_dir: str | None, side: int, count: int) -> np.ndarray:
    """Random readable images, equally many from each place, without reading the others."""
    images = []
    for number, place in enumerate(places, start=1):
        with new_images(locate(place, data_dir), data_dir) as (listing, _), quiet_pillow():
            for index in np.random.default_rng(0).permutation(len(listing.paths)):
                with contextlib.suppress(BadImageError, OSError):
                    images.append(load_image(listing.content(index), side))
                if len(images) >= count * number // len(places):
                    break
    if not images:
        raise InputError(f"There is no readable image in {', '.join(places) or 'it'}.")
    return np.random.default_rng(0).permutation(np.stack(images))
