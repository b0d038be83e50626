"""Which class each output of the user's model stands for."""

import logging

import numpy as np
from scipy.optimize import linear_sum_assignment

from tfuda.backbones.input_form import InputForm
from tfuda.config.class_names import join_names
from tfuda.data.readers.classes import match_names
from tfuda.data.readers.listing import Listing
from tfuda.errors import InputError, some_of
from tfuda.run.input_evidence import Evidence, is_better

logger = logging.getLogger(__name__)

# Another order of the outputs is believed where it gains this much accuracy on the source,
_CLEAR_GAIN = 0.1
# and reaches what a classifier usually scores on its own domain. A weak one confuses whole classes.
_LEAST_ACCURACY = 0.8


def first_class_names(
    model: str, count: int, known: list[str] | None, source: Listing | None, new: list[str]
) -> list[str]:
    """In the likeliest order of the model's outputs. Without any names, they are their numbers.

    Args:
        new: Classes that the source may have, and the model must not.
    """
    numbers = [str(number) for number in range(count)]
    found = source.class_names if source else []
    found = [name for name in found if not match_names(new, [name])]
    names, origin = known, "--class_names"
    if known and len(known) > count:
        names = [name for name in known if not match_names(new, [name])]
    if not names and source and not set(found) <= set(numbers):
        # Keras's loaders sort folders as text.
        names = sorted(found, key=lambda name: (source.ids.get(name, 0), name))
        origin = f"the source {source.origin}"
    if names and len(names) != count:
        more = ", and any others as --new_classes" if len(names) > count else ""
        raise InputError(
            f"{model} tells {count:,} classes apart, but {origin} has {len(names):,}: "
            f"{some_of(names)}. Pass --class_names, with a name for each of its outputs in "
            f"order{more}."
        )
    names = names or numbers
    if unknown := sorted(set(found) - match_names(names, found).keys()):
        raise InputError(
            f"The source has classes that {model} lacks: {some_of(unknown)}. Its own are "
            f"{some_of(names)}. To add them, pass --new_classes={join_names([*new, *unknown])}. "
            "Otherwise remove or rename them, or pass --class_names."
        )
    if repeated := match_names(names, new):
        raise InputError(
            f"{model} has {some_of(repeated)} already. Take that out of --new_classes."
        )
    return names


def check_numbered_target(model: str, count: int, target: Listing) -> None:
    """With no names and no source, a target's numbers must be those of the outputs."""
    found, numbers = target.class_names, [str(number) for number in range(count)]
    if not found or not all(name.isdecimal() for name in found):
        return
    if len(found) == count and min(map(int, found)) > 0:
        raise InputError(
            f"The target's classes are numbered from {found[0]}, and the outputs of {model} from "
            f"0. Pass their order, such as --class_names={join_names(sorted(found))}"
        )
    if count > 10 and set(found) <= set(numbers) and not is_indexed(target):
        raise _asking_for_order(model, sorted(numbers), numbers)


