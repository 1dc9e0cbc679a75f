"""Random numbers and fields for a batch of volumes."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

SPACING_MM = (4.0, 2.0, 2.0)


def along(volumes: Tensor, matrices: list[Tensor]) -> Tensor:
    """Apply one matrix (B, 1, new, old) or (new, old) along each axis of volumes (B, D, H, W)."""
    slices, rows, columns = matrices
    volumes = rows @ (volumes @ columns.mT)
    return (
        (slices.squeeze(1) if slices.ndim == 4 else slices).matmul(volumes.flatten(2)).unflatten(2, volumes.shape[2:])
    )


@dataclass(frozen=True)
class Draws:
    """Draws for `count` volumes of `shape`. Numbers come as (count, 1, 1, 1), one for each volume."""

    count: int
    shape: tuple[int, int, int]
    device: torch.device

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty((self.count, 1, 1, 1), device=self.device).uniform_(low, high)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp_()

    def chance(self, probability: float) -> Tensor:
        """1 with the given probability, else 0."""
        return torch.empty((self.count, 1, 1, 1), device=self.device).bernoulli_(probability)

    @cached_property
    def axes_mm(self) -> list[Tensor]:
        """The position along each axis from the volume's centre, shaped to broadcast."""
        lines = [(torch.arange(n, device=self.device) - (n - 1) / 2) * mm for n, mm in zip(self.shape, SPACING_MM)]
        return [lines[0].view(1, -1, 1, 1), lines[1].view(1, 1, -1, 1), lines[2].view(1, 1, 1, -1)]

    @cached_property
    def _bases(self) -> dict[float, list[Tensor]]:
        return {}

    def field(self, scale_mm: float) -> Tensor:
        """Smooth noise (count, D, H, W) of unit variance, with features about `scale_mm` across."""
        if scale_mm not in self._bases:
            self._bases[scale_mm] = []
            for axis, size, mm in zip(self.axes_mm, self.shape, SPACING_MM):
                reach = math.ceil(size * mm / scale_mm / 2) + 1
                knots = torch.arange(-reach, reach + 1, device=self.device)
                basis = torch.exp(-((axis.view(-1, 1) / scale_mm - knots) ** 2))
                self._bases[scale_mm].append(basis / basis.norm(dim=1, keepdim=True))
        bases = self._bases[scale_mm]
        return along(torch.randn(self.count, *(basis.shape[1] for basis in bases), device=self.device), bases)

    def blob(self, odds: Tensor, radius_mm: Tensor, roughness: Tensor) -> Tensor:
        """A soft-edged lump (count, D, H, W) about a voxel drawn by `odds`; none where the radius is 0."""
        sparse = odds[:, ::2, ::4, ::4]
        index = (sparse.flatten(1) / torch.empty_like(sparse).flatten(1).exponential_()).argmax(1)
        _, _, height, width = sparse.shape
        centre = (index // (height * width) * 2, index // width % height * 4, index % width * 4)
        offsets = [axis - axis.flatten()[at].view(-1, 1, 1, 1) for axis, at in zip(self.axes_mm, centre)]
        first, second, third = ((offset * self.log_uniform(0.75, 1.3)) ** 2 for offset in offsets)
        depth_mm = torch.addcmul(radius_mm - (first + second + third).sqrt_(), roughness, radius_mm)
        return depth_mm.mul_(0.5).clamp_(0, 1)
