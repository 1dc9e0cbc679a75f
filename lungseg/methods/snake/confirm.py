"""Rejecting components, such as bowel gas, that the window classifier mistakes for lung."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from lungseg.networks.coarse import stack_logits
from lungseg.ops.morphology import areas, components, look_up
from lungseg.ops.resample import resize
from lungseg.stack import Stack

# Only this many of the largest components can be confirmed.
MOST_COMPONENTS = 6
# A component this many times smaller than the largest is never confirmed.
LARGEST_SIZE_RATIO = 50
# The share of a component's widest cross-section that the network must call lung.
LEAST_OVERLAP = 0.25


def unconfirmed_components(stack: Stack, mask: Tensor, network: nn.Module) -> Tensor:
    """The components of a mask (S, h, w) that the coarse network does not call lung in their widest slice."""
    numbers, count = components(mask, corners=True)
    sizes = torch.bincount(numbers.flatten(), minlength=count)[1:]
    confirmed = torch.zeros(count, dtype=torch.bool, device=mask.device)
    if count > 1:
        largest = sizes.topk(min(MOST_COMPONENTS, count - 1))
        checked = largest.indices[largest.values * LARGEST_SIZE_RATIO > largest.values[0]] + 1
        widest = torch.stack([areas(numbers == number).argmax() for number in checked])
        logits = stack_logits(network, replace(stack, voxels=stack.held.select(0, widest)), stack.levels)[0]
        sections = numbers[widest] == checked[:, None, None]
        overlap = (sections & (resize(logits, mask.shape[1:]) > 0)).sum((1, 2))
        confirmed[checked] = overlap > LEAST_OVERLAP * sections.sum((1, 2))
    return mask & ~look_up(confirmed, numbers)
