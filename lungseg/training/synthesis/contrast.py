"""The signal that anatomy gives in CT and in MR."""

from itertools import pairwise

import torch
from torch import Tensor

from lungseg.training.synthesis.draws import Draws
from lungseg.training.synthesis.sources import Anatomy

# Typical signal of fat, muscle, enhancing organs, marrow, blood and lesions. Each is varied widely.
SEQUENCES = {
    "T1": (1.0, 0.4, 0.5, 0.55, 0.35, 0.4),
    "T1, dark blood": (1.0, 0.35, 0.45, 0.55, 0.08, 0.4),
    "T2, dark blood": (1.0, 0.25, 0.45, 0.45, 0.08, 0.7),
    "balanced, bright blood": (1.0, 0.3, 0.45, 0.4, 0.85, 0.6),
    "fat-suppressed T1": (0.2, 0.6, 0.85, 0.35, 1.0, 0.75),
    "fat-suppressed T2": (0.2, 0.35, 0.6, 0.3, 0.25, 0.9),
    "proton density": (0.95, 0.75, 0.75, 0.55, 0.65, 0.7),
    "spoiled gradient echo": (1.0, 0.55, 0.6, 0.45, 0.45, 0.55),
}
# The densities of fat, the border of fat and muscle, muscle, enhancing organs, marrow and cortical bone.
KNOTS = (0.91, 0.97, 1.03, 1.13, 1.28, 1.6)


def ct_signal(anatomy: Anatomy, draws: Draws) -> Tensor:
    """Density, with more or less contrast agent, and sometimes no table."""
    enhanced = (anatomy.solid - 1.0).mul_(25).clamp_(0, 1) * anatomy.blood * (1 - anatomy.pleura)
    above = (anatomy.solid - 1.05).clamp_(min=0) * draws.uniform(-0.5, 0.3)
    solid = (anatomy.solid + above).addcmul_(enhanced, draws.chance(0.2) * draws.uniform(0, 0.3))
    table = anatomy.body.maximum(draws.chance(0.8))
    return solid.mul_(anatomy.fill).mul_(table).mul_(draws.uniform(0.97, 1.03)).add_(draws.uniform(-0.025, 0.025))


def mr_signal(anatomy: Anatomy, opacity: Tensor, draws: Draws) -> Tensor:
    """A random sequence's signal, under a random coil's bias."""
    table = torch.tensor(list(SEQUENCES.values()), device="cpu")
    typical = table[torch.randint(len(table), (draws.count,), device="cpu")].to(draws.device, non_blocking=True)
    varied = typical * torch.randn_like(typical).mul_(0.25).exp_()
    varied = varied / varied[:, :2].mean(1, keepdim=True)
    fat, muscle, organ, marrow, blood, lesion = varied.T.reshape(6, -1, 1, 1)
    # Out of phase, fat and water cancel where they meet.
    border = (fat + muscle) / 2 * (1 - draws.chance(0.3) * draws.uniform(0.2, 0.8))
    values = (fat, border, muscle, organ, marrow, marrow * draws.uniform(0.1, 0.9))
    signal = fat.expand_as(anatomy.solid).clone()
    for (low, before), (high, after) in pairwise(zip(KNOTS, values)):
        signal.addcmul_(anatomy.solid.clamp(low, high).sub_(low), (after - before) / (high - low))

    watery = (anatomy.solid - 0.96).mul_(16).clamp_(0, 1)
    organs = (
        draws.field(70)
        .mul_(3)
        .clamp_(-1, 1)
        .mul_(draws.uniform(0, 0.35))
        .add_(draws.field(14) * draws.uniform(0, 0.15))
    )
    signal.mul_(organs.mul_(watery).exp_())
    signal.lerp_(
        blood * draws.field(25).mul_(draws.uniform(0, 0.35)).exp_(),
        anatomy.blood * watery * draws.uniform(0.5, 1),
    )
    signal.lerp_(lesion, opacity)
    # Aerated lung loses more signal than its density says, except at very short echo times.
    lost = (0.7 - anatomy.fill).mul_(2.5).clamp_(0, 1).mul_(draws.uniform(-0.3, 1.0))
    signal.mul_(anatomy.fill * (1 - lost)).mul_(anatomy.body)

    rows, columns = draws.axes_mm
    far_from_coil = torch.exp(-((rows / 100) ** 2 + (columns / 130) ** 2)) * draws.uniform(-0.4, 0.9).clamp(min=0)
    falloff = (rows / 170) ** 2 * draws.uniform(-0.8, 0.8).clamp(min=0)
    return signal.mul_((draws.field(170).mul_(draws.uniform(0, 0.35)) - far_from_coil - falloff).exp_())
