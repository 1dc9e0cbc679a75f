"""A labelled CT, taken apart into the maps and landmarks that synthesis paints with.

Densities have air at 0 and water at 1. Positions are (up, back, left) millimetres from the CT's centre.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from lungseg.edges.filters import blur_volumes
from lungseg.labels import AIRWAY, LEFT, RIGHT
from lungseg.ops.morphology import bounding_box, components, look_up, small_components
from lungseg.ops.resample import resize_slices
from lungseg.stack import Stack
from lungseg.training.synthesis.sources import LEAST_SOLID, SOFT_TISSUE

SOURCE_MM = 2.5
POINTS = 512
# Voxels of room, table and blankets that are kept around the body.
AROUND_BODY = 36


class Maps(NamedTuple):
    """Volumes of one shape. Those without a unit are shares of a voxel.

    Attributes:
        depth_mm: How far inside the lungs' surface a voxel lies; negative outside.
        fill: The share that is not air.
        solid: The density of that share. Their product is the CT; apart, partial volumes stay right under
            any contrast.
        skin_mm: How far inside the skin a voxel lies; negative outside.
        below_mm: How far below the base of a lung a voxel lies.
        leftness: 1 where the left lung is the nearer, and 0 where the right is.
        blood: The mediastinum and the lungs' vessels.
        belly: Where bowel may lie.
    """

    depth_mm: Tensor
    fill: Tensor
    solid: Tensor
    right: Tensor
    left: Tensor
    airway: Tensor
    skin_mm: Tensor
    below_mm: Tensor
    leftness: Tensor
    blood: Tensor
    belly: Tensor


class Landmarks(NamedTuple):
    """Attributes:
    extent_mm: (3,) the size of the maps.
    centres, halves: (2, 3) the centre and half the size of the box around each lung, right then left.
    in_lung, at_pleura, in_belly, in_body: (n, 3) random points.
    blood_density: (1,) that of the large vessels.
    """

    extent_mm: Tensor
    centres: Tensor
    halves: Tensor
    in_lung: Tensor
    at_pleura: Tensor
    in_belly: Tensor
    in_body: Tensor
    blood_density: Tensor


@dataclass(frozen=True, eq=False)
class Source:
    """`Maps` as channels (C, S, H, W) with voxels of about `SOURCE_MM`, and their landmarks.

    The channels lie last in memory, which makes sampling faster.
    """

    maps: Tensor
    landmarks: Landmarks

    @classmethod
    def of(cls, stack: Stack, labels: Stack) -> "Source":
        """From an axial CT and its `chest` labels, which cover the same extent."""
        count, shape = round(len(stack.voxels) * stack.spacing_mm[0] / SOURCE_MM), stack.shape_near(SOURCE_MM)

        def resampled(volume: Stack) -> Tensor:
            return resize_slices(volume.resized(shape), max(count, 1))

        density = (resampled(stack) / 1000 + 1).clamp_(0, 3)
        right, left, airway = (resampled(replace(labels, voxels=labels.voxels == v)) for v in (RIGHT, LEFT, AIRWAY))
        body = _body(density, right + left)
        box = (slice(None), *bounding_box(body, AROUND_BODY)[1:])
        spacing_mm = [len(stack.voxels) * stack.spacing_mm[0] / len(density), *stack.pixel_mm(shape)]
        maps = _maps(*(volume[box].contiguous() for volume in (density, right, left, airway, body)))
        return cls(torch.stack(list(maps), -1).movedim(-1, 0), _landmarks(maps, spacing_mm))


def _blur(volume: Tensor, sigma_mm: float) -> Tensor:
    return blur_volumes(volume.float(), sigma_mm / SOURCE_MM)


def _distance_mm(mask: Tensor, reach_mm: float) -> Tensor:
    """The Euclidean distance to a mask, up to `reach_mm`."""
    reach = round(reach_mm / SOURCE_MM)
    squared = (~mask).to(torch.int16) * reach**2
    for axis, size in enumerate(mask.shape):
        before = squared.clone()
        for shift in range(1, min(reach, size)):
            further = before + shift**2
            for to, source in ((0, shift), (shift, 0)):
                squared.narrow(axis, to, size - shift).clamp_(max=further.narrow(axis, source, size - shift))
    return squared.float().sqrt_() * SOURCE_MM


def _depth_mm(share: Tensor, inside_mm: float, outside_mm: float) -> Tensor:
    """The signed distance to where `share` crosses a half, positive inside."""
    mask = share > 0.5
    depth = _distance_mm(~mask, inside_mm) - _distance_mm(mask, outside_mm)
    return torch.where(depth.abs() < 1.1 * SOURCE_MM, (share - 0.5) * 1.5 * SOURCE_MM, depth - depth.sign())


def _body(density: Tensor, lung: Tensor) -> Tensor:
    """The patient with the gas inside, and without table or clothes."""
    trunk = _blur((density > 0.6) | (lung > 0.5), 4.0) > 0.7
    trunk &= ~small_components(trunk, 0.05)
    pieces, count = components(~trunk, by_slice=True)
    enclosed = torch.ones(count, dtype=torch.bool, device=density.device)
    enclosed[torch.cat([pieces[:, [0, -1]].flatten(), pieces[:, :, [0, -1]].flatten()]).long()] = False
    return _blur(trunk | look_up(enclosed, pieces), 3.0) > 0.25


def _maps(density: Tensor, right: Tensor, left: Tensor, airway: Tensor, body: Tensor) -> Maps:
    lung = (right + left).clamp_(max=1)
    pure = (_blur(density < 0.7, 1.5) < 0.04) & (density > LEAST_SOLID)
    nearby = (_blur(pure * density.clamp(max=1.1), 3.0) + 0.02 * SOFT_TISSUE) / (_blur(pure, 3.0) + 0.02)
    solid = torch.where(pure, density, torch.maximum(nearby, density))
    depth_mm, skin_mm = _depth_mm(lung, 60, 25), _depth_mm(body.float(), 35, 80)

    height = torch.arange(len(lung), device=lung.device).view(-1, 1, 1)
    base = torch.where(depth_mm > 0.5, height, 10_000).amin(0)
    lung_heights = (lung > 0.5).nonzero()[:, 0].float()
    low = lung_heights.quantile(0.45) if len(lung_heights) else -1
    below_mm = _blur(torch.where((base < low) & (height < base + 4), (base - height) * SOURCE_MM, 90).clamp(0, 90), 1.5)

    between = (right > 0.5).cummax(2).values & (left > 0.5).flip(2).cummax(2).values.flip(2)
    blood = (_blur(between & (lung < 0.5), 4.0) * 1.5).clamp_(max=1).maximum(lung)
    under_lungs = (height < low) & ~(lung > 0.5).cummax(0).values
    belly = _blur(under_lungs & (skin_mm > 22) & (depth_mm < -3) & (solid < 1.25), 2.0)
    leftness = ((_blur(left - right, 2.5) + 0.2 * _blur(left - right, 25.0)) > 0).float()
    return Maps(depth_mm, density / solid, solid, right, left, airway, skin_mm, below_mm, leftness, blood, belly)


def _landmarks(maps: Maps, spacing_mm: Sequence[float]) -> Landmarks:
    spacing = maps.fill.new_tensor(spacing_mm)
    extent_mm = maps.fill.new_tensor(maps.fill.shape) * spacing

    def points(mask: Tensor, count: int = POINTS) -> Tensor:
        """Random points of the mask, or of the body if it is empty."""
        voxels = (mask if mask.any() else maps.skin_mm > 0).nonzero()
        return (voxels[torch.randint(len(voxels), (count,), device=mask.device)] + 0.5) * spacing - extent_mm / 2

    low, high = torch.stack([points(lung > 0.5, 20_000) for lung in (maps.right, maps.left)]).aminmax(dim=1)
    vessels = maps.solid[(maps.blood > 0.9) & (maps.depth_mm < -8) & (maps.solid > 1)]
    return Landmarks(
        extent_mm,
        (low + high) / 2,
        (high - low) / 2 + 1,
        points(maps.depth_mm > 0),
        points((maps.depth_mm > 0) & (maps.depth_mm < 10)),
        points((maps.belly > 0.5) & (maps.below_mm < 70)),
        points(maps.skin_mm > 20),
        vessels.median().nan_to_num(SOFT_TISSUE)[None],
    )
