"""What the scanner does to a signal: ghosts, noise, blur, thick slices and a field of view."""

import torch
from torch import Tensor

from lungseg.training.synthesis.draws import SPACING_MM, Draws, along


def acquire(signal: Tensor, is_ct: Tensor, draws: Draws) -> Tensor:
    """Images of signals (B, D, H, W), whose tissue is of the order of 1."""
    is_mr = 1 - is_ct
    for axis in (2, 3):
        shift = int(torch.randint(6, max(7, signal.shape[axis] // 2), (), device="cpu"))
        ghost = signal.roll(shift, axis) - draws.uniform() * signal.roll(2 - shift, axis)
        signal = signal.addcmul(ghost, is_mr * draws.chance(0.3) * draws.uniform(0, 0.1))

    # MR is a magnitude, so its noise is Rician.
    sigma = draws.log_uniform(0.005, 0.12).lerp(draws.log_uniform(0.002, 0.06), is_ct)
    real = signal.addcmul(torch.randn_like(signal), sigma)
    image = torch.hypot(real, torch.randn_like(signal).mul_(sigma)).lerp_(real, is_ct)

    blur_mm = (draws.uniform(-0.5, 4.0).lerp(draws.uniform(-2.0, 2.0), is_ct)).clamp(min=0.01)
    thick_axis = draws.uniform().lerp(draws.uniform(0, 0.6), is_ct)
    thick_mm = draws.chance(0.3) * draws.uniform(4, 15)
    matrices = []
    for line, spacing_mm, (low, high) in zip(draws.axes_mm, SPACING_MM, ((0, 0.55), (0.55, 0.9), (0.9, 1))):
        position = line.view(1, 1, -1, 1)
        apart = position - position.mT
        blur = _rows_to_one(torch.exp(-0.5 * (apart / (blur_mm * draws.uniform(0.7, 1.2))) ** 2))
        # Average into slabs, then interpolate between their centres, as resampling a thick scan does.
        slab_mm = (thick_mm * ((thick_axis >= low) & (thick_axis < high))).clamp(min=spacing_mm)
        to_slab = (position.mT * (slab_mm / spacing_mm) - position).abs()
        average = _rows_to_one(((slab_mm + spacing_mm) / 2 - to_slab.mT).clamp(0, spacing_mm))
        matrices.append(_rows_to_one((1 - to_slab / slab_mm).clamp(min=0)) @ average @ blur)
    image = along(image, matrices)
    image = image.addcmul(torch.randn_like(image), draws.log_uniform(0.001, 0.035))
    return image.abs().pow_(draws.log_uniform(0.75, 1.25)).lerp_(image, is_ct)


def _rows_to_one(weights: Tensor) -> Tensor:
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-9)


def field_of_view(draws: Draws) -> Tensor:
    """A random box (B, D, H, W): often the whole volume, sometimes tight, sometimes a thin slab."""
    inside = []
    for line, (cut, slab) in zip(draws.axes_mm, ((0.3, 0.12), (0.5, 0.03), (0.4, 0.01))):
        half_mm = line.amax() + 1
        thin = draws.chance(slab)
        reach = (1 - draws.chance(cut) * draws.uniform(0, 0.4)).lerp(draws.log_uniform(0.07, 0.5), thin)
        centre = (1 - reach) * draws.uniform(-1, 1) * (0.4 + 0.4 * thin)
        inside.append((line / half_mm - centre).abs() <= reach)
    return inside[0] & inside[1] & inside[2]


def round_view(image: Tensor, is_ct: Tensor, draws: Draws) -> Tensor:
    """Some CTs are reconstructed only within a circle."""
    _, front, side = draws.axes_mm
    radius_mm = draws.uniform(150, 210) + 1000 * (1 - is_ct * draws.chance(0.2))
    return image * (torch.hypot(front, side) < radius_mm)
