"""timm's ResNets, with their weights from Hugging Face."""

import keras
import numpy as np
from keras import layers

from tfuda.backbones.weights import read_tensors
from tfuda.errors import InputError, first_line
from tfuda.types import Tensor

# The number of blocks in each of the four stages.
RESNETS = {
    "ResNet18": (2, 2, 2, 2),
    "ResNet34": (3, 4, 6, 3),
    "ResNet50": (3, 4, 6, 3),
    "ResNet101": (3, 4, 23, 3),
    "ResNet152": (3, 8, 36, 3),
}
# Keras Applications lacks these two, whose blocks have two convolutions.
SMALL_RESNETS = ("ResNet18", "ResNet34")
DEFAULT_WEIGHTS = {
    name: f"hf://timm/{name.lower()}.a1_in1k" for name in (*SMALL_RESNETS, "ResNet50")
}


def timm_resnet(architecture: str, weights: str, image_size: int) -> keras.Model:
    """A ResNet without its top, for pixels normalized by ImageNet's mean and deviation.

    Its layers have the names of Keras Applications. Unlike those ResNets, it strides in a block's
    3x3 convolution and has no biases.

    Args:
        weights: `hf://timm/NAME`, a `.safetensors` file from there, or `none`.
    """
    if architecture not in RESNETS or (
        weights.startswith("hf://") and not weights.startswith(f"hf://timm/{architecture.lower()}.")
    ):
        raise InputError(
            f"--weights={weights} does not fit --backbone={architecture}. timm's weights load "
            f"into {', '.join(RESNETS)} only, each from the model of its name, as in "
            f"{DEFAULT_WEIGHTS['ResNet50']}. For other models, pass --backbone={weights}."
        )
    tensors = None if weights == "none" else read_tensors(weights)
    try:
        return _Builder(tensors).resnet(architecture, image_size)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"--weights={weights} does not hold timm's {architecture}: {first_line(error)}"
        ) from error


class _Builder:
    """Makes the layers, each with the weights that timm stores under its own name for it."""

    def __init__(self, tensors: dict[str, np.ndarray] | None) -> None:
        self.tensors = None if tensors is None else dict(tensors)

    def resnet(self, architecture: str, image_size: int) -> keras.Model:
        images = keras.Input((image_size, image_size, 3))
        maps = self._convolve(images, 64, 7, 2, "conv1", "conv1", "bn1")
        maps = layers.Activation("relu", name="conv1_relu")(maps)
        maps = layers.ZeroPadding2D(1, name="pool1_pad")(maps)
        maps = layers.MaxPooling2D(3, 2, name="pool1_pool")(maps)
        for stage, blocks in enumerate(RESNETS[architecture]):
            for block in range(blocks):
                maps = self._block(maps, stage, block, architecture in SMALL_RESNETS)
        if unused := [key for key in self.tensors or () if key.endswith("conv1.weight")]:
            raise ValueError(f"It has more layers, such as {unused[0]}.")
        return keras.Model(images, maps, name=architecture.lower())

    def _block(self, inputs: Tensor, stage: int, block: int, is_small: bool) -> Tensor:
        name, key = f"conv{stage + 2}_block{block + 1}", f"layer{stage + 1}.{block}"
        width, stride = 64 << stage, 2 if stage and not block else 1
        shapes = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        if is_small:
            shapes = [(width, 3, stride), (width, 3, 1)]
        maps = shortcut = inputs
        for number, shape in enumerate(shapes, start=1):
            keys = f"{key}.conv{number}", f"{key}.bn{number}"
            maps = self._convolve(maps, *shape, f"{name}_{number}", *keys)
            if number < len(shapes):
                maps = layers.Activation("relu", name=f"{name}_{number}_relu")(maps)
        if maps.shape[-1] != inputs.shape[-1]:
            keys = f"{key}.downsample.0", f"{key}.downsample.1"
            shortcut = self._convolve(inputs, maps.shape[-1], 1, stride, f"{name}_0", *keys)
        total = layers.Add(name=f"{name}_add")([shortcut, maps])
        return layers.Activation("relu", name=f"{name}_out")(total)

    def _convolve(
        self, maps: Tensor, filters: int, size: int, stride: int, name: str, *keys: str
    ) -> Tensor:
        """A convolution and its batch norm."""
        # With a stride, "same" would pad only the right and the bottom. And oneDNN is 30 times
        # slower where it has to pad a map that is smaller than the kernel.
        is_padded_apart = size > 1 and (stride > 1 or maps.shape[1] < size)
        if is_padded_apart:
            maps = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(maps)
        convolution = layers.Conv2D(
            filters,
            size,
            stride,
            "same" if size > 1 and not is_padded_apart else "valid",
            use_bias=False,
            kernel_initializer="he_normal" if self.tensors is None else "zeros",
            name=f"{name}_conv",
        )
        norm = layers.BatchNormalization(epsilon=1e-5, name=f"{name}_bn")
        maps = norm(convolution(maps))
        if self.tensors is not None:
            convolution.set_weights([self.tensors.pop(f"{keys[0]}.weight").transpose(2, 3, 1, 0)])
            parts = ("weight", "bias", "running_mean", "running_var")
            norm.set_weights([self.tensors[f"{keys[1]}.{part}"] for part in parts])
        return maps
