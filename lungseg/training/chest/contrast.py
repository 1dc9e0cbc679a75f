"""The signal that anatomy gives in CT and in MR, with air at 0 and soft tissue about 1."""

from itertools import pairwise

import torch
from torch import Tensor

from lungseg.edges.filters import blur_volumes
from lungseg.training.chest.draws import Draws, constant, ramp
from lungseg.training.chest.sources import Maps
from lungseg.training.synthesis.contrast import KNOTS

# How far from air a gradient echo loses signal.
DEPHASING_MM = 3.0
# Typical signal of fat, muscle, enhancing organs, marrow, blood, lesions and fluid. Each is varied widely.
SEQUENCES = {
    "T1": (1.0, 0.4, 0.5, 0.55, 0.35, 0.4, 0.25),
    "T1, dark blood": (1.0, 0.35, 0.45, 0.55, 0.08, 0.4, 0.25),
    "T2, dark blood": (1.0, 0.25, 0.45, 0.45, 0.08, 0.6, 1.3),
    "balanced, bright blood": (1.0, 0.3, 0.45, 0.4, 0.85, 0.5, 1.2),
    "fat-suppressed T1": (0.2, 0.6, 0.85, 0.35, 1.0, 0.75, 0.35),
    "fat-suppressed T2": (0.2, 0.35, 0.6, 0.3, 0.25, 0.7, 1.5),
    "proton density": (0.95, 0.75, 0.75, 0.55, 0.65, 0.7, 0.9),
    "spoiled gradient echo": (1.0, 0.55, 0.6, 0.45, 0.35, 0.55, 0.35),
}


def ct_signal(maps: Maps, body: Tensor, draws: Draws) -> Tensor:
    """Density, with more or less contrast agent, and sometimes no table."""
    vessels = ramp(maps.solid - 1.02, 0.04).mul_(maps.blood).mul_(ramp(-maps.depth_mm - 2))
    solid = maps.solid + (maps.solid - 1.06).clamp_(min=0) * draws.uniform(-0.4, 0.3)
    solid.addcmul_(vessels, draws.chance(0.12) * draws.uniform(0, 0.25))
    # Without contrast, blood is no denser than a tumour.
    solid.lerp_(solid.clamp(max=draws.uniform(1.035, 1.055)), vessels.mul_(solid < 1.5).mul_(draws.chance(0.3)))
    return solid.mul_(maps.fill).mul_(body.maximum(draws.chance(0.85)))


def mr_signal(maps: Maps, body: Tensor, lesion: Tensor, effusion: Tensor, draws: Draws) -> Tensor:
    """A random sequence's signal, under a random coil's bias."""
    table = constant(tuple(SEQUENCES.values()), draws.device)
    typical = table[torch.randint(len(table), (draws.count,), device=draws.device)]
    varied = typical * torch.randn_like(typical).mul_(0.25).exp_()
    fat, muscle, organ, marrow, blood, tumour, fluid = (varied / varied[:, :2].mean(1, True)).T[..., None, None, None]
    # Out of phase, fat and water cancel where they meet.
    border = (fat + muscle) / 2 * (1 - draws.chance(0.3) * draws.uniform(0.2, 0.8))
    values = (fat, border, muscle, organ, marrow, marrow * draws.uniform(0.1, 0.9))
    signal = fat.expand_as(maps.solid).clone()
    for (low, before), (high, after) in pairwise(zip(KNOTS, values)):
        signal.addcmul_(maps.solid.clamp(low, high).sub_(low), (after - before) / (high - low))

    watery = ramp(maps.solid - 0.99, 0.06)
    organs = (draws.field(70) * 3).clamp_(-1, 1).mul_(draws.uniform(0, 0.35))
    signal.mul_(organs.addcmul_(draws.field(14), draws.uniform(0, 0.15)).mul_(watery).exp_())
    flow = draws.field(25).mul_(draws.uniform(0, 0.4)).exp_()
    # The wall of the heart lies between its blood and the lung.
    pool = ramp(-maps.depth_mm - draws.uniform(-3, 6)).maximum(ramp(maps.depth_mm - 3))
    signal.lerp_(blood * flow, pool.mul_(maps.blood).mul_(watery).mul_(draws.uniform(0.5, 1)))
    signal.lerp_(tumour * flow.sqrt(), lesion).lerp_(fluid.expand_as(signal), effusion)
    # Aerated lung loses more signal than its density says, except at very short echo times.
    lost = (0.6 - maps.fill).mul_(2.5).clamp_(0, 1).mul_(draws.uniform(-0.3, 1.0))
    signal.mul_(maps.fill * (1 - lost)).mul_(body).mul_(_in_phase(maps.fill, draws))

    up, back, left = draws.axes_mm
    far_from_coil = ramp(maps.skin_mm - 15, 40).mul_(draws.uniform(-0.5, 0.6).clamp_(min=0))
    far_from_coil += torch.exp(-((back / 100) ** 2 + (left / 130) ** 2)) * draws.uniform(-0.5, 0.7).clamp_(min=0)
    slope = draws.vector(0.003) * draws.chance(0.3)
    bias = draws.field(170).mul_(draws.uniform(0, 0.3)).sub_(far_from_coil)
    bias += slope[0] * up - (up / 170) ** 2 * draws.uniform(-0.8, 0.8).clamp_(min=0) + slope[1] * back + slope[2] * left
    return signal.mul_(bias.exp_())


def _in_phase(fill: Tensor, draws: Draws) -> Tensor:
    """The share of their signal that volumes (B, S, H, W) keep. Air distorts the field, which dephases what is near."""
    air = blur_volumes(1 - fill, DEPHASING_MM / draws.voxel_mm)
    # Lung has lost its own signal already.
    return 1 - air.mul_(2).clamp_(max=1).mul_(fill).mul_(draws.uniform(0, 0.7))
