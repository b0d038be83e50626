"""`tfuda.Run`: a finished run as an object."""

import contextlib
import functools
import html
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras

from tfuda.api.boundary import called_from_python
from tfuda.config.class_names import join_names
from tfuda.data.readers.answers import ANSWERS_HEADER
from tfuda.declarations import checked, fields_of, suggestion
from tfuda.errors import InputError
from tfuda.inference.evaluate import evaluate
from tfuda.inference.evaluation_request import Request
from tfuda.inference.export import Exported, ExportRequest, export
from tfuda.inference.opened_run import OpenedRun
from tfuda.inference.predict import Predicted, predict
from tfuda.inference.verify import verify
from tfuda.report.selection import model_name
from tfuda.run.folder import RunFolder
from tfuda.run.objects import label_rows
from tfuda.run.stored_classifier import read_classifier
from tfuda.run.tables import write_table

Place = str | os.PathLike


class Run(dict[str, Any]):
    """The contents of a run's `metrics.json`, with its folder as `"output_dir"`.

    `"saved_model"` is the exported version, or None where a worse model was kept out of the export
    folder. A run can stand wherever its folder's path does.

    >>> run = tfuda.load_run(folder)
    >>> run["class_names"]
    ['bike', 'mug', 'pen']
    >>> run.predict(np.zeros((5, 48, 64, 3), "uint8")).probabilities.shape
    (5, 3)

    Attributes:
        path: The folder, which stays right if the working folder changes.
    """

    def __init__(self, metrics: Mapping[str, Any]) -> None:
        super().__init__(metrics)
        self.path = Path(os.path.abspath(self.get("output_dir", "")))

    def __fspath__(self) -> str:
        return str(self.path)

    def __reduce__(self) -> tuple:
        """A copy leaves the loaded networks behind."""
        return Run, (dict(self),), {"path": self.path}

    @functools.cached_property
    def model(self) -> keras.Model:
        """`model.keras`: the user's own architecture, or one that takes RGB pixels of any size."""
        with called_from_python():
            return read_classifier(RunFolder(self.path), self["class_names"]).stored

    @called_from_python()
    def predict(
        self,
        images: Any,
        *,
        output: Place | None = None,
        data_dir: Place | None = None,
        skip_bad_images: bool = False,
    ) -> Predicted:
        """Classifies images, in their own order.

        Args:
            images: Any form of `target`, a list of files, or one image.
            output: A CSV file to write too.
        """
        return predict(self._opened, images, output, data_dir, skip_bad_images)

    @called_from_python()
    def evaluate(
        self,
        images: Any,
        labels: Any = None,
        *,
        against: "Run | keras.Model | Place | None" = None,
        gate: bool = False,
        margin: float | None = None,
        min_accuracy: float | None = None,
        min_class_accuracy: float | Mapping[str, float] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """The figures of `tfuda evaluate --json`, such as `"accuracy"`, `"gain"` and `"gate"`.

        Args:
            labels: A table, `{path or row number: class}`, or a class for each row of `images`.
            **options: That command's other flags.
        """
        floors = min_class_accuracy
        if isinstance(floors, Mapping):
            options["min_class_accuracy"] = "\n".join(f"{k}={v}" for k, v in floors.items()) or None
        elif floors is not None:
            options["min_class_accuracy"] = str(floors)
        if not isinstance(names := options.get("class_names"), Place | None):
            options["class_names"] = join_names(names)
        model = against if isinstance(against, keras.Model) else None
        options |= {"gate": gate, "margin": margin, "min_accuracy": min_accuracy}
        options["against"] = f"{model.name}.keras" if model is not None else against
        with _as_table(labels, images) as table:
            given = _checked(Request, options | {"run": self, "labels": table})
            return evaluate(Request(images=images, **given), model).figures

    @called_from_python()
    def verify(self, labels: Mapping[Place, str] | Place | None = None) -> dict[str, Any] | None:
        """The gain that the spot check's labels show, as `verification.json` records it.

        Args:
            labels: `{path: class}` or a table. By default the run's own `spot_check.csv`.

        Returns:
            None where the run has no two models that differ.
        """
        with _as_table(labels, None) as table:
            return verify(os.fspath(self), table).record

    @called_from_python()
    def export(
        self,
        format: str = "saved_model",
        *,
        int8: bool = False,
        export_dir: Place | None = None,
        images: Place | None = None,
        domain: str = "target",
    ) -> Exported:
        """Writes a new version as `"saved_model"`, `"litert"` or `"onnx"`."""
        given = {"run": self, "format": format, "int8": int8, "export_dir": export_dir}
        given |= {"images": images, "domain": domain}
        return export(ExportRequest(**_checked(ExportRequest, given)))

    def __repr__(self) -> str:
        return f"<tfuda.Run: {'; '.join(f'{name} {value}' for name, value in self._summary())}>"

    def _repr_html_(self) -> str:
        cells = (map(html.escape, row) for row in self._summary())
        rows = "".join(f"<tr><th>{name}</th><td>{value}</td></tr>" for name, value in cells)
        return f"<table><caption>tfuda.Run</caption>{rows}</table>"

    def _summary(self) -> list[tuple[str, str]]:
        if not self:
            return [("result", "on the chief worker")]
        rows = [("folder", self["output_dir"]), ("model", model_name(self))]
        rows.append(("classes", f"{len(self['class_names']):,}"))
        for name in ("target_held_out_accuracy", "target_accuracy"):
            if (accuracy := self.get(name)) is not None:
                before = (self.get("baseline") or {}).get(name)
                baseline = "" if before is None else f" (baseline {before:.1%})"
                rows.append((name.replace("_", " "), f"{accuracy:.1%}{baseline}"))
        return rows + ([("verdict", self["verdict"]["finding"])] if self.get("verdict") else [])

    @functools.cached_property
    def _opened(self) -> OpenedRun:
        return OpenedRun(os.fspath(self))


@called_from_python()
def load_run(folder: Place) -> Run:
    """Opens a finished run. Its model is loaded when it is first used.

    Raises:
        ValueError: If the folder holds no finished run.
    """
    opened = RunFolder(folder)
    return Run(opened.read_metrics() | {"output_dir": str(opened.path)})


def _checked(request: type, given: Mapping[str, Any]) -> dict[str, Any]:
    fields = fields_of(request)
    for name in given.keys() - fields.keys():
        raise InputError(f"There is no keyword {name}.{suggestion(name, list(fields))}")
    return {name: checked(fields[name], v) for name, v in given.items() if v is not None}


@contextlib.contextmanager
def _as_table(labels: Any, images: Any) -> Iterator[str | None]:
    if isinstance(labels, Place | None):
        yield None if labels is None else os.fspath(labels)
        return
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "labels.csv")
        write_table(path, ANSWERS_HEADER, label_rows(labels, images, "images"))
        yield str(path)
