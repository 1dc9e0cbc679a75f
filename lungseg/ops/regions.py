"""The boundary and bounding box of a mask, for tensors and NumPy arrays alike. Scoring needs them without torch."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


def thinned[Volume: (np.ndarray, "Tensor")](volume: Volume, steps: Iterable[int]) -> Volume:
    """A view of one voxel in so many along each axis."""
    return volume[tuple(slice(None, None, step) for step in steps)]


def boundary[Mask: (np.ndarray, "Tensor")](mask: Mask, axes: Sequence[int] = (-2, -1)) -> Mask:
    """The voxels of a boolean mask with a face neighbour outside it along `axes`; by default, within each slice."""
    interior = mask & mask  # a copy in the same memory order, in either library
    for axis in axes:
        inner, whole = interior.swapaxes(0, axis), mask.swapaxes(0, axis)
        inner[1:] &= whole[:-1]
        inner[:-1] &= whole[1:]
        inner[0] = inner[-1] = False
    interior ^= mask
    return interior


def grown[Bits: (np.ndarray, "Tensor")](bits: Bits, axes: Sequence[int] = (0, 1, 2)) -> Bits:
    """A mask dilated by one voxel along each of `axes` in turn; or as many masks at once as its integers have bits."""
    for axis in axes:
        before, bits = bits.swapaxes(0, axis), bits & bits  # a copy, in either library
        after = bits.swapaxes(0, axis)
        after[1:] |= before[:-1]
        after[:-1] |= before[1:]
    return bits


def bounding_box[Mask: (np.ndarray, "Tensor")](mask: Mask, margin: int = 0) -> tuple[slice, ...]:
    """The box around the non-zero voxels of a 3D mask, `margin` wider where there is room; empty if there are none."""
    voxels: Any = mask
    if isinstance(mask, np.ndarray):
        maximum, join, strides = np.amax, np.concatenate, np.abs(mask.strides)
    else:
        import torch

        maximum, join, strides = torch.amax, torch.cat, mask.stride()
        voxels = mask.view(torch.uint8) if mask.dtype == torch.bool else mask  # bytes reduce faster than booleans
    outer = int(np.argmax(strides))  # reducing in memory order is many times faster
    first, second = (axis for axis in range(3) if axis != outer)
    projection = maximum(voxels, outer)
    lines = {outer: maximum(voxels, (first, second)), first: maximum(projection, 1), second: maximum(projection, 0)}
    profiles = np.split(join([lines[axis] for axis in range(3)]).tolist(), np.cumsum(mask.shape[:2]))  # one read
    spans = (np.flatnonzero(profile).tolist() for profile in profiles)
    return tuple(slice(max(span[0] - margin, 0), span[-1] + 1 + margin) if span else slice(0) for span in spans)
