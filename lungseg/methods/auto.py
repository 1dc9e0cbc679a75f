"""A coarse network finds the lungs; the window MLP and the contour engine place their boundary."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from lungseg.contours.batch import Contours
from lungseg.contours.engine import Motion, evolve
from lungseg.contours.profile import edge_force
from lungseg.contours.trace import trace
from lungseg.edges.morphology import stray_pieces
from lungseg.geometry import LEFT, RIGHT
from lungseg.methods.band import band_windows, corrected
from lungseg.methods.base import Found, MethodSettings, Progress
from lungseg.methods.coarse import SURE, Views, coarse_logits
from lungseg.networks.intensity import levels
from lungseg.networks.mlp import WindowMLP
from lungseg.networks.model import Model
from lungseg.settings import setting
from lungseg.stack import Stack, chunks, resize, resize_slices


@dataclass
class AutoSettings(MethodSettings):
    """Attributes:
    planes: The coarse network votes from axial slices, with 2 also coronal, and with 3 also sagittal.
    band: The MLP corrects pixels whose coarse logit is within this of zero. 0 skips the stage.
    reach_mm: How far from a contour the image's edge is looked for.
    stray_share: Pieces smaller than this share of their lung's largest are dropped.
    motion: `motion.steps=0` skips the contour stage.
    """

    plane: str = setting("axial", choices=("axial",))
    planes: int = setting(3, 1, 3)
    band: float = setting(6.0, 0, SURE - 0.1)
    reach_mm: float = setting(2.0, 0.1, 20)
    stray_share: float = setting(0.1, 0, 1)
    motion: Motion = field(
        default_factory=lambda: Motion(tension=0.0, rigidity=0.1, steps=2, tolerance_mm=0.0, collapse_mm2=0.0)
    )


def segment(stack: Stack, model: Model, settings: AutoSettings, progress: Progress | None = None) -> Found:
    views = Views.of(stack)
    lung, right = coarse_logits(model.networks["coarse"], views, settings.planes)
    for side in (right > 0, right <= 0):
        lung = lung.masked_fill(stray_pieces((lung > 0) & side, settings.stray_share), -SURE)

    count, height, width = views.fine.shape
    pixel_mm = (stack.extent_mm[0] / height, stack.extent_mm[1] / width)
    logits = resize_slices(torch.stack([lung, right]), count)
    parts = []
    for part in chunks(count, height * width // 2, lung.device):
        lung, right = resize(logits[:, part], (height, width))
        if settings.band:
            _correct(model.networks["band"], lung, views.fine[part], views.sign, settings.band)
        for label, side in ((RIGHT, right), (LEFT, -right)):
            parts.append(trace(torch.minimum(lung, side), pixel_mm, label))
            parts[-1].slices.add_(part.start)
    force = edge_force(stack.voxels, stack.spacing_mm[1:], settings.reach_mm, *levels(stack.voxels, stack.modality))
    return Found(evolve(Contours.join(parts), force, settings.motion, progress).contours)


def _correct(mlp: WindowMLP, lung: Tensor, images: Tensor, sign: float, band: float) -> None:
    """Correct the logits `lung` (S, H, W) in place, where they are within `band` of zero."""
    pixels = (lung.abs() < band).nonzero()
    where = pixels.unbind(1)
    logits = lung[where]
    lung[where] = corrected(mlp, band_windows(mlp, images, pixels, logits, torch.full_like(logits, sign)), logits)
