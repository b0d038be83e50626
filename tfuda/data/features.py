"""A frozen backbone's features, computed once and shared between runs."""

import functools
import hashlib
import logging
from collections.abc import Callable

import numpy as np

from tfuda import progress
from tfuda.backbones import Backbone
from tfuda.backbones.inference import compiled, inference_batch_size
from tfuda.backbones.resize import crop_view
from tfuda.data.store.cache import Cache, format_size
from tfuda.data.store.images import Images
from tfuda.data.store.rows import Reader, RowFile, bytes_needed, writing_rows
from tfuda.types import Tensor

logger = logging.getLogger(__name__)


class FeatureExtractor:
    """Features of fixed crops, keyed by the pixels, the weights and the preprocessing."""

    def __init__(self, backbone: Backbone, cache: Cache) -> None:
        self.backbone = backbone
        self.cache = cache

    def reader(self, images: Images, name: str, view: int = 0) -> Reader:
        """Gives the features of one view, by default the centre, at positions of `images`."""
        pixels = hashlib.sha256(images.row_digests.data).hexdigest()
        with self.cache.entry("features", pixels, self.backbone.fingerprint) as entry:
            path = entry / (f"view_{view}.npy" if view else "features.npy")
            if RowFile.if_whole(path) is None:
                shape = (len(images.row_digests), self.backbone.model.output_shape[-1])
                size = format_size(bytes_needed(shape, "float32"))
                logger.info(f"The {name}'s features will take {size} in {self.cache.root}")
                batch_size = inference_batch_size(self.backbone.image_size)
                with writing_rows(path, shape, "float32") as append:
                    for rows in progress.chunks(f"Features of the {name}", shape[0], batch_size):
                        squares = images.read_rows(np.array(rows))
                        append(self._extract(crop_view(squares, self.backbone.image_size, view)))
            features = RowFile(path)
        return lambda positions: features[images.rows[positions]]

    @functools.cached_property
    def _extract(self) -> Callable[[np.ndarray], Tensor]:
        return compiled(self.backbone.model)
