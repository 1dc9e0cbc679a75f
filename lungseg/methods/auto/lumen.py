"""The airway's lumen at a CT's own resolution.

Where the trachea lies against a lung, its wall is thinner than the network's voxels, and the window MLP cannot tell on
which side of it a dark voxel lies. So the lumen is grown from the airway's core until it meets the wall,
and then through that wall.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from lungseg.labels import AIRWAY
from lungseg.methods.auto.estimate import Box, Estimate
from lungseg.methods.auto.upsampling import upsampled
from lungseg.networks.chest import WHOLE
from lungseg.ops.regions import grown
from lungseg.stack import Stack

# Lumen is darker than this; the wall, even with partial volume, is brighter.
LUMEN_HU = -780
# The airway's share in its core, and the least in any voxel that the lumen grows into.
CORE_SHARE, LEAST_SHARE = 0.75, 0.1
# How far the lumen grows within a slice, in the network's voxels; and the thickness of its wall, 2 mm in an adult.
REACH_VOXELS, WALL_VOXELS = 1.25, 0.5


@dataclass(frozen=True, eq=False)
class Lumen:
    """Its `mask`, with the wall, in one `box` of the stack."""

    box: Box
    mask: Tensor

    def clear(self, values: Tensor, box: Box) -> None:
        """Set the lumen to zero among the `values` of another box."""
        starts = [max(ours.start, theirs.start) for ours, theirs in zip(self.box, box)]
        stops = [min(ours.stop, theirs.stop) for ours, theirs in zip(self.box, box)]
        if all(start < stop for start, stop in zip(starts, stops)):
            in_values, in_mask = (
                [slice(start - part.start, stop - part.start) for start, stop, part in zip(starts, stops, whole)]
                for whole in (box, self.box)
            )
            values[*in_values].masked_fill_(self.mask[*in_mask], 0)


def find_lumen(stack: Stack, estimate: Estimate) -> Iterator[Lumen]:
    """The lumen with its wall, a run of slices at a time."""
    coarse, pixels = estimate.shares[AIRWAY], estimate.voxel_mm / max(stack.spacing_mm[1:])
    shares = torch.from_numpy(coarse).to(stack.device) / WHOLE
    for box, share in upsampled(estimate, shares, coarse > LEAST_SHARE * WHOLE):
        dark = stack.held.within(box).copy().float() < LUMEN_HU
        lumen = dark & (share > CORE_SHARE)
        lumen = _grown_within(lumen, dark & (share > LEAST_SHARE), math.floor(REACH_VOXELS * pixels))
        yield Lumen(box, _grown_within(lumen, lumen | ~dark, math.floor(WALL_VOXELS * pixels)))


def _grown_within(mask: Tensor, allowed: Tensor, steps: int) -> Tensor:
    """A mask grown within its slices, one axis at a time, so that it cannot cross a diagonal wall."""
    for axis in (1, 2) * steps:
        mask = grown(mask, [axis]).bitwise_and_(allowed)
    return mask
