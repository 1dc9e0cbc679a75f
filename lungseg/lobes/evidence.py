"""What the fissure MLP sees: a lung's contrast, resampled in a slab that follows a surface."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.edges.filters import blur_matrix
from lungseg.lobes.lung import Lung
from lungseg.lobes.surfaces import Surface
from lungseg.networks.fissures import VESSEL_WINDOW, FissureMLP
from lungseg.ops.memory import chunks
from lungseg.ops.morphology import erode
from lungseg.ops.resample import resize_slices

# The working resolution, and the spacing of samples along a column.
STEP_MM = 1.25
# Columns are two steps apart. The MLP classifies every second one in each direction, since windows overlap.
COLUMN_MM = 2 * STEP_MM
STRIDE = 2
# The pleura's partial volume looks like a fissure, so this much of the lung's rim is left out.
RIM_MM = 2.0
# The oblique fissure would attract the horizontal, so marks count only from this far above it.
FLOOR_MM = 8.0
# Nor do they count further than this many spreads behind the lung's centre.
REARMOST_SPREADS = 0.9
# The parenchyma's local level is a mean over about this radius.
BACKGROUND_MM = 8.0
# Values further above the local mean are cut to this before the mean is taken again, to leave vessels out of it.
BACKGROUND_CUT_HU = 30.0
# No fissure can be seen in parenchyma denser than this.
DENSE_HU = -350.0
# Contrast saturates towards 1, and is one half at this much above the parenchyma.
HALF_CONTRAST_HU = 150.0
# Contrast above this is counted as vessel.
VESSEL_CONTRAST = 0.25
# Vessel density is blurred by these sigmas along the surface and across it.
VESSEL_BLUR_MM = (4.0, 1.5)
# The columns of the vessel window are this many apart.
VESSEL_PITCH = 4
# A ridge is measured on patches of this sigma, against those this many samples to either side.
RIDGE_PATCH_MM = 3.0
RIDGE_STEPS = 2
# Brings the contrast of fissures to the order of 1 for the MLP.
GAIN = 4.0


@dataclass(frozen=True)
class Crop:
    """The box around one lung, at `STEP_MM` unless its slices are thicker.

    Attributes:
        hu: Float (S, H, W).
        lung: Its mask.
        corner_mm: The position of the box's outer corner in the stack.
    """

    hu: Tensor
    lung: Tensor
    corner_mm: Sequence[float]
    spacing_mm: Sequence[float]

    @classmethod
    def of(cls, lung: Lung) -> "Crop":
        mask, spacing_mm = lung.mask, lung.stack.spacing_mm
        shape = [max(2, round(size * mm / STEP_MM)) for size, mm in zip(mask.shape, spacing_mm)]
        if spacing_mm[0] > 0.75 * STEP_MM:
            shape[0] = len(mask)
        hu = lung.stack.within(lung.box).resized(shape[1:])
        ratios = [old / new for old, new in zip(mask.shape, shape)]
        for axis, (size, ratio) in enumerate(zip(shape, ratios)):
            mask = mask.index_select(axis, ((torch.arange(size, device=mask.device) + 0.5) * ratio).long())
        corner_mm = [part.start * mm for part, mm in zip(lung.box, spacing_mm)]
        return cls(resize_slices(hu, shape[0]), mask, corner_mm, [mm * ratio for mm, ratio in zip(spacing_mm, ratios)])


@dataclass(frozen=True)
class Slab:
    """Columns (U, V, H) of samples that cross a surface. The middle sample of each lies on it.

    Attributes:
        contrast: From -1 to 1, and 0 where the lung is not seen.
        seen: The share of each sample that is aerated lung, clear of its rim.
        inside: Whether a sample lies in the lung, clear of its rim.
        across_mm, along_mm: The columns' coordinates (U,) and (V,).
    """

    surface: Surface
    contrast: Tensor
    seen: Tensor
    inside: Tensor
    across_mm: Tensor
    along_mm: Tensor

    @property
    def offsets_mm(self) -> Tensor:
        """The height (H,) of each sample above the surface."""
        count = self.contrast.shape[2]
        return (torch.arange(count, device=self.contrast.device) - count // 2) * STEP_MM

    def columns(self, stride: int = STRIDE) -> tuple[Tensor, Tensor]:
        """The indices (n,) and (n,) of the columns that meet the lung, taking one in `stride` in each direction."""
        across, along = (self.inside[::stride, ::stride].any(2).nonzero() * stride).unbind(1)
        return across, along

    def clear_of(self, floor: Surface | None, across: Tensor, along: Tensor) -> Tensor:
        """Whether each sample (n, H) of the columns with these indices is in the lung, and well above any `floor`."""
        inside = self.inside[across, along]
        if floor is None:
            return inside
        feet = floor.coordinates(self.surface.points(self.across_mm, self.along_mm)[across, along])
        rise = self.offsets_mm[:, None] * (floor.axes @ self.surface.axes[2])
        index = ((feet[:, 1, None] + rise[:, 1]) / STEP_MM).round_().long()
        first, last = torch.stack(index.aminmax()).tolist()
        table = floor.heights(feet[:, 0], torch.arange(first, last + 1, device=index.device) * STEP_MM)
        in_front = self.along_mm[along, None] < REARMOST_SPREADS * self.surface.scale_mm[1]
        return inside & in_front & (feet[:, 2, None] + rise[:, 2] > table.gather(1, index - first) + FLOOR_MM)

    def profiles(self, across: Tensor, along: Tensor, window: int) -> Tensor:
        """The MLP's input (n, window² + 9, H) for the columns with these indices."""
        fine = _neighbours(self.contrast * GAIN, across, along, window, 1)
        return torch.cat([fine, _neighbours(self._vessels(), across, along, VESSEL_WINDOW, VESSEL_PITCH)], 1)

    def logits(self, network: FissureMLP, across: Tensor, along: Tensor) -> Tensor:
        """The MLP's output (n, H) along the columns with these indices."""
        profiles = self.profiles(across, along, network.window)
        parts = chunks(len(profiles), math.prod(profiles.shape[1:]), profiles.device)
        return torch.cat([network(profiles[part]) for part in parts])

    def ridge(self, across: Tensor, along: Tensor) -> Tensor:
        """How much brighter (n, H) a patch along the surface is than the patches on either side, vessels apart."""
        contrast = self.contrast.clamp(max=VESSEL_CONTRAST)
        sigmas = (RIDGE_PATCH_MM / COLUMN_MM, RIDGE_PATCH_MM / COLUMN_MM, 0.0)
        blurs = [blur_matrix(size, sigma, contrast) for size, sigma in zip(contrast.shape, sigmas)]
        patches = F.pad(_separable(contrast, blurs)[across, along], (RIDGE_STEPS, RIDGE_STEPS))
        return (
            patches[:, RIDGE_STEPS:-RIDGE_STEPS] - (patches[:, : -2 * RIDGE_STEPS] + patches[:, 2 * RIDGE_STEPS :]) / 2
        )

    def _vessels(self) -> Tensor:
        """The logarithm of vessel density over its mean in the slab; 0 where the lung is not seen."""
        vessels = (self.contrast - VESSEL_CONTRAST).clamp_(min=0)
        mean = (vessels.sum() / self.seen.sum().clamp(min=1)).clamp(min=1e-4)
        sigmas = (VESSEL_BLUR_MM[0] / COLUMN_MM, VESSEL_BLUR_MM[0] / COLUMN_MM, VESSEL_BLUR_MM[1] / STEP_MM)
        blurs = [blur_matrix(size, sigma, vessels) for size, sigma in zip(vessels.shape, sigmas)]
        return ((_separable(vessels, blurs) / mean + 0.05) / (_separable(self.seen, blurs) + 0.05)).log_() / 2


