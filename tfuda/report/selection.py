"""Which candidates a run tried, and why it kept its model, in words."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from tfuda.teachers import CONSTANTS

# A part of `metrics.json`.
Record = dict[str, Any]

_SPELLINGS = {
    "auto": "Auto",
    "source_only": "Source only",
    "self_training": "Self-training",
    "distillation": "Distillation",
    "fine_tuning": "Plain training on the labels",
    "statistics": "Target statistics",
    "transnorm": "TransNorm",
    "adabn": "AdaBN",
    "autodial": "AutoDIAL",
}
_LEARNED_FROM = {
    "source_only": "the source's labels alone",
    "self_training": "the source's labels and the teacher's labels for the target",
    "distillation": "the teacher's labels for the target",
    "fine_tuning": "your labels for the target, beside any source's",
    "shot": "the teacher's labels for the target, and to answer with confidence",
}
_OBJECTIONS = {
    "diverged": "its training diverged",
    "labels": "it gets clearly fewer of your labels right",
    "unsure_teacher": "the teacher that it learned from is unsure of the classes",
    "splits_neighbours": "it gives similar images different classes more often",
    "forgets": "your labels leave classes out, and it seems to have got worse on those",
    "earlier_release": "the release that trained it did not trust its lead",
}
_MEASURES = {
    "teacher": ("agreement with the teacher", "the share of images that get the teacher's class"),
    "neighbours": ("neighbour agreement", "how often similar images get one class, beyond chance"),
}


class Row(NamedTuple):
    """Of the table of candidates. `figures` is its part of `metrics.json`."""

    name: str
    status: str
    about: str
    figures: Record


def model_name(model: Record) -> str:
    if model["method"] == "source_only":
        return "Unchanged model" if model.get("steps") == 0 else _SPELLINGS["source_only"]
    is_plain = model["method"] in ("distillation", "fine_tuning") and model["norm"] == "bn"
    names = (model["method"], None if is_plain else model["norm"])
    return " + ".join(_SPELLINGS.get(name, name.upper()) for name in names if name)


def candidate_name(candidate: Record) -> str:
    return model_name(candidate) + (" (fine-tuned)" if candidate.get("is_fine_tuned") else "")


def candidates_of(record: Record) -> list[Record]:
    """The releases stored a fine-tuned candidate apart, and marked none as chosen or ruled out."""
    selection, fine_tuning = record.get("selection") or {}, record.get("fine_tuning") or {}
    if "measure" in selection or not (selection or fine_tuning):
        return selection.get("candidates", [])
    rows = [dict(each) for each in selection.get("candidates") or [fine_tuning["frozen"]]]
    chosen = next((row for row in rows if row["method"] == selection.get("chosen")), rows[0])
    if fine_tuning.get("fine_tuned"):
        rows.append(fine_tuning["fine_tuned"] | {"is_fine_tuned": True})
        chosen = rows[-1] if fine_tuning["kept"] == "fine_tuned" else chosen
    for row in rows:
        row["score"] = row["scores"].get("neighbour_agreement") or 0
    for row in rows:
        ruled_out = "earlier_release" if row["score"] > chosen["score"] else None
        row |= {"is_chosen": row is chosen, "ruled_out": ruled_out}
    return rows


def reason_for(selection: Record) -> str:
    candidates = selection["candidates"]
    chosen = next(each for each in candidates if each["is_chosen"])
    other = next((each for each in candidates if each["is_runner_up"]), None)
    reasons = []
    if selection["ground"] == "too_few_images":
        reasons.append(f"Under {CONSTANTS.fewest_images} distinct images are too few to judge by.")
    elif other and selection["ground"] == "labels" and other["labels_right"] is not None:
        reasons.append(
            f"Without having learned them, it gets {chosen['labels_right']:,} of your "
            f"{selection['labelled_images']:,} labels right, and {candidate_name(other)} "
            f"{other['labels_right']:,}."
        )
    elif other and not other["ruled_out"]:
        reasons.append(
            f"Its {_MEASURES[selection['measure']][0]} on {_judged(selection)} is "
            f"{chosen['score']:.2f}, against {other['score']:.2f} for {candidate_name(other)}."
        )
    reasons += [
        f"{candidate_name(each)} is ruled out: {_OBJECTIONS[each['ruled_out']]}."
        for each in candidates
        if each["ruled_out"]
    ]
    return " ".join(reasons)


def choice_lines(record: Record) -> list[str]:
    if not (candidates := candidates_of(record)):
        return []
    chosen = next(each for each in candidates if each["is_chosen"])
    parts = (record.get(part) or {} for part in ("selection", "fine_tuning"))
    reasons = dict.fromkeys(part["reason"] for part in parts if part)
    is_unchanged = chosen["steps"] == 0 and chosen["method"] == "source_only"
    name = "to leave the model as it is" if is_unchanged else candidate_name(chosen)
    return [" ".join([f"Chose {name}.", *reasons])]


def advice_lines(record: Record) -> list[str]:
    """What would let another run do better."""
    lines = []
    if (teacher := record.get("teacher")) and not teacher["is_sure"]:
        lines.append(
            "The teacher is unsure of these classes. Label the top of to_label.csv, and pass it as "
            "--target_labels."
        )
    if minutes := (record.get("selection") or {}).get("minutes_to_fine_tune"):
        lines.append(
            f"The model falls short of its teacher. Fine-tuning may close the gap, in about "
            f"{minutes:,.0f} minutes: --max_minutes={math.ceil(1.5 * minutes)} allows that."
        )
    if teacher and (gap := teacher.get("generalization_gap")):
        lines.append(
            f"The model agrees with its teacher on {gap['adapted']:.0%} of the images that it "
            f"trained on, but {gap['held_out']:.0%} of the held-out ones. More unlabelled images "
            "would probably help."
        )
    return lines


def measure_note(record: Record) -> str:
    """How to read the table's scores."""
    selection = record.get("selection") or {}
    name, meaning = _MEASURES[selection.get("measure", "neighbours")]
    return (
        f"The score is the {name} on {_judged(selection)}: {meaning}. Higher is better, but a "
        "candidate that is ruled out cannot win by it."
    )


