"""Binary morphology on volumes (S, H, W), with lengths in millimetres."""

import math
from collections.abc import Sequence
from typing import Literal

import cc3d
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.ops.memory import CPU_CHUNK, by_chunks
from lungseg.ops.regions import boundary as boundary
from lungseg.ops.regions import bounding_box as bounding_box

# Squared distances are scaled so that the squared radius has this value. The sum of two then fits in a byte.
_SQUARED_RADIUS = 120
# A component under this share of both lungs is noise, even when it is the largest on its side.
NOISE_SHARE = 0.005


def dilate(mask: Tensor, radius_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    """Dilate by a ball."""
    reach = int(radius_mm / spacing_mm[0])

    def dilated(part: slice) -> Tensor:
        first = max(0, part.start - reach)
        near = _within_radius(mask[first : part.stop + reach], radius_mm, spacing_mm)
        return near[part.start - first : part.stop - first]

    # Four bytes take the room of one float. However large the slices, a run is long beside its overlap.
    return by_chunks(dilated, mask, 1 + min(math.prod(mask.shape[1:]) // 4, CPU_CHUNK // (8 * reach + 1)))


def _within_radius(mask: Tensor, radius_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    """A separable distance transform that is truncated at the radius."""
    squared = (~mask).view(torch.uint8).mul_(_SQUARED_RADIUS + 1)
    before, further = torch.empty_like(squared), torch.empty_like(squared)
    for axis, step_mm in enumerate(spacing_mm):
        size = mask.shape[axis]
        before.copy_(squared)
        for shift in range(1, min(int(radius_mm / step_mm), size - 1) + 1):
            torch.add(before, round(_SQUARED_RADIUS * (shift * step_mm / radius_mm) ** 2), out=further)
            for to, source in ((0, shift), (shift, 0)):
                squared.narrow(axis, to, size - shift).clamp_(max=further.narrow(axis, source, size - shift))
    return squared.le_(_SQUARED_RADIUS).view(torch.bool)


def erode(mask: Tensor, radius_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    """Erode by a ball. Beyond the volume counts as foreground, so its border does not erode."""
    return dilate(~mask, radius_mm, spacing_mm).logical_not_()


def close(mask: Tensor, radius_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    """Morphological closing by a ball. Beyond the volume counts as background."""
    margins = [int(radius_mm / step) if size > 1 else 0 for step, size in zip(spacing_mm, mask.shape)]
    padded = F.pad(mask, [margin for margin in reversed(margins) for _ in range(2)])
    closed = erode(dilate(padded, radius_mm, spacing_mm), radius_mm, spacing_mm)
    return closed[tuple(slice(margin, margin + size) for margin, size in zip(margins, mask.shape))]


def dilate_3x3(mask: Tensor) -> Tensor:
    """Dilate boolean images (..., H, W) by a 3x3 square."""
    padded = F.pad(mask, (1, 1, 1, 1))
    rows = padded[..., :-2, :] | padded[..., 1:-1, :] | padded[..., 2:, :]
    return rows[..., :-2] | rows[..., 1:-1] | rows[..., 2:]


def components(mask: Tensor, *, by_slice: bool = False, corners: bool = False) -> tuple[Tensor, int]:
    """Label the connected components from 1, on the host: int32 labels, and one more than the highest.

    Args:
        by_slice: Label each slice in 2D, with numbers that are unique across slices.
        corners: Use 8- or 26-connectivity in place of 4 or 6.
    """
    # With an empty row under each, the slices make one tall image.
    image = F.pad(mask, (0, 0, 0, 1)).flatten(0, 1) if by_slice else mask.contiguous()
    connectivity: Literal[4, 6, 8, 26] = (8 if corners else 4) if by_slice else (26 if corners else 6)
    # As bytes: on booleans, cc3d 4.1 labels some background, and fails on some thin shapes.
    numbers, count = cc3d.connected_components(
        image.cpu().numpy().view(np.uint8), connectivity=connectivity, return_N=True, out_dtype=np.uint32
    )
    labels = torch.from_numpy(numbers.view(np.int32)).to(mask.device)
    return labels.view(len(mask), -1, mask.shape[2])[:, : mask.shape[1]], count + 1


def look_up(table: Tensor, labels: Tensor) -> Tensor:
    """`table[labels]`, without widening int32 labels."""
    return by_chunks(lambda part: table.index_select(0, labels[part].flatten()).view(labels[part].shape), labels)


def areas(mask: Tensor) -> Tensor:
    """(S,) the voxels of a boolean mask in each slice."""
    return by_chunks(lambda part: mask[part].sum((1, 2)), mask)


def small_components(mask: Tensor, share: float, whole: Tensor | None = None) -> Tensor:
    """The components of a mask that are under `share` of the largest, or under `NOISE_SHARE` of the mask `whole`."""
    labels, count = components(mask, corners=True)
    sizes = torch.bincount(labels.flatten(), minlength=count)
    sizes[0] = 0
    noise = 0 if whole is None else NOISE_SHARE * whole.count_nonzero()
    return look_up(sizes < (share * sizes.max()).clamp(min=noise), labels) & mask


def enclosed(mask: Tensor, axis: int) -> Tensor:
    """The voxels from the mask's first to its last along each line in the direction of `axis`."""
    size = mask.shape[axis]
    index = torch.arange(size, device=mask.device, dtype=torch.int16).view(-1, *[1] * (2 - axis))
    last = (mask * (index + 1)).amax(axis, keepdim=True)
    first = size - (mask * (size - index)).amax(axis, keepdim=True)
    return (index >= first) & (index < last)


def watershed(seeds: Tensor, levels: Tensor, within: Tensor) -> Tensor:
    """Seeded watershed: spread uint8 seeds through the mask `within`, lowest uint8 `levels` first.

    It visits each voxel once, on the host. Voxels that no seed reaches stay 0.
    """
    labels, height, free = (
        F.pad(volume, (1,) * 6).contiguous().cpu().numpy().ravel() for volume in (seeds, levels, within & (seeds == 0))
    )
    shape = [size + 2 for size in seeds.shape]
    steps = [sign * step for step in (1, shape[2], shape[1] * shape[2]) for sign in (1, -1)]
    waiting = np.flatnonzero(labels)
    while len(waiting):
        level = height[waiting].min()
        due = height[waiting] <= level
        front, later = waiting[due], [waiting[~due]]
        while len(front):
            found = []
            for step in steps:
                sources = front[free[front + step]]
                found.append(sources + step)
                labels[found[-1]], free[found[-1]] = labels[sources], False
            reached = np.concatenate(found)
            due = height[reached] <= level
            front = reached[due]
            later.append(reached[~due])
        waiting = np.concatenate(later)
    return torch.from_numpy(labels).view(shape)[1:-1, 1:-1, 1:-1].to(seeds.device)
