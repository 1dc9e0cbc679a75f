"""The network that labels a chest, and estimates its size."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from lungseg.labels import CHEST
from lungseg.ops.intensity import soft_tissue_window

# The size of a voxel, in an adult.
VOXEL_MM = 4.0
# A label's share of a voxel is kept as a byte, in which this is the whole voxel.
WHOLE = 255
# The top of the air window, where lung and free air differ, on the scale of `ops.intensity.normalise`.
AIR_TOP = 0.3
# Of the background and each label.
PRIOR_LOGITS = (2.0, 0.0, 0.0, -3.0, -2.0, -3.0)
# The voxels of a block, and the numbers that `_views` makes of them.
BLOCK, INPUTS = 8, 32
WIDTHS, DEPTHS = (16, 48, 80, 112), (1, 1, 2, 1)


class ChestNet(nn.Module):
    """A residual 3D U-Net on blocks of 2x2x2 voxels, so that nothing is convolved at full size.

    An MLP then labels each block's eight voxels, from the U-Net's features and the voxels themselves.

    Args:
        widths: Channels at each level, from the blocks down.
        depths: Residual layers at each level, on the way down and again on the way up.
        hidden: Units of the MLP.
    """

    def __init__(self, widths: Sequence[int] = WIDTHS, depths: Sequence[int] = DEPTHS, hidden: int = 64) -> None:
        super().__init__()
        self.config: dict[str, Any] = {"widths": list(widths), "depths": list(depths), "hidden": hidden}
        self.multiple = 2 ** len(widths)

        def layer(before: int, after: int, stride: int = 1) -> nn.Module:
            convolution = nn.Conv3d(before, after, 3, stride, padding=1, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm3d(after), nn.ReLU(inplace=True))

        def layers(count: int) -> nn.ModuleList:
            return nn.ModuleList(nn.ModuleList(layer(w, w) for _ in range(n)) for w, n in zip(widths[:count], depths))

        self.embed = nn.Linear(INPUTS, widths[0], bias=False)
        first = nn.Sequential(nn.BatchNorm3d(widths[0]), nn.ReLU(inplace=True))
        self.down = nn.ModuleList([first, *(layer(a, b, 2) for a, b in pairwise(widths))])
        self.encode, self.decode = layers(len(widths)), layers(len(widths) - 1)
        self.up = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, 2) for a, b in pairwise(widths))
        self.hidden = nn.Linear(widths[0] + INPUTS, hidden)
        self.classes = nn.Linear(hidden, (len(CHEST) + 1) * BLOCK)
        self.size = nn.Linear(widths[1], 1)
        with torch.no_grad():  # training starts from how common each label is
            self.classes.bias.view(-1, BLOCK).copy_(torch.tensor(PRIOR_LOGITS)[:, None])
            self.size.weight.mul_(0.1)
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, images: Tensor, sign: Tensor | float, seen: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (B, 6, D, H, W) of the background and each `chest` label, and the size; see `describe`."""
        features, inputs, size = self.describe(images, sign, seen)
        return from_blocks(self.classify(features, inputs)), size

    def describe(self, images: Tensor, sign: Tensor | float, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each block's features and inputs (B, D/2, H/2, W/2, channels), and the size (B, D/4, H/4, W/4).

        The size is the logarithm of the body's, relative to an adult's. It means something only in the lungs.

        Args:
            images: (B, D, H, W), normalised, with sizes that are multiples of `multiple`.
            sign: 1 for CT and -1 for MR, or (B, 1, 1, 1) of them.
            seen: (B, D, H, W) whether a voxel is in the field of view.
        """
        inputs = _views(to_blocks(images), to_blocks(seen * images.new_ones(()).mul(sign)))
        features, skips = self.embed(inputs).movedim(-1, 1), []
        for down, encode in zip(self.down, self.encode):
            features = _residual(encode, down(features))
            skips.append(features)
        for level in reversed(range(len(self.up))):
            features = _residual(self.decode[level], self.up[level](features) + skips[level])
            skips[level] = features
        return features.movedim(1, -1), inputs, self.size(skips[1].movedim(1, -1))[..., 0]

    def classify(self, features: Tensor, inputs: Tensor) -> Tensor:
        """Logits (..., 6, 8) of the voxels of any blocks."""
        return self.classes(self.hidden(torch.cat([features, inputs], -1)).relu_()).unflatten(-1, (-1, BLOCK))


def _views(images: Tensor, modality: Tensor) -> Tensor:
    """The whole range, CT's soft-tissue window, the air window and the modality. All are 0 where `modality` is."""
    seen = modality.abs()
    soft = soft_tissue_window(images, modality)
    air = (2 - images * (2 / AIR_TOP)).clamp_(min=0).mul_(seen)
    return torch.cat([images * seen, soft, air, modality], -1)


def _residual(layers: Any, features: Tensor) -> Tensor:
    for layer in layers:
        features = features + layer(features)
    return features


def to_blocks(volumes: Tensor) -> Tensor:
    """Volumes (..., D, H, W) as blocks (..., D/2, H/2, W/2, 8)."""
    corners = [volumes[..., i::2, j::2, k::2] for i in range(2) for j in range(2) for k in range(2)]
    return torch.stack(corners, -1)


def from_blocks(blocks: Tensor) -> Tensor:
    """Blocks (B, D/2, H/2, W/2, C, 8) as volumes (B, C, D, H, W)."""
    count, *sizes, channels, _ = blocks.shape
    volumes = blocks.new_empty((count, channels, *(2 * size for size in sizes)))
    for corner in range(BLOCK):
        volumes[..., corner // 4 :: 2, corner // 2 % 2 :: 2, corner % 2 :: 2] = blocks[..., corner].movedim(-1, 1)
    return volumes
