"""A coarse estimate on the scan's own voxels."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.methods.auto.estimate import Box, Estimate
from lungseg.ops.memory import chunks
from lungseg.ops.regions import bounding_box

# Points are sampled in this many lots, because a CPU gives each lot to one core.
LOTS = 8


def upsampled(estimate: Estimate, values: Tensor, support: np.ndarray) -> Iterator[tuple[Box, Tensor]]:
    """Coarse `values` (D, H, W), linearly interpolated on the stack, a run of slices at a time.

    Each run is cut to the box that the coarse mask `support` can spread over.
    """
    if not support.any():
        return
    box = estimate.in_stack(bounding_box(support, 1))
    each = [_weights(*axis) for axis in zip(box, estimate.box, values.shape)]
    matrices = [values.new_tensor(weights) for weights in each]
    for run in chunks(len(each[0]), len(each[1]) * len(each[2]) // 2, values.device):
        near = support[_span(each[0][run].any(0))]
        if not near.any():
            continue
        spans = [run, *(_span(weights @ near.any((0, other))) for weights, other in zip(each[1:], (2, 1)))]
        used = [_span(weights[span].any(0)) for weights, span in zip(each, spans)]
        slices, rows, columns = (matrix[span, cells] for matrix, span, cells in zip(matrices, spans, used))
        planes = torch.tensordot(slices, values[*used], 1)
        part = tuple(slice(whole.start + span.start, whole.start + span.stop) for whole, span in zip(box, spans))
        yield part, rows @ (planes @ columns.T)


def at_voxels(estimate: Estimate, values: Tensor, voxels: Tensor) -> Tensor:
    """Coarse `values` (C, D, H, W) at some of the stack's `voxels` (n, 3), as (n, C)."""
    starts, sizes = values.new_tensor([(whole.start - 0.5, whole.stop - whole.start) for whole in estimate.box]).T
    grid = F.pad(((voxels - starts) * (2 / sizes) - 1).flip(1), (0, 0, 0, -len(voxels) % LOTS))
    grid, values = grid.view(LOTS, 1, 1, len(grid) // LOTS, 3), values.expand(LOTS, *values.shape)
    sampled = F.grid_sample(values, grid, padding_mode="border", align_corners=False)
    return sampled.movedim(1, -1).flatten(0, -2)[: len(voxels)]


def _weights(part: slice, whole: slice, size: int) -> np.ndarray:
    """(voxels, size) weights that interpolate `size` coarse voxels over `whole` at the voxels of `part`."""
    centres = np.arange(part.start, part.stop) - whole.start + 0.5
    places = (centres * (size / (whole.stop - whole.start)) - 0.5).clip(0, size - 1)
    weights: np.ndarray = (1 - np.abs(places[:, None] - np.arange(size))).clip(min=0)
    return weights


def _span(line: np.ndarray) -> slice:
    """From the first value that is not zero to the last."""
    used = np.flatnonzero(line).tolist()
    return slice(used[0], used[-1] + 1)
