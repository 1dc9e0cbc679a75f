"""A scan as the coarse network sees it, and its answer."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lungseg.networks.coarse import VOXEL_MM, slice_logits
from lungseg.ops.intensity import normalise
from lungseg.ops.morphology import bounding_box, dilate
from lungseg.ops.resample import resize, resize_slices, size_near
from lungseg.stack import Stack

# Slices that are narrower than this either way show too little to vote.
NARROWEST_MM = 60.0
# Logits are clipped to this, so that one extreme voxel does not dominate interpolation.
SURE = 8.0
# The first pass, which finds the lungs' box, runs one slice in this many.
SURVEY_STEP = 4
# Voxels added around that box.
MARGIN = 5
# Voxels above and below the lungs that coronal and sagittal slices keep as context.
CONTEXT = 16
# A soft-tissue voxel whose logit is above this is the core of a lesion.
LESION_LOGIT = 4.0
# Soft tissue within this distance of a lesion's core is not penalised.
LESION_MM = 16.0


@dataclass(frozen=True, eq=False)
class Views:
    """A normalised scan over its whole extent.

    Attributes:
        coarse: (D, H, W), with voxels of about 4 mm.
        fine: (S, 2H, 2W), on the scan's own slices unless they are thinner than its pixels.
        sign: 1 for CT and -1 for MR.
        planes: The axes along which the scan can be cut into slices worth looking at.
    """

    coarse: Tensor
    fine: Tensor
    sign: float
    planes: tuple[int, ...]

    @classmethod
    def of(cls, stack: Stack) -> "Views":
        count, rows, columns = stack.shape
        height, width = stack.shape_near(VOXEL_MM)
        scale = stack.levels
        extents_mm = [count * stack.spacing_mm[0] * (count > 1), *stack.extent_mm]
        narrow = [axis for axis in range(3) if extents_mm[axis] < NARROWEST_MM]
        planes = (min(narrow, key=extents_mm.__getitem__),) if narrow else (0, 1, 2)
        slices = min(count, size_near(count, stack.spacing_mm[0], VOXEL_MM / 2))
        fine = normalise(resize_slices(stack.resized((2 * height, 2 * width)), slices), *scale)
        # Going through the fine view saves a pass over a large scan, but would blur a small one.
        small = rows * columns < fine[0].numel()
        source = normalise(stack.resized((height, width)), *scale) if small else fine
        depth = slices if count == 1 else size_near(count, stack.spacing_mm[0], VOXEL_MM)
        coarse = resize(resize_slices(source, depth), (height, width))
        return cls(coarse, fine, stack.sign, planes)


def coarse_logits(network: nn.Module, views: Views, planes: int) -> tuple[Tensor, tuple[slice, ...]]:
    """(2, D, H, W): how surely each voxel is lung, and how surely the right lung; and a box around all lung."""
    volume, first = views.coarse, views.planes[0]
    box: tuple[slice, ...] = tuple(slice(0, size) for size in volume.shape)
    logits, slices = volume.new_full((2, *volume.shape), -SURE), viewed(volume, first)
    hinted = torch.ones_like(slices, dtype=torch.bool)
    if len(slices) > SURVEY_STEP:
        surveyed = torch.linspace(0, len(slices) - 1, len(slices) // SURVEY_STEP + 2, device=volume.device).long()
        hinted.fill_(False)[surveyed] = slice_logits(network, slices[surveyed], views.sign)[0] > -1
    hinted = unviewed(hinted, first)
    if not hinted.any():
        return logits, box
    box = tuple(
        slice(part.start, min(part.stop, size)) for part, size in zip(bounding_box(hinted, MARGIN), volume.shape)
    )

    votes = []
    for plane in views.planes[:planes]:
        # Only the slices through the box are run, with the body around it as context.
        seen = [slice(max(0, box[0].start - CONTEXT), box[0].stop + CONTEXT), slice(0, None), slice(0, None)]
        seen[plane] = box[plane]
        found = unviewed(slice_logits(network, viewed(volume[*seen], plane), views.sign)[:2], plane)
        within = [slice(part.start - outer.start, part.stop - outer.start) for part, outer in zip(box, seen)]
        votes.append(found[:, *within].clamp(-SURE, SURE))
    lung, right = torch.stack(votes, 1)
    # Sagittal slices hardly show their side, so they do not vote on it.
    logits[:, *box] = torch.stack([lung.mean(0), right[:2].mean(0)])
    return logits, box


def penalise_soft_tissue(lung: Tensor, images: Tensor, penalty: float) -> None:
    """Lower the logits `lung` of soft-tissue voxels, which the network over-includes, except around a lesion."""
    lesions = dilate((images > 0.9) & (lung > LESION_LOGIT), LESION_MM, (VOXEL_MM,) * 3)
    lung.sub_(penalty * ((images - 0.6) * 4).clamp_(0, 1) * ~lesions)


def viewed(volume: Tensor, plane: int) -> Tensor:
    """Axial volumes (..., D, H, W) as the slices of the first, second or third of `geometry.PLANES`."""
    return volume.movedim(plane - 3, -3).flip(-2) if plane else volume


def unviewed(slices: Tensor, plane: int) -> Tensor:
    """The inverse of `viewed`."""
    return slices.flip(-2).movedim(-3, plane - 3) if plane else slices
