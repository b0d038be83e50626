"""The `tf.data` pipeline from stored examples to a method's batches."""

import dataclasses
import os
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfuda.training import sampling
from tfuda.training.augment import Augmentation
from tfuda.types import DomainName, Reader, Tensor

_ONE_REPLICA = tf.distribute.InputContext()
_MOST_THREADS = 16


@dataclasses.dataclass(frozen=True)
class Batches:
    """Batch t is a pure function of the seed and t, however many replicas share it.

    Attributes:
        read_source, read_target: Give examples by position. Without a target, batches are plain
            `(images, labels)`.
        labels: The source's class numbers.
        target_count: How many examples the target has.
        batch_size: Per domain, over all replicas.
        guesses: For each target image, a class or -1, or a row of weighted probabilities. With
            them, a batch's labels are a pair too.
        likely_classes: A class for every target image. With them, both domains' batches get the
            same class shares, so that the two domains' statistics describe the same things.
        scarce: How many of the last labelled examples fill up to half of each batch.
    """

    read_source: Reader
    labels: np.ndarray
    read_target: Reader | None
    target_count: int
    batch_size: int
    seed: int
    balance_source: bool = False
    augmentation: Augmentation | None = None
    guesses: np.ndarray | None = None
    likely_classes: np.ndarray | None = None
    scarce: int = 0

    def dataset(
        self, initial_step: int = 0, context: tf.distribute.InputContext = _ONE_REPLICA
    ) -> tf.data.Dataset:
        """Yields the shares of this worker's replicas, one after the other, step after step."""
        share = context.get_per_replica_batch_size(self.batch_size)
        local = context.num_replicas_in_sync // context.num_input_pipelines
        sample_source, sample_target = self.samplers()
        loaders = [self._loader("source", self.read_source, sample_source, share)]
        if self.read_target is not None:
            loaders.append(self._loader("target", self.read_target, sample_target, share))
        labels = [tf.constant(x) for x in (self.labels, self.guesses) if x is not None]

        @tf.autograph.experimental.do_not_convert
        def load(counter: Tensor) -> tuple:
            step, replica = counter // local, context.input_pipeline_id * local + counter % local
            examples, positions = zip(*(loader(step, replica) for loader in loaders), strict=True)
            batch = examples, tuple(map(tf.gather, labels, (positions[0], positions[-1])))
            return tuple(part if len(part) == 2 else part[0] for part in batch)

        # Features are only copied, which Python's lock would not let threads share anyway.
        calls = min(os.cpu_count() or 1, _MOST_THREADS) if self.augmentation else None
        counters = tf.data.Dataset.counter(initial_step * local)
        batches = counters.map(load, num_parallel_calls=calls, deterministic=calls and True)
        # The tuner's thread sleeps for seconds, and closing the iterator may wait for it.
        options = tf.data.Options()
        options.autotune.enabled = False
        return batches.prefetch(2).with_options(options)

    def samplers(self) -> tuple[sampling.Sampler, sampling.Sampler]:
        size, seed = self.batch_size, self.seed
        if self.likely_classes is not None:
            source = np.bincount(self.labels, minlength=self.likely_classes.max() + 1)
            source = np.minimum(source, 1) if self.balance_source else source
            # Half an image keeps a class that is never guessed in the source's batches.
            target = np.bincount(self.likely_classes, minlength=len(source)) + 0.5
            # A class that only the target has keeps its share there.
            source = np.where(source, source, target * source.sum() / target.sum())
            # The geometric mean moves each domain half of the way.
            shares = np.sqrt(source * target)
            return (
                sampling.with_shares(self.labels, shares, size, seed, "source"),
                sampling.with_shares(self.likely_classes, shares, size, seed, "target"),
            )
        sample_target = sampling.shuffled(self.target_count, size, seed, "target")
        plenty = len(self.labels) - self.scarce
        # Repeated within a batch, a few examples would pull their whole domain to their classes.
        share = min(self.scarce, size // 2) if plenty else size
        sample_scarce = sampling.shuffled(self.scarce, share, seed, "target")
        if not plenty:
            return sample_scarce, sample_target
        if self.balance_source:
            sample = sampling.balanced(self.labels[:plenty], size - share, seed)
        else:
            sample = sampling.shuffled(plenty, size - share, seed, "source")
        if not share:
            return sample, sample_target
        return lambda step: np.append(sample(step), plenty + sample_scarce(step)), sample_target

    def _loader(
        self, domain: DomainName, read: Reader, sample: sampling.Sampler, share: int
    ) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
        augmentation = self.augmentation.of(domain) if self.augmentation else None
        transform = augmentation.make_transform() if augmentation else None

        def draw(step: int, replica: int) -> list[np.ndarray]:
            # The whole batch is drawn first, so that the draws do not depend on the replicas.
            step, mine = int(step), slice(replica * share, (replica + 1) * share)
            positions = sample(step)[mine]
            if augmentation is None:
                return [read(positions), positions]
            crops = sampling.generator(self.seed, domain, "crops", step)
            boxes = augmentation.draw_boxes(crops, self.batch_size)[mine]
            layer_seed = sampling.generator(self.seed, domain, "layers", step).integers(2**30)
            return [read(positions), positions, boxes, np.asarray(layer_seed + replica)]

        specs = [tf.TensorSpec(array.shape, array.dtype) for array in draw(0, 0)]

        @tf.autograph.experimental.do_not_convert
        def load(step: Tensor, replica: Tensor) -> tuple[Tensor, Tensor]:
            drawn = tf.numpy_function(
                draw, [step, replica], [s.dtype for s in specs], stateful=False
            )
            examples, positions, *randomness = map(tf.ensure_shape, drawn, [s.shape for s in specs])
            return transform(examples, *randomness) if transform else examples, positions

        return load
