"""Whether the lungs' shape contradicts the header: its sides, or its spacing between slices."""

from collections.abc import Callable

import numpy as np

from lungseg.geometry import Scan
from lungseg.labels import AIRWAY, RIGHT
from lungseg.ops.regions import thinned

_SAMPLES_PER_AXIS, _FEWEST_SAMPLES = 64, 500
# Lungs more unequal than this are cut or diseased, so their shape says nothing about the header.
_LEAST_SHARE_OF_BOTH = 0.3
# The heart leaves the right lung over half of the lungs' lower front quarter. Under this share, it lies on the right.
_LEAST_RIGHT_SHARE = 0.47
_SHORTEST_LUNGS_MM = 60
# Effusion or pneumothorax of this share of the lungs' volume could take the heart's few percent from either side.
_PLEURAL_SHARE = 0.05
# A scan that is cropped tightly around whole lungs touches them in fewer than this share of their slices.
_CUT_SHARE = 0.6
# The slope of the line between the lungs, beyond which it shows a turn and not their unequal shapes.
_TURNED = 0.15
# A whole pair of lungs is between these many times as tall as it is wide, with a wide margin.
_FLATTEST, _TALLEST = 0.33, 1.8


def header_concerns(scan: Scan, mask: np.ndarray, beside_lungs: Callable[[], np.ndarray] | None = None) -> list[str]:
    """`beside_lungs` is as in `Segmentation`."""
    steps = [max(1, size // _SAMPLES_PER_AXIS) for size in mask.shape]
    sample = thinned(mask, steps)
    indices = np.nonzero(sample)
    right = sample[indices] == RIGHT
    if len(right) < _FEWEST_SAMPLES or not _LEAST_SHARE_OF_BOTH < right.mean() < 1 - _LEAST_SHARE_OF_BOTH:
        return []
    points_mm = scan.grid.to_patient(np.stack(indices, 1) * steps)
    concerns, axial = [], scan.grid.axes_towards("SPL")[0][0]
    is_mirrored = scan.sides_assumed and _heart_is_right(points_mm, right)
    if is_mirrored and not _is_cut(mask, axial) and not _is_displaced(mask, beside_lungs):
        concerns.append(
            "Left and right may be swapped: the affine did not come from a scanner, and it puts the heart on the "
            f"right. It was read as {scan.grid.orientation}; confirm or correct that with --orientation."
        )
    *across_mm, height_mm = np.ptp(points_mm, axis=0)
    if not _FLATTEST < height_mm / max(across_mm) < _TALLEST and _taper(indices[axial]):
        concerns.append(
            f"The lungs are {height_mm:.0f} mm tall and {max(across_mm):.0f} mm wide, which no chest is; "
            "check the voxel size, and correct it with --spacing."
        )
    return concerns


def _heart_is_right(points_mm: np.ndarray, right: np.ndarray) -> bool:
    """The methods notice a header that swaps front and back, or head and feet, but not one that only mirrors."""
    centred_mm = points_mm - np.median(points_mm, 0)
    across, forward, _ = points_mm[right].mean(0) - points_mm[~right].mean(0)
    # The patient may be turned in the scanner, so the front is at right angles to the line between the lungs.
    is_turned = abs(forward) > _TURNED * abs(across)
    front_mm = centred_mm[:, :2] @ [-forward, across] if is_turned else centred_mm[:, 1]
    by_heart = right[(front_mm >= 0) & (centred_mm[:, 2] <= 0)]
    *_, height_mm = extents_mm = np.ptp(points_mm, axis=0)
    # A slab may miss the heart, and at the base the liver takes more from the right lung than the heart from the left.
    is_whole = height_mm > _FLATTEST * extents_mm.max() and extents_mm.min() >= _SHORTEST_LUNGS_MM
    return bool(is_whole and by_heart.sum() < _LEAST_RIGHT_SHARE * len(by_heart))


def _is_cut(mask: np.ndarray, axial: int) -> bool:
    """Whether the field of view cuts a lung, as a cardiac one does. Then the lungs' shares say nothing of the heart."""
    slices = np.moveaxis(mask, axial, 0)
    at_edge = slices[:, [0, -1]].any((1, 2)) | slices[:, :, [0, -1]].any((1, 2))
    return bool(at_edge.sum() > _CUT_SHARE * slices.any((1, 2)).sum())


def _is_displaced(mask: np.ndarray, beside_lungs: Callable[[], np.ndarray] | None) -> bool:
    """Whether fluid or air takes so much of the lungs' place that their shape no longer shows the heart's."""
    pleural = np.count_nonzero(beside_lungs() > AIRWAY) if beside_lungs else 0
    return bool(pleural > _PLEURAL_SHARE * np.count_nonzero(mask))


def _taper(planes: np.ndarray) -> bool:
    """Whether the lungs, whose voxels lie in these axial planes, narrow towards both ends, as uncut lungs do."""
    areas = np.bincount(planes - planes.min())
    return bool(len(areas) >= 12 and areas[[0, 1, -2, -1]].max() < 0.4 * areas.max())
