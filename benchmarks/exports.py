"""How an exported LiteRT or ONNX file does on its run's whole target, fed as the guide says.

The target's images must lie in folders named by their classes.

Usage: python -m benchmarks.exports RUN_FOLDER MODEL_FILE...
"""

import csv
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from tfuda.export.portable import RUNTIMES


def measure(rows: list[dict[str, str]], file: Path) -> str:
    about = json.loads(file.with_name("model.json").read_text())
    run = next(each for each in RUNTIMES.values() if file.name == each.FILE_NAME).load(file)

    def classify(path: str) -> str:
        image = Image.open(path).convert("RGB")
        image = image.resize((about["width"], about["height"]), Image.Resampling.BILINEAR)
        return about["class_names"][run(np.asarray(image)[None]).argmax()]

    classes = np.array([classify(row["path"]) for row in rows])
    agreement = np.mean(classes == [row["label"] for row in rows])
    accuracy = np.mean(classes == [Path(row["path"]).parent.name for row in rows])
    size = file.stat().st_size / 1e6
    return f"| {file.parent.name} | {size:.1f} | {agreement:.1%} | {accuracy:.1%} |"


if __name__ == "__main__":
    with Path(sys.argv[1], "predictions.csv").open(encoding="utf-8") as table:
        predictions = list(csv.DictReader(table))
    print("| file | MB | agrees with predictions.csv | accuracy |\n|---|---|---|---|")
    for name in sys.argv[2:]:
        print(measure(predictions, Path(name)), flush=True)
