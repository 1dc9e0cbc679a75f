"""Made-up CTs of heads and limbs, whose sinuses, mouths and gaps must not pass for lung."""

from dataclasses import replace

import torch
from torch import Tensor

from lungseg.hounsfield import AIR_HU
from lungseg.stack import Stack
from lungseg.training.chest.draws import Draws, ramp
from lungseg.training.chest.sources import SOURCE_MM, Source

FAT_HU, MUSCLE_HU, BRAIN_HU = -100.0, 45.0, 32.0


def lungless_sources(heads: int, limbs: int, device: torch.device) -> list[Source]:
    volumes = [_head(Draws(1, (112, 104, 88), SOURCE_MM, device)) for _ in range(heads)]
    volumes += [_limbs(Draws(1, (96, 88, 168), SOURCE_MM, device)) for _ in range(limbs)]
    stacks = [Stack(hu[0], (SOURCE_MM,) * 3, "ct") for hu in volumes]
    return [Source.of(stack, replace(stack, voxels=torch.zeros_like(stack.voxels))) for stack in stacks]


def _paint(hu: Tensor, depth_mm: Tensor, value: Tensor | float) -> None:
    hu.add_((value - hu) * ramp(depth_mm, SOURCE_MM))


def _head(draws: Draws) -> Tensor:
    up, back, left = (axis + 2.5 * draws.field(40) for axis in draws.axes_mm)
    fine, medium = draws.field(6), draws.field(16)

    def ellipsoid(centre: tuple[float, float, float], radii: tuple[float, float, float], vary: float = 0.2) -> Tensor:
        """Depth in an ellipsoid, and in its mirror image across the midline."""
        parts = [
            (axis - at) / (r * draws.normal(vary).exp()) for axis, at, r in zip((up, back, left.abs()), centre, radii)
        ]
        return (1 - sum(part**2 for part in parts) ** 0.5) * min(radii)

    vault = ellipsoid((50, 5, 0), (75, 97, 77), 0.04)
    skin = vault.maximum(ellipsoid((-20, -35, 0), (70, 66, 62), 0.05)).maximum(
        ellipsoid((-80, 20, 0), (160, 58, 58), 0.08)
    )
    hu = torch.full_like(fine, AIR_HU)
    _paint(hu, skin, FAT_HU)
    _paint(hu, (skin - 5).minimum(4 * medium + 3), MUSCLE_HU)
    for bone in (vault - 5, ellipsoid((-70, 22, 0), (110, 16, 17)), ellipsoid((0, -62, 0), (42, 30, 46), 0.05)):
        _paint(hu, bone, draws.uniform(400, 1100) + 150 * fine)
    _paint(hu, vault - 12, BRAIN_HU + 5 * medium)
    _paint(hu, ellipsoid((55, 5, 10), (12, 35, 8), 0.35), 5.0)  # ventricles
    _paint(hu, ellipsoid((22, -72, 31), (15, 18, 15), 0.05), 15.0)  # eyes
    spaces = {
        "maxillary sinuses": ellipsoid((-8, -62, 26), (18, 19, 14)),
        "frontal sinuses": ellipsoid((44, -82, 11), (12, 7, 13)),
        "sphenoid sinus": ellipsoid((10, -25, 0), (11, 14, 16)),
        "nose": ellipsoid((2, -68, 0), (26, 36, 13)).minimum(3 * fine + 1.5),
        "mastoid cells": ellipsoid((0, 18, 52), (17, 16, 13)).minimum(2 * fine + 1),
        "mouth": ellipsoid((-42, -60, 0), (9, 30, 20), 0.5),
        "pharynx": ellipsoid((-55, -14, 0), (75, 9, 13)),
    }
    for space in spaces.values():
        _paint(hu, space.minimum(skin - 4), AIR_HU)
    return hu + 10 * draws.white()


def _limbs(draws: Draws) -> Tensor:
    up, back, left = (axis + 4 * draws.field(70) for axis in draws.axes_mm)
    radius_mm = draws.uniform(45, 90) * (1 + up / draws.uniform(500, 1500))
    # Raised knees tilt the limbs, and what they rest on.
    back = back + up * draws.normal(0.35) * draws.chance(0.6)
    from_axis_mm = torch.hypot(left.abs() - draws.uniform(65, 105), back)
    hu = torch.full_like(from_axis_mm, AIR_HU)
    # The folds of a blanket, a board and foam look like the vessels and air of a lung.
    under_mm, blanket_mm = back - radius_mm + 15, draws.uniform(15, 35)
    folds = (1 - 4 * draws.field(14).abs()).clamp_(min=0) * draws.uniform(50, 350)
    _paint(hu, under_mm, AIR_HU + draws.uniform(20, 130) + folds)
    _paint(hu, under_mm - blanket_mm, draws.uniform(-800, 100))
    _paint(hu, under_mm - blanket_mm - 4, AIR_HU + draws.uniform(0, 90))
    _paint(hu, radius_mm - from_axis_mm, FAT_HU)
    _paint(hu, (radius_mm * draws.uniform(0.6, 0.92) - from_axis_mm).minimum(12 * draws.field(25).abs() - 1), MUSCLE_HU)
    _paint(hu, 15 - from_axis_mm, 1100.0)
    _paint(hu, 8 - from_axis_mm, -40.0)
    return hu + 10 * draws.white()
