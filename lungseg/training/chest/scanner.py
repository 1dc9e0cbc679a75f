"""What a scanner and later processing do to a signal: noise, artefacts, blur, thick slices and a field of view."""

import torch
from torch import Tensor

from lungseg.training.chest.draws import Draws, constant, ramp
from lungseg.training.chest.sources import Maps
from lungseg.training.synthesis.draws import bell
from lungseg.training.synthesis.scanner import rows_to_one


def field_of_view(maps: Maps, draws: Draws) -> tuple[Tensor, Tensor]:
    """The centre and half the size (3, B, 1, 1, 1) of a box: often everything, sometimes tight, sometimes a slab."""
    whole = constant(draws.shape, draws.device).view(3, 1, 1, 1, 1) * (draws.voxel_mm / 2)
    shares = torch.stack([draws.uniform(0.3, 1).lerp(draws.uniform(0.75, 1), draws.sometimes(0.4)) for _ in range(3)])
    cropped = torch.stack([draws.chance(0.65) for _ in range(3)]) * draws.sometimes(0.4)
    half_mm = whole * (1 - cropped * (1 - shares))
    for axis, probability in enumerate((0.12, 0.02)):
        half_mm[axis].lerp_(draws.log_uniform(4, 45), draws.sometimes(probability))
    centre_mm = (whole - half_mm) * draws.vector(0.45).clamp_(-1, 1)

    low_mm, high_mm = _lung_box(maps, draws)
    tight = draws.sometimes(0.12) * (high_mm > low_mm).all(0)
    margin_mm = draws.uniform(-15, 20).clamp_(min=draws.voxel_mm / 2)
    return centre_mm.lerp((low_mm + high_mm) / 2, tight), half_mm.lerp((high_mm - low_mm) / 2 + margin_mm, tight)


def _lung_box(maps: Maps, draws: Draws) -> tuple[Tensor, Tensor]:
    """The lowest and highest positions (3, B, 1, 1, 1) in one lung, or in both. Without lung, the low is higher."""
    right = draws.chance(0.65)
    lung = maps.right * right + maps.left * (1 - right * draws.chance(0.55)) > 0.5
    lows, highs = [], []
    for axis, line in enumerate(draws.axes_mm, 1):
        present = lung.any([other for other in (1, 2, 3) if other != axis], keepdim=True)
        lows.append(torch.where(present, line, line.max()).amin(axis, keepdim=True))
        highs.append(torch.where(present, line, line.min()).amax(axis, keepdim=True))
    return torch.stack(lows), torch.stack(highs)


def ct_image(signal: Tensor, draws: Draws) -> Tensor:
    up, back, left = draws.axes_mm
    # Cone-beam and badly calibrated CT.
    shading = draws.field(200) * draws.uniform(0, 0.08) + (back**2 + left**2 - 120**2) * draws.normal(3e-6)
    image = signal * (1 + draws.normal(0.004) + draws.sometimes(0.06) * draws.uniform(-0.3, 0.15))
    image += shading.mul_(draws.sometimes(0.07)).add_(draws.normal(0.004) + draws.sometimes(0.07) * draws.normal(0.14))
    # Streaks from metal.
    metal = draws.vector(60)
    angle, far_mm = torch.atan2(back - metal[1], left - metal[2]), torch.hypot(back - metal[1], left - metal[2])
    rays = sum(torch.sin(angle * draws.uniform(2, 30).round() + draws.uniform(0, 6)) for _ in range(3))
    strength = draws.sometimes(0.07) * draws.log_uniform(0.03, 0.5) * ramp(draws.uniform(5, 40) - (up - metal[0]).abs())
    image.addcmul_(rays * (50 / (50 + far_mm)) + 2 * ramp(8 - far_mm) / draws.uniform(0.2, 1), strength)
    image.addcmul_(
        draws.white(), draws.log_uniform(0.002, 0.02).lerp(draws.log_uniform(0.015, 0.12), draws.sometimes(0.25))
    )
    # Saved through a lung window, or a soft-tissue one.
    windowed = draws.sometimes(0.025)
    image.clamp_(
        windowed * draws.uniform(0.6, 0.88) - 0.024,
        3 - windowed.maximum(draws.sometimes(0.08)) * draws.uniform(1.5, 1.85),
    )
    blur_mm = draws.uniform(-1.5, 2.2).lerp(draws.uniform(2, 4), draws.sometimes(0.06))
    return _resolved(image, blur_mm, (0.3, 0.02, 0.01), draws)


