"""The `snake` method, after Middleton and Damper (Medical Engineering & Physics 26, 2004).

1. A window MLP classifies each pixel as the boundary, or the inside, of either lung (`edge_maps`).
2. The smoothed boundary maps become a force towards the edges, and the inside maps a balloon force.
3. Snakes start from the outlines of the inside maps, or from circles, and move until they stop.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lungseg.contours.balloon import balloon_force, edge_pull, empty_fields
from lungseg.contours.batch import Contours
from lungseg.contours.engine import Force, Motion, evolve
from lungseg.contours.trace import trace
from lungseg.edges.filters import blur_across_slices
from lungseg.errors import SettingError
from lungseg.labels import SIDES
from lungseg.methods.base import SLICE_MODEL, Found, Method, MethodSettings, Progress, shipped_model
from lungseg.methods.cache import cached
from lungseg.methods.snake.confirm import unconfirmed_components
from lungseg.methods.snake.edge_maps import Inputs, edge_maps, enough_edges, prepare
from lungseg.networks.model import Model
from lungseg.ops.memory import chunks
from lungseg.ops.morphology import small_components
from lungseg.ops.profiling import stage
from lungseg.settings import Settings, setting
from lungseg.stack import Stack


@dataclass
class LungSettings(Settings):
    """One lung's snake.

    Attributes:
        balloon_mm: The balloon's push in a step. Raising it passes more false edges, and more weak true ones.
        edge_mm: The edges' strongest pull in a step.
        offset_mm: How far to the side of the lungs' centre the starting circle has its own.
        radius_mm: The starting circle's radius.
    """

    balloon_mm: float = setting(1.0, 0, 20)
    edge_mm: float = setting(0.3, 0, 20)
    offset_mm: float = setting(85.0, 0, 500)
    radius_mm: float = setting(100.0, 1, 1000)


@dataclass
class SnakeSettings(MethodSettings):
    """The settings of `snake`.

    Attributes:
        threshold: Outputs above this are edges. Raising it trades recall for precision.
        min_edge_points: Slices with fewer edge points, scaled from 256x256, hold no lung.
        sigma_mm: Smoothing of the edge map. Raising it bridges wider gaps and merges thin crescents.
        sided: Each snake sees only its own lung's edges, and its balloon inflates inside that lung.
        coupling_mm: Smoothing of the evidence between slices.
        start: "circles", or "outlines" of what the classifier takes for the inside of each lung.
        stray_share: Outlines are not started on components smaller than this share of their lung's largest.
        confirm: Outlines are started only on components that the shipped coarse network also calls lung.
        points: Points on each starting circle.
    """

    threshold: float = setting(0.0, -1, 1)
    min_edge_points: int = setting(0, 0, 100_000)
    sigma_mm: float = setting(4.0, 0.1, 100)
    sided: bool = True
    coupling_mm: float = setting(3.0, 0, 100)
    start: str = setting("outlines", choices=("circles", "outlines"))
    stray_share: float = setting(0.2, 0, 1)
    confirm: bool = False
    points: int = setting(100, 6, 10_000)
    right: LungSettings = field(default_factory=LungSettings)
    left: LungSettings = field(default_factory=LungSettings)
    motion: Motion = field(default_factory=lambda: Motion(tension=0.02, rigidity=0.1, steps=10, spacing_mm=4.0))


PRESETS: dict[str, dict[str, Any]] = {
    "middleton2004": {
        "min_edge_points": 400,
        "sided": False,
        "coupling_mm": 0.0,
        "start": "circles",
        "sigma_mm": 2.5,
        "right": {"balloon_mm": 0.3, "edge_mm": 4.0},
        "left": {"balloon_mm": 0.3, "edge_mm": 4.0},
        "motion": {"tension": 0.03, "rigidity": 0.7, "steps": 400, "tolerance_mm": 0.4, "spacing_mm": None},
    }
}


def evidence(stack: Stack, model: Model) -> Tensor:
    """The classifier's maps (S, outputs, H, W), which no setting of the contours changes."""
    inputs = Inputs(**model.inputs)
    return edge_maps(model.networks["edges"], *prepare(stack, inputs), inputs.gate)


