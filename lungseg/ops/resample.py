"""Resampling over a fixed extent."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

SLICES_AT_ONCE = 32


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
    if stop - start > SLICES_AT_ONCE:  # one dense matrix would cost the square of the slice count
        runs = [slice(at, min(at + SLICES_AT_ONCE, stop)) for at in range(start, stop, SLICES_AT_ONCE)]
        return torch.cat([resize_slices(volume, count, run) for run in runs], -3)
    near, weights = slice_weights(old, count, slice(start, stop), volume.device)
    return (weights @ volume[..., near, :, :].flatten(-2)).unflatten(-1, volume.shape[-2:])


def slice_weights(old: int, count: int, part: slice, device: torch.device) -> tuple[slice, Tensor]:
    """Which of `old` slices make a `part` of `count` new ones, and the weights (new, old) that mix them."""
    margin = int(count > old)
    first, last = max(0, part.start * old // count - margin), min(old, math.ceil(part.stop * old / count) + margin)
    centres = (np.arange(part.start, part.stop) + 0.5) * (old / count) - 0.5
    # The share of each old slice that a new one covers; linear interpolation where there are more.
    weights = (max(old / count, 1) / 2 + 0.5 - np.abs(centres[:, None] - np.arange(first, last))).clip(0, 1)
    return slice(first, last), torch.tensor(weights / weights.sum(1, keepdims=True), dtype=torch.float32, device=device)


def size_near(size: int, spacing_mm: float, wanted_mm: float, tolerance: float = 0.1) -> int:
    """The number of voxels of about `wanted_mm` that cover an axis.

    An axis whose spacing is within the share `tolerance` of that keeps its size, which avoids resampling blur.
    """
    if 1 - tolerance < spacing_mm / wanted_mm < 1 + tolerance:
        return size
    return max(1, round(size * spacing_mm / wanted_mm))
