"""The Muon optimiser, for convolutions and the window MLP."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from lungseg.settings import check_setting

# A narrower matrix is an output layer, which Muon does not suit.
NARROWEST = 8


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values all near 1, by five Newton-Schulz steps."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


class Muon(torch.optim.AdamW):
    """Jordan's Muon for 3x3 and 3x3x3 convolutions, and AdamW for every other weight.

    torch's own Muon takes only matrices, not convolution kernels, and works in bfloat16, which many CPUs lack.

    Args:
        matrix_rate: Above 0, hidden layers' matrices take Muon's steps too, at this multiple of the learning rate.
        others: As for AdamW.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        weight_decay: float = 0.01,
        matrix_rate: float = 0.0,
        **others: Any,
    ) -> None:
        super().__init__(params, lr=lr, weight_decay=weight_decay, **others)
        check_setting("matrix_rate", matrix_rate, float, 0, 1000)
        self.defaults["matrix_rate"] = matrix_rate

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None and (relative := self._relative_rate(weights)):
                    state, rate = self.state[weights], relative * group["lr"]
                    if not state:  # AdamW expects a step count in every state that it loads
                        state.update(step=weights.new_zeros(()), momentum=torch.zeros_like(weights))
                    nesterov = weights.grad.lerp(state["momentum"].lerp_(weights.grad, 0.1), 0.9)
                    update = orthogonalised(nesterov.flatten(1)).view_as(weights)
                    # Scaled to the size of Adam's steps, so that one learning rate serves both.
                    weights.mul_(1 - rate * group["weight_decay"])
                    weights.sub_(update, alpha=rate * 0.2 * weights[0].numel() ** 0.5)
                    weights.grad = None  # so that AdamW skips it
        super().step()
        return loss

    def _relative_rate(self, weights: Tensor) -> float:
        """0 for the weights that are left to AdamW, which include any that it began in a checkpoint."""
        if "exp_avg" in self.state.get(weights, ()):
            return 0.0
        if weights.ndim == 2 and min(weights.shape) >= NARROWEST:
            return float(self.defaults["matrix_rate"])
        return float(set(weights.shape[2:]) == {3})
