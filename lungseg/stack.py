"""A scan as a stack of slices on a torch device: what every method starts from."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lungseg.errors import ScanError
from lungseg.geometry import PLANES, Grid, Scan
from lungseg.hounsfield import LOWEST_HU
from lungseg.ops.intensity import levels
from lungseg.ops.memory import chunks, large_zeros
from lungseg.ops.resample import resize, size_near, slice_weights

# Methods resample to fixed sizes in millimetres, so a larger extent would take memory without bound.
LARGEST_MM3 = 4e9


def _flipped(volume: Tensor, flips: tuple[int, ...]) -> Tensor:
    """A contiguous volume with the axes `flips` reversed. It is copied a chunk at a time, to stay in the cache."""
    if not flips and volume.is_contiguous():
        return volume
    out, (count, rows, _) = large_zeros(volume.shape, volume, volume.dtype), volume.shape
    if volume.is_contiguous() and 2 not in flips:  # whole rows move, in one pass
        order = torch.arange(count * rows, device=volume.device).view(count, rows).flip(flips).flatten()
        return torch.index_select(volume.flatten(0, 1), 0, order, out=out.flatten(0, 1)).view_as(out)
    for part in chunks(count, volume[0].numel(), volume.device):
        out[slice(count - part.stop, count - part.start) if 0 in flips else part] = volume[part].flip(flips)
    return out


def orient(array: np.ndarray | Tensor, grid: Grid, plane: str, device: torch.device | str) -> Tensor:
    """An array on `grid` as a contiguous (slice, row, column) tensor. It may share the array's memory."""
    if isinstance(array, np.ndarray):
        if array.dtype not in (np.uint8, np.int16, np.int32, np.float32) or min(array.strides) < 0:
            array = array.astype(np.int32 if array.dtype == np.uint16 else np.float32)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # read-only arrays are only read
            array = torch.from_numpy(array)
    order, flips = grid.axes_towards(PLANES[plane])
    return _flipped(array.to(device).permute(order), flips)


def restore(slices: Tensor, grid: Grid, plane: str) -> np.ndarray:
    """The inverse of `orient`."""
    order, flips = grid.axes_towards(PLANES[plane])
    return _flipped(slices, flips).cpu().numpy().transpose(np.argsort(order))


def restore_box(box: Sequence[slice], grid: Grid, plane: str) -> tuple[slice, ...]:
    """Where on `grid` a box of the slices lies."""
    order, flips = grid.axes_towards(PLANES[plane])
    sizes = [grid.shape[axis] for axis in order]
    spans = [slice(n - at.stop, n - at.start) if i in flips else at for i, (at, n) in enumerate(zip(box, sizes))]
    return tuple(spans[axis] for axis in np.argsort(order))


@dataclass(frozen=True, eq=False)
class Stack:
    """Slices (S, H, W) in the orientation `PLANES[plane]`, in the scan's own type. Never written to.

    Positions within a slice are (row, column) millimetres from its outer corner, so pixel `i` has its
    centre at `(i + 0.5) * spacing` and a position means the same at every resolution. `windowed` is
    as in `Scan`.
    """

    voxels: Tensor
    spacing_mm: tuple[float, float, float]
    modality: str
    plane: str = "axial"
    windowed: bool = False

    @classmethod
    def of(cls, scan: Scan, plane: str = "axial", device: torch.device | str = "cpu") -> "Stack":
        plane = scan.grid.slicing_plane(plane)
        spacing_mm = scan.grid.reoriented(PLANES[plane]).spacing_mm
        extents_mm = [size * mm for size, mm in zip(scan.grid.shape, scan.grid.spacing_mm)]
        if math.prod(extents_mm) > LARGEST_MM3:
            size = " x ".join(f"{mm / 1000:.3g}" for mm in extents_mm)
            raise ScanError(f"{scan.name}: it spans {size} m, far more than a body; correct its voxel size")
        return cls(orient(scan.stored, scan.grid, plane, device), spacing_mm, scan.modality, plane, scan.windowed)

    @property
    def extent_mm(self) -> tuple[float, float]:
        """Height and width of a slice."""
        return self.voxels.shape[1] * self.spacing_mm[1], self.voxels.shape[2] * self.spacing_mm[2]

    @property
    def sign(self) -> float:
        """The modality as networks are given it: 1 for CT and -1 for MR."""
        return 1.0 if self.modality == "ct" else -1.0

    @cached_property
    def levels(self) -> tuple[Tensor | float, Tensor | float]:
        """The value of air, and that of soft tissue above it, for `ops.intensity.normalise`."""
        return levels(self.voxels, self.modality)

    def pixel_mm(self, shape: Sequence[int]) -> tuple[float, float]:
        """Height and width of a pixel of images (..., H, W) of this `shape` that cover the slices."""
        return self.extent_mm[0] / shape[-2], self.extent_mm[1] / shape[-1]

    def shape_near(self, pixel_mm: float, tolerance: float = 0.1) -> tuple[int, int]:
        """Rows and columns that cover a slice with pixels of about `pixel_mm`; see `size_near`."""
        height, width = (size_near(self.voxels.shape[i], self.spacing_mm[i], pixel_mm, tolerance) for i in (1, 2))
        return height, width

    def resized(self, shape: Sequence[int], count: int | None = None) -> Tensor:
        """Float slices (S, *shape) over the same extent, or `count` of them, with CT padding raised to air."""
        old, height, width = self.voxels.shape
        count = count or old
        out = large_zeros((count, *shape), self.voxels, torch.float32)
        for part in chunks(count, height * width * max(old // count, 1), self.voxels.device):
            near, weights = (part, None) if count == old else slice_weights(old, count, part, self.voxels.device)
            images = self.voxels[near]
            images = (images.clamp(min=LOWEST_HU) if self.modality == "ct" and images.is_signed() else images).float()
            if weights is not None:
                images = (weights @ images.flatten(1)).view(-1, height, width)
            out[part] = resize(images, shape)
        return out
