"""Deep CORAL (Sun and Saenko, 2016), as a whole method of your own.

tfuda benchmark --plugin=examples/coral.py --methods=coral,cdan --sweep=scale=1,10 ...
"""

import dataclasses

from keras import ops

import tfuda


class Coral(tfuda.Method, name="coral"):
    """Brings the covariances of the two domains' features together."""

    @dataclasses.dataclass(frozen=True)
    class Config(tfuda.Method.Config):
        scale: float = tfuda.Method.parameter("Multiplies CORAL's loss.", 1.0, above=0)

    # Matching the domains as wholes assumes that they have the same classes.
    spreads_predictions = True

    def transfer_loss(self, source, target):
        """`L = |C_s - C_t|^2 / (4 d^2)`, for features of width `d`."""
        gap = covariance(source["features"]) - covariance(target["features"])
        return self.config.scale * ops.mean(ops.square(gap)) / 4


def covariance(features):
    centered = features - ops.mean(features, axis=0)
    count = ops.cast(ops.shape(features)[0], "float32")
    return ops.matmul(ops.transpose(centered), centered) / (count - 1)
