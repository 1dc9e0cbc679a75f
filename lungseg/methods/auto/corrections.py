"""Corrections to the network's estimate. Each has a setting in `AutoSettings`."""

import cc3d
import numpy as np

from lungseg.labels import AIRWAY, CHEST, EFFUSION, LEFT, PNEUMOTHORAX, RIGHT, SIDES
from lungseg.methods.auto.estimate import Estimate
from lungseg.networks.chest import VOXEL_MM, WHOLE
from lungseg.ops.morphology import NOISE_SHARE
from lungseg.ops.profiling import stage
from lungseg.ops.regions import grown

# A voxel belongs to a piece when it has this share of the label. A thin recess joins its lung through such voxels.
JOINED = WHOLE // 4
# So little lung, about 100 ml in an adult, can only be the end of one that the scan's edge cuts.
SLIVER_VOXELS = 1500
# A piece of lung needs more voxels than this.
SPECK_VOXELS = 8
# Less lung than this, about 650 ml in an adult, is muscle or an organ if it hardly holds air.
AIRLESS_VOXELS = 10_000
# The share of its voxels that must then be aerated.
LEAST_AERATED_SHARE = 0.15
# In a slab, a finding counts as if it went on for this many voxels.
FINDING_VOXELS = 12


@stage("corrections")
def correct(estimate: Estimate, stray_share: float, least_finding_ml: float, drop_airless: bool) -> None:
    """Drop stray pieces of lung, small pieces of effusion and pneumothorax, and everything if there is no lung.

    Args:
        stray_share: A piece is stray if it is smaller than this share of its lung's largest, or is a sliver that
            reaches no edge of the scan.
        least_finding_ml: The smallest finding that is kept, in an adult.
        drop_airless: There is no lung if little was found and it hardly holds air. Whole airless lungs are kept.
    """
    shares, lung = estimate.shares, estimate.lung
    labels = (lung > JOINED) * ((shares[LEFT] > shares[RIGHT]) + np.uint8(RIGHT))
    for value in (AIRWAY, EFFUSION, PNEUMOTHORAX):
        labels[shares[value] > np.maximum(lung, JOINED)] = value
    pieces, count = cc3d.connected_components(labels, connectivity=26, return_N=True)
    at = np.flatnonzero(labels > 0)
    piece, label = pieces.ravel()[at], labels.ravel()[at]
    share = shares.reshape(len(shares), -1)[label, at]
    sizes = np.bincount(piece, share * (share > WHOLE // 2), count + 1) / WHOLE
    label_of = np.zeros(count + 1, np.uint8)
    label_of[piece] = label

    least = np.zeros(len(CHEST) + 1)
    is_lung = np.isin(label_of, list(SIDES))
    if stray_share and sizes[is_lung].sum() < SLIVER_VOXELS:
        faces = np.concatenate([pieces.take([0, -1], axis).ravel() for axis in range(3)])
        sizes[is_lung & ~np.isin(np.arange(count + 1), faces)] = 0
    if drop_airless and estimate.aerated is not None:
        found = lung > WHOLE // 2
        voxels, aerated = np.count_nonzero(found), np.count_nonzero(found & estimate.aerated)
        if voxels < AIRLESS_VOXELS and aerated < LEAST_AERATED_SHARE * voxels:
            sizes[is_lung] = 0
    lungs = sizes[is_lung].sum()
    for side in SIDES:
        least[side] = max(stray_share * sizes.max(where=label_of == side, initial=0), NOISE_SHARE * lungs, SPECK_VOXELS)
    depth = min(1.0, min(labels.shape) / FINDING_VOXELS)
    least[[EFFUSION, PNEUMOTHORAX]] = least_finding_ml * depth * 1000 / VOXEL_MM**3
    kept = sizes > least[label_of]
    kept &= kept[is_lung].any()
    bits = np.zeros_like(labels)  # one for each label
    bits.ravel()[at] = np.where(kept, 1 << label_of, 0)[piece]
    bits = grown(grown(bits))
    for each in CHEST:
        removed = shares[each.value] * (bits & (1 << each.value) == 0)
        shares[each.value] -= removed
        shares[0] += removed