class SagittalSlices:
    """A lung's contrast against its own parenchyma, ready to be cut into slabs."""

    def __init__(self, crop: Crop) -> None:
        core = erode(crop.lung, RIM_MM, crop.spacing_mm)
        background = _parenchyma(crop.hu, core.float(), crop.spacing_mm)
        seen = core & (background < DENSE_HU)
        contrast = F.softsign(background.sub_(crop.hu).div_(-HALF_CONTRAST_HU)).mul_(seen)
        width = crop.hu.shape[2] // 2 * 2
        self.slices = contrast.new_empty(width, 3, *crop.hu.shape[:2])
        for channel, volume in enumerate((contrast, seen, core)):
            self.slices[:, channel] = volume.flatten(0, 1).T.contiguous()[:width].view(width, *crop.hu.shape[:2])
        self.corner_mm = contrast.new_tensor(crop.corner_mm)
        self.extent_mm = contrast.new_tensor([size * mm for size, mm in zip(crop.hu.shape, crop.spacing_mm)])
        self.lefts_mm = crop.corner_mm[2] + (torch.arange(width, device=contrast.device) + 0.5) * crop.spacing_mm[2]
        shadow = crop.lung.view(torch.uint8).amax(2).nonzero()
        self.shadow_mm = (shadow + 0.5) * contrast.new_tensor(crop.spacing_mm[:2]) + self.corner_mm[:2]

    def slab(self, surface: Surface, reach_mm: float) -> Slab:
        """The lung within `reach_mm` of `surface`."""
        centre, device = surface.centre_mm, self.slices.device
        spanned = torch.cat([(self.shadow_mm - centre[:2]) @ surface.axes[1, :2], centre.new_zeros(1)])
        first, last = (math.floor(end) for end in (torch.stack(spanned.aminmax()) / COLUMN_MM).tolist())
        across, along = self.lefts_mm - centre[2], torch.arange(2 * first, 2 * last + 2, device=device) * STEP_MM
        steps = round(reach_mm / STEP_MM)
        offsets = torch.arange(-steps, steps + 1, device=device) * STEP_MM
        up = surface.axes[2, :2]
        feet = centre[:2] + along[:, None] * surface.axes[1, :2] + surface.heights(across, along)[..., None] * up
        scale = 2 / self.extent_mm[:2]
        origins, rises = ((feet - self.corner_mm[:2]) * scale - 1).flip(-1), (offsets[:, None] * up * scale).flip(-1)
        grid = (origins.repeat(1, 1, len(offsets)) + rises.flatten()).unflatten(2, (-1, 2))
        samples = F.grid_sample(self.slices, grid, align_corners=False)
        samples = samples[::2] + samples[1::2]
        contrast, seen, lung = (samples[:, :, ::2] + samples[:, :, 1::2]).div_(4).unbind(1)
        return Slab(surface, contrast, seen, lung > 0.5, across.view(-1, 2).mean(1), along.view(-1, 2).mean(1))


