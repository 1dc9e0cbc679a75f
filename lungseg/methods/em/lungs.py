"""Rough masks of the two lungs of a CT, slice by slice, from the 3D analysis of its air."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lungseg.edges.otsu import ct_threshold
from lungseg.errors import ScanError
from lungseg.labels import LEFT, RIGHT
from lungseg.methods.em.air import classify_air, filled_lung
from lungseg.ops.memory import by_chunks, compact
from lungseg.ops.morphology import bounding_box
from lungseg.settings import Settings, setting
from lungseg.stack import Stack

# The permutation that turns a stack in each plane into axial slices. Head and feet may end up swapped.
_TO_AXIAL = {"axial": (0, 1, 2), "coronal": (1, 0, 2), "sagittal": (1, 2, 0)}


@dataclass
class Air(Settings):
    """The 3D search for lung.

    Attributes:
        voxel_mm: The size of its voxels; raising it is faster, and loses thin tips of lung.
        dense_hu: Lung is followed into ground glass up to this; raising it keeps denser lung.
        closing_mm: Notches that a ball of this radius cannot enter are lung; raising it keeps larger
            nodules at the wall, and more of the hilum.
    """

    voxel_mm: float = setting(2.0, 0.5, 3)
    dense_hu: float = setting(-200.0, -1000, -120)
    closing_mm: float = setting(10.0, 0, 50)


def rough_lungs(stack: Stack, air: Air, level_hu: float | None = None) -> tuple[Tensor, float]:
    """Labels (S, h, w) in uint8 over the stack's extent, and the level between lung and wall.

    Unless `level_hu` is given, it is Otsu's threshold: of the scan to find the lungs, and then of their box.
    """
    count = stack.shape[0]
    if count == 1 and stack.plane == "sagittal":
        raise ScanError("one sagittal slice does not show which lung is which; give the whole scan")
    hu = stack.resized(stack.shape_near(air.voxel_mm, tolerance=0))
    group = max(1, min(round(air.voxel_mm / stack.spacing_mm[0]), count))
    thick = hu if group == 1 else _average(hu, group)
    spacing_mm = [stack.spacing_mm[0] * group, *stack.pixel_mm(hu.shape)]
    order = _TO_AXIAL[stack.plane if count > 1 else "axial"]
    thick, spacing_mm = thick.permute(order).contiguous(), [spacing_mm[axis] for axis in order]

    level = ct_threshold(thick) if level_hu is None else level_hu
    labels = classify_air(thick, level, air.dense_hu, spacing_mm)
    lungs = torch.zeros_like(labels)
    for side in (LEFT, RIGHT):
        lungs.masked_fill_(filled_lung(labels, side, air.closing_mm, spacing_mm), side)
    if level_hu is None and lungs.any():
        level = ct_threshold(thick[bounding_box(lungs)])
    lungs = lungs.permute([order.index(axis) for axis in range(3)]).contiguous()
    return (lungs if group == 1 else _upsample_slices(lungs, hu, level, group)), level


def _average(slices: Tensor, group: int) -> Tensor:
    """The means of runs of `group` slices; the last run may be shorter."""
    means = compact(slices[::group])
    for offset in range(1, group):
        means[: len(slices[offset::group])].lerp_(slices[offset::group], 1 / (offset + 1))
    return means


def _upsample_slices(lungs: Tensor, hu: Tensor, level_hu: float, group: int) -> Tensor:
    """Labels on the thin slices again. Where the thick slices on either side disagree, only the air is labelled."""
    place = (torch.arange(len(hu), device=hu.device) + 0.5) / group - 0.5
    sides = [index.long().clamp(0, len(lungs) - 1) for index in (place.floor(), place.ceil())]

    def labels(part: slice) -> Tensor:
        before, after = (lungs.index_select(0, index[part]) for index in sides)
        keep = (before == after).logical_or_(hu[part] < level_hu)
        return before.clamp_(min=after).mul_(keep)

    return by_chunks(labels, hu)
