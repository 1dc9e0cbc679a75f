"""A scan that stays on its tensor's device. Only a preview comes to the host, for the reader to judge."""

from dataclasses import replace
from typing import Any

import numpy as np

from lungseg.geometry import PLANES, Grid, Scan
from lungseg.io.intensities import Calibrated, calibrate
from lungseg.io.volume import Volume
from lungseg.ops.regions import thinned

# The preview has every slice, with at least this many rows and columns.
PREVIEW_PIXELS = 96


class ResidentScan(Scan):
    """Holds a tensor until its `voxels` are first read, and from then on an array like any scan."""

    @property
    def stored(self) -> Any:
        return vars(self)["voxels"]

    @property
    def voxels(self) -> np.ndarray:
        if not isinstance(self.stored, np.ndarray):
            vars(self)["voxels"] = self.stored.cpu().numpy()
            self.stored.flags.writeable = False
        array: np.ndarray = self.stored
        return array

    @voxels.setter
    def voxels(self, voxels: Any) -> None:
        vars(self)["voxels"] = voxels

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"voxels": self.voxels}


def calibrate_resident(tensor: Any, volume: Volume, modality: str | None) -> Calibrated | None:
    """`calibrate` of a tensor with the geometry of `volume`; None if its values need changing, which the host does."""
    import torch

    tensor = tensor.detach().as_subclass(torch.Tensor).reshape(volume.voxels.shape)
    tensor = tensor.clone() if tensor.dtype == torch.int16 else tensor.to(torch.float32, copy=True)
    grid = Grid(volume.voxels.shape, volume.affine)
    steps = [max(1, size // PREVIEW_PIXELS) for size in grid.shape]
    steps[grid.axes_towards(PLANES[grid.slicing_plane()])[0][0]] = 1
    preview = thinned(tensor, steps).clone(memory_format=torch.contiguous_format)
    # With the extremes in it, the preview hides no outlier and no NaN.
    middle = np.ravel_multi_index([size // 2 for size in preview.shape], preview.shape)
    preview.view(-1)[middle - 1], preview.view(-1)[middle] = tensor.aminmax()
    seen = preview.cpu().numpy()
    values = calibrate(replace(volume, voxels=seen, affine=volume.affine @ np.diag([*steps, 1])), modality)
    return replace(values, voxels=tensor, borrowed=False) if np.array_equal(values.voxels, seen) else None
