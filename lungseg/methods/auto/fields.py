"""The lungs as a probability on the scan's own voxels, and the masks and outlines that follow from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lungseg.contours.batch import Contours
from lungseg.contours.trace import trace
from lungseg.devices import CPU
from lungseg.labels import AIRWAY, EFFUSION, LEFT, PNEUMOTHORAX, RIGHT
from lungseg.methods.auto.estimate import Box, Estimate
from lungseg.methods.auto.upsampling import reach, upsampled
from lungseg.methods.auto.wall import FULL, Wall
from lungseg.networks.chest import WHOLE
from lungseg.networks.mlp import WindowMLP
from lungseg.ops.memory import large_zeros
from lungseg.stack import Stack

HALF = FULL // 2
# A coarse share up to this counts as none.
TRACE = 4


@dataclass(frozen=True, eq=False)
class LungField:
    """The probability of lung, from `FULL` for the right down to `-FULL` for the left, in bytes.

    It is one lung's lead over the other and the airway, interpolated over `box`, except where the window MLP has
    decided. The lead is low at the junction line and the tracheal wall, which leaves those to the MLP. The field is
    kept in this small form, on the host, and each use interpolates it again.

    Attributes:
        shape: The stack's.
        decided, decisions: Rising flat indices into the box, and the MLP's values there.
    """

    estimate: Estimate
    shape: tuple[int, ...]
    box: Box | None
    decided: Tensor
    decisions: Tensor

    def parts(self) -> Iterator[tuple[Box, Tensor]]:
        for part, values, offset in _interpolated(self.estimate, self.box, CPU):
            first, last = self.decided.numpy().searchsorted([offset, offset + values.numel()])
            values.view(-1)[self.decided[first:last] - offset] = self.decisions[first:last]
            yield part, values

    def probability(self) -> Tensor:
        """Above a half exactly where the mask has a lung."""
        probability = large_zeros(self.shape, self.decisions, torch.float32)
        for part, values in self.parts():
            probability[part] = values.abs_() / FULL
        return probability

    def outlines(self, pixel_mm: tuple[float, ...]) -> Contours:
        """Where each lung's probability crosses a half, between the voxels of each slice."""
        outlines = [trace(torch.zeros((1, 1, 1), device=CPU), pixel_mm)]
        for (run, rows, columns), values in self.parts():
            corner_mm = torch.tensor([rows.start * pixel_mm[0], columns.start * pixel_mm[1]], device=CPU)
            for side, sign in ((RIGHT, 1), (LEFT, -1)):
                found = trace(values * (sign / FULL) - 0.5, pixel_mm, side)
                outlines.append(replace(found, points=found.points + corner_mm, slices=found.slices + run.start))
        return Contours.join(outlines)


def place_lungs(stack: Stack, estimate: Estimate, mlp: WindowMLP | None, band: float) -> tuple[Tensor, LungField]:
    """The mask, and the field that it was cut from.

    In CT, the MLP looks at shares whose logit is within `band` of 0. MR has no level that marks the boundary.
    """
    labels, box = large_zeros(stack.voxels.shape, stack.voxels, torch.uint8), reach(estimate, estimate.lung > TRACE)
    wall = Wall(mlp, stack, estimate, band) if mlp and band and stack.modality == "ct" else None
    decided, decisions = [labels.new_zeros(0, dtype=torch.long)], [labels.new_zeros(0, dtype=torch.int8)]
    for part, values, offset in _interpolated(estimate, box, labels.device):
        if wall:
            at, found = wall(values, part)
            values.view(-1).index_copy_(0, at, found)
            decided.append(at + offset)
            decisions.append(found)
        # Comparisons in place stay bytes, and run faster.
        torch.add(values.clone().gt_(HALF), values.lt_(-HALF), alpha=LEFT, out=labels.view(torch.int8)[part])
    return labels, LungField(estimate, tuple(labels.shape), box, torch.cat(decided).cpu(), torch.cat(decisions).cpu())


def _interpolated(estimate: Estimate, box: Box | None, device: torch.device) -> Iterator[tuple[Box, Tensor, int]]:
    """Each run of the box's slices, its values, and how many of the box's voxels come before it."""
    lead = estimate.shares[RIGHT].astype(np.float32) - estimate.shares[LEFT]
    signed = np.copysign((np.abs(lead) - estimate.shares[AIRWAY]).clip(min=0), lead) * ((FULL + 0.5) / WHOLE)
    offset = 0
    for part, values in upsampled(estimate, torch.from_numpy(signed).to(device), box) if box else ():
        yield part, values.to(torch.int8), offset
        offset += values.numel()


def beside_lungs(estimate: Estimate, shape: tuple[int, ...]) -> Tensor:
    """A mask of the airway, effusion and pneumothorax, which a lung's own mask goes over."""
    labels = large_zeros(shape, torch.empty(0, device=CPU), torch.uint8)
    lung = estimate.lung
    for value in (AIRWAY, EFFUSION, PNEUMOTHORAX):
        # It takes what it has a quarter of, and more of than all else that is not lung.
        own = estimate.shares[value].astype(np.float32)
        if box := reach(estimate, own > WHOLE / 4):
            margin = np.minimum((4 * own - WHOLE) / 3, 2 * own + lung - WHOLE)
            for part, values in upsampled(estimate, torch.from_numpy(margin), box):
                labels[part].masked_fill_(values > 0, value)
    return labels
