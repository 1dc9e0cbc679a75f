"""Random warps, contrast and noise for real scans."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.edges.filters import gaussian_blur


def augmented(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Normalised slices (S, H, W) of one scan, and boolean masks (S, C, H, W), all changed in the same way."""
    images, masks = _warped(images, masks) if _chance(0.8) else (images, masks)
    if _chance(0.7):
        span = images.max() + 1e-7
        images = (images.clamp(min=0) / span).pow_(_uniform(0.7, 1.4)).mul_(span)
    if _chance(0.6):  # a coil's bias
        images = images * F.interpolate(torch.randn(1, 1, 3, 3) * 0.15, images.shape[1:], mode="bicubic")[0].exp()
    if _chance(0.7):
        images = images * _uniform(0.8, 1.2)
    if _chance(0.4):  # an unsharp mask
        images = images.lerp(gaussian_blur(images, _uniform(0.01, 0.5)), -_uniform(0, 1.5))
    return images.add(torch.randn_like(images), alpha=_uniform(0, 0.06)) if _chance(0.5) else images, masks


def varied_contrast(images: Tensor, sign: Tensor) -> Tensor:
    """A random gain and gamma for each MR image. Hounsfield units do not vary."""
    gain, gamma = (torch.randn((2, *sign.shape), device=sign.device) * 0.1 * (sign < 0)).exp()
    return gain * images**gamma


def _warped(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Turned by up to 0.15 radians, stretched by a fifth and shifted by three pixels."""
    angle, half = torch.tensor(_uniform(-0.15, 0.15)), torch.tensor(images.shape[:0:-1]) / 2
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()]).view(2, 2)
    matrix = torch.cat([turn * torch.empty(2).uniform_(0.8, 1.2) * half, torch.empty(2, 1).uniform_(-3, 3)], 1)
    layers = torch.cat([images[:, None], masks], 1)
    grid = F.affine_grid((matrix / half[:, None])[None], [1, 1, *images.shape[1:]], align_corners=False)
    layers = F.grid_sample(layers.flatten(0, 1)[None], grid, align_corners=False).view_as(layers)
    return layers[:, 0], layers[:, 1:] > 0.5


def _chance(probability: float) -> bool:
    return _uniform(0, 1) < probability


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))
