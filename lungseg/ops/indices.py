"""Where the few true voxels of a large mask lie."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

WORD = 8


def flat_nonzero(mask: Tensor) -> Tensor:
    """The flat indices of a boolean mask's true voxels. It skips empty runs eight voxels at a time."""
    flat = mask.flatten()
    words = F.pad(flat, (0, -len(flat) % WORD)).view(torch.int64)
    used = words.nonzero()[:, 0]
    within = words.index_select(0, used).view(torch.bool).nonzero()[:, 0]
    return used.index_select(0, within >> 3).mul_(WORD).add_(within.bitwise_and_(WORD - 1))


def unravelled(flat: Tensor, shape: Sequence[int]) -> Tensor:
    """Flat indices (n,) into a volume as int32 voxels (n, 3), with each coordinate contiguous."""
    columns = flat.int()
    rows = columns.div(shape[2], rounding_mode="trunc")
    slices = rows.div(shape[1], rounding_mode="trunc")
    return torch.stack([slices, rows.sub(slices, alpha=shape[1]), columns.sub_(rows, alpha=shape[2])]).T
