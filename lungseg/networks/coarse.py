"""Running the 2D coarse network on slices."""

import torch
from torch import Tensor, nn

from lungseg.ops.intensity import AERATED, normalise
from lungseg.ops.memory import chunks
from lungseg.ops.morphology import components, look_up
from lungseg.stack import Stack

# The pixel size that the network was trained at.
VOXEL_MM = 4.0


def channels(images: Tensor, sign: Tensor | float) -> Tensor:
    """Network inputs (B, 2, ...) of images (B, ...). The second holds `Stack.sign`, so padding differs from air."""
    return torch.stack([images, torch.ones_like(images) * sign], 1)


def slice_logits(network: nn.Module, images: Tensor, sign: float) -> Tensor:
    """Logits (3, S, H, W) of lung, right side and upside down, from normalised slices (S, H, W)."""
    parts = chunks(len(images), 8 * images[0].numel(), images.device)
    return torch.cat([network(channels(images[part], sign)) for part in parts]).transpose(0, 1)


def stack_logits(network: nn.Module, stack: Stack, levels: tuple[Tensor | float, Tensor | float]) -> Tensor:
    """`slice_logits` of a few of a scan's slices, resampled for the network. `levels` are the whole scan's."""
    images = normalise(stack.resized(stack.shape_near(VOXEL_MM)), *levels)
    logits = slice_logits(network, images, stack.sign)
    if stack.modality == "ct":
        logits[0].masked_fill_(airless_pieces(logits[0] > 0, images), -1)
    return logits


def airless_pieces(lung: Tensor, images: Tensor) -> Tensor:
    """The pieces of a mask with no air in normalised CT. In one slice, an organ or fat can pass for collapsed lung."""
    pieces, count = components(lung, corners=True)
    aerated = torch.bincount(pieces[images < AERATED], minlength=count) > 0
    return ~look_up(aerated, pieces) & lung
