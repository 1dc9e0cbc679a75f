"""The recipe of a batch of synthetic scans."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.networks.intensity import mr_levels, normalise
from lungseg.training.synthesis.contrast import ct_signal, mr_signal
from lungseg.training.synthesis.disease import add_distractions, sicken
from lungseg.training.synthesis.draws import Draws
from lungseg.training.synthesis.pose import pose
from lungseg.training.synthesis.scanner import acquire, field_of_view, round_view
from lungseg.training.synthesis.sources import Source

CT_SHARE = 0.45


@dataclass
class Scans:
    """Normalised scans with their labels, as `auto` views them.

    Attributes:
        coarse: (B, D, H, W) images with 4 mm voxels.
        lungs: (B, 2, D, H, W) the share of each voxel that is right and left lung.
        seen: (B, D, H, W) whether a voxel is in the field of view.
        fine, fine_lung: (B, D, 2H, 2W) the images, and the share that is either lung.
        sign: (B,) 1 for CT and -1 for MR.
        flipped: (B, 2) whether the head, and the front, point the wrong way.
    """

    coarse: Tensor
    lungs: Tensor
    seen: Tensor
    fine: Tensor
    fine_lung: Tensor
    sign: Tensor
    flipped: Tensor


@torch.no_grad()
def synthesise(
    sources: Sequence[Source], count: int, shape: tuple[int, int, int] = (80, 80, 96), upright: bool = False
) -> Scans:
    """`count` random scans of `shape` coarse voxels, on the sources' device and from torch's random stream."""
    draws = Draws(count, (shape[0], 2 * shape[1], 2 * shape[2]), sources[0].maps.device)
    anatomy, within, flipped = pose(sources, draws, upright)
    anatomy, opacity = sicken(add_distractions(anatomy, draws), draws)
    is_ct = draws.chance(CT_SHARE)
    signal = mr_signal(anatomy, opacity, draws).lerp_(ct_signal(anatomy, draws), is_ct)
    image = round_view(acquire(signal, is_ct, draws), is_ct, draws)

    seen = (within & field_of_view(draws))[..., ::2, ::2]
    sample = torch.where(seen[:, ::2, ::2, ::2], image[:, ::2, ::4, ::4], torch.nan).flatten(1)
    air, tissue = (level.nan_to_num(1, 0).view(-1, 1, 1, 1) for level in mr_levels(sample))
    tissue = (tissue * draws.log_uniform(0.85, 1.15)).lerp(torch.ones_like(tissue), is_ct)
    fine = normalise(image, air * (1 - is_ct), tissue)
    lungs = torch.stack([F.avg_pool2d(lung, 2) * seen for lung in (anatomy.right, anatomy.left)], 1)
    fine_lung = (anatomy.right + anatomy.left).clamp_(max=1)
    return Scans(F.avg_pool2d(fine, 2) * seen, lungs, seen, fine, fine_lung, 2 * is_ct.flatten() - 1, flipped)
