import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

import tfuda
from tests.helpers import noisy_image
from tfuda.training import sampling
from tfuda.training.augment import AUGMENTATIONS, Augmentation
from tfuda.training.batches import Batches

IMAGES = np.stack([noisy_image(128, seed, (16, 16)) for seed in range(10)])
LABELS = np.arange(10)


def take(dataset, count):
    return list(dataset.take(count).as_numpy_iterator())


def batches(augment):
    read = IMAGES.__getitem__
    return Batches(read, LABELS, read, 7, 4, seed=3, augmentation=Augmentation(augment, 16, 12))


@given(st.integers(1, 30), st.integers(1, 12), st.integers(0, 2**31))
def test_every_epoch_shows_every_example_once(count, batch_size, seed):
    sample = sampling.shuffled(count, batch_size, seed, "source")
    epochs = np.concatenate([sample(step) for step in range(count)]).reshape(batch_size, count)
    assert (np.sort(epochs) == np.arange(count)).all()


def test_balancing_draws_classes_evenly_and_all_their_members():
    labels = np.array([2] * 50 + [0] * 3 + [1])
    drawn = np.concatenate(list(map(sampling.balanced(labels, 6, seed=0), range(400))))
    assert np.bincount(labels[drawn]).tolist() == [800] * 3
    assert set(drawn) == set(range(54))


@pytest.mark.parametrize("augment", ["none", "crop", "resized_crop", "recolor", "randaugment"])
def test_a_step_is_a_function_of_the_seed_and_the_step(augment):
    whole = take(batches(augment).dataset(), 5)
    assert_equal(take(batches(augment).dataset(initial_step=3), 2), whole[3:])
    assert not np.array_equal(whole[0][0][0], whole[1][0][0])


def test_workers_read_disjoint_shares_of_the_same_batch():
    contexts = [tf.distribute.InputContext(2, worker, 4) for worker in range(2)]
    shares = [s for c in contexts for s in take(batches("resized_crop").dataset(6, c), 2)]
    joined = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *shares)
    assert_equal([joined], take(batches("resized_crop").dataset(6), 1))


def test_crops_are_windows_of_the_image_each_with_its_own_place_and_flip():
    seen = set()
    for (source, _), labels in take(batches("crop").dataset(), 40):
        for crop, label in zip(source, labels, strict=True):
            (place,) = [
                (top, left, step)
                for top, left, step in np.ndindex(5, 5, 2)
                if np.allclose(
                    crop[:, :: 1 - 2 * step], IMAGES[label, top:, left:][:12, :12], atol=0.1
                )
            ]
            seen.add(place)
    assert len(seen) > 40


def test_resized_crops_have_the_papers_areas_and_ratios():
    boxes = Augmentation("resized_crop", 256, 224).draw_boxes(np.random.default_rng(0), 2000)
    height, width = np.abs(boxes[:, 2:] - boxes[:, :2]).T
    assert (boxes.min(), boxes.max()) == (0, 1)
    assert_allclose([min(height * width), max(height * width)], [0.08, 1], atol=0.02)
    assert_allclose([min(width / height), max(width / height)], [3 / 4, 4 / 3], atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("augment", [n for n in AUGMENTATIONS if n.startswith(("cv_", "rand"))])
def test_layers_change_the_crops_and_keep_the_range(augment):
    if augment.startswith("cv_"):
        pytest.importorskip("keras_cv")
    augmented, plain = (
        np.array([images for images, _ in take(batches(name).dataset(), 3)])
        for name in (augment, "crop")
    )
    assert not np.allclose(augmented, plain, atol=1)
    assert -1e-3 <= augmented.min() < augmented.max() <= 255.001


NUMBERED = np.broadcast_to(np.arange(10.0)[:, None, None, None], (10, 2, 2, 3))
from_slices = tf.data.Dataset.from_tensor_slices


@pytest.mark.parametrize(
    "make",
    [
        lambda x: (x, LABELS),
        lambda x: (x, LABELS[:, None]),
        lambda x: from_slices((x, LABELS)),
        lambda x: from_slices((x, LABELS)).batch(3),
        lambda x: from_slices((x, LABELS[:, None])).batch(1, drop_remainder=True),
        lambda x: from_slices({"image": x, "label": LABELS}),
    ],
)
@pytest.mark.parametrize("unlabelled_target", [False, True])
def test_pair_takes_arrays_and_datasets(make, unlabelled_target):
    target = -NUMBERED if unlabelled_target else make(-NUMBERED)
    steps = take(tfuda.pair(make(NUMBERED), target, batch_size=4), 5)
    for (source_images, target_images), labels in steps:
        assert source_images.shape == target_images.shape == (4, 2, 2, 3)
        assert_equal(source_images[:, 0, 0, 0], labels)
    targets = np.concatenate([-images[1][:, 0, 0, 0] for images, _ in steps])
    assert sorted(targets) == sorted(2 * list(range(10)))
    assert targets[:10].tolist() != list(range(10))
    assert_equal(take(tfuda.pair(make(NUMBERED), target, 4, initial_step=3), 2), steps[3:])


def test_pair_takes_keras_directory_datasets(originals):
    load = keras.utils.image_dataset_from_directory
    source = load(originals / "source", image_size=(8, 8), batch_size=5)
    target = load(originals / "target", labels=None, image_size=(8, 8))
    for (images, _), labels in take(tfuda.pair(source, target, 16), 3):
        assert_equal(images.mean((1, 2)).argmax(1), labels)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (NUMBERED, NUMBERED, r"must be `\(images, labels\)`"),
        ((NUMBERED, LABELS[:3]), NUMBERED, "one label for each"),
        ((NUMBERED, np.ones((10, 3))), NUMBERED, "not a class number or a one-hot row"),
        ((NUMBERED, LABELS + 0.5), NUMBERED, "not a class number or a one-hot row"),
        (iter([]), NUMBERED, "from_generator"),
        ((NUMBERED, LABELS), NUMBERED[:, :1], "same shape"),
        ((NUMBERED, LABELS), NUMBERED[:0], "empty"),
    ],
)
def test_pair_refuses_mistakes(source, target, message):
    with pytest.raises(ValueError, match=message):
        tfuda.pair(source, target)


