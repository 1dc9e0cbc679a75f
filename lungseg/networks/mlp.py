"""The window classifier of Middleton and Damper (2004), sections 4.1 and 6.2."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lungseg.edges.filters import gaussian_blur

# Each level's window is dilated this many times more than the one before.
LEVEL_STEP = 3


def slice_frames(images: Tensor) -> Tensor:
    """Frames (B, 4) that run from -1 to 1 across images (B, H, W), as in the paper."""
    half = [max(size - 1, 1) / 2 for size in images.shape[-2:]]
    return images.new_tensor(half * 2).expand(len(images), 4)


class WindowMLP(nn.Module):
    """One tanh hidden layer over a square window and its position. The defaults give the paper's 51-30-1 MLP.

    Outputs are the last layer's pre-activations; the paper's output is their tanh.

    Args:
        window: Side of the window in pixels; odd.
        hidden: Width of the hidden layer.
        xy: Whether the window's position is an input.
        levels: Windows per pixel. Each further one is dilated more, over a more blurred image.
        outputs: Number of maps.
        extras: Further inputs per pixel, which only `windows` can supply.
    """

    def __init__(
        self,
        window: int = 7,
        hidden: int = 30,
        xy: bool = True,
        levels: int = 1,
        outputs: int = 1,
        extras: int = 0,
    ) -> None:
        super().__init__()
        self.config: dict[str, Any] = {
            "window": window, "hidden": hidden, "xy": xy, "levels": levels, "outputs": outputs, "extras": extras,
        }  # fmt: skip
        self.window, self.xy, self.levels = window, xy, levels
        self.hidden = nn.Linear(levels * window**2 + 2 * xy + extras, hidden)
        self.output = nn.Linear(hidden, outputs)
        # A tanh inside the effectiveness loss's steep logistic has no gradient unless it starts near zero.
        nn.init.normal_(self.output.weight, std=0.01)
        nn.init.zeros_(self.output.bias)

    def pyramid(self, images: Tensor) -> Tensor:
        """Each level (levels, B, H', W') of images (B, H, W), padded so that every pixel has whole windows."""
        blurred = [gaussian_blur(images, LEVEL_STEP**level / 2) for level in range(1, self.levels)]
        stacked = torch.stack([images, *blurred]) if blurred else images[None]
        return F.pad(stacked, (self._radius(self.levels - 1),) * 4, mode="replicate").contiguous()

    def _radius(self, level: int) -> int:
        return int(LEVEL_STEP**level) * (self.window // 2)

    def forward(self, images: Tensor, frames: Tensor | None = None) -> Tensor:
        """Classify every pixel of images (B, H, W) by convolution, giving (B, outputs, H, W).

        `frames` (B, 4) holds the row and column of the xy origin, then the rows and columns in one unit.
        """
        area = self.window**2
        weight, total = self.hidden.weight, None
        for level, padded in enumerate(self.pyramid(images)):
            kernel = weight[:, level * area : (level + 1) * area].reshape(-1, 1, self.window, self.window)
            kernel = kernel.to(memory_format=torch.channels_last)
            padded = F.pad(padded, (self._radius(level) - self._radius(self.levels - 1),) * 4)  # crops
            part = F.conv2d(padded[:, None], kernel, dilation=LEVEL_STEP**level).permute(0, 2, 3, 1)
            total = part if total is None else total.add_(part)
        assert total is not None
        bias: Tensor = self.hidden.bias
        if self.xy:
            frames = slice_frames(images) if frames is None else frames
            rows, columns = (
                (torch.arange(size, device=images.device) - frames[:, axis, None]) / frames[:, axis + 2, None]
                for axis, size in enumerate(images.shape[1:])
            )
            total.add_(rows[:, :, None, None] * weight[:, self.levels * area])
            bias = bias + columns[:, None, :, None] * weight[:, self.levels * area + 1]
        return self.output(_tanh(total.add_(bias))).permute(0, 3, 1, 2)

    def windows(self, pyramid: Tensor, pixels: Tensor, frames: Tensor, extras: Tensor | None = None) -> Tensor:
        """The inputs (n, features) of chosen pixels (n, 3), each a slice, row and column."""
        _, _, height, width = pyramid.shape
        kind = torch.int32 if pyramid.numel() < 2**31 else torch.int64  # small indices gather much faster
        steps = torch.arange(self.window, device=pixels.device) - self.window // 2
        square = (steps[:, None] * width + steps).flatten()
        offsets = torch.cat([square * LEVEL_STEP**level + level * pyramid.stride(0) for level in range(self.levels)])
        slices, rows, columns = pixels.unbind(1)
        centres = (slices * height + rows) * width + columns + self._radius(self.levels - 1) * (width + 1)
        # The other inputs' columns are gathered too and then overwritten, which saves a copy.
        index = centres.to(kind)[:, None] + F.pad(offsets, (0, self.hidden.in_features - len(offsets))).to(kind)
        windows = pyramid.view(-1).index_select(0, index.view(-1)).view_as(index)
        if self.xy:
            frame = frames.index_select(0, slices)
            for axis, place in enumerate((rows, columns)):
                windows[:, len(offsets) + axis] = (place - frame[:, axis]) / frame[:, axis + 2]
        if extras is not None:
            windows[:, -extras.shape[1] :] = extras
        return windows

    def classify(self, windows: Tensor) -> Tensor:
        """(n, outputs) from inputs (n, features): what `forward` gives at those pixels."""
        if torch.is_grad_enabled():
            return self.output(self.hidden(windows).tanh())
        # As in `_tanh`, with its factors folded into the layers.
        hidden = torch.addmm(self.hidden.bias, windows, self.hidden.weight.T, beta=2, alpha=2).sigmoid_()
        return torch.addmm(self.output.bias - self.output.weight.sum(1), hidden, self.output.weight.T, alpha=2)


def _tanh(sums: Tensor) -> Tensor:
    """tanh by way of the logistic function, which is several times faster on a CPU. Overwrites `sums`."""
    return sums.tanh() if sums.requires_grad else sums.mul_(2).sigmoid_().mul_(2).sub_(1)
