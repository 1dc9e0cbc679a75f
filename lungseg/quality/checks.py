"""Reasons to doubt a mask: implausible anatomy, and a second opinion on a few slices."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from lungseg.contours.batch import Contours
from lungseg.labels import SIDES
from lungseg.networks.coarse import VOXEL_MM, stack_logits
from lungseg.plausibility import volume_concerns
from lungseg.stack import Stack

# The second opinion objects when its Dice with the mask is lower than this, and they differ by more than this.
LEAST_AGREEMENT, NEGLIGIBLE_MM2 = 0.8, 3000.0
# A view is taken for upside down when the mean logit over this much lung is higher than this.
UPSIDE_DOWN, ENOUGH_LUNG_MM2 = 1.0, 12000.0
# A stack shorter than this is not viewed from the front.
SHORTEST_MM = 100.0


def anatomy_concerns(stack: Stack, contours: Contours) -> list[str]:
    areas = contours.areas()
    columns = contours.total(contours.points[:, 1]) / contours.counts
    sums = torch.stack([torch.stack([areas, areas * columns]) @ (contours.labels == side).float() for side in SIDES])
    (right, right_moment), (left, left_moment) = sums.tolist()
    concerns = volume_concerns(
        stack, {side: area * stack.spacing_mm[0] / 1000 for side, area in zip(SIDES, (right, left))}
    )
    if stack.plane != "sagittal" and min(right, left) > 0 and right_moment / right > left_moment / left:
        concerns.append("The right lung lies to the left of the left lung.")
    return concerns


def second_opinion(stack: Stack, labels: Tensor, contours: Contours, network: nn.Module) -> list[str]:
    """What the coarse network makes of a few slices through the mask `labels` (S, H, W), in two planes."""
    count, height, _ = stack.shape
    along_mm, row_mm, column_mm = stack.spacing_mm
    if len(contours):
        slices = _spread(contours.slices[contours.owner], 3)
        rows = _spread((contours.points[:, 0] / row_mm).long().clamp_(0, height - 1), 2)
    else:
        slices, rows = (_spread(torch.arange(size, device=labels.device), n) for size, n in ((count, 8), (height, 3)))
    views = [(replace(stack, voxels=stack.held.select(0, slices)), labels[slices])]
    if stack.plane == "axial" and count * along_mm >= SHORTEST_MM:
        voxels, marks = (cuts.transpose(0, 1).flip(1) for cuts in (stack.held.select(1, rows), labels[:, rows]))
        views.append((Stack(voxels, (row_mm, along_mm, column_mm), stack.modality, "coronal"), marks))

    concerns, shared, total = [], [0.0, 0.0], [0.0, 0.0]
    for view, marks in views:
        lung, right, upside_down = stack_logits(network, view, stack.levels)
        shape = lung.shape[1:]
        theirs = torch.stack([(lung > 0) & (right > 0), (lung > 0) & (right <= 0)])
        ours = torch.stack([replace(view, voxels=marks == side).resized(shape) > 0.5 for side in SIDES])
        if view.plane == "sagittal":
            theirs, ours = (masks.any(0).expand_as(masks) for masks in (theirs, ours))
        sums = torch.stack([theirs & ours, theirs, ours, theirs * upside_down]).sum((2, 3, 4)) * VOXEL_MM**2
        both, found, given, votes = sums.tolist()
        shared = [a + 2 * b for a, b in zip(shared, both)]
        total = [a + b + c for a, b, c in zip(total, found, given)]
        if sum(found) > ENOUGH_LUNG_MM2 and sum(votes) > UPSIDE_DOWN * sum(found):
            ends = "front and back" if view.plane == "axial" else "head and feet"
            concerns.append(f"The header's {ends} contradict the anatomy, so the sides may be swapped too.")
    for name, twice_shared, summed in zip(SIDES.values(), shared, total):
        if twice_shared < LEAST_AGREEMENT * summed and summed - twice_shared > NEGLIGIBLE_MM2:
            agreement = twice_shared / summed
            concerns.append(f"A second look disagrees about the {name} lung (Dice {agreement:.2f} on sample slices).")
    return concerns


def _spread(values: Tensor, count: int) -> Tensor:
    """Up to `count` distinct values at evenly spaced quantiles."""
    ordered = values[:: len(values) // 2000 + 1].sort().values
    places = (torch.arange(1, count + 1, device=values.device) * len(ordered)) // (count + 1)
    return ordered[places].unique()
