"""What must stay out: the aorta, gas and fluid in the abdomen, fat, arms, cushions and blankets."""

import torch
from torch import Tensor

from lungseg.training.chest.body import Bodies, dot, length, vectors
from lungseg.training.chest.draws import Draws, ramp
from lungseg.training.synthesis.draws import bell

FAT, MUSCLE = 0.9, 1.045


def surround(bodies: Bodies, draws: Draws) -> Tensor:
    """Paint them all. Returns the share of each voxel that is the patient."""
    lumps = draws.field(30)
    _abdomen(bodies, lumps, draws)
    _aorta(bodies, draws)
    return _outside(bodies, lumps, draws)


def _aorta(bodies: Bodies, draws: Draws) -> None:
    """An arch and a descending aorta that winds into the left lung, and is sometimes an aneurysm."""
    maps, marks = bodies.maps, bodies.landmarks
    middle, half = vectors(marks.centres.mean(1)), vectors(marks.halves.mean(1))
    up, back, left = bodies.place - middle
    top_mm = half[0] * draws.uniform(0.4, 0.6)
    bend_mm, span_mm = half[0] * draws.uniform(-0.5, 0.5), draws.uniform(40, 110)
    bend = bell((up.minimum(top_mm) - bend_mm) / span_mm)
    radius_mm = draws.uniform(11, 19) + bend * (draws.sometimes(0.2) * draws.uniform(0, 15))
    # Above its top, the same distance rounds the tube off into the arch.
    over_mm = (up - top_mm).clamp_(min=0)
    behind = back - half[1] * draws.uniform(0.15, 0.4) - bend * draws.uniform(-5, 32)
    beside = left - draws.uniform(10, 24) - bend * draws.uniform(0, 30)
    descending = length(torch.stack([over_mm, behind, beside]))
    along = (-behind).clamp_(min=0).minimum(draws.uniform(45, 75))
    rise_mm = up - top_mm - 14 * torch.sin(along / 24)
    arch = length(torch.stack([rise_mm, behind + along, beside + along * draws.uniform(0.3, 0.7)]))
    from_axis_mm, present = descending.minimum(arch), ramp(up + half[0], 20).mul_(draws.sometimes(0.7))
    tube = ramp(radius_mm - from_axis_mm).mul_(present)
    # It takes the place of lung and fat, but not of bone or the airway.
    tube *= ramp(1.03 - maps.solid, 0.1).maximum(ramp(maps.depth_mm + 5)).mul_((1 - 4 * maps.airway).clamp_(min=0))
    blood = marks.blood_density.view(-1, 1, 1, 1).lerp(draws.uniform(1.03, 1.055), draws.chance(0.45))
    bodies.overlay(tube, 1.0, blood)
    maps.blood.clamp_(min=tube)
    # Masses weigh more in the loss, so the vessels that look like them must too.
    bodies.emphasise(ramp(radius_mm + 4 - from_axis_mm).mul_(present * 3))
    bodies.emphasise(ramp(-maps.depth_mm - 5).mul_(ramp(maps.depth_mm + 20)).mul_(maps.blood).mul_(1.5))


