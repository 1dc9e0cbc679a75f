"""A scan as a stack of slices on a torch device: what every method starts from."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.errors import ScanError
from lungseg.geometry import PLANES, Grid, Scan

AIR_HU = -1024.0
# Elements in one chunk of work on the CPU, so that its floats stay in the cache.
CPU_CHUNK = 1 << 20
# The most elements in a chunk on a GPU, and the bytes of free memory kept in hand for each.
GPU_CHUNK, GPU_BYTES_PER_ELEMENT = 1 << 27, 32
SLICES_AT_ONCE = 32
# Methods resample to fixed sizes in millimetres, so a larger extent would take memory without bound.
LARGEST_MM3 = 4e9


def chunks(count: int, elements_each: int, device: torch.device) -> Iterator[slice]:
    """Split `count` items into runs that fit the CPU's cache, or the GPU's free memory."""
    budget = CPU_CHUNK
    if device.type == "cuda":
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        budget = min(GPU_CHUNK, (torch.cuda.mem_get_info(device)[0] + spare) // GPU_BYTES_PER_ELEMENT)
    step = max(1, budget // max(1, elements_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def blank(shape: Sequence[int], like: Tensor, dtype: torch.dtype) -> Tensor:
    """A large tensor of zeros. On the host it comes from numpy, whose huge pages are far quicker to touch."""
    if not like.is_cpu:
        return like.new_zeros(tuple(shape), dtype=dtype)
    return torch.from_numpy(np.zeros(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(*shape)


def _flipped(volume: Tensor, flips: tuple[int, ...]) -> Tensor:
    """A contiguous volume with the axes `flips` reversed."""
    if not flips and volume.is_contiguous():
        return volume
    out, count = blank(volume.shape, volume, volume.dtype), len(volume)
    for part in chunks(count, volume[0].numel(), volume.device):
        out[slice(count - part.stop, count - part.start) if 0 in flips else part] = volume[part].flip(flips)
    return out


def resize(images: Tensor, shape: Sequence[int]) -> Tensor:
    """Resample float images (..., H, W) to `shape` over the same extent, averaging where they shrink."""
    if tuple(images.shape[-2:]) == tuple(shape):
        return images
    flat = images.reshape(-1, 1, *images.shape[-2:])
    shrinks = any(old > 1.2 * new for old, new in zip(images.shape[-2:], shape))
    resized = F.interpolate(flat, tuple(shape), mode="bilinear", antialias=shrinks)
    return resized.view(*images.shape[:-2], *shape)


def resize_slices(volume: Tensor, count: int, part: slice = slice(None)) -> Tensor:
    """Resample float volumes (..., S, H, W) to `count` slices over the same extent, or to a `part` of those."""
    old, (start, stop, _) = volume.shape[-3], part.indices(count)
    if count == old:
        return volume[..., part, :, :]
    if stop - start > SLICES_AT_ONCE:  # keeps the cost in line with the slice count
        runs = [slice(at, min(at + SLICES_AT_ONCE, stop)) for at in range(start, stop, SLICES_AT_ONCE)]
        return torch.cat([resize_slices(volume, count, run) for run in runs], -3)
    first, last = max(0, start * old // count - 1), min(old, stop * old // count + 2)
    centres = (torch.arange(start, stop, device=volume.device) + 0.5) * (old / count) - 0.5
    apart = (centres[:, None] - torch.arange(first, last, device=volume.device)).abs()
    # The share of each old slice that a new one covers; linear interpolation where there are more.
    weights = (max(old / count, 1) / 2 + 0.5 - apart).clamp_(0, 1)
    mixed = (weights / weights.sum(1, keepdim=True)) @ volume[..., first:last, :, :].flatten(-2)
    return mixed.unflatten(-1, volume.shape[-2:])


def size_near(size: int, spacing_mm: float, wanted_mm: float) -> int:
    """Voxels of `wanted_mm` that cover an axis; its own, if they are close enough to spare the blur."""
    return size if 0.9 < spacing_mm / wanted_mm < 1.1 else max(1, round(size * spacing_mm / wanted_mm))


def orient(array: np.ndarray, grid: Grid, plane: str, device: torch.device | str) -> Tensor:
    """An array on `grid` as a contiguous (slice, row, column) tensor. It may share the array's memory."""
    if array.dtype not in (np.uint8, np.int16, np.int32, np.float32) or min(array.strides) < 0:
        array = array.astype(np.int32 if array.dtype == np.uint16 else np.float32)
    order, flips = grid.axes_towards(PLANES[plane])
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # read-only arrays are only read
        tensor = torch.from_numpy(array).to(device).permute(order)
    return _flipped(tensor, flips)


def restore(slices: Tensor, grid: Grid, plane: str) -> np.ndarray:
    """The inverse of `orient`."""
    order, flips = grid.axes_towards(PLANES[plane])
    return _flipped(slices, flips).cpu().numpy().transpose(np.argsort(order))


@dataclass(frozen=True, eq=False)
class Stack:
    """Slices (S, H, W) in the orientation `PLANES[plane]`, in the scan's own type. Never written to.

    Positions within a slice are (row, column) millimetres from its outer corner, so pixel `i` has its
    centre at `(i + 0.5) * spacing` and a position means the same at every resolution.
    """

    voxels: Tensor
    spacing_mm: tuple[float, float, float]
    modality: str
    plane: str = "axial"

    @classmethod
    def of(cls, scan: Scan, plane: str = "axial", device: torch.device | str = "cpu") -> "Stack":
        plane = scan.grid.slicing_plane(plane)
        spacing_mm = scan.grid.reoriented(PLANES[plane]).spacing_mm
        extents_mm = [size * mm for size, mm in zip(scan.grid.shape, scan.grid.spacing_mm)]
        if math.prod(extents_mm) > LARGEST_MM3:
            size = " x ".join(f"{mm / 1000:.3g}" for mm in extents_mm)
            raise ScanError(f"{scan.name}: it spans {size} m, far more than a body; correct its voxel size")
        return cls(orient(scan.voxels, scan.grid, plane, device), spacing_mm, scan.modality, plane)

    @property
    def extent_mm(self) -> tuple[float, float]:
        """Height and width of a slice."""
        return self.voxels.shape[1] * self.spacing_mm[1], self.voxels.shape[2] * self.spacing_mm[2]

    def shape_at(self, pixel_mm: float) -> tuple[int, int]:
        """Rows and columns that cover a slice with pixels of about `pixel_mm`."""
        height_mm, width_mm = self.extent_mm
        return max(1, round(height_mm / pixel_mm)), max(1, round(width_mm / pixel_mm))

    def shape_near(self, pixel_mm: float) -> tuple[int, int]:
        """As `shape_at`, but an axis whose own spacing is close to `pixel_mm` keeps it."""
        height, width = (size_near(self.voxels.shape[i], self.spacing_mm[i], pixel_mm) for i in (1, 2))
        return height, width

    def resized(self, shape: Sequence[int]) -> Tensor:
        """Float slices (S, *shape) over the same extent, with CT padding raised to air."""
        count, height, width = self.voxels.shape
        out = blank((count, *shape), self.voxels, torch.float32)
        for part in chunks(count, height * width, self.voxels.device):
            images = self.voxels[part].float()
            out[part] = resize(images.clamp(min=AIR_HU) if self.modality == "ct" else images, shape)
        return out
