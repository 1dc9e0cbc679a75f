"""The window MLP, run only in a band around the coarse outlines."""

import torch
from torch import Tensor

from lungseg.networks.mlp import WindowMLP, slice_frames


def band_windows(mlp: WindowMLP, images: Tensor, pixels: Tensor, logits: Tensor, sign: Tensor) -> Tensor:
    """The MLP's inputs at pixels (n, 3) of normalised slices (S, H, W).

    Beside its window and position, a pixel has the coarse network's logit (n,) and the modality's sign (n,).
    """
    extras = torch.stack([logits / 4, sign], 1)
    return mlp.windows(mlp.pyramid(images - 0.5), pixels, slice_frames(images), extras)


def corrected(mlp: WindowMLP, windows: Tensor, logits: Tensor) -> Tensor:
    """The lung logits (n,) after the MLP's correction."""
    return logits + 4 * mlp.classify(windows)[:, 0]
