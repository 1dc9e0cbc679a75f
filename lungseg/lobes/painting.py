"""Lobes on the scan's own grid, from the fissures' surfaces."""

from collections.abc import Mapping, Sequence
from itertools import product

import cc3d
import numpy as np
import torch
from torch import Tensor

from lungseg.lobes.anatomy import UPPER_LOBES, Fissure
from lungseg.lobes.lung import Lung
from lungseg.lobes.surfaces import Surface
from lungseg.ops.memory import chunks, on_host

# A surface's heights are tabulated at this spacing along it.
TABLE_MM = 0.25
# The horizontal fissure joins the oblique where it comes this near to it...
JUNCTION_MM = 10.0
# ...within this range of spreads behind the lung's centre.
JUNCTION_SPREADS = (-0.5, 0.7)
# Towards the hilum, that range ends further forward by this much for each spread.
HILAR_SHIFT = 0.4
# Behind the junction, the surface falls with at least this slope.
JUNCTION_FALL = 0.4
# A piece of a lobe that the scan's end cuts off from the rest is kept, if it is at least this share of the rest.
CUT_OFF_SHARE = 0.2


def painted(lung: Lung, surfaces: Mapping[Fissure, Surface]) -> Tensor:
    """The uint8 lobes in a lung's box."""
    device = lung.mask.device
    ups, backs, lefts = (
        (torch.arange(part.start, part.stop, device=device) + 0.5) * mm
        for part, mm in zip(lung.box, lung.stack.spacing_mm)
    )
    rows = torch.cartesian_prod(ups, backs, lefts[:1])
    lobes = lung.mask.new_full((len(rows), len(lefts)), UPPER_LOBES[lung.side], dtype=torch.uint8)
    for (fissure, surface), floor in reversed(list(zip(surfaces.items(), [None, *surfaces.values()]))):
        _, along, height = surface.coordinates(rows).unbind(1)
        index = ((along - along.min()) / TABLE_MM).round().long()
        positions = along.min() + torch.arange(int(index.max()) + 1, device=device) * TABLE_MM
        table = _heights(surface, floor, lefts - surface.centre_mm[2], positions).T.contiguous()
        for part in chunks(len(rows), len(lefts), device):
            lobes[part].masked_fill_(table.index_select(0, index[part]) > height[part, None], fissure.below)
    return lobes.view(lung.mask.shape).mul_(lung.mask)


def _heights(surface: Surface, floor: Surface | None, across_mm: Tensor, along_mm: Tensor) -> Tensor:
    """A surface's heights (U, V), which turn down where it nears any `floor`, so that it passes through that.

    Otherwise the horizontal could run up beside the oblique fissure, and leave a sliver of middle lobe there.
    """
    heights = surface.heights(across_mm, along_mm)
    if floor is None:
        return heights
    tried_mm = torch.linspace(*JUNCTION_SPREADS, 32, device=heights.device) * surface.scale_mm[1]
    apart_mm = floor.clearance(surface.points(across_mm, tried_mm).flatten(0, 1)).view(len(across_mm), -1)
    medial = (across_mm[:, None] / surface.scale_mm[0]).clamp(0, 2)
    rearmost_mm = tried_mm[-1] - HILAR_SHIFT * medial * surface.scale_mm[1]
    junction_mm = torch.where(apart_mm < JUNCTION_MM, tried_mm, torch.inf).amin(1, keepdim=True).minimum(rearmost_mm)
    fall_mm = JUNCTION_FALL * along_mm
    ceiling = (heights + fall_mm).masked_fill(along_mm < junction_mm, torch.inf).cummin(1).values - fall_mm
    return heights.minimum(ceiling)


def in_one_piece(lobes: Tensor, cut_ends: Sequence[int] = ()) -> Tensor:
    """Give each stray piece of a lobe to the lobes around it. An island of lung keeps its labels.

    `cut_ends` are the slices at which the scan cuts the lung, beyond which two pieces may be joined.
    """
    labels = np.pad(on_host(lobes), 1)
    pieces, count = cc3d.connected_components(labels, connectivity=6, return_N=True)
    # A piece's voxels are counted by the runs that they form along rows, which are far fewer.
    flat, numbers = labels.ravel(), pieces.ravel()
    starts = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    run_pieces, run_lengths = numbers[starts[:-1]], np.diff(starts)
    sizes = np.bincount(run_pieces, run_lengths, count + 1)
    lobe_of = np.zeros(count + 1, np.uint8)
    lobe_of[run_pieces] = flat[starts[:-1]]
    largest = np.zeros(256)
    np.maximum.at(largest, lobe_of, sizes)
    kept = lobe_of == 0
    kept[[np.argmax(sizes * (lobe_of == lobe)) for lobe in np.unique(lobe_of)]] = True
    for end in cut_ends:
        cut = np.unique(pieces[1:-1][end])
        kept[cut] |= sizes[cut] >= CUT_OFF_SHARE * largest[lobe_of[cut]]
    stray = ~kept[run_pieces]
    if not stray.any():
        return lobes
    lengths = run_lengths[stray]
    voxels = np.repeat(starts[:-1][stray] - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    _grow_into(labels, voxels)
    return torch.from_numpy(labels[1:-1, 1:-1, 1:-1]).to(lobes.device)


def _grow_into(labels: np.ndarray, voxels: np.ndarray) -> None:
    """Relabel `voxels`, flat indices of padded `labels`, from their neighbours: by faces first, then by corners."""
    flat = labels.ravel()
    before, flat[voxels] = flat[voxels], 0
    moves = np.array(sorted(product((-1, 0, 1), repeat=3), key=np.count_nonzero)[1:]) @ np.array(labels.strides)
    waiting = np.zeros(len(flat), bool)
    waiting[voxels] = True
    for steps in (moves[:6], moves):
        front = voxels[waiting[voxels]]
        while len(front):
            around = front[:, None] + steps
            found = flat[around].max(1)
            flat[front], waiting[front] = found, found == 0
            reached = around[found > 0].ravel()
            front = np.unique(reached[waiting[reached]])
    flat[voxels] = np.where(waiting[voxels], before, flat[voxels])
