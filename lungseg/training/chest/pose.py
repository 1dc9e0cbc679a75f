"""Sources turned, scaled, mirrored and warped onto the grid of a batch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lungseg.training.chest.body import Bodies, dot, sample, vectors
from lungseg.training.chest.draws import Draws, constant, ramp
from lungseg.training.chest.sources import Landmarks, Maps, Source


class Pose(NamedTuple):
    """Numbers (B, 1, 1, 1).

    Attributes:
        roll: The turn about the head-foot axis, in radians.
        upright: 1, or -1 where the head is at the wrong end.
        scale: The body's size, as a share of its source's.
        mirrored: 1 where the source's right lung has become the left.
    """

    roll: Tensor
    upright: Tensor
    scale: Tensor
    mirrored: Tensor


def draw_pose(draws: Draws) -> Pose:
    """Mostly adults on their backs, as a scan is after its size and roll have been corrected."""
    turned = draws.uniform(-math.pi, math.pi).lerp(math.pi + draws.normal(0.1), draws.sometimes(0.2))
    roll = draws.normal(0.1).lerp(draws.uniform(-0.85, 0.85), draws.sometimes(0.14)).lerp(turned, draws.sometimes(0.11))
    scale = draws.log_uniform(0.76, 1.2).lerp(draws.log_uniform(0.22, 1.9), draws.sometimes(0.16))
    return Pose(roll, 1 - 2 * draws.sometimes(0.04), scale, draws.chance(0.15))


def posed(sources: Sequence[Source], pose: Pose, draws: Draws) -> tuple[Bodies, Tensor, Tensor]:
    """The bodies, and whether each voxel lies within their length and within their source's width."""
    marks = Landmarks(*(torch.stack(parts) for parts in zip(*(source.landmarks for source in sources))))
    up, back, left = draws.axes_mm
    cos, sin, mirror = pose.roll.cos(), pose.roll.sin(), 1 - 2 * pose.mirrored
    turned = [up * pose.upright, cos * back + sin * left, (cos * left - sin * back) * mirror]
    stretch = draws.vector(0.08).mul_(1 + draws.sometimes(0.15)).exp_() / pose.scale
    up, back, left = (axis * factor for axis, factor in zip(turned, stretch))
    tilt = draws.vector(0.06) * (1 + 2.5 * draws.sometimes(0.15))
    offset = torch.stack([up + tilt[0] * back + tilt[1] * left, back - tilt[0] * up, left - tilt[1] * up])

    chest = vectors(marks.centres.mean(1)) + draws.vector(22) * (1 + 1.5 * draws.sometimes(0.2))
    chest[0] += draws.chance(0.25) * draws.uniform(-170, 190)
    place = offset.add_(chest.lerp(draws.pick(marks.in_body), draws.sometimes(0.1)))
    _warp(place, marks, draws)
    within = place.abs() < vectors(marks.extent_mm) / 2
    maps = Maps(*sample(list(sources), marks, place))
    in_plane = within[1] & within[2]
    maps.fill.mul_(in_plane)
    maps.skin_mm.copy_(torch.where(in_plane, maps.skin_mm, -100))
    for volume in (maps.right, maps.left, maps.airway):
        volume.mul_(in_plane)
    _extend(maps, place, marks, draws)
    gravity = torch.stack([torch.zeros_like(cos), cos, -sin * mirror])
    painted = (torch.zeros_like(maps.fill) for _ in range(4))
    return Bodies(list(sources), maps, place, marks, gravity, *painted), within[0] | (draws.chance(0.6) > 0), in_plane


def _extend(maps: Maps, place: Tensor, marks: Landmarks, draws: Draws) -> None:
    """Beyond a source its last slices repeat. Take the lung out of them, and narrow the shoulders to a neck."""
    beyond_mm = (place[0].abs() - vectors(marks.extent_mm)[0] / 2).clamp_(min=0)
    beyond, above_mm = (beyond_mm / 3).clamp_(max=1), beyond_mm * (place[0] > 0)
    maps.fill.clamp_(min=ramp(maps.depth_mm + 4).mul_(beyond))
    for lung in (maps.right, maps.left):
        lung.mul_(1 - beyond)
    maps.depth_mm.lerp_(maps.depth_mm.clamp(max=0).sub_(beyond_mm).clamp_(min=-25), beyond)
    maps.below_mm.add_(beyond_mm)

    _, back, left = place - vectors(marks.centres.mean(1))
    radius_mm = draws.uniform(48, 72) + 25 * ramp(above_mm - draws.uniform(50, 110), 40)
    neck_mm = radius_mm - torch.hypot(back - draws.uniform(-25, 10), left)
    skin_mm = (maps.skin_mm - above_mm * draws.uniform(0.6, 3)).maximum(neck_mm).minimum(maps.skin_mm)
    maps.fill.mul_(1 - (above_mm > 0) * ramp(-skin_mm))
    maps.skin_mm.copy_(skin_mm)


def _warp(place: Tensor, marks: Landmarks, draws: Draws) -> None:
    """Vary the build, the height of each diaphragm, the size and place of the heart, and the aorta's course."""
    for scale_mm, most_mm in ((150, 11.0), (50, 3.2)):
        size = draws.uniform(0, most_mm)
        for axis in place:
            axis.addcmul_(draws.field(scale_mm), size)

    def near(centre: Tensor, sigmas_mm: tuple[float, float, float]) -> tuple[Tensor, Tensor]:
        offset = place - centre
        scaled = offset / vectors(constant((sigmas_mm,), draws.device))
        return offset, dot(scaled, scaled).clamp_(max=40).mul_(-0.5).exp_()

    both_mm = draws.chance(0.4) * draws.uniform(0, 40)
    for side in range(2):
        dome = vectors(marks.centres[:, side]).clone()
        dome[0] -= 0.45 * vectors(marks.halves[:, side])[0]
        raised_mm = both_mm + draws.sometimes(0.25) * draws.uniform(-15, 65)
        place[0].addcmul_(near(dome, (70.0, 110.0, 70.0))[1], -raised_mm)
    middle, half = vectors(marks.centres.mean(1)), vectors(marks.halves.mean(1))
    heart = middle + half * vectors(constant(((-0.3, -0.3, 0.3),), draws.device))
    offset, weight = near(heart, (70.0, 55.0, 65.0))
    place.addcmul_(offset.mul_(weight), draws.sometimes(0.4) * draws.uniform(-0.55, 0.15))
    place[2].addcmul_(near(middle, (110.0, 60.0, 60.0))[1], draws.sometimes(0.25) * draws.uniform(-35, 35))
    aorta = middle + half * vectors(constant(((0.1, 0.35, 0.3),), draws.device))
    aorta[0] += draws.normal(40)
    unfolded = near(aorta, (60.0, 22.0, 22.0))[1].mul_(draws.sometimes(0.35))
    for axis in (1, 2):
        place[axis].addcmul_(unfolded, draws.uniform(-20, 0))
