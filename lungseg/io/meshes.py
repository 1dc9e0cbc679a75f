"""Smooth, closed surfaces around the structures of a mask, and their STL files."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from lungseg.errors import OutputError
from lungseg.geometry import Grid
from lungseg.io.files import PathLike, atomic
from lungseg.io.volume import LPS_TO_RAS
from lungseg.labels import LabelSet
from lungseg.ops.regions import bounding_box

STL = ".stl"
# Finer masks are subsampled to about this, which sets the size of the triangles.
CELL_MM = 1.5
# The Gaussian that smooths the mask, in cells. More removes more of the slices' steps, and rounds sharp edges.
SIGMA_CELLS = 0.9
# Values are kept this far from the surface's level, so that no two vertices coincide in STL's 32 bits.
_CLEARANCE = 2e-3
# 3D Slicer reads the coordinate system from these words.
_HEADER = b"lungseg, millimetres. SPACE=LPS".ljust(80)
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


@dataclass(frozen=True, eq=False)
class Mesh:
    """A watertight surface.

    Attributes:
        vertices_mm: (n, 3) in RAS+.
        faces: (m, 3) indices of vertices, anticlockwise when seen from outside.
    """

    vertices_mm: np.ndarray
    faces: np.ndarray

    @property
    def volume_ml(self) -> float:
        # By the divergence theorem: each face's shadow on the xy plane, times its height.
        x, y, z = (axis.take(self.faces.T) for axis in self.vertices_mm.T)
        return float(((x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])) @ z.sum(0)) / 6000

    def save(self, path: PathLike) -> None:
        """Write it as STL, replacing any file at `path`."""
        if Path(path).suffix.lower() != STL:
            raise OutputError(f"{path}: a mesh is written as STL; end the name with {STL}")
        with atomic(path) as temporary:
            write_stl(temporary, [self])


def meshes(mask: np.ndarray, grid: Grid, labels: LabelSet) -> dict[str, Mesh]:
    """The surface of each structure that the mask has, by its key."""
    regions = ((label.key, mask == label.value) for label in labels)
    return {key: surface(region, grid) for key, region in regions if region.any()}


def surface(region: np.ndarray, grid: Grid) -> Mesh:
    """Marching cubes on a smoothed boolean region, at the level at which the surface holds the region's volume."""
    from scipy.ndimage import gaussian_filter1d
    from scipy.optimize import brentq
    from skimage.measure import marching_cubes

    box = bounding_box(region)
    steps = np.maximum(1, np.round(CELL_MM / np.array(grid.spacing_mm))).astype(int)
    margins = 4 * steps  # the smoothed region fades out within them, so the surface closes where the scan ends
    field = np.pad(region[box], np.column_stack([margins, margins + steps]))
    for axis, step in enumerate(steps):
        # As a matrix, the filter is computed only at the voxels that are kept.
        blur = gaussian_filter1d(np.eye(field.shape[axis], dtype=np.float32), SIGMA_CELLS * step, mode="constant")
        field = np.moveaxis(np.tensordot(blur[::step], field, (1, axis)), 0, axis)
    field = np.ascontiguousarray(field / field.max())
    corner = np.array([part.start for part in box]) - margins

    @cache
    def at(level: float) -> Mesh:
        above = field - np.float32(level)
        cells, faces, *_ = marching_cubes(np.copysign(np.maximum(np.abs(above), _CLEARANCE), above), 0)
        mesh = Mesh(grid.to_patient(corner + cells.astype(np.float64) * steps), faces)
        return mesh if mesh.volume_ml > 0 else Mesh(mesh.vertices_mm, faces[:, ::-1])

    def excess_ml(level: float) -> float:
        return at(level).volume_ml - volume_ml

    volume_ml, lowest, highest = np.count_nonzero(region[box]) * grid.voxel_ml, 0.02, 0.98
    # Smoothing shrinks what is convex, so the level is below a half, except for a region thinner than the Gaussian.
    low, high = (0.5, highest) if excess_ml(0.5) > 0 else (0.4, 0.5) if excess_ml(0.4) > 0 else (lowest, 0.4)
    if excess_ml(low) * excess_ml(high) > 0:
        return at(min(low, high, key=lambda level: abs(excess_ml(level))))
    return at(brentq(excess_ml, low, high, xtol=0.003))


def write_stl(path: Path, surfaces: Iterable[Mesh]) -> None:
    """Write surfaces into one binary STL file, in LPS millimetres."""
    triangles = [(mesh.vertices_mm @ LPS_TO_RAS[:3, :3])[mesh.faces] for mesh in surfaces]
    corners = np.concatenate([np.empty((0, 3, 3)), *triangles])
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facets = np.zeros(len(corners), _FACET)
    facets["corners"], facets["normal"] = corners, normals / np.linalg.norm(normals, axis=1, keepdims=True)
    path.write_bytes(_HEADER + len(facets).to_bytes(4, "little") + facets.tobytes())
