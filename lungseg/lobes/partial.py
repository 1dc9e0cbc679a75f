"""The pose of a whole lung, from the part of it that a scan covers."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.lobes.lung import Lung
from lungseg.lobes.pose import REACH, Pose
from lungseg.networks.fissures import ShapePrior

# Cross-sections are compared at this many levels.
LEVELS = 24
# A lung's cross-section differs from the scaled mean lung's by about this share of its largest.
AREA_ERROR = 0.1
# Those differences are independent at levels this far apart.
INDEPENDENT_MM = 25.0
# Standard deviation of the logarithm of a lung's spread, among adults.
SPREAD_VARIATION = 0.13


def whole_pose(lung: Lung, prior: ShapePrior) -> Pose:
    """A lung's own pose; or where the scan cuts it, that in which the mean lung has its cross-sections."""
    matched = {axis: _matched(lung, prior, axis) for axis in range(3) if lung.cut_ends(axis)}
    if not matched:
        return Pose.of(lung.points_mm)
    poses = [matched.get(axis, matched[min(matched)]) for axis in range(3)]
    return Pose(
        torch.stack([pose.centre_mm[axis] for axis, pose in enumerate(poses)]),
        torch.stack([pose.spread_mm[axis] for axis, pose in enumerate(poses)]),
    )


def _matched(lung: Lung, prior: ShapePrior, axis: int) -> Pose:
    """The pose that best explains the cross-sections along one axis, which is rolled to the front meanwhile."""
    points_mm, usual_mm = lung.points_mm.roll(-axis, 1), prior.spread_mm[lung.side - 1].roll(-axis)
    occupancy = prior.occupancy[lung.side - 1].permute([(axis + step) % 3 for step in range(3)])
    device, cell = occupancy.device, 2 * REACH / len(occupancy)
    edges_mm, areas = _cross_sections(lung, axis)
    low_mm, high_mm = float(edges_mm[0]), float(edges_mm[-1])

    # Every combination of the centre's place, the length and the width; the last two in standard deviations.
    sizes = torch.linspace(-3, 3, 13, device=device)
    place, long, wide = torch.cartesian_prod(torch.linspace(-3, 3, 61, device=device), sizes, sizes).unbind(1)
    spread_mm, widening = usual_mm[0] * (SPREAD_VARIATION * long).exp(), (SPREAD_VARIATION * wide).exp()
    centre_mm = points_mm[:, 0].mean() + place * spread_mm
    sections = occupancy.sum((1, 2)) * cell**2 * usual_mm[1] * usual_mm[2]
    levels = ((edges_mm[:-1] + edges_mm[1:]) / 2 - centre_mm[:, None]) / spread_mm[:, None] / REACH
    grid = torch.stack([levels, torch.zeros_like(levels)], -1)[None]
    expected = F.grid_sample(sections.view(1, 1, 1, -1), grid, align_corners=False)[0, 0]
    errors = (areas / widening[:, None] ** 2 - expected) / (AREA_ERROR * sections.max())
    independent = max(2.0, (high_mm - low_mm) / INDEPENDENT_MM)
    best = int((errors.square().mean(1) * independent + long**2 + wide**2).argmin())

    # Along the other axes, the part of the mean lung that is in view has to have the same centre as the lung's.
    cells = (torch.arange(len(occupancy), device=device) + 0.5) * cell - REACH
    cells_mm = centre_mm[best] + cells * spread_mm[best]
    beyond = (cells_mm - cells_mm.clamp(low_mm, high_mm)).abs() / (cell * spread_mm[best])
    shown = (occupancy * (1 - beyond).clamp(min=1e-4)[:, None, None]).sum(0)
    shift = torch.stack([shown.sum(1) @ cells, shown.sum(0) @ cells]) / shown.sum()
    across_mm = usual_mm[1:] * widening[best]
    return Pose(
        torch.cat([centre_mm[best, None], points_mm[:, 1:].mean(0) - shift * across_mm]).roll(axis),
        torch.cat([spread_mm[best, None], across_mm]).roll(axis),
    )


def _cross_sections(lung: Lung, axis: int) -> tuple[Tensor, Tensor]:
    """The edges (LEVELS + 1,) of levels along an axis, and the lung's mean area (LEVELS,) in each, in mm².

    The levels include a little of the scan beyond the lung, whose emptiness also says where the lung is.
    """
    spacing_mm, part = lung.stack.spacing_mm, lung.box[axis]
    low_mm = max(0.0, part.start * spacing_mm[axis] - INDEPENDENT_MM)
    high_mm = min(lung.stack.shape[axis] * spacing_mm[axis], part.stop * spacing_mm[axis] + INDEPENDENT_MM)
    edges_mm = torch.linspace(low_mm, high_mm, LEVELS + 1, device=lung.mask.device)
    before = ((edges_mm[:, None] - lung.points_mm[:, axis]) / lung.steps_mm[axis] + 0.5).clamp_(0, 1).mean(1)
    return edges_mm, before.diff() / edges_mm.diff() * int(lung.mask.count_nonzero()) * math.prod(spacing_mm)
