"""The lungs as a probability on the scan's own voxels, and the masks and outlines that follow from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lungseg.contours.batch import Contours
from lungseg.contours.trace import trace
from lungseg.devices import CPU
from lungseg.labels import AIRWAY, EFFUSION, LEFT, PNEUMOTHORAX, RIGHT
from lungseg.methods.auto.estimate import Box, Estimate
from lungseg.methods.auto.lumen import Lumen
from lungseg.methods.auto.upsampling import upsampled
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

    It is one lung's lead over the other and the airway, interpolated, except in the airway's lumen and where the window
    MLP has decided. The lead is low at the junction line and the tracheal wall, which leaves those to the MLP. The
    field is kept in this small form, on the host, and each use interpolates it again.

    Attributes:
        shape: The stack's.
        decided: (n, 4) voxels of the stack, slice by slice, each followed by the MLP's value there.
    """

    estimate: Estimate
    shape: tuple[int, ...]
    lumen: Sequence[Lumen]
    decided: Tensor

    def parts(self) -> Iterator[tuple[Box, Tensor]]:
        slices = self.decided[:, 0].contiguous().numpy()
        for part, values in _interpolated(self.estimate, self.lumen, CPU):
            first, last = slices.searchsorted([part[0].start, part[0].stop])
            *voxels, decisions = self.decided[first:last].unbind(1)
            values[*(along - span.start for along, span in zip(voxels, part))] = decisions.to(torch.int8)
            yield part, values

    def probability(self) -> Tensor:
        """Above a half exactly where the mask has a lung."""
        probability = large_zeros(self.shape, self.decided, torch.float32)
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


def place_lungs(
    stack: Stack, estimate: Estimate, lumen: Sequence[Lumen], mlp: WindowMLP | None, band: float
) -> tuple[Tensor, LungField]:
    """The mask, and the field that it was cut from.

    In CT, the MLP looks at shares whose logit is within `band` of 0. MR has no level that marks the boundary.
    """
    labels = large_zeros(stack.shape, stack.held.stored, torch.uint8)
    wall = Wall(mlp, stack, estimate, band) if mlp and band and stack.modality == "ct" else None
    decided = [labels.new_zeros((0, 4), dtype=torch.int32)]
    for part, values in _interpolated(estimate, lumen, labels.device):
        if wall:
            decided.append(torch.column_stack(wall.decide(values, part)))
        # Comparisons in place stay bytes, and run faster.
        torch.add(values.clone().gt_(HALF), values.lt_(-HALF), alpha=LEFT, out=labels.view(torch.int8)[part])
    lumen = [Lumen(run.box, run.mask.cpu()) for run in lumen]
    return labels, LungField(estimate, tuple(labels.shape), lumen, torch.cat(decided).cpu())


def _interpolated(estimate: Estimate, lumen: Sequence[Lumen], device: torch.device) -> Iterator[tuple[Box, Tensor]]:
    """The box around the lungs in each run of slices, and its values."""
    support = estimate.lung > TRACE
    lead = estimate.shares[RIGHT].astype(np.int16) - estimate.shares[LEFT]
    signed = (np.abs(lead) - estimate.shares[AIRWAY]).clip(min=0) * np.sign(lead) * support
    for part, values in upsampled(estimate, torch.from_numpy(signed).to(device) * ((FULL + 0.5) / WHOLE), support):
        values = values.to(torch.int8)
        for run in lumen:
            run.clear(values, part)
        yield part, values


def beside_lungs(estimate: Estimate, shape: tuple[int, ...]) -> Tensor:
    """A mask of the airway, effusion and pneumothorax, which a lung's own mask goes over."""
    labels = large_zeros(shape, torch.empty(0, device=CPU), torch.uint8)
    lung = estimate.lung
    for value in (AIRWAY, EFFUSION, PNEUMOTHORAX):
        # It takes what it has a quarter of, and more of than all else that is not lung.
        own = estimate.shares[value].astype(np.float32)
        if (support := own > WHOLE / 4).any():
            margin = np.minimum((4 * own - WHOLE) / 3, 2 * own + lung - WHOLE)
            for part, values in upsampled(estimate, torch.from_numpy(margin), support):
                labels[part].masked_fill_(values > 0, value)
    return labels