def by_labels(
    evidence: Evidence, form: InputForm, source: Listing, may_swap: bool, is_order_known: bool
) -> tuple[InputForm, list[str]]:
    """The channel order and the class order under which the model gets its source right."""
    names, labels = evidence.task.class_names, evidence.labels
    orders = [names] if is_order_known or is_indexed(source) else _usual_orders(names)
    numbers = {name: number for number, name in enumerate(names)}

    def right(form: InputForm, order: list[str]) -> np.ndarray:
        return np.array([numbers[name] for name in order])[predicted(form)] == labels

    def predicted(form: InputForm) -> np.ndarray:
        return evidence.outputs(form).argmax(axis=1)

    def best_usual(form: InputForm) -> np.ndarray:
        return max((right(form, order) for order in orders), key=np.sum)

    def best_matching(form: InputForm) -> list[str]:
        return [names[label] for label in _matching(predicted(form), labels, len(names))[0]]

    usual, matched = best_usual(form), is_right_in_any_order(evidence.outputs(form), labels)
    other = evidence.swapped(form) if may_swap and usual.mean() < 0.95 else None
    if other:
        swapped = best_usual(other)
        if _is_clearly_better(swapped, usual) and matched.sum() >= swapped.sum():
            raise InputError(
                f"{evidence.name} gets {usual.mean():.0%} of the source right, but "
                f"{swapped.mean():.0%} with red and blue swapped, as in OpenCV's BGR, and as much "
                f"with the classes in another order. Pass --channel_order={other.channel_order}, "
                f"or pass --class_names={join_names(best_matching(form))}"
            )
        in_any_order = is_right_in_any_order(evidence.outputs(other), labels)
        if is_better(in_any_order, matched) or (
            _is_clearly_better(swapped, usual) and swapped.sum() > matched.sum()
        ):
            form = evidence.announced(other, "the source's labels")
            usual, matched = swapped, in_any_order
    if _is_clearly_better(matched, usual):
        order = best_matching(form)
        moved = np.array(order) != np.array(names)
        if is_order_known or not _matching(predicted(form), labels, len(names))[1][moved].all():
            raise InputError(
                f"{evidence.name} gets {usual.mean():.0%} of the source right, but "
                f"{matched.mean():.0%} with the classes in another order. If that is the order of "
                f"its outputs, pass --class_names={join_names(order)}"
            )
    else:
        order, *rivals = sorted(orders, key=lambda order: -right(form, order).sum())
        for rival in rivals:
            if not (
                is_better(usual, lost := right(form, rival)) or _is_clearly_better(usual, lost)
            ):
                raise _asking_for_order(evidence.name, order, rival)
    if order != names:
        logger.info(f"By the source's labels, the outputs are {some_of(order, 20)}.")
    return form, order


def check_order(evidence: Evidence, form: InputForm) -> None:
    """Refuses a model whose outputs fit the labels clearly better in another order."""
    names, labels, outputs = evidence.task.class_names, evidence.labels, evidence.outputs(form)
    usual, matched = outputs.argmax(axis=1) == labels, is_right_in_any_order(outputs, labels)
    if _is_clearly_better(matched, usual):
        order = [names[k] for k in _matching(outputs.argmax(axis=1), labels, len(names))[0]]
        raise InputError(
            f"{evidence.name} agrees with {usual.mean():.0%} of {evidence.labels_name}, but with "
            f"{matched.mean():.0%} if its classes are in another order. Pass the order of its "
            f"outputs, such as --class_names={join_names(order)}"
        )


def is_right_in_any_order(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Under the outputs' own order or the best other one, whichever gets more images right."""
    predicted = probabilities.argmax(axis=1)
    matched, is_confirmed = _matching(predicted, labels, probabilities.shape[1])
    other = (matched[predicted] == labels) & is_confirmed[predicted]
    return max(predicted == labels, other, key=np.sum)


def _is_clearly_better(is_right: np.ndarray, other: np.ndarray) -> bool:
    return is_right.mean() > max(other.mean() + _CLEAR_GAIN, _LEAST_ACCURACY)


def _matching(predicted: np.ndarray, labels: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """The label for each output that gives the highest accuracy, and whether two images show it.

    One image an output could be matched to any labels.
    """
    confusion = np.zeros((count, count))
    np.add.at(confusion, (predicted, labels), 1)
    # Where no image decides, an output keeps its label.
    outputs, matched = linear_sum_assignment(confusion + 1e-6 * np.eye(count), maximize=True)
    return matched, confusion[outputs, matched] >= 2


def _usual_orders(names: list[str]) -> list[list[str]]:
    """Numbered folders are sorted as text by Keras, and by their numbers by most other code."""
    if not all(name.isdecimal() for name in names):
        return [names]
    others = (sorted(names), sorted(names, key=int))
    return [names, *(order for order in others if order != names)]


def is_indexed(listing: Listing) -> bool:
    """Whether its labels came as numbers, which then are the outputs' own."""
    return bool(listing.ids) and all(name == str(n) for name, n in listing.ids.items())


def _asking_for_order(model: str, one: list[str], other: list[str]) -> InputError:
    return InputError(
        f"The outputs of {model} may be in either of two orders, because Keras sorts numbered "
        f"folders as text. Pass --class_names={join_names(one)} or "
        f"--class_names={join_names(other)}"
    )
