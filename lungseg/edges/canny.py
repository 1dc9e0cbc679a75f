"""Canny edges as a list of points, grouped into strokes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.edges.filters import gaussian_blur
from lungseg.ops.morphology import components

# Smoothed images are rounded to multiples of one over this. The pixels on the two sides of a sharp edge then tie
# exactly, and the last bit of a matrix product, which differs between devices, does not choose between them.
GREY_LEVELS = 1024


@dataclass(frozen=True, eq=False)
class Edges:
    """E edge points. A stroke lies in one slice.

    Attributes:
        points: (E, 2) positions, as (row, column) millimetres from the outer corner of the slice.
        directions: (E, 2) unit gradients, from dark to bright.
        slices: (E,) the slice that each lies in.
        strokes: (E,) the stroke that each belongs to, numbered from 0.
        sizes_mm: (E,) the length of the connected edge that each lies on.
    """

    points: Tensor
    directions: Tensor
    slices: Tensor
    strokes: Tensor
    sizes_mm: Tensor

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def stroke_count(self) -> int:
        return int(self.strokes.max()) + 1 if len(self) else 0

    @cached_property
    def stroke_slices(self) -> Tensor:
        """(J,) the slice of each stroke."""
        return self.slices.new_zeros(self.stroke_count).scatter_(0, self.strokes, self.slices)

    def select(self, chosen: Tensor | slice) -> "Edges":
        """The points that a mask, an index or a slice picks, with their strokes renumbered."""
        points, directions, slices, strokes, sizes_mm = (getattr(self, f.name)[chosen] for f in fields(self))
        return Edges(points, directions, slices, strokes.unique(return_inverse=True)[1], sizes_mm)


def canny(images: Tensor, pixel_mm: Sequence[float], sigma_px: float = 0.7, stroke_mm: float | None = None) -> Edges:
    """The edges of thresholded slices (S, H, W), which run from -1 (dark) to 1 and may be grey between.

    Each point is moved along its gradient, by a pixel at most, to where the smoothed image is 0.

    Args:
        stroke_mm: Strokes are cut where they cross a square mesh of this size. With none, they stay whole.
    """
    _, height, width = images.shape
    smooth = F.pad(gaussian_blur(images, sigma_px), (2, 2, 2, 2), mode="replicate")
    smooth.mul_(GREY_LEVELS).round_().div_(GREY_LEVELS)
    stride, flat = width + 4, smooth.flatten()
    down, across = torch.zeros_like(smooth), torch.zeros_like(smooth)
    torch.sub(smooth[:, 3:-1, 2:-2], smooth[:, 1:-3, 2:-2], out=down[:, 2:-2, 2:-2])
    torch.sub(smooth[:, 2:-2, 3:-1], smooth[:, 2:-2, 1:-3], out=across[:, 2:-2, 2:-2])
    strength = torch.addcmul(down * down, across, across).flatten()
    step = (4 / (2.5 * sigma_px + 1)) ** 2  # the squared central difference across a full step, roughly
    where = (strength > 0.2**2 * step).nonzero()[:, 0]

    # Non-maximum suppression along the gradient.
    gradient = torch.stack([down.flatten()[where], across.flatten()[where]], 1)
    here = strength[where]
    directions = gradient * here.rsqrt()[:, None]
    along = (directions * 1.3066).round().long()  # 1 / (2 sin 22.5 degrees) picks the nearest of 8 neighbours
    along = along[:, 0] * stride + along[:, 1]
    peak = ((here > strength[where - along]) & (here >= strength[where + along])).nonzero()[:, 0]
    where, here, directions = where[peak], here[peak], directions[peak]

    # Hysteresis: a connected edge stays if any of it is strong.
    marked = torch.zeros_like(smooth, dtype=torch.bool)
    marked.view(-1)[where] = True
    labels, count = components(marked, by_slice=True, corners=True)
    slices, row, column = where // ((height + 4) * stride), where // stride % (height + 4), where % stride
    strokes = labels[slices, row, column].long()
    strong = torch.bincount(strokes[here > 0.4**2 * step], minlength=count) > 0
    sizes_mm = torch.bincount(strokes, minlength=count)[strokes].to(images.dtype) * (sum(pixel_mm) / 2)

    offset = (-2 * flat[where] * here.rsqrt()).clamp(-1, 1)
    scale = images.new_tensor(pixel_mm)
    points = (torch.stack([row, column], 1) - 1.5 + offset[:, None] * directions) * scale
    kept = strong[strokes]
    if stroke_mm is not None:
        tiles = (points / stroke_mm).long()
        strokes = (strokes << 32) + (tiles[:, 0] << 16) + tiles[:, 1]
    return Edges(points, F.normalize(directions / scale, dim=1), slices, strokes, sizes_mm).select(kept)
