"""What healthy sources lack: sick and missing lungs, bowel gas, and arms beside the chest."""

import torch
from torch import Tensor

from lungseg.edges.filters import gaussian_blur
from lungseg.training.synthesis.draws import Draws
from lungseg.training.synthesis.sources import Anatomy


def sicken(anatomy: Anatomy, draws: Draws) -> tuple[Anatomy, Tensor]:
    """The anatomy with disease in its lungs, and how opaque that disease is (B, H, W)."""
    fill, lung = anatomy.fill, anatomy.right + anatomy.left
    sick = draws.chance(0.65)
    rough, grain = draws.field(22), draws.field(7)

    # Emphysema or full inspiration, then ground glass or expiration.
    aerated = lung * (0.5 - fill).mul_(4).clamp_(0, 1)
    fill = fill * (1 - aerated * (draws.chance(0.25) * (draws.uniform(0.2, 0.9) + 0.3 * grain)).clamp_(0, 1))
    patches = torch.addcmul(draws.uniform(-1.5, 1.5), draws.field(60), draws.uniform(0, 2)).add_(rough, alpha=0.4)
    haze = patches.clamp_(0, 1) * (draws.chance(0.45) * sick * draws.uniform(0, 0.6))
    haze = haze * (1 + draws.uniform(0, 0.4) * grain)

    # Masses, most of them against the wall.
    wall = lung * (1 - lung) + 0.01 * lung
    roughness = rough * draws.uniform(0, 0.2)
    dense = torch.zeros_like(lung)
    for probability, largest_mm in ((0.5, 40), (0.25, 24)):
        dense = dense.maximum(draws.blob(wall, draws.uniform(6, largest_mm) * draws.chance(probability), roughness))
    # Consolidation, in the dependent lung or in patches.
    spread = draws.field(110)
    level_mm = draws.uniform(8, 42) * (spread * draws.uniform(0, 1.2) + draws.uniform(0.2, 1.6)).clamp_(-0.3, 1.1)
    layer = (level_mm.addcmul_(rough, draws.uniform(0, 5)) - anatomy.from_back_mm).div_(draws.log_uniform(1.5, 10))
    dense = dense.maximum(layer.clamp_(0, 1) * draws.chance(0.3))
    patches = (draws.field(50).add_(rough, alpha=0.4) - draws.uniform(0.7, 1.8)).mul_(draws.log_uniform(1.5, 12))
    dense = dense.maximum(patches.clamp_(0, 1) * draws.chance(0.2))
    bronchi = (grain - draws.uniform(1.0, 5.0)).clamp_(0, 1)
    opacity = (dense * (1 - bronchi) * (draws.uniform(0.75, 1.6).clamp(max=1) * sick)).maximum(haze).clamp_(0, 1)

    # A lung that is gone leaves tissue or fluid, and no label.
    both = draws.chance(0.005)
    gone_right, gone_left = (draws.chance(0.015).maximum(both) for _ in range(2))
    gone = gaussian_blur(anatomy.right * gone_right + anatomy.left * gone_left, 1.0)
    opacity = opacity.maximum(gone.mul_(8).clamp_(max=1))
    fill = fill + (1 - fill) * opacity * anatomy.pleura.lerp(lung, draws.chance(0.1))
    tissue = torch.addcmul(draws.uniform(0.99, 1.09), grain, draws.uniform(0, 0.02))
    solid = anatomy.solid.lerp(tissue, opacity * lung)
    right, left = anatomy.right * (1 - gone_right), anatomy.left * (1 - gone_left)
    return anatomy._replace(fill=fill, solid=solid, right=right, left=left), opacity * lung


def add_distractions(anatomy: Anatomy, plane: Tensor, draws: Draws) -> Anatomy:
    """Gas in the stomach and bowel, and arms that enclose air beside the chest."""
    rough = draws.field(30)
    under_lung = anatomy.belly * (anatomy.pleura.roll(6, 1) + 0.05)
    gas = draws.blob(under_lung, draws.uniform(10, 50) * draws.chance(0.5), rough * 0.15)
    loops = (rough - draws.uniform(0.6, 3.0)).mul_(6).clamp_(0, 1)
    fill = anatomy.fill * (1 - gas.maximum(loops) * anatomy.belly * draws.uniform(0.85, 1.3).clamp(max=1))

    # An arm is a disc in an axial slice, and a bar in a coronal one.
    rows, columns = draws.axes_mm
    across = columns.abs() - draws.uniform(150, 215) - rows * draws.uniform(-0.1, 0.25) * (plane == 1)
    depth_mm = draws.uniform(28, 55) - (across**2 + (rows - draws.uniform(-30, 50)) ** 2 * (plane == 0)).sqrt_()
    arms = (depth_mm / 2).clamp_(0, 1) * (1 - anatomy.body) * (draws.chance(0.35) * (plane < 2))
    fat, bone = (depth_mm < draws.uniform(3, 18)).float(), (depth_mm > 32).float()
    solid = anatomy.solid.lerp(1.05 - 0.15 * fat + 0.4 * bone, arms)
    return anatomy._replace(fill=fill.maximum(arms), solid=solid, body=anatomy.body.maximum(arms))
