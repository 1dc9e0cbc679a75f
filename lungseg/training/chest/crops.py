"""Examples for the chest network from real volumes, with labels of the lungs alone."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.methods.auto.estimate import USUAL_SIZES, coarse_images
from lungseg.networks.chest import VOXEL_MM
from lungseg.ops.regions import bounding_box
from lungseg.training.augmentation import varied_contrast
from lungseg.training.cases import Labelled
from lungseg.training.chest.examples import Examples, as_bytes
from lungseg.training.data import Item

# The width of an adult's two lungs.
ADULT_WIDTH_MM = 265.0


def coarse_case(case: Labelled) -> Item:
    """A case on the network's grid. Its layers are the image, each lung, what counts, and what is in view."""
    stack, lungs = case.sliced("axial")
    voxel_mm = VOXEL_MM
    if all(lung.voxels.any() for lung in lungs):
        columns = bounding_box(lungs[0].voxels | lungs[1].voxels)[2]
        size = (columns.stop - columns.start) * stack.spacing_mm[2] / ADULT_WIDTH_MM
        voxel_mm *= size if size < USUAL_SIZES[0] else 1
    images = coarse_images(stack, voxel_mm)
    right, left, ignored = (mask.resized(images.shape[1:], len(images)) for mask in (*lungs, case.ignored(stack)))
    layers = torch.stack([images, right, left, (ignored < 0.01).float(), torch.ones_like(images)])
    return {"layers": layers, "labels": right + left, "sign": stack.sign}


def real_crops(cases: Sequence[Item], shape: Sequence[int], augment: bool, device: torch.device) -> Examples:
    """A random crop of each `coarse_case`."""
    crops = torch.stack([_cropped(case["layers"], shape) for case in cases]).to(device)
    sign, images = crops.new_tensor([case["sign"] for case in cases]).view(-1, 1, 1, 1), crops[:, 0]
    images = varied_contrast(images, sign) if augment else images
    return Examples(images, sign, crops[:, 4] > 0, crops[:, 3] > 0, as_bytes(crops[:, 1:3]))


def _cropped(layers: Tensor, size: Sequence[int]) -> Tensor:
    """A crop about a point near a lung, with zeros beyond the scan."""
    lung = (layers[1] + layers[2] > 0.5).nonzero()
    centre = lung[torch.randint(len(lung), ())] if len(lung) else torch.tensor(layers.shape[1:]) / 2
    starts = (centre + (torch.randn(len(size)) / 10 - 0.5) * torch.tensor(size)).long().tolist()
    cuts = [(-start, start + n - have) for start, n, have in zip(starts, size, layers.shape[1:])]
    return F.pad(layers, [amount for pair in reversed(cuts) for amount in pair])
