"""Keeping the training curves, and showing them in TensorBoard as they grow."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from tfuda.files import naming_a_full_disk
from tfuda.training.checkpoints import Curves


class CurveWriter:
    """Starts its folder anew from `curves`, so that a resumed run shows no step twice."""

    def __init__(self, folder: Path | None, curves: Curves) -> None:
        self.curves: Curves = {}
        self._folder = folder
        if folder is not None:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            with naming_a_full_disk(folder):
                self._writer = tf.summary.create_file_writer(str(folder), flush_millis=10_000)
        for values in zip(*curves.values(), strict=True):
            self.add(dict(zip(curves, values, strict=True)))

    def add(self, point: Mapping[str, float]) -> None:
        for name, value in point.items():
            self.curves.setdefault(name, []).append(value)
        if self._folder is not None:
            with naming_a_full_disk(self._folder), self._writer.as_default(int(point["step"])):
                for name in point.keys() - {"step"}:
                    tf.summary.scalar(name, point[name])

    def close(self) -> None:
        if self._folder is not None:
            with naming_a_full_disk(self._folder):
                self._writer.close()
