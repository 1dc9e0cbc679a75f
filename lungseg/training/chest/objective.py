"""The loss of the chest network."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lungseg.labels import CHEST, LEFT, RIGHT
from lungseg.networks.chest import WHOLE, ChestNet, to_blocks
from lungseg.training.chest.examples import Examples

# The weights of the overlap and size terms, beside a cross-entropy of weight 1.
OVERLAP_WEIGHT, SIZE_WEIGHT = 0.04, 0.015
# Above about this cross-entropy, a volume's loss grows as its square root.
USUAL_ENTROPY = 0.04
# Voxels added to both sides of each Dice, for labels that a batch hardly has.
SMOOTHING = 100
# Of the blocks that no boundary crosses, only this share is classified. Each then stands for those left out.
PLAIN_SHARE = 0.15


def chest_loss(network: nn.Module, examples: Examples) -> Tensor:
    """Cross-entropy and soft Dice of the labels, and the error of the size in the lungs."""
    assert isinstance(network, ChestNet)
    features, inputs, size = network.describe(examples.images, examples.sign, examples.seen)
    shares, counted = to_blocks(examples.shares).flatten(2, 4), to_blocks(examples.weights).flatten(1, 3)
    lung = (shares[:, 0] + shares[:, 1].short()).sum(2).div(8 * WHOLE)
    crossed = ((lung > 0) & (lung < 0.99)) | shares[:, 2:].any(1).any(2).bool() | (counted > 1).any(2)
    odds = torch.where(crossed, 1.0, PLAIN_SHARE)
    volumes, blocks = ((torch.rand_like(odds) < odds) & counted.any(2)).nonzero().unbind(1)
    rows = volumes * odds.shape[1] + blocks
    logits = network.classify(*(part.flatten(0, 3).index_select(0, rows) for part in (features, inputs)))
    weights = counted[volumes, blocks] / odds[volumes, blocks, None]
    loss = _label_loss(logits.float(), shares[volumes, :, blocks] / WHOLE, weights[:, None], volumes, counted)
    if examples.size is None:
        return loss

    lung = F.avg_pool3d((lung * counted[..., 0].bool()).view(features.shape[:4]), 2).flatten(1)
    size = size.float().flatten(1)
    errors = F.smooth_l1_loss(size, examples.size.expand_as(size), reduction="none", beta=0.3)
    # A small body counts as much as a large one.
    return loss + SIZE_WEIGHT * ((errors * lung).sum(1) / (lung.sum(1) + 2)).mean()


def _label_loss(logits: Tensor, shares: Tensor, weights: Tensor, volumes: Tensor, counted: Tensor) -> Tensor:
    """Of blocks' logits (n, 6, 8), true shares (n, C, 8), weights (n, 1, 8) and volumes (n,).

    `counted` (B, blocks, 8) is zero at the batch's voxels that do not count.
    """
    log_found = logits.log_softmax(1)
    if shares.shape[1] < len(CHEST):  # labels of the lungs alone do not say which of the rest is which
        rest = torch.cat([log_found[:, :RIGHT], log_found[:, LEFT + 1 :]], 1).logsumexp(1, keepdim=True)
        log_found = torch.cat([rest, log_found[:, RIGHT : LEFT + 1]], 1)
    true = torch.cat([1 - shares.sum(1, keepdim=True), shares], 1).clamp_(min=0)
    weighted = true * weights
    # A thin slab counts for less than a whole volume, but each of its voxels for more.
    voxels = (counted.flatten(1).count_nonzero(1).clamp(min=1) * float(counted[0].numel())).sqrt()
    entropies = voxels.new_zeros(len(counted)).index_add(0, volumes, -(log_found * weighted).sum((1, 2))) / voxels
    # The root keeps the few volumes that nobody could label from drowning the rest.
    entropy = (USUAL_ENTROPY * (entropies + USUAL_ENTROPY)).sqrt().mean() * 2 - 2 * USUAL_ENTROPY
    # With squares in the denominator, Dice is highest where a probability equals the voxel's true share.
    found = log_found.exp()
    sizes = (found.square() * weights + true * weighted).sum(0).sum(1)
    dice = (2 * (found * weighted).sum(0).sum(1) + SMOOTHING) / (sizes + SMOOTHING)
    return entropy + OVERLAP_WEIGHT * (1 - dice[1:].mean())
