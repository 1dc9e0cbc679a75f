"""Random numbers, fields and lumps for a batch of slices."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

PIXEL_MM = 2.0


@dataclass(frozen=True)
class Draws:
    """Draws for `count` slices of `shape`. Numbers come as (count, 1, 1), one for each slice."""

    count: int
    shape: tuple[int, int]
    device: torch.device

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty((self.count, 1, 1), device=self.device).uniform_(low, high)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp_()

    def chance(self, probability: float) -> Tensor:
        """1 with the given probability, else 0."""
        return torch.empty((self.count, 1, 1), device=self.device).bernoulli_(probability)

    @cached_property
    def axes_mm(self) -> tuple[Tensor, Tensor]:
        """The position of each row (1, H, 1) and column (1, 1, W) from the slice's centre."""
        rows, columns = ((torch.arange(size, device=self.device) - (size - 1) / 2) * PIXEL_MM for size in self.shape)
        return rows.view(1, -1, 1), columns.view(1, 1, -1)

    @cached_property
    def _bases(self) -> dict[float, list[Tensor]]:
        return {}

    def field(self, scale_mm: float) -> Tensor:
        """Smooth noise (count, H, W) of unit variance, with features about `scale_mm` across."""
        if scale_mm not in self._bases:
            self._bases[scale_mm] = []
            for axis in self.axes_mm:
                reach = math.ceil(axis.numel() * PIXEL_MM / scale_mm / 2) + 1
                apart = axis.view(-1, 1) / scale_mm - torch.arange(-reach, reach + 1, device=self.device)
                basis = bell(apart * math.sqrt(2))
                self._bases[scale_mm].append(basis / basis.norm(dim=1, keepdim=True))
        rows, columns = self._bases[scale_mm]
        return rows @ torch.randn(self.count, rows.shape[1], columns.shape[1], device=self.device) @ columns.T

    def blob(self, odds: Tensor, radius_mm: Tensor, roughness: Tensor) -> Tensor:
        """A soft-edged lump (count, H, W) about a pixel drawn by `odds`; none where the radius is 0."""
        sparse = odds[:, ::4, ::4]
        index = torch.multinomial(sparse.flatten(1).clamp(min=1e-9), 1, replacement=True)
        centre = (index // sparse.shape[2] * 4, index % sparse.shape[2] * 4)
        offsets = [axis - axis.flatten()[at][..., None] for axis, at in zip(self.axes_mm, centre)]
        down, across = (((offset + self.uniform(-8, 8)) * self.log_uniform(0.75, 1.3)) ** 2 for offset in offsets)
        depth_mm = torch.addcmul(radius_mm - (down + across).sqrt_(), roughness, radius_mm)
        return depth_mm.div_(self.log_uniform(1.5, 5)).clamp_(0, 1)


def bell(sigmas: Tensor) -> Tensor:
    """A Gaussian, cut off before its tail reaches the denormal numbers that slow a CPU down."""
    return torch.exp(-0.5 * sigmas.clamp(-6, 6) ** 2) * (sigmas.abs() < 5)
