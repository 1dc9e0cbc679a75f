"""Moves a label image from its own grid to a scan's."""

import numpy as np

from lungseg.errors import LabelError
from lungseg.geometry import Grid
from lungseg.ops.regions import thinned

# A label with more than this share of its voxels outside the scan belongs to another scan.
MAX_OUTSIDE = 0.1


def regrid(labels: np.ndarray, own: Grid, grid: Grid) -> np.ndarray:
    """`labels` on `grid`, by the nearest voxel in patient coordinates; 0 where they do not reach."""
    if own.reoriented(grid.orientation).matches(grid):
        order, flips = own.axes_towards(grid.orientation)
        turned = labels.transpose(order)
        return np.flip(turned, flips).copy(order="K") if flips else turned
    from scipy import ndimage

    is_crop = own.shape != grid.shape and covers(own, grid)
    if not is_crop and (outside := share_outside(labels, own, grid)) > MAX_OUTSIDE:
        raise LabelError(
            f"{outside:.0%} of it lies outside the scan in patient coordinates; "
            "check that it is this scan's, and that its header has the scan's geometry"
        )
    matrix = np.linalg.inv(own.affine) @ grid.affine
    return ndimage.affine_transform(labels, matrix, output_shape=grid.shape, order=0, mode="grid-constant")


def covers(outer: Grid, inner: Grid) -> bool:
    corners = np.array(list(np.ndindex(2, 2, 2))) * (np.array(inner.shape) - 1)
    return bool(_inside(inner.to_patient(corners), outer).all())


def share_outside(marks: np.ndarray, own: Grid, grid: Grid) -> float:
    """The share of the non-zero voxels that lie outside `grid`."""
    points = marked_points(marks, own)
    return 1 - float(_inside(points, grid).mean()) if len(points) else 0.0


def marked_points(marks: np.ndarray, grid: Grid) -> np.ndarray:
    """RAS+ millimetres (n, 3) of the non-zero voxels, thinned to about one every 4 mm in a large image."""
    steps = coarse_steps(grid)
    indices = np.argwhere(thinned(marks, steps)) * steps
    return grid.to_patient(indices if len(indices) > 100 else np.argwhere(marks))


def coarse_steps(grid: Grid) -> np.ndarray:
    """Strides of up to 4 mm that leave at least 48 voxels along each axis that has them."""
    return np.minimum(4 // np.array(grid.spacing_mm), np.array(grid.shape) // 48).clip(1).astype(int)


def _inside(points_mm: np.ndarray, grid: Grid) -> np.ndarray:
    indices = grid.to_index(points_mm)
    return ((indices >= -0.5) & (indices <= np.array(grid.shape) - 0.5)).all(axis=1)
