"""Smoothing and gradients on stacks of slices."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.ops.resample import SLICES_AT_ONCE


def blur_matrix(size: int, sigma_px: float, like: Tensor, radius: int | None = None) -> Tensor:
    """(size, size) Gaussian weights whose rows sum to one, cut off at `radius` (three sigma by default)."""
    radius = math.ceil(3 * sigma_px) if radius is None else radius
    return _blur_weights(size, sigma_px, radius, like.dtype).to(like.device, copy=True)


@lru_cache(32)
def _blur_weights(size: int, sigma_px: float, radius: int, dtype: torch.dtype) -> Tensor:
    """Found on the host, so that a GPU has one copy to make in place of a dozen small operations."""
    index = torch.arange(size, device="cpu", dtype=dtype)
    apart = (index[:, None] - index).abs()
    weights = torch.exp(-0.5 * (apart.clamp(max=radius) / max(sigma_px, 1e-3)) ** 2) * (apart <= radius)
    return weights / weights.sum(1, keepdim=True)


def gaussian_blur(images: Tensor, sigma_px: float | Sequence[float], radius: int | None = None) -> Tensor:
    """Blur float images (..., H, W) by one sigma, or one for rows and one for columns.

    At the sizes used here, two matrix products are several times faster than one-channel convolutions.
    """
    down, across = (sigma_px, sigma_px) if isinstance(sigma_px, int | float) else sigma_px
    height, width = images.shape[-2:]
    if across > 0:
        images = images @ blur_matrix(width, across, images, radius).T
    return blur_matrix(height, down, images, radius) @ images if down > 0 else images


def blur_volumes(volumes: Tensor, sigma_px: float) -> Tensor:
    """Blur float volumes (..., S, H, W) along all three axes."""
    slices = blur_matrix(volumes.shape[-3], sigma_px, volumes)
    return (slices @ gaussian_blur(volumes, sigma_px).flatten(-2)).view_as(volumes)


def blur_across_slices(slices: Tensor, sigma_px: float) -> Tensor:
    """Blur contiguous float slices (S, ...) in place along their first axis.

    It goes in runs, since one product would cost the square of their number.
    """
    radius, rows = math.ceil(3 * sigma_px), slices.view(len(slices), -1)
    before = rows[:0]  # the slices that precede a run, as they were
    for start in range(0, len(rows), SLICES_AT_ONCE):
        near = torch.cat([before, rows[start : start + SLICES_AT_ONCE + radius]])
        weights = blur_matrix(len(near), sigma_px, slices)[len(before) :][:SLICES_AT_ONCE]
        torch.mm(weights, near, out=rows[start : start + SLICES_AT_ONCE])
        before = near[: len(before) + SLICES_AT_ONCE][-radius:]
    return slices


def gradient_magnitude(images: Tensor) -> Tensor:
    """Middleton and Damper's section 8: forward differences after a 5x5 Gaussian with sigma 0.5."""
    smooth = gaussian_blur(images, 0.5, radius=2)
    return torch.hypot(F.pad(smooth.diff(dim=-2), (0, 0, 0, 1)), F.pad(smooth.diff(dim=-1), (0, 1)))
