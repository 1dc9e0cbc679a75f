"""A coarse estimate on the scan's own voxels."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from lungseg.methods.auto.estimate import Box, Estimate
from lungseg.ops.memory import chunks
from lungseg.ops.regions import bounding_box


def reach(estimate: Estimate, mask: np.ndarray) -> Box | None:
    """The box of the stack that interpolation can spread a coarse `mask` over."""
    return estimate.in_stack(bounding_box(mask, 1)) if mask.any() else None


def upsampled(estimate: Estimate, values: Tensor, box: Box) -> Iterator[tuple[Box, Tensor]]:
    """Coarse `values` (..., D, H, W), linearly interpolated in a `box` of the stack, a run of slices at a time."""
    each = [_weights(*axis) for axis in zip(box, estimate.box, values.shape[-3:])]
    used = [_span(weights) for weights in each[1:]]
    slices, rows, columns = (values.new_tensor(w[:, span]) for w, span in zip(each, (slice(None), *used)))
    values = values[..., used[0], used[1]]
    for run in chunks(len(slices), len(rows) * len(columns) * values.shape[:-3].numel(), values.device):
        near = _span(each[0][run])
        planes = (slices[run, near] @ values[..., near, :, :].flatten(-2)).unflatten(-1, values.shape[-2:])
        yield (slice(box[0].start + run.start, box[0].start + run.stop), *box[1:]), rows @ (planes @ columns.T)


def at_voxels(estimate: Estimate, values: Tensor, voxels: Tensor) -> Tensor:
    """Coarse `values` (C, D, H, W) at some of the stack's `voxels` (n, 3), as (n, C)."""
    starts, sizes = values.new_tensor([(whole.start - 0.5, whole.stop - whole.start) for whole in estimate.box]).T
    grid = ((voxels - starts) * (2 / sizes) - 1).flip(1)[None, None, None]
    return F.grid_sample(values[None], grid, padding_mode="border", align_corners=False)[0, :, 0, 0].T


def _weights(part: slice, whole: slice, size: int) -> np.ndarray:
    """(voxels, size) weights that interpolate `size` coarse voxels over `whole` at the voxels of `part`."""
    centres = np.arange(part.start, part.stop) - whole.start + 0.5
    places = (centres * (size / (whole.stop - whole.start)) - 0.5).clip(0, size - 1)
    weights: np.ndarray = (1 - np.abs(places[:, None] - np.arange(size))).clip(min=0)
    return weights


def _span(weights: np.ndarray) -> slice:
    """The coarse voxels that have any weight."""
    used = np.flatnonzero(weights.any(0))
    return slice(used[0], used[-1] + 1)
