"""The effectiveness loss of Middleton and Damper (2004), equations 4 to 9, and its companions."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F

from lungseg.training.config import LossConfig


def _per_channel(values: Tensor) -> Tensor:
    return values.sum([axis for axis in range(values.ndim) if axis != 1])


def soft_counts(outputs: Tensor, targets: Tensor, steepness: float, weights: Tensor | float = 1.0) -> Tensor:
    """(3, C) true positives, predicted positives and actual positives, of (N, C, ...) outputs and targets."""
    predicted = torch.sigmoid(steepness * outputs) * weights
    return torch.stack([_per_channel(part) for part in (predicted * targets, predicted, targets * weights)])


def effectiveness(counts: Tensor, beta: float = 1.0) -> Tensor:
    """van Rijsbergen's E (C,) from `soft_counts`: 0 is perfect."""
    hits, predicted, actual = counts
    alpha = 1 / (beta**2 + 1)
    return 1 - hits / ((1 - alpha) * actual + alpha * predicted).clamp(min=1e-3)


def effectiveness_loss(outputs: Tensor, targets: Tensor, beta: float = 1.0, steepness: float = 10.0) -> Tensor:
    """E of outputs of any shape, thresholded softly at 0, against targets from 0 to 1."""
    return effectiveness(soft_counts(outputs.reshape(-1, 1), targets.reshape(-1, 1), steepness), beta)[0]


def over_all_ranks(sums: Tensor) -> Tensor:
    """Sums over every process. The gradient is scaled so that DDP's average is that of the joined batch."""
    if not (dist.is_available() and dist.is_initialized()):
        return sums
    total = sums.detach().clone()
    dist.all_reduce(total)
    return total + dist.get_world_size() * (sums - sums.detach())


@dataclass
class Prediction:
    """Logits, targets from 0 to 1 and weights, each (N, C, ...), and each channel's share of the loss."""

    logits: Tensor
    targets: Tensor
    weights: Tensor
    shares: Sequence[float] | None = None


class Loss(nn.Module):
    """The configured loss of one network with `outputs` channels."""

    this_epoch: Tensor
    last_epoch: Tensor

    def __init__(self, config: LossConfig, outputs: int) -> None:
        super().__init__()
        self.config = config
        # Soft counts, and in the last row the weight that they were counted over.
        self.register_buffer("this_epoch", torch.zeros(4, outputs))
        self.register_buffer("last_epoch", torch.zeros(4, outputs))

    def forward(self, prediction: Prediction) -> Tensor:
        config, logits, targets, weights = (
            self.config,
            prediction.logits,
            prediction.targets,
            prediction.weights,
        )
        logits = logits.to(targets.dtype)
        outputs = logits.tanh() if config.squash else logits
        errors = config.cross_entropy * F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        if config.kind == "squared":
            errors = errors + (outputs - (2 * targets - 1)) ** 2
        others = torch.stack([_per_channel(weights), _per_channel(errors * weights)])
        sums = over_all_ranks(torch.cat([soft_counts(outputs, targets, config.steepness, weights), others]))
        counts, weight, loss = sums[:3], sums[3], sums[4] / sums[3].clamp(min=1)
        self.this_epoch += sums[:4].detach()
        if config.kind == "effectiveness":
            if config.statistics == "epoch":
                # Equation 7 is evaluated at the last epoch's precision and recall; the gradient is the batch's.
                before = self.last_epoch[:3] * (weight / self.last_epoch[3].clamp(min=1))
                counts = torch.where(self.last_epoch[3] > 0, before + counts - counts.detach(), counts)
            loss = loss + effectiveness(counts, config.beta)
        shares = prediction.shares
        return loss.mean() if shares is None else torch.stack([a * b for a, b in zip(loss, shares)]).sum()

    def end_epoch(self) -> None:
        self.last_epoch.copy_(self.this_epoch)
        self.this_epoch.zero_()
