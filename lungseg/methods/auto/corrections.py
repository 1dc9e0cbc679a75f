"""Corrections to the network's estimate. Each has a setting in `AutoSettings`."""

import cc3d
import numpy as np

from lungseg.labels import AIRWAY, CHEST, EFFUSION, LEFT, PNEUMOTHORAX, RIGHT, SIDES
from lungseg.methods.auto.estimate import Estimate
from lungseg.networks.chest import VOXEL_MM, WHOLE
from lungseg.ops.intensity import AERATED
from lungseg.ops.morphology import NOISE_SHARE
from lungseg.ops.profiling import stage
from lungseg.ops.regions import grown

# A voxel belongs to a piece when it has this share of the label. A thin recess joins its lung through such voxels.
JOINED = WHOLE // 4
# So little lung, about 100 ml in an adult, can only be the end of one that the scan's edge cuts.
SLIVER_VOXELS = 1500
# A piece of lung needs more voxels than this.
SPECK_VOXELS = 8
# Less lung than this, about 650 ml in an adult, may be no lung at all.
LITTLE_VOXELS = 10_000
# The share of it that must then be sure. Even a few slices of a lung's tip have a core that the network is sure of.
LEAST_SURE_SHARE = 0.15
# Muscle in a limb can pass for airless lung. So a find of any size needs this share of sure voxels, or of aerated
# ones. No synthetic chest that failed both had a Dice over 0.25.
AIRLESS_SHARE = 0.25
# The probability of a voxel that is surely lung.
SURE_PROBABILITY = 0.9
# In a slab, a finding counts as if it went on for this many voxels.
FINDING_VOXELS = 12


@stage("corrections")
def correct(estimate: Estimate, stray_share: float, least_finding_ml: float) -> None:
    """Drop stray pieces of lung, small pieces of effusion and pneumothorax, and everything if there is no lung.

    Args:
        stray_share: A piece is stray if it is smaller than this share of its lung's largest, or is a sliver that
            reaches no edge of the scan. So is all of a small or airless find that has no sure core.
        least_finding_ml: The smallest finding that is kept, in an adult.
    """
    pieces = _Pieces(estimate)
    sizes, is_lung, at_edge = pieces.sizes, np.isin(pieces.labels, list(SIDES)), pieces.at_edge()
    if stray_share and sizes[is_lung].sum() < SLIVER_VOXELS:
        sizes[is_lung & ~at_edge] = 0
    if stray_share and _is_guess(estimate):
        sizes[is_lung] = 0

    least = np.zeros(len(CHEST) + 1)
    for side in SIDES:
        largest = sizes.max(where=pieces.labels == side, initial=0)
        least[side] = max(stray_share * largest, SPECK_VOXELS)
    depth = min(1.0, min(estimate.shares.shape[1:]) / FINDING_VOXELS)
    least[[EFFUSION, PNEUMOTHORAX]] = least_finding_ml * depth * 1000 / VOXEL_MM**3
    # Where the scan's edge cuts a lung, what is left of it may be of any size.
    noise = is_lung & ~at_edge & (sizes < NOISE_SHARE * sizes[is_lung].sum())
    kept = (sizes > least[pieces.labels]) & ~noise
    pieces.keep_only(kept & kept[is_lung].any())


def _is_guess(estimate: Estimate) -> bool:
    lung = estimate.lung
    found = lung > WHOLE // 2
    voxels, sure = np.count_nonzero(found), np.count_nonzero(lung > SURE_PROBABILITY * WHOLE)
    if max(sure, np.count_nonzero(found & (estimate.images < AERATED))) < AIRLESS_SHARE * voxels:
        return True
    return bool(voxels < LITTLE_VOXELS and sure < LEAST_SURE_SHARE * voxels)


class _Pieces:
    """The connected components of every label of an estimate.

    Attributes:
        labels, sizes: Each piece's label, and its size in voxels. Piece 0 is the background.
    """

    def __init__(self, estimate: Estimate) -> None:
        self._shares, lung = estimate.shares, estimate.lung
        marks = (lung > JOINED) * ((self._shares[LEFT] > self._shares[RIGHT]) + np.uint8(RIGHT))
        for value in (AIRWAY, EFFUSION, PNEUMOTHORAX):
            marks[self._shares[value] > np.maximum(lung, JOINED)] = value
        self._numbers, count = cc3d.connected_components(marks, connectivity=26, return_N=True)
        self._voxels = np.flatnonzero(marks > 0)
        piece, label = self._numbers.ravel()[self._voxels], marks.ravel()[self._voxels]
        share = self._shares.reshape(len(self._shares), -1)[label, self._voxels]
        self.sizes = np.bincount(piece, share * (share > WHOLE // 2), count + 1) / WHOLE
        self.labels = np.zeros(count + 1, np.uint8)
        self.labels[piece] = label

    def at_edge(self) -> np.ndarray:
        faces = np.concatenate([self._numbers.take([0, -1], axis).ravel() for axis in range(3)])
        return np.isin(np.arange(len(self.labels)), faces)

    def keep_only(self, kept: np.ndarray) -> None:
        """Give the background every share that lies more than two voxels from a `kept` piece of its label."""
        bits = np.zeros(self._numbers.shape, np.uint8)  # one for each label
        bits.ravel()[self._voxels] = np.where(kept, 1 << self.labels, 0)[self._numbers.ravel()[self._voxels]]
        bits = grown(grown(bits))
        for each in CHEST:
            removed = self._shares[each.value] * (bits & (1 << each.value) == 0)
            self._shares[each.value] -= removed
            self._shares[0] += removed
