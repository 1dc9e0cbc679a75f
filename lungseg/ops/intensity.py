"""One intensity scale for CT and MR, on which air is 0 and soft tissue about 1."""

import torch
from torch import Tensor

from lungseg.hounsfield import AIR_HU, WATER_HU

# The air level of CT, and the tissue level above it.
CT_LEVELS = float(AIR_HU), float(WATER_HU - AIR_HU)
# Brighter voxels, such as bone and metal, are clipped to this.
CEILING = 2.5
# CT under this, -170 HU, holds air; fat lies above it.
AERATED = 0.83
# Voxels that the levels of an MR scan are estimated from.
SAMPLE = 100_000
# The middle of CT's soft-tissue window, in which fat, fluid and muscle differ.
SOFT_LEVEL = 1.02
SOFT_HALF_WIDTH = 0.08


def mr_levels(values: Tensor) -> tuple[Tensor, Tensor]:
    """The air level and the tissue level above it, each (B,), of MR samples (B, n). NaNs are ignored."""
    air = values.nan_to_num(torch.inf).amin(1, keepdim=True)
    values = values - air
    tissue = values.nanmean(1, keepdim=True)
    for _ in range(3):
        tissue = torch.where(values >= tissue / 2, values, torch.nan).nanmean(1, keepdim=True)
    return air[:, 0], tissue[:, 0].clamp(min=1e-20)


def mr_scan_levels(volume: Tensor) -> tuple[Tensor, Tensor]:
    """The air level, and the tissue level above it, of one MR scan."""
    step = max(1, round((volume.numel() / SAMPLE) ** 0.5))
    air, tissue = mr_levels(volume[:, ::step, ::step].reshape(1, -1).float())
    return air[0], tissue[0]


def normalise(images: Tensor, air: Tensor | float, tissue: Tensor | float) -> Tensor:
    """Float images on the common scale, given the scan's `levels`."""
    return (images - air).div_(tissue).clamp_(0, CEILING)


def soft_tissue_window(images: Tensor, modality: Tensor) -> Tensor:
    """Normalised images through that window where `modality` is 1, for CT, and 0 elsewhere."""
    return ((images - SOFT_LEVEL) / SOFT_HALF_WIDTH).clamp_(-1.6, 1.6).mul_(modality.clamp(min=0))
