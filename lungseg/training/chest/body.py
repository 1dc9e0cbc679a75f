"""A batch of posed bodies, on which disease and surroundings are painted."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lungseg.training.chest.draws import Draws
from lungseg.training.chest.sources import Landmarks, Maps, Source


@dataclass
class Bodies:
    """Volumes are (B, S, H, W), and vectors (3, B, ...) in each source's own millimetres.

    Attributes:
        maps: The sources' maps at each voxel. Painting changes them in place.
        place: Where in its source each voxel lies.
        landmarks: The sources' landmarks, stacked.
        gravity: The direction in which fluid settles.
        effusion, pneumothorax: The share of each voxel that they take.
        lesion: How opaque the painted disease of the lung is.
        emphasis: What each voxel weighs in the loss, beyond the 1 that all do.
    """

    sources: list[Source]
    maps: Maps
    place: Tensor
    landmarks: Landmarks
    gravity: Tensor
    effusion: Tensor
    pneumothorax: Tensor
    lesion: Tensor
    emphasis: Tensor

    @property
    def lung(self) -> Tensor:
        return self.maps.right + self.maps.left

    def by_side(self, right: Tensor, left: Tensor) -> Tensor:
        """At each voxel, the value of the nearer lung."""
        return torch.lerp(right, left, self.maps.leftness)

    def sample(self, place: Tensor, channels: slice = slice(None)) -> Tensor:
        return sample(self.sources, self.landmarks, place, channels)

    def overlay(self, share: Tensor, fill: Tensor | float, solid: Tensor | float) -> None:
        """Put something that is not lung, nor in the pleural space, into this `share` of each voxel."""
        self.maps.fill.add_((fill - self.maps.fill).mul_(share))
        self.maps.solid.add_((solid - self.maps.solid).mul_(share))
        rest = 1 - share
        for volume in (self.maps.right, self.maps.left, self.effusion, self.pneumothorax, self.lesion):
            volume.mul_(rest)

    def emphasise(self, weight: Tensor) -> None:
        """Make something small count in the loss. `weight` must cover both sides of its surface, or that shifts."""
        self.emphasis.clamp_(min=weight)

    def ball(self, centre: Tensor, radius_mm: Tensor, draws: Draws, roughness: Tensor | float = 0.0) -> Tensor:
        """How deep each voxel lies in a random ellipsoid. `roughness` is a share of the radius."""
        distance = length((self.place - centre).mul_(draws.vector(0.22).exp_()))
        return (radius_mm * (1 + roughness)).sub(distance)


def sample(sources: list[Source], landmarks: Landmarks, place: Tensor, channels: slice = slice(None)) -> Tensor:
    """The sources' maps (C, B, S, H, W) at `place`."""
    grids = (place * 2 / vectors(landmarks.extent_mm)).flip(0).movedim(0, -1)
    sampled = [
        torch.nn.functional.grid_sample(source.maps[None, channels], grid[None], "bilinear", "border", False)[0]
        for source, grid in zip(sources, grids)
    ]
    return torch.stack(sampled, 1)


def vectors(rows: Tensor) -> Tensor:
    """(B, 3) as (3, B, 1, 1, 1)."""
    return rows.T[..., None, None, None]


def length(vector: Tensor) -> Tensor:
    return dot(vector, vector).sqrt_()


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first[0] * second[0]).addcmul_(first[1], second[1]).addcmul_(first[2], second[2])