def table_rows(record: Record) -> list[Row]:
    """The teacher, and every candidate."""
    rows = []
    if teacher := record.get("teacher"):
        name = teacher["name"] and Path(teacher["name"]).name
        origin = (
            f"{name}, a pretrained model," if name else "Clustering in the model's own features"
        )
        about = f"{origin} labelled the target for training. It is not part of the result."
        rows.append(Row("The teacher", "" if teacher["is_sure"] else "unsure", about, teacher))
    for each in candidates_of(record):
        status = "runner-up" if each.get("is_runner_up") else ""
        if each["is_chosen"]:
            status = "chosen"
        elif status and record.get("runner_up") == "baseline":
            status = "baseline"
        about = _about(each, "model" in record["settings"])
        if each["ruled_out"]:
            status, about = "ruled out", f"{about} Ruled out: {_OBJECTIONS[each['ruled_out']]}."
        rows.append(Row(candidate_name(each), status, about, each))
    return rows


def _about(candidate: Record, is_own_model: bool) -> str:
    method = candidate["method"]
    if not candidate["steps"]:
        change = "its batch normalization fitted to the target" if method == "statistics" else ""
        return f"Your model, with {change or 'nothing changed'}."
    what = "Your model" if is_own_model else "A new head"
    what = "The network" if candidate.get("is_fine_tuned") and not is_own_model else what
    lesson = _LEARNED_FROM.get(method, "the source's labels, while adapting to the target's images")
    return f"{what}, which learned {lesson}."


def _judged(selection: Record) -> str:
    count = selection.get("held_out_images")
    return f"{count:,} held-out images" if count else "the target"