def test_zooming_keeps_the_middle_and_never_flips():
    boxes = Augmentation("zoom", 32, 32).draw_boxes(np.random.default_rng(0), 500)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    assert 0.64 < (ends - starts).min() < 0.7 and 0.99 < (ends - starts).max() <= 1
    assert np.abs((starts + ends) / 2 - 0.5).max() < 0.1


@pytest.mark.parametrize("augment", ["zoom", "recolor"])
def test_the_digits_augmentations_leave_the_target_alone(augment):
    (source, target), (plain_source, plain_target) = (
        take(batches(name).dataset(), 1)[0][0] for name in (augment, "none")
    )
    assert_equal(target, plain_target)
    assert not np.allclose(source, plain_source, atol=1)


def test_recoloring_takes_each_images_greys_to_a_line_between_two_colours_and_never_flips():
    ramps = np.broadcast_to(np.uint8([0, 51, 255])[:, None], (500, 3, 3, 3))
    augmentation = Augmentation("recolor", 3, 3)
    boxes = augmentation.draw_boxes(np.random.default_rng(0), 500)
    images = augmentation.make_transform()(ramps, boxes, np.int64(1)).numpy()
    black, grey, white = images[:, 0].swapaxes(0, 1)
    assert_allclose(grey, 0.8 * black + 0.2 * white, atol=0.01)
    assert_allclose(white, 255 - black, atol=0.01)
    assert_allclose([black.min(), np.median(black), black.max()], [0, 128, 255], atol=12)
    assert 0.7 < np.corrcoef(black[:, 0], black[:, 1])[0, 1] < 0.9


def test_pseudo_labels_stay_with_their_target_images():
    read = IMAGES.__getitem__
    dataset = Batches(read, LABELS, read, 7, 4, seed=3, guesses=LABELS[:7] + 20).dataset()
    for (source, target), (labels, pseudo_labels) in take(dataset, 3):
        assert_equal([source, target], [IMAGES[labels], IMAGES[pseudo_labels - 20]])


def test_likely_classes_give_both_domains_the_geometric_mean_of_their_shares():
    labels, likely = np.repeat([0, 1], [20, 80]), np.repeat([0, 1], [90, 10])
    batches = Batches(labels.__getitem__, labels, likely.__getitem__, 100, 20, 0)
    expected = np.sqrt([20 * 90.5, 80 * 10.5])
    for domains, _ in take(dataclasses.replace(batches, likely_classes=likely).dataset(), 5):
        for classes in domains:
            assert np.abs(np.bincount(classes) - 20 * expected / expected.sum()).max() < 1


def test_jitter_keeps_sides_hues_and_most_of_the_image():
    jitter = Augmentation("jitter", 16, 14)
    boxes = jitter.draw_boxes(np.random.default_rng(0), 200)
    assert (boxes[:, 2:4] - boxes[:, :2]).min() > 0.76
    ramp = np.broadcast_to(np.arange(16)[:, None] * 4 + [60, 40, 20], (200, 16, 16, 3))
    images = jitter.make_transform()(tf.constant(ramp, tf.uint8), boxes, 0).numpy()
    assert (np.diff(images, axis=2) >= 0).all() and (np.diff(images, axis=3) < 0).all()
    assert np.ptp(images.mean((1, 2, 3))) > 30
