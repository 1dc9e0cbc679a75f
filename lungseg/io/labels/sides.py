"""Which lung is which in a label, from patient coordinates."""

import numpy as np

from lungseg.errors import LabelError
from lungseg.geometry import Grid, Scan
from lungseg.io.regrid import coarse_steps, marked_points
from lungseg.labels import LEFT, RIGHT
from lungseg.ops.regions import thinned

# Of each of two lungs, at least this share lies on its own side of the sagittal plane halfway between them.
OWN_SIDE = 0.8
# The centres of two lungs are at least this share of their joint width apart.
APART = 0.35
# The smaller of two lungs has at least this share of the larger one's volume.
SMALLEST_LUNG = 0.05
# The width of two lungs is at least this share of their height and of their depth; one alone is narrower.
NARROWEST_PAIR = 0.65
# CT voxels brighter than this are the patient's body.
_BODY_HU = -500


def side_of_first(first: np.ndarray, second: np.ndarray, grid: Grid, apart: float = 0) -> int | None:
    """RIGHT or LEFT for the mask `first` if the two masks lie side by side, else None."""
    return side_of_points(marked_points(first, grid), marked_points(second, grid), apart)


def side_of_points(first_mm: np.ndarray, second_mm: np.ndarray, apart: float = 0) -> int | None:
    """As `side_of_first`, for points (n, 3) in RAS+. Their centres must be `apart` of their joint width apart."""
    one, other = first_mm[:, 0], second_mm[:, 0]
    if not len(one) or not len(other):
        return None
    sign = np.sign(one.mean() - other.mean())
    middle, width = (one.mean() + other.mean()) / 2, np.ptp(np.concatenate([one, other]))
    own = min(np.mean(sign * (one - middle) > 0), np.mean(sign * (other - middle) < 0))
    if own < OWN_SIDE or abs(one.mean() - other.mean()) < apart * width:
        return None
    return RIGHT if sign > 0 else LEFT


def split_sides(mask: np.ndarray, grid: Grid, scan: Scan | None = None) -> np.ndarray:
    """Labels 1 and 2 for a boolean mask of both lungs, or of one."""
    import cc3d

    points = marked_points(mask, grid)
    right = float(np.mean(points[:, 0] > _midline_mm(grid, scan)))
    across = 1 - OWN_SIDE < right < OWN_SIDE
    width_mm, *others_mm = np.ptp(points, axis=0)
    steps = coarse_steps(grid)
    sample = thinned(mask, steps)
    coarse = None
    if width_mm > NARROWEST_PAIR * max(others_mm):
        may_touch = SMALLEST_LUNG < right < 1 - SMALLEST_LUNG
        coarse = _nearest_lung(sample, Grid(sample.shape, grid.affine * [*steps, 1]), may_touch)
    if coarse is None and across:
        raise LabelError(
            "it marks one region across the midline, which cannot be split into two lungs; "
            "label the right lung 1 and the left lung 2"
        )
    if coarse is None:
        return mask * np.uint8(RIGHT if right > 0.5 else LEFT)
    where = np.nonzero(mask)
    sides = coarse[tuple(np.minimum((at + s // 2) // s, n - 1) for at, s, n in zip(where, steps, coarse.shape))]
    # A connected component that lies almost wholly on one side is not cut.
    pieces = cc3d.connected_components(mask.view(np.uint8), connectivity=6)[where]
    left = (np.bincount(pieces, sides == LEFT) / np.bincount(pieces).clip(1))[pieces]
    labels = np.zeros_like(mask, np.uint8)
    labels[where] = np.where(left < SMALLEST_LUNG / 2, RIGHT, np.where(left > 1 - SMALLEST_LUNG / 2, LEFT, sides))
    return labels


def _nearest_lung(mask: np.ndarray, grid: Grid, may_touch: bool) -> np.ndarray | None:
    """The side of every voxel of the grid: erode until two components lie side by side, then dilate them back."""
    from scipy import ndimage

    depth_mm = ndimage.distance_transform_edt(mask, sampling=grid.spacing_mm)
    levels_mm = np.arange(0, 0.85 * depth_mm.max(), min(grid.spacing_mm))[: None if may_touch else 1]
    for eroded, level_mm in enumerate(levels_mm):
        if (sides := _two_cores(depth_mm > level_mm, grid)) is not None:
            for reach_mm in (*levels_mm[:eroded][::-1], -1):
                nearest = ndimage.distance_transform_edt(sides == 0, grid.spacing_mm, False, True)
                sides = sides[tuple(nearest)] * (depth_mm > reach_mm)
            return sides
    return None


def _two_cores(mask: np.ndarray, grid: Grid) -> np.ndarray | None:
    """The largest connected component and a large one beside it, labelled by side."""
    from scipy import ndimage

    pieces, _ = ndimage.label(mask)
    sizes = np.bincount(pieces.ravel())[1:]
    largest, *others = np.argsort(-sizes)[:4] + 1
    for other in others:
        large = sizes[other - 1] >= SMALLEST_LUNG * sizes[largest - 1]
        if large and (side := side_of_first(pieces == largest, pieces == other, grid, APART)):
            return ((pieces == largest) * side + (pieces == other) * (RIGHT + LEFT - side)).astype(np.uint8)
    return None


def body_of(scan: Scan) -> np.ndarray:
    """The tissue of a scan, by a threshold, on every voxel that `coarse_steps` reaches."""
    steps = coarse_steps(scan.grid)
    sample = thinned(scan.voxels, steps)
    return sample > (_BODY_HU if scan.modality == "ct" else sample.mean() / 2)


def _midline_mm(grid: Grid, scan: Scan | None) -> float:
    """The middle of the body from left to right, or else that of the grid."""
    if scan is not None and len(body := np.argwhere(body_of(scan))):
        return float(np.quantile(scan.grid.to_patient(body * coarse_steps(scan.grid))[:, 0], [0.02, 0.98]).mean())
    return float(grid.to_patient((np.array(grid.shape) - 1) / 2)[0])
