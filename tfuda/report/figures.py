"""The report's figures, each drawn from the arrays of `diagnostics.npz`."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from tfuda.types import DOMAINS

Arrays = Mapping[str, np.ndarray]

STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    # Class names are text: no formulas, and drawn by the browser, which has every script's font.
    "svg.fonttype": "none",
    "text.parse_math": False,
}

_WIDTH = 10
_COLOURS = {"source": "#0072b2", "target": "#d55e00"}
_MODELS = {"baseline": "Before", "adapted": "After"}
_MOST_CONFUSED_CLASSES = 40
_CURVE_PANELS = {
    "Loss": {"loss": "total", "transfer_loss": "transfer"},
    "Accuracy": {"source_accuracy": "source", "adversary_accuracy": "adversary"},
    "Mean feature norm": {"source_feature_norm": "source", "target_feature_norm": "target"},
    "Target entropy": {"target_entropy": "target"},
}


def training_curves(arrays: Arrays) -> Figure | None:
    if "curve_step" not in arrays:
        return None
    panels = {
        title: drawn
        for title, curves in _CURVE_PANELS.items()
        if (drawn := {name: label for name, label in curves.items() if f"curve_{name}" in arrays})
    }
    figure = Figure((_WIDTH, 2.6))
    steps = arrays["curve_step"]
    for axes, (title, curves) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for (name, label), plain in zip(curves.items(), ("#333333", "#009e73"), strict=False):
            style = ".-" if len(steps) < 20 else "-"
            colour = _COLOURS.get(label, plain)
            axes.plot(
                steps, arrays[f"curve_{name}"], style, color=colour, label=label, linewidth=1.2
            )
        axes.set(title=title, xlabel="step")
        axes.legend()
    return figure


def feature_norms(arrays: Arrays) -> Figure:
    figure = Figure((_WIDTH, 2.6))
    for axes, (model, title) in zip(figure.subplots(1, 2), _MODELS.items(), strict=True):
        norms = {d: np.linalg.norm(arrays[f"{model}_{d}_features"], axis=1) for d in DOMAINS}
        norms = {domain: values for domain, values in norms.items() if len(values)}
        bins = np.linspace(0, 1.05 * max(map(np.max, norms.values())) + 1e-6, 61)
        for domain, values in norms.items():
            label = f"{domain}, mean {values.mean():.1f}"
            axes.hist(values, bins, density=True, color=_COLOURS[domain], alpha=0.6, label=label)
        axes.set(title=title, xlabel="feature norm", yticks=[])
        axes.legend()
    return figure


def embeddings(arrays: Arrays, num_classes: int) -> Figure:
    """t-SNE of each model's features. The target is coloured by predicted class, not by label."""
    figure = Figure((_WIDTH, 7.6))
    palette = class_palette(num_classes)
    for column, (model, title) in zip(figure.subplots(2, 2).T, _MODELS.items(), strict=True):
        source, target = (arrays[f"{model}_{domain}_features"] for domain in DOMAINS)
        points = np.split(_embed(np.concatenate([source, target])), [len(source)])
        classes = arrays["source_labels"], arrays[f"{model}_classes"][: len(target)]
        for domain, where, labels, marker in zip(DOMAINS, points, classes, "ox", strict=True):
            if not len(where):
                continue
            look = {"s": 10, "alpha": 0.7, "linewidths": 0.8 * (marker == "x"), "marker": marker}
            column[0].scatter(*where.T, color=_COLOURS[domain], label=domain, **look)
            column[1].scatter(*where.T, color=palette[labels], **look)
        for axes, by in zip(column, ("domain", "class"), strict=True):
            axes.set(title=f"{title}, by {by}", xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="#cccccc")
    figure.axes[0].legend(markerscale=2)
    return figure


def alphas(arrays: Arrays) -> Figure | None:
    names = arrays["alpha_layers"].tolist()
    if not names:
        return None
    values = [arrays[f"alpha_{index}"] for index in range(len(names))]
    figure = Figure((_WIDTH, 2.6))
    axes = figure.subplots()
    if len(names) == 1:
        axes.hist(values[0], 60, range=(0, values[0].max() * 1.05), color=_COLOURS["source"])
        axes.set(xlabel=f"alpha in {names[0]}", ylabel="channels")
        return figure
    axes.axhline(1, color="#cccccc", linewidth=1)
    axes.boxplot(values, whis=(0, 100), medianprops={"color": _COLOURS["target"]})
    every = range(0, len(names), len(names) // 6 + 1)
    axes.set_xticks([index + 1 for index in every], [names[index][-20:] for index in every])
    axes.set(xlabel="TransNorm layers, from input to output", ylabel="alpha")
    return figure


def channels(arrays: Arrays) -> Figure | None:
    if "channel_maps" not in arrays:
        return None
    maps, count = arrays["channel_maps"], len(arrays["channel_numbers"])
    figure = Figure((_WIDTH, 1.45 * len(maps) + 0.6))
    grid = figure.subplots(
        len(maps), count + 1, squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for row, image, responses, domain in zip(
        grid, arrays["channel_images"], maps, arrays["channel_domains"], strict=True
    ):
        frame = {"extent": (0, 1, 0, 1), "interpolation": "bilinear"}
        row[0].imshow(image, **frame)
        row[0].set_ylabel(domain)
        for axes, response in zip(row[1:], responses, strict=True):
            axes.imshow(image.mean(axis=-1), cmap="gray", **frame)
            axes.imshow(response, cmap="inferno", alpha=0.7, **frame)
    for index, axes in enumerate(grid[0, 1:]):
        end = "most" if index < count // 2 else "least"
        number, alpha = arrays["channel_numbers"][index], arrays["channel_alphas"][index]
        axes.set_title(f"{end}: channel {number}\nalpha {alpha:.2f}", fontsize=9)
    return figure


def confusion(arrays: Arrays, class_names: Sequence[str]) -> Figure | None:
    """Each true class's predictions as shares; of many classes, those most often confused."""
    labelled = arrays["target_labels"] >= 0
    if not labelled.any():
        return None
    labels, predicted = arrays["target_labels"][labelled], arrays["adapted_classes"][labelled]
    wrong = labels != predicted
    mix_ups = np.bincount(np.r_[labels[wrong], predicted[wrong]], minlength=len(class_names))
    shown = np.sort(np.argsort(-mix_ups, kind="stable")[:_MOST_CONFUSED_CLASSES])
    rows = [np.bincount(predicted[labels == label], minlength=len(class_names)) for label in shown]
    counts = np.array(rows)
    shares = counts[:, shown] / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    side = 4 + len(shown) / 8
    figure = Figure((side + 0.8, side))
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    names = ["".join(filter(str.isprintable, class_names[index]))[:24] for index in shown]
    axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 2))
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="true")
    figure.colorbar(image, shrink=0.6, label="share of the true class")
    return figure


def class_palette(count: int) -> np.ndarray:
    maps = ["tab10"] if count <= 10 else ["tab20", "tab20b", "tab20c"]
    colours = np.concatenate([matplotlib.colormaps[name](range(20)) for name in maps])
    return colours[np.arange(count) % len(colours)]


def _embed(features: np.ndarray) -> np.ndarray:
    # t-SNE fails where all the points coincide, as they do for a dead network.
    jitter = np.random.default_rng(0).normal(0, 1e-6, (len(features), max(features.shape[1], 2)))
    perplexity = min(30, (len(features) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(
        features + jitter
    )
