"""The small network with which the papers train on digits from scratch."""

import keras
from keras import layers

DEFAULT_IMAGE_SIZE = 32


def dtn(image_size: int) -> keras.Model:
    """Three strided 5x5 convolutions and a Dense layer of 512, for pixels from -1 to 1."""

    def norm(name: str) -> keras.Layer:
        return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=name)

    side = image_size
    members = [keras.Input((side, side, 3))]
    for block, (filters, rate) in enumerate([(64, 0.1), (128, 0.3), (256, 0.5)], start=1):
        # Padded apart, because oneDNN is 30 times slower on a map smaller than its kernel.
        margins = (2, 1 + side % 2)
        side = (side + 1) // 2
        members += [
            layers.ZeroPadding2D((margins, margins)),
            layers.Conv2D(filters, 5, strides=2, use_bias=False),
            norm(f"conv{block}_norm"),
            layers.SpatialDropout2D(rate),
            layers.Activation("relu"),
        ]
    members += [
        layers.Flatten(),
        layers.Dense(512, use_bias=False),
        norm("dense_norm"),
        layers.Activation("relu"),
        layers.Dropout(0.5),
    ]
    return keras.Sequential(members, name="dtn")
