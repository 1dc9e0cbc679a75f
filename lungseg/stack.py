"""A scan as a stack of slices on a torch device: what every method starts from."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lungseg.errors import ScanError
from lungseg.geometry import PLANES, Grid, Scan
from lungseg.hounsfield import LOWEST_HU
from lungseg.ops.intensity import CT_LEVELS, mr_scan_levels
from lungseg.ops.memory import chunks, large_zeros, on_host
from lungseg.ops.mirrored import Mirrored, flipped, flipped_in_place, mirrored_box
from lungseg.ops.resample import resize, size_near, slice_weights

# Methods resample to fixed sizes in millimetres, so a larger extent would take memory without bound.
LARGEST_MM3 = 4e9


def _mirrored(array: np.ndarray | Tensor, grid: Grid, plane: str, device: torch.device | str) -> Mirrored:
    if isinstance(array, np.ndarray):
        if array.dtype not in (np.uint8, np.int16, np.int32, np.float32) or min(array.strides) < 0:
            array = array.astype(np.int32 if array.dtype == np.uint16 else np.float32)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # read-only arrays are only read
            array = torch.from_numpy(array)
    order, flips = grid.axes_towards(PLANES[plane])
    slices = array.to(device).permute(order)
    return Mirrored(slices, flips) if slices.is_contiguous() else Mirrored(flipped(slices, flips))


def orient(array: np.ndarray | Tensor, grid: Grid, plane: str, device: torch.device | str) -> Tensor:
    """An array on `grid` as a contiguous (slice, row, column) tensor. It may share the array's memory."""
    return _mirrored(array, grid, plane, device).whole


def restore(slices: Tensor, grid: Grid, plane: str, *, overwrite: bool = False) -> np.ndarray:
    """The inverse of `orient`. With `overwrite`, it may reuse the memory of `slices`."""
    order, flips = grid.axes_towards(PLANES[plane])
    return on_host((flipped_in_place if overwrite else flipped)(slices, flips)).transpose(np.argsort(order))


def restore_box(box: Sequence[slice], grid: Grid, plane: str) -> tuple[slice, ...]:
    """Where on `grid` a box of the slices lies."""
    order, flips = grid.axes_towards(PLANES[plane])
    spans = mirrored_box(box, [grid.shape[axis] for axis in order], flips)
    return tuple(spans[axis] for axis in np.argsort(order))


class _Voxels:
    """The field `Stack.voxels`. It may be given a `Mirrored`, which is not copied whole until the field is read."""

    def __get__(self, stack: "Stack | None", _owner: object) -> Tensor:
        if stack is None:
            raise AttributeError  # which tells `dataclass` that the field has no default
        return stack.held.whole

    def __set__(self, stack: "Stack", voxels: Tensor | Mirrored) -> None:
        vars(stack)["_held"] = voxels if isinstance(voxels, Mirrored) else Mirrored(voxels)


@dataclass(frozen=True, eq=False)
class Stack:
    """Slices (S, H, W) in the orientation `PLANES[plane]`, in the scan's own type. Never written to.

    Positions within a slice are (row, column) millimetres from its outer corner, so pixel `i` has its
    centre at `(i + 0.5) * spacing` and a position means the same at every resolution. `windowed` is
    as in `Scan`.
    """

    voxels: _Voxels = _Voxels()
    spacing_mm: tuple[float, float, float]  # type: ignore[misc]
    modality: str  # type: ignore[misc]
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
        return cls(_mirrored(scan.stored, scan.grid, plane, device), spacing_mm, scan.modality, plane, scan.windowed)

    @property
    def held(self) -> Mirrored:
        """The voxels as the scan holds them. Reading parts of a large scan through this spares a copy of it."""
        held: Mirrored = vars(self)["_held"]
        return held

    @property
    def shape(self) -> torch.Size:
        return self.held.stored.shape

    @property
    def device(self) -> torch.device:
        return self.held.stored.device

    def within(self, box: Sequence[slice]) -> "Stack":
        return replace(self, voxels=self.held.within(box))

    @property
    def extent_mm(self) -> tuple[float, float]:
        """Height and width of a slice."""
        return self.shape[1] * self.spacing_mm[1], self.shape[2] * self.spacing_mm[2]

    @property
    def sign(self) -> float:
        """The modality as networks are given it: 1 for CT and -1 for MR."""
        return 1.0 if self.modality == "ct" else -1.0

    @cached_property
    def levels(self) -> tuple[Tensor | float, Tensor | float]:
        """The value of air, and that of soft tissue above it, for `ops.intensity.normalise`."""
        return CT_LEVELS if self.modality == "ct" else mr_scan_levels(self.voxels)

    def pixel_mm(self, shape: Sequence[int]) -> tuple[float, float]:
        """Height and width of a pixel of images (..., H, W) of this `shape` that cover the slices."""
        return self.extent_mm[0] / shape[-2], self.extent_mm[1] / shape[-1]

    def shape_near(self, pixel_mm: float, tolerance: float = 0.1) -> tuple[int, int]:
        """Rows and columns that cover a slice with pixels of about `pixel_mm`; see `size_near`."""
        height, width = (size_near(self.shape[i], self.spacing_mm[i], pixel_mm, tolerance) for i in (1, 2))
        return height, width

    def resized(self, shape: Sequence[int], count: int | None = None) -> Tensor:
        """Float slices (S, *shape) over the same extent, or `count` of them, with CT padding raised to air."""
        (old, height, width), stored = self.shape, self.held.stored
        count, in_plane = count or old, [axis for axis in self.held.flips if axis]
        out = large_zeros((count, *shape), stored, torch.float32)
        for part in chunks(count, height * width * max(old // count, 1), stored.device):
            near, weights = (part, None) if count == old else slice_weights(old, count, part, stored.device)
            images = self.held.within([near]).stored
            images = images.flip(0) if 0 in self.held.flips else images
            images = (images.clamp(min=LOWEST_HU) if self.modality == "ct" and images.is_signed() else images).float()
            if weights is not None:
                images = (weights @ images.flatten(1)).view(-1, height, width)
            out[part] = resize(images.flip(in_plane) if in_plane else images, shape)
        return out
