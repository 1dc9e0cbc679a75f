"""Damage that a conversion leaves in the voxels of any format: blank slices, and negative values that wrapped round."""

import numpy as np

from lungseg.io.sample import share
from lungseg.ops.regions import thinned

_SAMPLES_PER_AXIS = 24
# Beside blank slices the image must fill this share of a plane, unlike at the tip of a lung in a masked scan.
_LEAST_FILLED_SHARE = 0.2
# A negative CT value that is read as unsigned lies above this, and no true one lies between the two.
_WRAPPED, _HIGHEST_STORED = 65536 - 4096, 16384


def blank_slabs(voxels: np.ndarray) -> list[tuple[int, slice]]:
    """The axis and indices of each run of constant planes that interrupts the image."""
    slabs = []
    for axis in range(3):
        planes = np.moveaxis(voxels, axis, 0)
        rows, columns = (max(1, size // _SAMPLES_PER_AXIS) for size in planes.shape[1:])
        sample = planes[:, ::rows, ::columns]
        shown = np.flatnonzero(sample.min((1, 2)) != sample.max((1, 2)))
        for at in np.flatnonzero(np.diff(shown) > 1):
            before, after = shown[at : at + 2]
            gap = planes[before + 1 : after]
            filled = min(np.mean(each != np.median(each)) for each in sample[[before, after]])
            if filled > _LEAST_FILLED_SHARE and gap.min() == gap.max():
                slabs.append((axis, slice(before + 1, after)))
    return slabs


def has_wrapped(voxels: np.ndarray) -> bool:
    """Whether unsigned 16-bit voxels are signed ones that were given the wrong type."""
    if voxels.dtype != np.uint16:
        return False
    sample = thinned(voxels, [max(1, size // _SAMPLES_PER_AXIS) for size in voxels.shape]).ravel()
    # Saturated voxels all have the highest value, and padding of -32768 becomes 32768.
    between = share(sample[sample != 32768], _HIGHEST_STORED, _WRAPPED) if (sample != 32768).any() else 1
    return share(sample, _WRAPPED, 65535) > 0.02 and share(sample, 0, _HIGHEST_STORED) > 0.02 and between < 0.001