def _abdomen(bodies: Bodies, lumps: Tensor, draws: Draws) -> None:
    maps, marks = bodies.maps, bodies.landmarks
    belly = maps.belly * (1 - bodies.effusion)
    # A fatty liver is as dark as fluid, and ascites is fluid; neither is an effusion.
    maps.solid.sub_(ramp(maps.solid - 1.02, 0.03).mul_(belly).mul_(draws.sometimes(0.3) * draws.uniform(0, 0.06)))
    ascites = ramp(draws.uniform(5, 30) + lumps * 8 - maps.below_mm + 4).mul_(ramp(-maps.depth_mm - 6))
    bodies.overlay(ascites.mul_(belly).mul_(draws.sometimes(0.06)), 1.0, draws.uniform(1.0, 1.02))

    loops = ramp(lumps.abs() - draws.uniform(0.6, 1.8), 0.35).mul_(
        ramp(draws.field(90) + draws.uniform(-0.7, 0.8), 0.3)
    )
    bodies.overlay(loops.mul_(belly).mul_(draws.sometimes(0.35)), 0.0, MUSCLE)
    folds = draws.field(11)
    middle, half = vectors(marks.centres.mean(1)), vectors(marks.halves.mean(1))
    behind_heart = middle + draws.vector(8)
    behind_heart[1] += 0.1 * half[1]
    behind_heart[0] -= half[0] * draws.uniform(0.3, 0.65)
    # The stomach, the colon and a hiatus hernia: gas above a fluid level, inside a wall.
    for centre, largest_mm, probability, hernia in (
        (draws.pick(marks.in_belly), 70, 0.45, False),
        (draws.pick(marks.in_belly), 45, 0.35, False),
        (behind_heart, 52, 0.08, True),
    ):
        radius_mm = draws.uniform(15, largest_mm)
        depth_mm = bodies.ball(centre, radius_mm, draws, lumps * draws.uniform(0, 0.13))
        organ = ramp(depth_mm).mul_(draws.sometimes(probability)).mul_(ramp(1.2 - maps.solid, 0.1) if hernia else belly)
        above = ramp(radius_mm * draws.uniform(-0.4, 1.3) - dot(bodies.place - centre, bodies.gravity))
        gas = ramp(depth_mm - draws.uniform(2, 8) + folds * draws.uniform(0, 3)).mul_(above)
        gas *= 1 - ramp(folds, 2).mul_(draws.sometimes(0.25) * draws.uniform(0, 0.9))  # faeces and food
        bodies.overlay(organ, 1 - gas, draws.uniform(1.0, 1.05))


def _outside(bodies: Bodies, lumps: Tensor, draws: Draws) -> Tensor:
    maps, marks = bodies.maps, bodies.landmarks
    up, back, left = bodies.place - vectors(marks.centres.mean(1))
    skin_mm = maps.skin_mm + (lumps * 0.08 + 1) * (draws.sometimes(0.25) * draws.uniform(0, 70))
    body = ramp(skin_mm + 3)
    fat = ramp(skin_mm - 2).mul_(ramp(8 - maps.skin_mm)).mul_(ramp(skin_mm - maps.skin_mm - 5))
    bodies.overlay(fat, 1.0, FAT)

    # Air under the skin, as after trauma.
    streaks = (1 - 3 * lumps.abs()).clamp_(min=0).mul_(ramp(-maps.depth_mm - 12)).mul_(ramp(28 - maps.skin_mm))
    bodies.overlay(streaks.mul_(ramp(skin_mm - 6)).mul_(draws.sometimes(0.04)), 0.0, FAT)

    shell = (1 - (skin_mm + draws.uniform(8, 55) + lumps * draws.uniform(0, 5)).abs_() / 4).clamp_(min=0)
    cushion = ramp(back - draws.uniform(20, 110)).mul_(ramp(skin_mm + draws.uniform(20, 75)))
    stuff = shell.mul_(draws.sometimes(0.15) * draws.uniform(0.2, 1))
    stuff += cushion.mul_(lumps * draws.uniform(0, 0.2) + 1).mul_(draws.sometimes(0.15) * draws.uniform(0.02, 0.25))
    maps.fill.clamp_(min=stuff.mul_(1 - body).clamp_(max=1))

    reach_mm = vectors(marks.centres[:, 1] + marks.halves[:, 1] - marks.centres.mean(1))[2]
    radius_mm = draws.uniform(32, 58) * (1 + up / 900)
    aside = left.abs() - reach_mm - radius_mm - draws.uniform(22, 75) + up * draws.uniform(-0.05, 0.3)
    from_bone_mm = torch.hypot(aside, back - draws.uniform(-40, 50) - up * draws.normal(0.12))
    arm = ramp(radius_mm - from_bone_mm).mul_(draws.sometimes(0.4)).mul_(ramp(6 - skin_mm))
    density = FAT + (MUSCLE - FAT) * ramp(radius_mm * draws.uniform(0.6, 0.92) - from_bone_mm)
    bodies.overlay(arm, 1.0, density.addcmul_(ramp(10 - from_bone_mm), draws.uniform(0.3, 0.9)))
    return body.maximum(arm)
