"""Where voxels lie in the patient. Coordinates are RAS+ millimetres, as in NIfTI."""

from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from lungseg.errors import ScanError

# Where the (slice, row, column) indices point in each plane, as a radiologist views it.
PLANES = {"axial": "SPL", "coronal": "PIL", "sagittal": "LIP"}
# Two grids are the same when no voxel centre is further apart than this.
SAME_PLACE_MM = 0.02

_LETTERS = ("LR", "PA", "IS")


@dataclass(frozen=True, eq=False)
class Grid:
    """A 3D shape, and the affine that takes an index in that shape to RAS+ millimetres."""

    shape: tuple[int, int, int]
    affine: np.ndarray

    def __post_init__(self) -> None:
        affine = np.array(self.affine, dtype=np.float64)
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise ScanError(f"a scan needs three axes with voxels in them, not the shape {tuple(self.shape)}")
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) < 1e-9:
            raise ScanError("the affine is not a finite, invertible 4x4 matrix; export the scan again")
        affine.flags.writeable = False
        object.__setattr__(self, "affine", affine)
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))

    @property
    def spacing_mm(self) -> tuple[float, float, float]:
        first, second, third = np.linalg.norm(self.affine[:3, :3], axis=0).tolist()
        return first, second, third

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def orientation(self) -> str:
        """The patient direction nearest to each rising index, such as "LPS"."""
        cosines = self.affine[:3, :3] / self.spacing_mm
        order = max(permutations(range(3)), key=lambda order: np.abs(cosines[order, range(3)]).sum())
        return "".join(_LETTERS[world][int(cosines[world, axis] > 0)] for axis, world in enumerate(order))

    def to_patient(self, indices: np.ndarray) -> np.ndarray:
        """Millimetres of (..., 3) indices, which may be fractional."""
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, points_mm: np.ndarray) -> np.ndarray:
        """Fractional indices of (..., 3) points."""
        return (points_mm - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def matches(self, other: "Grid") -> bool:
        corners = np.array(list(np.ndindex(2, 2, 2))) * (np.array(self.shape) - 1)
        apart_mm = np.abs(self.to_patient(corners) - other.to_patient(corners)).max()
        return self.shape == other.shape and bool(apart_mm <= SAME_PLACE_MM)

    def axes_towards(self, orientation: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The transposition, and the axes to flip after it, that store this grid in `orientation`."""
        own = self.orientation
        pairs = [next(pair for pair in _LETTERS if letter in pair) for letter in orientation]
        order = tuple(next(axis for axis in range(3) if own[axis] in pair) for pair in pairs)
        return order, tuple(new for new, old in enumerate(order) if own[old] != orientation[new])

    def reoriented(self, orientation: str) -> "Grid":
        """The same voxel centres, indexed in `orientation`."""
        order, flips = self.axes_towards(orientation)
        shape = (self.shape[order[0]], self.shape[order[1]], self.shape[order[2]])
        affine = self.affine[:, [*order, 3]]
        for axis in flips:
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return Grid(shape, affine)

    def slicing_plane(self, wanted: str = "axial") -> str:
        """`wanted`, unless the grid is a single slice, which is taken in its own plane."""
        own = (plane for plane, orientation in PLANES.items() if self.reoriented(orientation).shape[0] == 1)
        return next(own, wanted)


@dataclass(frozen=True, eq=False)
class Scan:
    """One 3D image.

    Attributes:
        voxels: Finite values on `grid`, in any memory order. CT is in Hounsfield units, and its padding is
            any value up to `hounsfield.HIGHEST_PADDING_HU`.
        modality: "ct" or "mr".
        name: What messages call the scan; its path, if it has one.
        decisions: One sentence for each thing that was decided about the input on the user's behalf.
        source: What DICOM outputs need to refer to the series, if the scan came from one.
        concerns: One sentence for each doubt about the input that puts its mask in doubt too.
        density_doubt: Why no density of this CT can be trusted, such as an offset that had to be guessed.
        header_grid: The geometry in the scan's header, if the user overrode it with `grid`.
        sides_assumed: The affine was written by hand, so only the anatomy can tell whether it mirrors the patient.
        windowed: The CT was clipped above the density of lung, which therefore looks like air.
    """

    voxels: np.ndarray
    grid: Grid
    modality: str
    name: str = "the scan"
    decisions: tuple[str, ...] = ()
    source: Any = None
    concerns: tuple[str, ...] = ()
    density_doubt: str | None = None
    header_grid: Grid | None = None
    sides_assumed: bool = False
    windowed: bool = False

    @property
    def stored(self) -> Any:
        """The voxels where they are: the array, or the tensor of a scan that has stayed on its device."""
        return self.voxels

    @property
    def file_grid(self) -> Grid:
        """The grid on which a mask is saved, so that it overlays the scan's own file in a viewer."""
        return self.header_grid or self.grid


@dataclass(frozen=True, eq=False)
class Outline:
    """A closed planar polygon, (n, 3) in RAS+ millimetres, around a piece of one lung or a hole in it."""

    label: int
    points_mm: np.ndarray
    hole: bool = False
