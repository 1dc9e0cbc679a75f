"""Deciding in 3D which pieces of a mask belong to a lung."""

import cc3d
import numpy as np
import torch
from torch import Tensor


def stray_pieces(mask: Tensor, share: float) -> Tensor:
    """The connected pieces of a boolean volume that are smaller than `share` of the largest."""
    pieces = cc3d.connected_components(mask.cpu().numpy(), connectivity=26)
    sizes = np.bincount(pieces[pieces > 0], minlength=1)
    small = sizes < share * sizes.max()
    small[0] = False
    return torch.from_numpy(small[pieces]).to(mask.device)
