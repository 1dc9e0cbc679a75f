"""Random bodies: a source warped, scaled, turned and placed in the volume."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.training.synthesis.draws import Draws
from lungseg.training.synthesis.sources import Anatomy, Source


def pose(sources: Sequence[Source], draws: Draws, upright: bool) -> tuple[Anatomy, Tensor, Tensor]:
    """Anatomy (B, D, H, W); where it lies within its source; and (B, 2) if head or front point the wrong way.

    An `upright` body is not mirrored or turned over, and lies near the centre.
    """
    chosen = [sources[index] for index in torch.randint(len(sources), (draws.count,), device="cpu").tolist()]
    odd = 0.0 if upright else 1.0
    size = draws.log_uniform(0.82, 1.22).lerp(draws.log_uniform(0.38, 0.85), draws.chance(0.12 * odd))
    flips = [draws.chance(probability * odd) for probability in (0.06, 0.06, 0.2)]
    stretch = torch.cat([(1 - 2 * flip) * draws.log_uniform(0.86, 1.16) / size for flip in flips], 1).view(-1, 1, 3)
    turn = torch.randn(draws.count, 3, 3, device=draws.device) * (0.04 + 0.14 * draws.chance(0.15 * odd))[:, 0]
    skew = turn - turn.mT
    # The exponential's series, far enough for these angles; what it leaves is a slight shear.
    matrix = (torch.eye(3, device=draws.device) + skew + skew @ skew / 2) * stretch

    extent_mm = torch.stack([source.extent_mm for source in chosen])
    centre_mm = torch.stack([source.centre_mm for source in chosen])
    # Most volumes are about the lungs; the rest lie anywhere along the body.
    anywhere = (torch.rand_like(centre_mm[:, 0]) - 0.5) * extent_mm[:, 0]
    centre_mm[:, 0] = centre_mm[:, 0].lerp(anywhere, draws.chance(0.15).flatten())
    places = []
    for axis, (shift_mm, bend_mm) in enumerate(((40, 15), (25, 9), (25, 9))):
        linear = [matrix[:, axis, other].view(-1, 1, 1, 1) * line for other, line in enumerate(draws.axes_mm)]
        start = centre_mm[:, axis].view(-1, 1, 1, 1) + draws.uniform(-shift_mm, shift_mm)
        place = (start + linear[0] + linear[1] + linear[2]).addcmul_(draws.field(130), draws.uniform(0, bend_mm))
        place.addcmul_(draws.field(45), draws.uniform(0, 2.5))
        places.append(place.div_(extent_mm[:, axis].view(-1, 1, 1, 1) / 2))
    # Past its ends a source either stops, as a scan does, or carries on as its last slice.
    within = places[0].abs() < 1 + 9 * draws.chance(0.4)
    places[0].clamp_(-0.97, 0.97)
    grids = torch.stack(places[::-1], -1)
    maps = [F.grid_sample(s.maps[None], grid[None], align_corners=False) for s, grid in zip(chosen, grids)]
    anatomy = Anatomy(*torch.cat([part.transpose(0, 1) for part in maps], 1))
    right, left = anatomy.right.lerp(anatomy.left, flips[2]), anatomy.left.lerp(anatomy.right, flips[2])
    return anatomy._replace(right=right, left=left), within, torch.cat(flips[:2], 1).view(-1, 2).bool()
