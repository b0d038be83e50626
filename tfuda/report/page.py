"""Putting the report together: one HTML file, with every picture inside it."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from tfuda.files import staged
from tfuda.methods.shares import class_shares
from tfuda.report import figures, summary
from tfuda.report.figures import Arrays
from tfuda.report.summary import Metrics

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfuda", "report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["percent"] = lambda share: "n/a" if share is None else f"{share:.1%}"
_TEMPLATES.filters["decimal"] = lambda value: "n/a" if value is None else f"{value:.2f}"
_TEMPLATES.filters["count"] = "{:,}".format
_TEMPLATES.filters["model_name"] = summary.model_name
_TEMPLATES.filters["short_name"] = lambda value: summary.short_name(str(value))


def write_report(metrics: Metrics, diagnostics: Path, path: Path) -> None:
    """Needs nothing but a run's `metrics.json` and `diagnostics.npz`."""
    with np.load(diagnostics, allow_pickle=False) as archive:
        arrays = dict(archive)
    names = metrics["class_names"]
    # Matplotlib warns of the glyphs that its own font lacks, though the browser draws them.
    with matplotlib.rc_context(figures.STYLE), warnings.catch_warnings(action="ignore"):
        pictures = {
            "curves": _embedded(figures.training_curves(arrays)),
            "norms": _embedded(figures.feature_norms(arrays)),
            "embeddings": _embedded(figures.embeddings(arrays, len(names)), "png"),
            "alphas": _embedded(figures.alphas(arrays)),
            "channels": _embedded(figures.channels(arrays), "png"),
            "confusion": _embedded(figures.confusion(arrays, names)),
        }
    page = _TEMPLATES.get_template("report.html").render(
        run=metrics,
        baseline=metrics["baseline"],
        settings=metrics["settings"],
        model_name=summary.model_name(metrics),
        is_own_baseline=summary.is_own_baseline(metrics),
        is_frozen=summary.is_frozen(metrics),
        fine_tuning=summary.fine_tuning_line(metrics),
        on_the_source=summary.source_line(metrics),
        notes=list(filter(None, [summary.labels_line(metrics), summary.unknown_line(metrics)])),
        verdict=summary.verdict_heading(metrics),
        warnings=summary.warnings_about(metrics),
        pictures=pictures,
        channel_layer=str(arrays.get("channel_layer", "")),
        classes=_class_rows(metrics, arrays),
        doubtful=_gallery("doubtful", names, arrays),
        spot_check=_gallery("spot_check", names, arrays),
    )
    with staged(path) as partial:
        partial.write_text(page, "utf-8", "backslashreplace")


def _class_rows(metrics: Metrics, arrays: Arrays) -> list[dict[str, Any]]:
    names = metrics["class_names"]
    before, after = (
        class_shares(arrays[f"{m}_classes"], len(names)) for m in ("baseline", "adapted")
    )
    return [
        {
            "name": name,
            "share_before": before[index],
            "share_after": after[index],
            "accuracy_before": (metrics["baseline"]["per_class_accuracy"] or {}).get(name),
            "accuracy_after": (metrics["per_class_accuracy"] or {}).get(name),
        }
        for index, name in enumerate(names)
    ]


def _gallery(kind: str, class_names: list[str], arrays: Arrays) -> list[dict[str, Any]]:
    rows = []
    for position, name, pixels in zip(
        *(arrays.get(f"{kind}_{part}", ()) for part in ("positions", "names", "thumbnails")),
        strict=True,
    ):
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
        rows.append(
            {
                "name": str(name),
                "picture": _data_url(file, "jpeg"),
                "label": class_names[arrays["adapted_classes"][position]],
                "confidence": arrays["adapted_confidence"][position],
            }
        )
    return rows


def _embedded(figure: Figure | None, kind: str = "svg") -> str | None:
    if figure is None:
        return None
    figure.savefig(file := io.BytesIO(), format=kind, dpi=130)
    return _data_url(file, "svg+xml" if kind == "svg" else kind)


def _data_url(file: io.BytesIO, subtype: str) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(file.getvalue()).decode()}"
