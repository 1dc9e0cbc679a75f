"""The MLP's marks in a slab, as a force on the surfaces that cross it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.edges.filters import blur_matrix
from lungseg.lobes.evidence import STEP_MM, Slab
from lungseg.lobes.surfaces import Surface
from lungseg.networks.fissures import FissureMLP

# The MLP's probability is divided by this to give a likelihood ratio. A surface free to bend finds about this much
# in plain lung.
BASE_RATE = 0.1
# Added to every likelihood ratio, because a fissure may be incomplete. It bounds the cost of crossing a gap.
GAP = 0.4
# The likelihood ratio where nothing is seen. It is about that of plain lung, so a surface gains nothing by leaving.
UNSEEN = 0.4
# The lung under the pleura is free of vessels too. So a mark counts only with lung for this many samples on both
# sides of it; or for the fewer, if it is a bright sheet.
GAP_DEPTH_STEPS = 9
SHEET_DEPTH_STEPS = 3
# A fissure is visible where its ridge has this contrast, which is about 5 HU.
VISIBLE_CONTRAST = 0.03
# A mark within this many samples of a surface supports it.
SUPPORT_STEPS = 2


@dataclass(frozen=True)
class Marks:
    """What is found along the columns of `slab` with the indices `across` and `along`.

    Attributes:
        probability: The MLP's, (n, H). It marks a gap between vessels even where there is no sheet.
        sheet: Where there is a bright sheet along the slab, as there is at a visible fissure.
    """

    slab: Slab
    across: Tensor
    along: Tensor
    probability: Tensor
    sheet: Tensor

    @classmethod
    def of(cls, slab: Slab, network: FissureMLP) -> "Marks | None":
        """None if the slab misses the lung."""
        across, along = slab.columns()
        if not len(across):
            return None
        sheet = slab.ridge(across, along) > VISIBLE_CONTRAST
        return cls(slab, across, along, slab.logits(network, across, along).sigmoid(), sheet)

    @cached_property
    def trust(self) -> Tensor:
        """How far each mark (n, H) counts, from 0 to 1."""
        seen = self.slab.seen[self.across, self.along]
        near, far = (-_widened(-seen, steps) for steps in (SHEET_DEPTH_STEPS, GAP_DEPTH_STEPS))
        return torch.where(self.sheet, near, far)

    def profiles(self, mean: Surface, compliance_mm: Tensor, floor: Surface | None) -> "Profiles":
        """The marks above any `floor`, for surfaces that are `mean` moved by modes of this compliance."""
        slab, columns = self.slab, (self.across, self.along)
        inside = slab.clear_of(floor, *columns)
        grid = slab.across_mm, slab.along_mm
        return Profiles(
            self.probability,
            self.trust * inside,
            inside,
            mean.modes(slab.across_mm[self.across], slab.along_mm[self.along]) * compliance_mm,
            (slab.surface.heights(*grid) - mean.heights(*grid))[columns],
        )


@dataclass(frozen=True)
class Profiles:
    """The evidence along n columns, and how a surface can move along them.

    Attributes:
        probability, trust, inside: As in `Marks` and `Slab`, (n, H).
        modes: The surface's modes (n, M) at the columns, scaled by their compliance.
        middle_mm: The height (n,) of each column's middle sample above the mean fissure.
    """

    probability: Tensor
    trust: Tensor
    inside: Tensor
    modes: Tensor
    middle_mm: Tensor

    def blurred(self, sigmas_mm: Sequence[float]) -> Tensor:
        """For each sigma and sample (sigmas, 3, n, H): the log likelihood, and the force and stiffness of a spring.

        The spring's force is the slope of the log likelihood. Among marks, it leads to their mean, as in mean shift.
        It is given as it would be on the mean fissure.
        """
        count = self.probability.shape[1]
        blur = torch.stack([blur_matrix(count, sigma_mm / STEP_MM, self.probability).T for sigma_mm in sigmas_mm])
        variances = blur.new_tensor(sigmas_mm).square().view(-1, 1, 1)
        heights = (torch.arange(count, device=blur.device) - count // 2) * STEP_MM
        ratios = self.probability * self.trust / BASE_RATE
        near = ratios @ blur
        unseen = (1 - self.trust) @ blur
        total = near + UNSEEN * unseen + GAP
        # What is unseen is the same throughout, so only its border pulls.
        border = UNSEEN * variances * torch.gradient(unseen, spacing=STEP_MM, dim=2)[0]
        mass = near + 4 * UNSEEN * (unseen * (1 - unseen)).clamp_(min=0) + 1e-3
        targets = heights + ((ratios * heights) @ blur - near * heights + border) / mass + self.middle_mm[:, None]
        stiffness = mass / total / variances
        return torch.stack([(total / (UNSEEN + GAP)).log(), targets * stiffness, stiffness], 1)

    def read(self, tables: Tensor, amplitudes: Tensor) -> Tensor:
        """`tables` (T, n, H) where surfaces (B, M) cross the columns: (T, B, n), and 0 beyond the columns' ends."""
        scale = 2 / (tables.shape[2] * STEP_MM)
        places = torch.addmm(self.middle_mm[:, None], self.modes, amplitudes.T, beta=-scale, alpha=scale)
        # Each column is an image of one row.
        grid = F.pad(places[:, None, :, None], (0, 1))
        return F.grid_sample(tables.transpose(0, 1)[:, :, None], grid, align_corners=False)[:, :, 0].permute(1, 2, 0)

    def share(self, amplitudes: Tensor, marked: Tensor, region: Tensor) -> float | None:
        """The share of a surface (M,) in a `region` (n, H) that lies by `marked` samples; None if none is in it."""
        nearby = _widened(marked.float(), SUPPORT_STEPS) * region
        supported, area = self.read(torch.stack([nearby, region.float()]), amplitudes[None]).sum((1, 2)).tolist()
        return supported / area if area else None


def _widened(values: Tensor, steps: int) -> Tensor:
    """The maximum of profiles (n, H) within `steps` samples."""
    return torch.max_pool1d(values, 2 * steps + 1, 1, steps)
