"""The coarse network, and MONAI's U-Net as a stand-in for the window MLP."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lungseg.ops.intensity import soft_tissue_window


def _padded(images: Tensor, multiple: int) -> tuple[Tensor, tuple[Any, ...]]:
    """Images (B, C, ...) with zeros added up to a multiple of the size, and the index that takes them off."""
    sizes = images.shape[2:]
    padding = [amount for size in reversed(sizes) for amount in (0, -size % multiple)]
    return F.pad(images, padding), (..., *(slice(size) for size in sizes))


class CoarseNet(nn.Module):
    """A small residual U-Net, from slices (B, 2, H, W) to logits (B, 3, H, W): lung, right side, upside down.

    Its first layer halves the resolution and its last restores it, so nothing is computed at full size.

    Args:
        soft_tissue: It also sees CT through a soft-tissue window.
    """

    def __init__(self, widths: Sequence[int] = (32, 48, 64, 96), outputs: int = 3, soft_tissue: bool = False) -> None:
        super().__init__()
        self.config: dict[str, Any] = {"widths": list(widths), "outputs": outputs, "soft_tissue": soft_tissue}

        def layer(before: int, after: int, size: int = 3, stride: int = 1) -> nn.Module:
            convolution = nn.Conv2d(before, after, size, stride, padding=(size - 1) // 2, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))

        first = layer(2 + soft_tissue, widths[0], 4, 2)
        self.down = nn.ModuleList([first, *(layer(a, b, 3, 2) for a, b in pairwise(widths))])
        self.encode = nn.ModuleList(layer(width, width) for width in widths)
        self.bottom = layer(widths[-1], widths[-1])
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairwise(widths))
        self.decode = nn.ModuleList(nn.Sequential(layer(w, w), layer(w, w)) for w in widths[:-1])
        self.head = nn.ConvTranspose2d(widths[0], outputs, 2, 2)

    def forward(self, images: Tensor) -> Tensor:
        if self.config["soft_tissue"]:
            images = torch.cat([images, soft_tissue_window(*images.split(1, 1))], 1)
        features, inside = _padded(images, 2 ** len(self.down))
        features, skips = features.contiguous(memory_format=torch.channels_last), []
        for down, encode in zip(self.down, self.encode):
            features = down(features)
            features = features + encode(features)
            skips.append(features)
        features = features + self.bottom(features)
        for level in reversed(range(len(self.up))):
            features = self.up[level](features).add_(skips[level])
            features = features + self.decode[level](features)
        return self.head(features)[inside]


class MonaiUNet(nn.Module):
    """Gives the same maps (B, outputs, H, W) of slices (B, H, W) as `WindowMLP`, for comparison with it."""

    def __init__(self, widths: Sequence[int] = (16, 32, 64, 128), outputs: int = 1) -> None:
        from monai.networks.nets import UNet

        super().__init__()
        self.config: dict[str, Any] = {"widths": list(widths), "outputs": outputs}
        self.multiple = 2 ** (len(widths) - 1)
        self.unet = UNet(2, 1, outputs, widths, (2,) * (len(widths) - 1), num_res_units=1, norm="batch")

    def forward(self, images: Tensor, frames: Tensor | None = None) -> Tensor:
        padded, inside = _padded(images[:, None] + 1, self.multiple)  # air is -1, and so is the padding
        return self.unet(padded)[inside]