class Snake(Method):
    name = "snake"
    Settings = SnakeSettings
    presets = PRESETS
    shipped = "snake.pt"
    settings: SnakeSettings

    def segment(self, stack: Stack, progress: Progress | None = None, cache: Path | None = None) -> Found:
        assert self.model is not None
        settings = self.settings
        with stage("edge maps"):
            maps = self._smooth_across_slices(cached(cache, self.model, stack, evidence), stack.spacing_mm[0])
        if maps.shape[1] == 1 and (settings.sided or settings.start == "outlines"):
            raise SettingError("this model gives one edge map for both lungs; use sided=false and start=circles")
        edges, inside = maps[:, :2].transpose(0, 1) > settings.threshold, maps[:, 2:].transpose(0, 1)
        either, pixel_mm = edges.any(0), stack.pixel_mm(maps.shape)

        force = self._force(edges if settings.sided else either[None], inside, pixel_mm)
        start = self._circles(either, pixel_mm) if settings.start == "circles" else self._outlines(stack, inside)
        start = start.select(enough_edges(either, settings.min_edge_points)[start.slices])
        with stage("contours"):
            done = evolve(start, force, settings.motion, progress)
        collapsed = f"{len(done.collapsed)} of {len(start)} snakes collapsed."
        return Found(done.contours, decisions=(collapsed,) if len(done.collapsed) else ())

    def _smooth_across_slices(self, maps: Tensor, slice_mm: float) -> Tensor:
        if self.settings.coupling_mm <= slice_mm / 4:
            return maps
        return blur_across_slices(maps, self.settings.coupling_mm / slice_mm)

    @stage("force field")
    def _force(self, edges: Tensor, inside: Tensor, pixel_mm: tuple[float, float]) -> Force:
        """The edge and balloon forces, from each lung's edges (2, S, H, W) or from shared ones (1, S, H, W)."""
        settings = self.settings
        fields = empty_fields((2, *edges.shape[1:]), edges)
        for part in chunks(edges.shape[1], 4 * edges[0, 0].numel(), edges.device):
            pull = edge_pull(edges[:, part].float(), pixel_mm, settings.sigma_mm)
            for side, lung in enumerate((settings.right, settings.left)):
                fields[:2, side, part] = pull[side if settings.sided else 0].transpose(0, 1) * lung.edge_mm
                fields[2, side, part] = lung.balloon_mm * (inside[side, part] if settings.sided else -1)
        return balloon_force(fields, pixel_mm)

    @stage("start")
    def _outlines(self, stack: Stack, inside: Tensor) -> Contours:
        """The outlines of the main components of each lung's inside map (2, S, H, W)."""
        found = inside > 0
        kept, pixel_mm = found.clone(), stack.pixel_mm(inside.shape)
        for side in kept if self.settings.confirm else ():
            side &= ~unconfirmed_components(stack, side, shipped_model(SLICE_MODEL, inside.device).networks["coarse"])
        dropped = [
            small_components(side, self.settings.stray_share, kept) | (every ^ side) for side, every in zip(kept, found)
        ]
        outlines = []
        for label, side, stray in zip(SIDES, inside, dropped):
            for part in chunks(len(side), side[0].numel(), side.device):
                outlines.append(trace(side[part].masked_fill(stray[part], -1), pixel_mm, label))
                outlines[-1].slices.add_(part.start)
        return Contours.join(outlines)

    @stage("start")
    def _circles(self, edges: Tensor, pixel_mm: tuple[float, float]) -> Contours:
        """Two circles in every slice, on either side of the centroid of all the edge points (S, H, W)."""
        right, left = self.settings.right, self.settings.left
        points = edges.nonzero()[:, 1:] + 0.5
        centre = points.mean(0).nan_to_num() * points.new_tensor(pixel_mm)
        centres = centre + points.new_tensor([[0, -right.offset_mm], [0, left.offset_mm]])
        radii = points.new_tensor([right.radius_mm, left.radius_mm])
        index = torch.arange(2 * len(edges), device=edges.device)
        return Contours.circles(centres[index % 2], radii[index % 2], index // 2, index % 2 + 1, self.settings.points)
