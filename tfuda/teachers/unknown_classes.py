"""Finding the target's images that are of none of the known classes."""

import numpy as np

from tfuda.teachers.feature_space import FeatureSpace, summing_to_one, unit
from tfuda.teachers.refinement import likeliest


def find_unknown(
    space: FeatureSpace, source_weights: np.ndarray, prior: np.ndarray, examples: np.ndarray
) -> np.ndarray:
    """Marks the images that are far from every class's prototype, as their neighbours are.

    Args:
        examples: The positions of target images that are labelled as of no class.
    """
    adapted, constants = ~space.held_out, space.constants
    # The shift between the domains would make every target image look far from the source.
    shift = 0 * space.target[:1]
    if len(space.source):
        shift = unit((space.target[adapted].mean(axis=0) - space.source.mean(axis=0))[None])
    # For a class without source images, those that the prior is surest of stand in.
    sure = likeliest(space.spread(prior)) * adapted[:, None] * ~source_weights.any(axis=0)
    sure *= sure >= np.sort(sure, axis=0)[-min(constants.neighbours, len(sure))]
    means = summing_to_one(source_weights).T @ space.source + summing_to_one(sure).T @ space.target
    points, of_source = (x - x @ shift.T @ shift for x in (space.spread(space.target), means))
    points, prototypes = unit(points), of_source
    for _ in range(constants.rounds // 2 + 1):
        cosines = points @ unit(prototypes).T
        # A typical class's best match shows how near a known image can be under this shift.
        cut = constants.unknown_below * np.median(cosines[adapted].max(axis=0))
        nearest = cosines.max(axis=1)
        is_unknown = nearest < cut
        guesses = np.eye(len(prototypes))[cosines.argmax(axis=1)] * (adapted & ~is_unknown)[:, None]
        prototypes = of_source + summing_to_one(guesses).T @ points
    if len(examples):
        return is_unknown | ((points @ points[examples].T).max(axis=1) > nearest)
    # Hard images of known classes lie just under the cut, and unknown classes far below it.
    rejected = nearest[is_unknown & adapted]
    return is_unknown & (len(rejected) > 0 and np.median(rejected) < constants.unknown_below * cut)