def _parenchyma(hu: Tensor, weights: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    """The local mean of `hu` under `weights`, without its vessels. It is smooth, so it is found on a coarse grid."""
    blurs = [
        blur_matrix(size, BACKGROUND_MM / mm / math.sqrt(2), hu)[:: max(1, int(BACKGROUND_MM / mm))]
        for size, mm in zip(hu.shape, spacing_mm)
    ]
    spreads = [(blur / blur.sum(0).clamp(min=1e-12)).T for blur in blurs]
    total = _separable(weights, blurs) + 1e-6
    weighted = hu * weights
    prior = 1e-6 * weighted.sum() / weights.sum().clamp(min=1)
    mean = _separable((_separable(weighted, blurs) + prior) / total, spreads)
    weighted = mean.add_(BACKGROUND_CUT_HU).clamp_(max=hu).mul_(weights)
    return _separable((_separable(weighted, blurs) + prior) / total, spreads)


def _separable(volume: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply each axis of a volume by its matrix."""
    first, second, third = matrices
    return second @ (first @ volume.flatten(1)).unflatten(1, volume.shape[1:]) @ third.T


def _neighbours(volume: Tensor, across: Tensor, along: Tensor, window: int, pitch: int) -> Tensor:
    """The columns (n, window², H) of a square around each chosen one, with zeros beyond the volume."""
    padded = F.pad(volume, (0, 0, *[window // 2 * pitch] * 4))
    steps = torch.arange(window, device=volume.device) * pitch
    index = (across * padded.shape[1] + along)[:, None] + (steps[:, None] * padded.shape[1] + steps).flatten()
    return padded.flatten(0, 1).index_select(0, index.flatten()).view(*index.shape, volume.shape[2])
