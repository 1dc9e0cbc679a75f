"""How well a mask matches a label, structure by structure."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lungseg.errors import LabelError, SettingError
from lungseg.geometry import PLANES, Grid
from lungseg.labels import LUNGS, LabelSet
from lungseg.ops.regions import boundary, bounding_box

TOLERANCE_MM = 2.0
# A distance that equals the tolerance is within it, however the affine was rounded.
_ROUNDING_MM = 1e-4


@dataclass(frozen=True)
class Scores:
    """One structure's scores. What an empty mask or label leaves undefined is NaN.

    Attributes:
        hd95_mm: The larger of the two directed 95th percentiles of distance between surface voxels.
        mean_surface_distance_mm: The mean of the distances in both directions.
        volume_error_ml: The mask's volume less the label's.
        surface_dice: The share of both surfaces' voxels that lie within the tolerance of the other surface.
        added_path_length_mm: The length of the label's outlines, slice by slice, that lies beyond the tolerance of the
            mask's outline in that slice: what a person has to draw to correct the mask.
    """

    precision: float
    recall: float
    dice: float
    hd95_mm: float
    mean_surface_distance_mm: float
    volume_error_ml: float
    volume_error_percent: float
    surface_dice: float
    added_path_length_mm: float


def dice(
    mask: np.ndarray, label: np.ndarray, ignore: np.ndarray | None = None, labels: LabelSet = LUNGS
) -> dict[str, float]:
    """Dice by each structure's key, such as "right". It leaves out `ignore`, and what neither has."""
    return {key: dice_of(*_counts(*pair)) for key, pair in _structures(mask, label, ignore, labels)}


def dice_of(both: int, found: int, true: int) -> float:
    """Dice from the numbers of voxels in both, in the mask and in the label."""
    return 2 * both / (found + true)


def score(
    mask: np.ndarray,
    label: np.ndarray,
    grid: Grid,
    ignore: np.ndarray | None = None,
    labels: LabelSet = LUNGS,
    tolerance_mm: float = TOLERANCE_MM,
) -> dict[str, Scores]:
    """All the scores, for the same structures as `dice`. The region `ignore` is cut out of both."""
    if not 0 <= tolerance_mm < math.inf:
        raise SettingError(f"the tolerance must be 0 mm or more, not {tolerance_mm}")
    scores, reach_mm = {}, tolerance_mm + _ROUNDING_MM
    for key, pair in _structures(mask, label, ignore, labels):
        both, found, true = _counts(*pair)
        distances = _surface_distances(*pair, grid) if found and true else [np.array([math.nan])]
        scores[key] = Scores(
            precision=both / (found or math.nan),
            recall=both / (true or math.nan),
            dice=dice_of(both, found, true),
            hd95_mm=max(float(np.percentile(each, 95)) for each in distances),
            mean_surface_distance_mm=float(np.concatenate(distances).mean()),
            volume_error_ml=(found - true) * grid.voxel_ml,
            volume_error_percent=100 * (found - true) / (true or math.nan),
            surface_dice=float((np.concatenate(distances) <= reach_mm).mean()),
            added_path_length_mm=_added_path_length_mm(*pair, grid, reach_mm),
        )
    return scores


def _structures(
    mask: np.ndarray, label: np.ndarray, ignore: np.ndarray | None, labels: LabelSet
) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
    """Each structure's key, and its voxels in the mask and in the label, cropped to the box around them all."""
    if mask.shape != label.shape or (ignore is not None and ignore.shape != mask.shape):
        raise LabelError(f"the mask has the shape {mask.shape}; the label and ignored region must have it too")
    boxes = [box for box in map(bounding_box, (mask, label)) if mask[box].size]
    if not boxes:
        return
    box = tuple(slice(min(s.start for s in spans), max(s.stop for s in spans)) for spans in zip(*boxes))
    found = mask[box].copy("K")
    true = np.empty_like(found, label.dtype)  # in one memory order, all that follows is many times faster
    true[...] = label[box]
    if ignore is not None:
        unscored = np.nonzero(ignore[box])
        found[unscored] = true[unscored] = 0
    for structure in labels:
        pair = found == structure.value, true == structure.value
        if pair[0].any() or pair[1].any():
            yield structure.key, pair


def _counts(found: np.ndarray, true: np.ndarray) -> tuple[int, int, int]:
    return int(np.count_nonzero(found & true)), int(np.count_nonzero(found)), int(np.count_nonzero(true))


def _indices(mask: np.ndarray) -> np.ndarray:
    """As `np.argwhere`, but in the order of the memory."""
    order: Literal["C", "F"] = "F" if mask.flags.f_contiguous else "C"
    return np.column_stack(np.unravel_index(np.flatnonzero(mask.ravel(order)), mask.shape, order))


def _surface_distances(found: np.ndarray, true: np.ndarray, grid: Grid) -> list[np.ndarray]:
    """From each surface voxel of either to the nearest of the other. A single slice has only its outline."""
    from scipy.spatial import KDTree  # slow to import, and not needed for Dice

    axes = [axis for axis in range(3) if grid.shape[axis] > 1]
    points = [grid.to_patient(_indices(boundary(each, axes))) for each in (found, true)]
    trees = [KDTree(each, balanced_tree=False, compact_nodes=False) for each in points]
    return [tree.query(others, workers=-1)[0] for tree, others in zip(reversed(trees), points)]


def _added_path_length_mm(found: np.ndarray, true: np.ndarray, grid: Grid, reach_mm: float) -> float:
    """Each outline pixel of an axial slice, or of the only slice, counts as one pixel's width."""
    from scipy.spatial import KDTree

    through, *axes = grid.axes_towards(PLANES[grid.slicing_plane()])[0]
    steps_mm = np.array(grid.spacing_mm)
    steps_mm[through] = 2 * reach_mm + 1  # so that no other slice is within reach
    drawn, needed = (_indices(boundary(each, axes)) * steps_mm for each in (found, true))
    tree = KDTree(drawn, balanced_tree=False, compact_nodes=False)
    apart_mm = tree.query(needed, distance_upper_bound=reach_mm, workers=-1)[0]
    return float(np.isinf(apart_mm).sum() * steps_mm[axes].mean())
