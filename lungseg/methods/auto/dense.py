"""The pleura behind dense disease, where no air marks it.

The network is unsure there, and mostly stops a few millimetres short, since most solid tissue near a lung is chest
wall. Losing disease is the worse error, so its doubt is settled in favour of the lung.
"""

import numpy as np

from lungseg.labels import LEFT, RIGHT
from lungseg.methods.auto.corrections import SURE_PROBABILITY
from lungseg.methods.auto.estimate import Estimate
from lungseg.networks.chest import WHOLE
from lungseg.ops.intensity import AERATED
from lungseg.ops.profiling import stage
from lungseg.ops.regions import bounding_box, grown

# The least normalised intensity of dense disease, -50 HU.
DENSE = 0.95
REACH_VOXELS = 2


@stage("corrections")
def favour_disease(estimate: Estimate, odds: float) -> None:
    """Multiply the odds of lung against background, in the airless voxels near surely dense lung of a CT.

    The airway, effusion and pneumothorax keep their shares.
    """
    lung = estimate.lung
    near = (lung > SURE_PROBABILITY * WHOLE) & (estimate.images > DENSE)
    box = bounding_box(near, REACH_VOXELS)
    near, lung, shares = near[box], lung[box], estimate.shares[:, *box]
    for _ in range(REACH_VOXELS):
        near = grown(near)
    at = np.unravel_index(np.flatnonzero(near & (estimate.images[box] > AERATED) & (lung > 0)), near.shape)
    ours, rest = lung[at].astype(np.float32), shares[0][at]
    gain = ((ours + rest) * odds * ours / (odds * ours + rest) - ours).astype(np.uint8)
    shares[np.where(shares[RIGHT][at] >= shares[LEFT][at], RIGHT, LEFT), *at] += gain
    shares[0][at] -= gain
