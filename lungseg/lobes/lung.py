"""One lung of a mask, cropped to its box."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lungseg.labels import SIDES
from lungseg.ops.morphology import bounding_box
from lungseg.ops.regions import thinned
from lungseg.stack import Stack

# A lung's shape is sampled at about this spacing.
SAMPLE_MM = 3.0
# The scan cuts a lung if an end slice holds more than this share of the lung's largest cross-section.
CUT_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Lung:
    """Attributes:
    stack: The whole scan, in axial slices.
    side: RIGHT or LEFT.
    box: The part of the stack around the lung, with a margin of one voxel where there is room.
    mask: Boolean, over `box`.
    """

    stack: Stack
    side: int
    box: tuple[slice, ...]
    mask: Tensor

    @property
    def steps_mm(self) -> list[float]:
        """The spacing of `points_mm`: a whole number of voxels."""
        return [max(1, round(SAMPLE_MM / mm)) * mm for mm in self.stack.spacing_mm]

    @cached_property
    def points_mm(self) -> Tensor:
        """Positions (n, 3) that sample the lung evenly."""
        steps = [round(step / mm) for step, mm in zip(self.steps_mm, self.stack.spacing_mm)]
        index = thinned(self.mask, steps).nonzero()
        return self.positions_mm(index * index.new_tensor(steps) if len(index) else self.mask.nonzero())

    def positions_mm(self, index: Tensor) -> Tensor:
        """The positions in the stack of indices (n, 3) in the box, which may be fractional."""
        centres = index + index.new_tensor([part.start for part in self.box]) + 0.5
        return centres * centres.new_tensor(self.stack.spacing_mm)

    def cut_ends(self, axis: int) -> list[int]:
        """The ends of an axis, 0 or -1, at which the scan cuts the lung."""
        ends = [end for end in (0, -1) if self.mask.select(axis, end).any()]
        if not ends:
            return []
        areas = self.mask.view(torch.uint8).sum([other for other in range(3) if other != axis], dtype=torch.int32)
        return [end for end in ends if areas[end] > CUT_SHARE * areas.max()]


def lungs_of(stack: Stack, mask: Tensor) -> Iterator[Lung]:
    """The lungs that are present in a mask of the stack's shape."""
    both = bounding_box(mask)
    if not both[0].stop:
        return
    for side in SIDES:
        inner = bounding_box(mask[both] == side)
        if inner[0].stop:
            box = tuple(
                slice(max(outer.start + part.start - 1, 0), min(outer.start + part.stop + 1, size))
                for outer, part, size in zip(both, inner, mask.shape)
            )
            yield Lung(stack, side, box, mask[box] == side)
