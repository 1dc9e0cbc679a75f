"""How the body lies, read from where the network finds each lung and the airway."""

import math
from collections.abc import Sequence

import numpy as np

from lungseg.labels import AIRWAY, LEFT, RIGHT
from lungseg.networks.chest import WHOLE

# Each lung needs this share of both, and this many voxels, for the line between them to show the roll.
LEAST_SHARE, LEAST_VOXELS = 0.2, 300
# The lungs must be this many voxels tall, and the airway have this many, to show which end is the head.
LEAST_HEIGHT, LEAST_AIRWAY = 30, 30
# The airway's centre lies above the lungs' in any chest. This share of their height below it is upside down.
BELOW_SHARE = 0.04


def roll_of(shares: np.ndarray, spacing_mm: Sequence[float]) -> float:
    """The body's turn about its long axis in radians, as `rot90` turns a slice; 0 if the lungs cannot show it."""
    right, left = (np.count_nonzero(shares[side] > WHOLE // 2, axis=0) for side in (RIGHT, LEFT))
    if min(right.sum(), left.sum()) < max(LEAST_SHARE * (right.sum() + left.sum()), LEAST_VOXELS):
        return 0.0
    back, across = (_centre(left.sum(other)) - _centre(right.sum(other)) for other in (1, 0))
    return math.atan2(-back * spacing_mm[1], across * spacing_mm[2])


def is_upside_down(shares: np.ndarray) -> bool:
    lung, airway = ((share > WHOLE // 2).sum((1, 2)) for share in (shares[RIGHT] + shares[LEFT], shares[AIRWAY]))
    height = np.count_nonzero(lung)
    if height < LEAST_HEIGHT or airway.sum() < LEAST_AIRWAY:
        return False
    return bool(_centre(airway) < _centre(lung) - BELOW_SHARE * height)


def _centre(counts: np.ndarray) -> float:
    return float(np.average(np.arange(len(counts)), weights=counts))
