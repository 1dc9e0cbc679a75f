"""Random slices through random bodies: a source warped, scaled, turned and cut."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.training.synthesis.draws import Draws
from lungseg.training.synthesis.sources import Anatomy, Source

# For each of `geometry.PLANES`, where its slices, rows and columns run along a source's axes.
DIRECTIONS = (
    ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    ((0, 1, 0), (-1, 0, 0), (0, 0, 1)),
    ((0, 0, 1), (-1, 0, 0), (0, 1, 0)),
)
MOST_SOURCES = 8


@dataclass(frozen=True)
class Posed:
    """The `anatomy` (B, H, W), where it lies `within` its source, and (B, 1, 1) its `plane` and way up.

    `from_apex_mm` (3, B, H, W) is each pixel's place in its source, from midway between the tops of the lungs.
    """

    anatomy: Anatomy
    within: Tensor
    plane: Tensor
    upside_down: Tensor
    from_apex_mm: Tensor


def pose(sources: Sequence[Source], draws: Draws, planes: Sequence[float], plain: bool) -> Posed:
    """`planes` holds the odds of axial, coronal and sagittal. `plain` bodies are adults, the right way round."""
    count, device, odd = draws.count, draws.device, 0.0 if plain else 1.0
    groups = torch.arange(count, device=device).tensor_split(min(count, MOST_SOURCES))
    chosen = [sources[index] for index in torch.randint(len(sources), (len(groups),), device="cpu").tolist()]
    plane = torch.multinomial(torch.tensor(planes, device=device), count, replacement=True)
    frame = torch.tensor(DIRECTIONS, device=device).float()[plane]

    size = draws.log_uniform(0.82, 1.22).lerp(draws.log_uniform(0.4, 0.85), draws.chance(0.1 * odd))
    upside_down, mirrored = draws.chance(0.06 * odd), draws.chance(0.15 * odd) * (plane < 2).view(-1, 1, 1)
    stretch = torch.cat([(1 - 2 * flip) * draws.log_uniform(0.86, 1.16) / size for flip in (upside_down, mirrored)], 1)
    turn = torch.randn(count, 3, 3, device=device) * (0.045 + 0.14 * draws.chance(0.15 * odd))
    skew = turn - turn.mT
    # A rotation, by the first terms of the exponential's series.
    down, across = (frame[:, 1:] @ (torch.eye(3, device=device) + skew + skew @ skew / 2) * stretch).unbind(1)

    # A slice passes through a point of the lungs, near one, or anywhere in the body.
    extent_mm = torch.cat([source.extent_mm.expand(len(group), 3) for source, group in zip(chosen, groups)])
    centre_mm = torch.cat([source.points_mm.mean(0).expand(len(group), 3) for source, group in zip(chosen, groups)])
    through_mm = torch.cat([s.points_mm[torch.randint_like(g, len(s.points_mm))] for s, g in zip(chosen, groups)])
    through_mm += torch.randn_like(through_mm) * 35 * draws.chance(0.5)[:, 0]
    anywhere_mm = (torch.rand_like(extent_mm) - 0.5) * extent_mm
    through_mm = through_mm.lerp(anywhere_mm, draws.chance(0.12)[:, 0])
    centre_mm[:, 0] = centre_mm[:, 0].lerp(anywhere_mm[:, 0], draws.chance(0.06).flatten())
    # Scans of the neck and of the abdomen hold only the ends of the lungs.
    centre_mm[:, 0] += (
        (draws.chance(0.42) * draws.uniform(40, 190)).lerp(draws.uniform(-290, -150), draws.chance(0.16)).flatten()
    )
    through_mm[:, 0] += (draws.chance(0.06) * draws.uniform(100, 350)).flatten()
    centre_mm = centre_mm.lerp(through_mm, frame[:, 0])

    apex_mm = torch.cat([source.apex_mm.expand(len(group), 3) for source, group in zip(chosen, groups)])
    places, from_apex_mm = [], []
    for axis, (shift_mm, bend_mm) in enumerate(((30, 14), (20, 9), (20, 9))):
        start, row, column, half_mm = (v[:, axis, None, None] for v in (centre_mm, down, across, extent_mm / 2))
        start = start + draws.uniform(-shift_mm, shift_mm) * (1 - frame[:, 0, axis, None, None])
        place = start + row * draws.axes_mm[0] + column * draws.axes_mm[1]
        place.addcmul_(draws.field(130), draws.uniform(0, bend_mm)).addcmul_(draws.field(45), draws.uniform(0, 2.5))
        from_apex_mm.append(place - apex_mm[:, axis, None, None])
        places.append(place.div_(half_mm))
    # Past its ends a source either stops, as a scan does, or carries on as its last slice.
    within = places[0].abs() < 1 + 9 * draws.chance(0.8).maximum((plane == 0).view(-1, 1, 1))
    # Two samples across the slice's thickness give it partial volumes.
    thickness_mm = draws.uniform(1, 3).lerp(draws.uniform(3, 9), draws.chance(0.25))[:, 0]
    half = (frame[:, 0] * thickness_mm / extent_mm).flip(1)[:, None, None]
    places[0].clamp_(-0.96, 0.96)
    grids = torch.stack(places[::-1], -1).split([len(group) for group in groups])
    maps = [_cut(source.maps, grid, half[group]) for source, grid, group in zip(chosen, grids, groups)]
    anatomy = Anatomy(*torch.cat(maps, 1))
    # Some scans are reconstructed only within a circle.
    view = torch.hypot(*draws.axes_mm) < draws.uniform(150, 210) + 1000 * (draws.chance(0.8) + plane.view(-1, 1, 1))
    right, left = (
        a.lerp(b, mirrored) * view for a, b in ((anatomy.right, anatomy.left), (anatomy.left, anatomy.right))
    )
    pleura = (8 * (right + left)).clamp_(max=1).maximum(anatomy.pleura * view)
    anatomy = anatomy._replace(fill=anatomy.fill * view, right=right, left=left, pleura=pleura)
    return Posed(anatomy, within, plane.view(-1, 1, 1), upside_down, torch.stack(from_apex_mm))


def _cut(maps: Tensor, grid: Tensor, half: Tensor) -> Tensor:
    """A source's maps at `grid` (n, H, W, 3). Those that make the image are averaged `half` to either side."""
    sides = torch.stack([grid - half, grid + half])
    sharp = F.grid_sample(maps[:4].expand(2, -1, -1, -1, -1), sides, align_corners=False).mean(0)
    return torch.cat([sharp, F.grid_sample(maps[None, 4:], grid[None], "nearest", align_corners=False)[0]])
