"""Fluid and air in the pleural space, which push the lung back from the chest wall and compress it."""

import torch
from torch import Tensor

from lungseg.training.chest.body import Bodies, dot, vectors
from lungseg.training.chest.draws import Draws, ramp

# Partial volumes of lung reach this far outside its surface.
MARGIN_MM = 7.0
# The thickness of a layer that is absent.
NO_LAYER_MM = -8.0


def cavity(bodies: Bodies) -> Tensor:
    """The lungs with a margin that covers their partial volumes, but not the airway."""
    return ramp(bodies.maps.depth_mm + MARGIN_MM, 3).mul_((1 - 8 * bodies.maps.airway).clamp_(min=0))


def fill_pleura(bodies: Bodies, draws: Draws) -> Tensor:
    """Paint effusions and pneumothoraces. Returns where lung lies collapsed beside the fluid."""
    maps, marks = bodies.maps, bodies.landmarks
    centre = bodies.by_side(*(vectors(marks.centres[:, side]) for side in range(2)))
    half = vectors(marks.halves.mean(1))
    relative = (bodies.place - centre).div_(half)
    dependent = dot(relative, bodies.gravity)
    lumps = draws.field(55)

    wet, dry = _sides(draws, 0.5, both=0.5), _sides(draws, 0.16, both=0.08)
    # The layer thickens from a level towards the back and the base; a steep one has an almost flat top.
    lowness = dependent - relative[0] * draws.uniform(0.0, 0.5) + lumps * draws.sometimes(0.2) * draws.uniform(0, 0.45)
    level = bodies.by_side(*(1.0 - 1.6 * draws.uniform() ** 1.5 for _ in range(2)))
    fluid_mm = (lowness - level).mul_(half[1] * draws.log_uniform(0.3, 3.5))
    # A small effusion is a thin crescent along the back.
    is_thin, thickest_mm = draws.chance(0.35), draws.uniform(5, 22)
    crescent_mm = (lowness - draws.uniform(0.3, 0.75)).mul_(draws.uniform(1.5, 4)).tanh_().mul_(thickest_mm)
    fluid_mm.lerp_(crescent_mm, is_thin)
    # After a pneumonectomy, fluid takes the whole space.
    fluid_mm += bodies.by_side(*(200 * side for side in _sides(draws, 0.07, both=0.0)))
    highness = relative[0] * draws.uniform(0, 0.8) - dependent + relative[2] * draws.normal(0.3) + lumps * 0.1
    air_mm = (highness - draws.uniform(-0.6, 0.8)).mul_(half[1] * draws.log_uniform(0.15, 0.8))
    fluid_mm, air_mm = (
        layer.clamp_(min=NO_LAYER_MM).sub_(NO_LAYER_MM).mul_(bodies.by_side(*sides)).add_(NO_LAYER_MM)
        for layer, sides in ((fluid_mm, wet), (air_mm, dry))
    )

    bodies.emphasise(
        ramp(fluid_mm - 1).mul_(ramp(fluid_mm + 4 - maps.depth_mm)).mul_(ramp(maps.depth_mm + 5)) * is_thin * 2
    )
    # Airless lung can take the very shape of a deep effusion. Then only its density tells them apart.
    airless = draws.chance(0.45) * (1 - is_thin)
    layer = ramp(fluid_mm - maps.depth_mm).mul_(ramp(fluid_mm - 2)).mul_(airless)
    fluid_mm = fluid_mm.lerp_(torch.full_like(airless, NO_LAYER_MM), airless)
    wet = wet[0] * (1 - airless), wet[1] * (1 - airless)

    # A large collection also shrinks the whole lung towards its hilum.
    by_air, by_fluid = draws.chance(0.6) * draws.uniform(0, 0.75), draws.sometimes(0.15) * draws.uniform(0, 0.5)
    shrink = bodies.by_side(*(torch.maximum(a * by_air, f * by_fluid) for a, f in zip(dry, wet)))
    hilum = centre.lerp_(vectors(marks.centres.mean(1)), 0.6).add_(draws.vector(12))
    moved = (bodies.place - hilum).mul_(shrink * draws.vector(0.35).exp_()).add_(bodies.place)
    moved_depth_mm, moved_fill = bodies.sample(moved, slice(2))
    depth_mm = (moved_depth_mm - torch.maximum(fluid_mm, air_mm).clamp_(min=0)).minimum(maps.depth_mm)
    maps.fill.lerp_(moved_fill, ramp(moved_depth_mm.minimum(maps.depth_mm) - 5, 3))
    receded = ((maps.depth_mm - depth_mm) / 2.5).clamp_(0, 1).mul_(cavity(bodies))
    gone = receded * ramp(-depth_mm)
    lung = bodies.lung
    compression = shrink * draws.uniform(0, 0.7) + receded * draws.uniform(0, 0.1)
    maps.fill.addcmul_((1 - maps.fill).mul_(lung), compression)

    # Where a side has both, air lies on the fluid.
    is_air = bodies.by_side(*dry).mul_(1 - bodies.by_side(*wet) * ramp((dependent - level) * half[1]))
    air, fluid = gone * is_air, gone * (1 - is_air)
    # The visceral pleura shows as a line.
    maps.fill.addcmul_(air * (1 - air), (1 - maps.fill) * draws.uniform(0, 0.7))
    maps.fill.lerp_(maps.fill.minimum(1 - lung), air).add_((1 - maps.fill).mul_(fluid))
    bodies.pneumothorax.addcmul_(lung, air)
    # Fluid also opens the costophrenic recess, below where the lung reached.
    reach_mm = (fluid_mm * draws.uniform(0.2, 1.3)).clamp_(max=draws.uniform(15, 60))
    recess = ramp(reach_mm - maps.below_mm - 2).mul_(1 - lung).mul_(ramp(1.2 - maps.solid, 0.08)).mul_(1 - is_air)
    bodies.effusion.addcmul_(lung, fluid).add_(recess)
    maps.fill.add_((1 - maps.fill).mul_(recess))
    maps.solid.lerp_(draws.uniform(0.995, 1.022).expand_as(fluid), bodies.effusion)
    for side in (maps.right, maps.left):
        side.mul_(1 - gone)

    collapse_mm = (draws.field(35) * 0.6 + 0.7 - 0.6 * relative[0]).mul_(draws.chance(0.6) * draws.uniform(0, 18))
    collapse_mm *= 1 - 0.7 * is_thin
    collapsed = ramp(collapse_mm.minimum(fluid_mm) - depth_mm - 2, 6)
    return collapsed.mul_(receded).maximum(layer).mul_(1 - is_air * receded)


def _sides(draws: Draws, probability: float, both: float) -> tuple[Tensor, Tensor]:
    """Whether the right and the left side have something that a chest has with this probability."""
    has, twice, right = draws.sometimes(probability), draws.chance(both), draws.chance(0.5)
    return has * twice.maximum(right), has * twice.maximum(1 - right)
