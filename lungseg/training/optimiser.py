"""AdamW, with orthogonalised steps for convolutions."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values all near 1, by five Newton-Schulz steps."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


class Optimiser(torch.optim.AdamW):
    """Jordan's Muon for the 3x3 convolutions, which it fits in far fewer steps, and AdamW for the rest.

    torch's own Muon takes only matrices, and works in bfloat16, which most CPUs lack.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, lr, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.shape[2:] == (3, 3) and weights.grad is not None:
                    state = self.state[weights]
                    if not state:  # AdamW expects a step count in every state that it loads
                        state.update(step=weights.new_zeros(()), momentum=torch.zeros_like(weights))
                    ahead = weights.grad.lerp(state["momentum"].lerp_(weights.grad, 0.1), 0.9)
                    update = orthogonalised(ahead.flatten(1)).view_as(weights)
                    # Scaled to the size of Adam's steps, so that one learning rate serves both.
                    weights.mul_(1 - group["lr"] * group["weight_decay"])
                    weights.sub_(update, alpha=group["lr"] * 0.2 * weights[0].numel() ** 0.5)
                    weights.grad = None
        super().step()
        return loss
