"""What the chest network is shown and told in one step, synthetic or real."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.networks.chest import WHOLE

# How often a volume that is shown again is mirrored, and by how many voxels it is shifted at most.
MIRRORED_SHARE, SHIFT_VOXELS = 0.25, 4


@dataclass
class Examples:
    """Attributes:
    images: (B, D, H, W), normalised.
    sign: (B, 1, 1, 1) 1 for CT and -1 for MR.
    seen: (B, D, H, W) whether a voxel is in the field of view.
    weights: (B, D, H, W) how many times it counts in the loss.
    shares: (B, C, D, H, W) bytes for the share of each voxel that each label takes: all five of `chest`, or only
        the two lungs.
    size: (B, 1) the body's, as `ChestNet` estimates it, if it is known.
    """

    images: Tensor
    sign: Tensor
    seen: Tensor
    weights: Tensor
    shares: Tensor
    size: Tensor | None = None

    def __getitem__(self, index: int) -> "Examples":
        return Examples(*(None if part is None else part[index, None] for part in vars(self).values()))  # type: ignore[arg-type]

    @classmethod
    def join(cls, batches: Sequence["Examples"]) -> "Examples":
        parts = zip(*(vars(batch).values() for batch in batches))
        return cls(*(None if part[0] is None else torch.cat(part) for part in parts))  # type: ignore[arg-type]

    def moved(self) -> "Examples":
        """Shifted by a few voxels, so that other voxels share a block, and sometimes mirrored."""
        shifts = torch.randint(-SHIFT_VOXELS, SHIFT_VOXELS + 1, (3,)).tolist()
        padding = [amount for shift in shifts for amount in (shift, -shift)]
        volumes = [F.pad(volume, padding) for volume in (self.images, self.seen, self.weights, self.shares)]
        if torch.rand(()) < MIRRORED_SHARE:
            volumes = [volume.flip(-1) for volume in volumes]
            volumes[3][:, :2] = volumes[3][:, :2].flip(1)
        images, seen, weights, shares = volumes
        return Examples(images, self.sign, seen, weights, shares, self.size)


def as_bytes(shares: Tensor) -> Tensor:
    return (shares * WHOLE).round_().to(torch.uint8)
