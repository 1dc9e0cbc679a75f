"""The window MLP at a CT's own resolution, where the coarse estimate and the image leave a boundary open."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.labels import AIRWAY, LEFT, PNEUMOTHORAX, RIGHT
from lungseg.methods.auto.estimate import Box, Estimate
from lungseg.methods.auto.upsampling import at_voxels
from lungseg.networks.chest import VOXEL_MM, WHOLE
from lungseg.networks.mlp import WindowMLP
from lungseg.ops.indices import flat_nonzero, unravelled
from lungseg.ops.memory import chunks
from lungseg.stack import Stack

# Inputs beside the window: the voxels in the next slices, three coarse shares, and the voxel's length and width.
EXTRAS = 7
# A probability of 1, in signed bytes.
FULL = 127
# Brightness is a signed byte too, with air at minus this and soft tissue at about this.
TISSUE = 64
# Brighter tissue is all the same to the MLP.
BRIGHTEST = 102
# Where the estimate and the image agree, the MLP still decides if their margins together are under this.
CLEAR = 38


class Patch:
    """The brightness in and around a `box` of the stack, from which the MLP's windows are cut.

    A small body is `enlarged` by this factor, since the MLP learnt from adults.
    """

    def __init__(self, stack: Stack, box: Box, window: int, enlarged: float = 1.0) -> None:
        along_mm, *pixel_mm = stack.spacing_mm
        step, reach = max(1, round(min(pixel_mm) / along_mm)), window // 2
        margins, (air, tissue) = (step, reach, reach), stack.levels
        wider, missing = list[slice](), list[int]()
        for part, margin, size in zip(box, margins, stack.shape):
            wider.append(slice(max(part.start - margin, 0), part.stop + margin))
            missing[:0] = max(margin - part.start, 0), max(part.stop + margin - size, 0)
        image = stack.held.within(wider).copy().float().sub_(air + tissue / 2).mul_(2 * TISSUE / tissue)
        image = image.clamp_(-TISSUE, BRIGHTEST).to(torch.int8).contiguous()
        self.image = F.pad(image[None], missing, mode="replicate")[0] if any(missing) else image
        self.inside = self.image[tuple(slice(margin, -margin) for margin in margins)]

        self.window, self.next_slice = window, step * self.image.stride(0)
        self.centre = self.next_slice + reach * (self.image.stride(1) + 1)
        # Rows beyond the window's are gathered too and then overwritten, which spares a copy.
        rows = np.pad(np.arange(window), (0, math.ceil(EXTRAS / window)))
        self.row_starts = image.new_tensor(self.next_slice + rows * self.image.stride(1), dtype=torch.int32)
        sizes = min(enlarged * along_mm * step, 10) / 2.5, enlarged * math.sqrt(math.prod(pixel_mm)) / 1.5
        self.facts = image.new_tensor([math.log(size) for size in sizes], dtype=torch.float32)

    def open(self, shares: Tensor, least: int) -> Tensor:
        """Which voxels the MLP must decide, from the box's coarse `shares` of lung in bytes up to `FULL`.

        A dark voxel inside the coarse lung is settled, as is a bright one outside it, and any whose share is within
        `least` of none or all.
        """
        lean, bright = shares - TISSUE, self.inside.clamp(max=TISSUE - 1)
        opposed, unclear = (lean ^ bright).ge_(0), (lean - bright).abs_().lt_(CLEAR)
        return opposed.bitwise_or_(unclear).bitwise_and_(lean.abs_().lt_(TISSUE - least)).view(torch.bool)

    def inputs(self, voxels: Tensor, shares: Tensor) -> Tensor:
        """The MLP's inputs (n, window² + EXTRAS) at `voxels` (n, 3) of the box.

        `shares` (n, 3) are their lung's coarse lead, as in `LungField`, and the shares of the other lung, and of airway
        and pneumothorax.
        """
        slices, rows, columns = voxels.int().unbind(1)
        index = columns.add(rows, alpha=self.image.stride(1)).add_(slices, alpha=self.image.stride(0))
        flat, area = self.image.view(-1), self.window**2
        # Gathering whole rows of the windows is several times faster than gathering their voxels.
        rows = flat.unfold(0, self.window, 1).index_select(0, (index[:, None] + self.row_starts).view(-1))
        inputs = rows.view(-1, self.window * len(self.row_starts))[:, : area + EXTRAS]
        for column, shift in enumerate((-self.next_slice, self.next_slice), area):
            inputs[:, column] = flat[self.centre + shift :].index_select(0, index)
        inputs = inputs.float().mul_(1 / TISSUE)
        inputs[:, -5:-2] = 4 * shares
        inputs[:, -5] -= 2
        inputs[:, -2:] = self.facts
        return inputs


class Wall:
    """Decides the open voxels whose coarse logit is within `band` of 0."""

    def __init__(self, mlp: WindowMLP, stack: Stack, estimate: Estimate, band: float) -> None:
        self.mlp, self.stack, self.estimate = mlp, stack, estimate
        self.least = max(1, round(FULL / (1 + math.exp(band))))
        shares = estimate.shares
        rivals = np.stack([np.minimum(shares[RIGHT], shares[LEFT]), shares[AIRWAY] + shares[PNEUMOTHORAX]])
        self.rivals = torch.from_numpy(rivals).to(stack.device) / WHOLE

    def decide(self, values: Tensor, box: Box) -> tuple[Tensor, Tensor]:
        """Correct the interpolated `values` of a `LungField` in a `box`. Gives the stack's voxels, and their values."""
        patch = Patch(self.stack, box, self.mlp.window, VOXEL_MM / self.estimate.voxel_mm)
        at = flat_nonzero(patch.open(values.abs(), self.least))
        voxels = unravelled(at, values.shape)
        signed = values.view(-1).index_select(0, at)
        in_stack = voxels + voxels.new_tensor([part.start for part in box])
        rivals = at_voxels(self.estimate, self.rivals, in_stack)
        shares = torch.cat([signed.abs()[:, None] / FULL, rivals], 1)
        found = torch.empty_like(shares[:, 0])
        for part in chunks(len(at), self.mlp.hidden.in_features, at.device):
            found[part] = self.mlp.classify(patch.inputs(voxels[part], shares[part]))[:, 0]
        # Lumen and free air are as dark as lung, so there the network's word stands.
        found.sigmoid_().mul_(shares[:, 0] > shares[:, 2])
        found = found.mul_(FULL).round_().to(torch.int8).mul_(signed.sign())
        values.view(-1).index_copy_(0, at, found)
        return in_stack, found
