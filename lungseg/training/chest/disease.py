"""What must stay in: disease of the lung itself. None of it changes a label."""

import torch
from torch import Tensor

from lungseg.training.chest.body import Bodies, dot, length, vectors
from lungseg.training.chest.draws import Draws, ramp
from lungseg.training.chest.pleura import cavity

# A mass weighs this over its radius in the loss, so that small ones are learnt too.
EMPHASIS_MM = 75.0


def sicken(bodies: Bodies, collapsed: Tensor, draws: Draws) -> None:
    """Paint diffuse disease, consolidation and masses, and the lung that is `collapsed` beside an effusion."""
    maps = bodies.maps
    relative = (bodies.place - vectors(bodies.landmarks.centres.mean(1))) / vectors(bodies.landmarks.halves.mean(1))
    dependent = dot(relative, bodies.gravity)
    coarse, medium, fine = draws.field(60), draws.field(22), draws.field(8)
    # The air that is left of what each voxel held. The pleural space and the airway keep theirs.
    lung = bodies.lung
    region = cavity(bodies).mul_(1 - bodies.pneumothorax / (bodies.pneumothorax + lung + 1e-3))

    _destroy(bodies, medium, fine, draws)
    haze = draws.sometimes(0.4) * draws.uniform() ** 2 * 0.75 * (1 + dependent * draws.uniform(0, 0.6))
    patches = coarse + medium * draws.uniform(0.2, 1) + dependent * draws.uniform(0, 1) - draws.uniform(-0.5, 1.8)
    ground_glass = ramp(patches, draws.log_uniform(0.3, 2)).mul_(draws.sometimes(0.25) * draws.uniform(0.15, 0.7))
    # Fibrosis lies under the pleura of the bases, and is coarse with honeycomb.
    rind_mm = (coarse * 0.4 + 1 - 0.7 * relative[0] + 0.4 * dependent).mul_(draws.uniform(4, 22))
    fibrosis = ramp(rind_mm - maps.depth_mm, 12).mul_((fine * 0.25 + draws.uniform(0.3, 0.75)).clamp_(0, 1))
    air = (1 - haze.clamp_(0, 0.9)).mul_(1 - ground_glass).mul_(1 - fibrosis.mul_(draws.sometimes(0.1)))

    dense = _consolidation(bodies, relative, dependent, coarse, medium, draws).maximum(collapsed)
    bronchograms = (1 - torch.hypot(fine, draws.field(16)) * draws.uniform(1.5, 4)).clamp_(min=0)
    bronchograms *= ramp(maps.depth_mm - 8, 8) * (draws.chance(0.65) * draws.uniform(0.2, 0.9))
    dense *= 1 - bronchograms
    density = _tissue(draws) + medium * draws.uniform(0, 0.012)
    at_pleura, in_lung = bodies.landmarks.at_pleura, bodies.landmarks.in_lung
    for probability, points, radii_mm in (
        (0.12, at_pleura, (30, 60)),
        (0.1, in_lung, (30, 60)),
        (0.25, in_lung, (5, 36)),
        (0.45, at_pleura, (15, 32)),
        *[(0.6, at_pleura, (6, 18))] * 3,
    ):
        radius_mm, present = draws.uniform(*radii_mm), draws.sometimes(probability)
        rough = coarse * draws.uniform(0, 0.15) + medium * draws.uniform(0, 0.16) + fine * draws.uniform(0, 0.05)
        depth_mm = bodies.ball(draws.pick(points), radius_mm, draws, rough.mul_(draws.chance(0.75)))
        mass = ramp(depth_mm, draws.log_uniform(4, 9)).mul_(present)
        bodies.emphasise(ramp(depth_mm + 3).mul_(present * (EMPHASIS_MM / radius_mm - 1).clamp_(max=6)))
        core = ramp(depth_mm - radius_mm * draws.uniform(0.3, 0.7), 6)
        necrosis = core * (draws.sometimes(0.25) * draws.uniform(0, 0.025))
        density.lerp_(_tissue(draws) + fine * draws.uniform(0, 0.008) - necrosis, mass)
        dense = dense.lerp_(1 - core * draws.sometimes(0.1), mass)

    air = air.mul_(1 - dense)
    # Vessels keep their own density where the lung around them is only hazy.
    added = (1 - maps.fill).mul_(1 - air).mul_(region)
    maps.solid.lerp_(density, (added / (maps.fill + added + 1e-3)).maximum(dense * 0.85).mul_(lung))
    maps.fill.add_(added)
    bodies.lesion.addcmul_(1 - air, lung)


def _tissue(draws: Draws) -> Tensor:
    """The density of airless lung or tumour, with or without contrast."""
    return draws.uniform(1.022, 1.055) + draws.sometimes(0.35) * draws.uniform(0, 0.06)


def _destroy(bodies: Bodies, medium: Tensor, fine: Tensor, draws: Draws) -> None:
    """Emphysema, and bullae with thin walls."""
    maps = bodies.maps
    inner = ramp(maps.depth_mm - 2.5, 4).mul_(bodies.lung)
    holes = ramp(medium + fine * 0.6 + draws.uniform(-1, 2), 1.5).mul_(draws.sometimes(0.15) * draws.uniform(0.3, 0.9))
    maps.fill.sub_(maps.fill.clamp(max=0.2).mul_(holes).mul_(inner))
    depth_mm = bodies.ball(draws.pick(bodies.landmarks.at_pleura), draws.uniform(8, 45), draws, medium * 0.12)
    bulla = ramp(depth_mm).mul_(draws.sometimes(0.1))
    septa = (1 - 5 * medium.abs()).clamp_(min=0).mul_(draws.uniform(0, 0.1))
    maps.fill.lerp_(septa.add_(0.015).addcmul_(1 - bulla, draws.uniform(0.1, 0.6)), bulla.mul_(inner))


def _consolidation(
    bodies: Bodies, relative: Tensor, dependent: Tensor, coarse: Tensor, medium: Tensor, draws: Draws
) -> Tensor:
    """How airless the lung is: in patches, along the back, in a lobe behind a fissure, or all of one side."""
    one_side = bodies.by_side(right := draws.chance(0.5), 1 - right)
    peripheral = (1 - bodies.maps.depth_mm / 25).clamp_(-1, 1)
    odds = coarse * draws.uniform(0.4, 1) + medium * draws.uniform(0.15, 0.7) + peripheral * draws.uniform(0, 0.8)
    odds += (dependent - 0.5 * relative[0]) * draws.chance(0.6) * draws.uniform(0, 2.2) - draws.uniform(0.6, 2.6)
    patches = ramp(odds, draws.log_uniform(0.15, 1.2)).mul_(one_side.maximum(draws.chance(0.6)))

    direction = draws.vector()
    beyond = dot(relative, direction / length(direction))
    beyond -= direction[2] / length(direction) * (bodies.maps.leftness * 2 - 1)
    edge = beyond - draws.uniform(-0.1, 0.7) + coarse * 0.07 + medium * draws.chance(0.5) * 0.1
    lobe = ramp(edge + 9 * draws.sometimes(0.2), draws.log_uniform(0.04, 0.3)).mul_(one_side)
    return patches.mul_(draws.sometimes(0.3)).maximum(lobe.mul_(draws.sometimes(0.14)))