def mr_image(signal: Tensor, centre_mm: Tensor, half_mm: Tensor, draws: Draws) -> Tensor:
    """With ghosts, and with what lies outside the field of view wrapped around into it."""
    for axis, line in enumerate(draws.axes_mm):
        position = line.view(1, -1, 1)
        apart = position - position.mT
        centre, half = centre_mm[axis].view(-1, 1, 1), half_mm[axis].view(-1, 1, 1)
        wraps = draws.sometimes(0.3)[..., 0] * (half > 0.55 * position.max()) * ((position.mT - centre).abs() > half)
        ghosts = (draws.sometimes(0.25) * draws.uniform(0, 0.1))[..., 0]

        def shifted(by_mm: Tensor, apart: Tensor = apart) -> Tensor:
            return (1 - (apart.abs() - by_mm).abs() / draws.voxel_mm).clamp_(min=0)

        matrix = (apart == 0) + shifted(2 * half) * wraps + shifted(draws.uniform(15, 120)[..., 0]) * ghosts
        signal = _along(matrix, signal, axis)
    # MR is a magnitude, so its noise is Rician.
    sigma = draws.log_uniform(0.008, 0.13).lerp(draws.uniform(0.1, 0.45), draws.sometimes(0.08))
    image = torch.hypot(draws.white().mul_(sigma).add_(signal), draws.white().mul_(sigma))
    image = _resolved(image, draws.uniform(-1.0, 3.8), (0.2, 0.2, 0.04), draws)
    image.addcmul_(draws.white(), draws.log_uniform(0.001, 0.03))
    image = image.abs_().add_(1e-6).pow_(draws.log_uniform(0.8, 1.25))
    # Scanners and users set the background to zero.
    return image.mul_(image > draws.sometimes(0.08) * draws.uniform(0.05, 0.35))


def _resolved(image: Tensor, blur_mm: Tensor, thick: tuple[float, float, float], draws: Draws) -> Tensor:
    """Blurred, and along each axis with the probability `thick` cut into thick or spaced slices and resampled."""
    step_mm = draws.voxel_mm
    for axis, line in enumerate(draws.axes_mm):
        position = line.view(1, -1, 1)
        sigma_mm = (blur_mm.clamp(min=0.01) * draws.uniform(0.7, 1.2))[..., 0]
        blur = rows_to_one(bell((position - position.mT) / sigma_mm))
        spacing_mm = (draws.sometimes(thick[axis]) * (4 + 15 * draws.uniform() ** 2.5)).clamp_(min=step_mm)[..., 0]
        width_mm = spacing_mm.lerp(torch.full_like(spacing_mm, step_mm), draws.sometimes(0.25)[..., 0])
        to_slice = (position.mT * (spacing_mm / step_mm) - position).abs()
        average = rows_to_one(((width_mm + step_mm) / 2 - to_slice.mT).clamp(0, step_mm))
        image = _along(rows_to_one((1 - to_slice / spacing_mm).clamp(min=0)) @ average @ blur, image, axis)
    return image


def _along(matrices: Tensor, volumes: Tensor, axis: int) -> Tensor:
    """Each volume (B, S, H, W) multiplied along an axis by its own matrix (B, n, n)."""
    moved = volumes.movedim(axis + 1, 1)
    return (matrices @ moved.flatten(2)).view(moved.shape).movedim(1, axis + 1)
