"""The forces of Cohen's balloon snake (CVGIP: Image Understanding 53, 1991)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.contours.batch import Contours
from lungseg.contours.engine import Force
from lungseg.edges.filters import gaussian_blur
from lungseg.ops.memory import chunks, large_zeros

# torch gives a thread no fewer points than this to sample.
POINTS_PER_THREAD = 8192


def edge_pull(edges: Tensor, pixel_mm: Sequence[float], sigma_mm: float, saturation: float = 0.25) -> Tensor:
    """The pull (..., 2, H, W) up the slope of Gaussian-smoothed edge maps (..., H, W), of length under 1.

    Cohen gives every slope unit length. Here that happens softly, from `saturation` times the steepest slope
    beside an unbroken line, so that an isolated false edge point pulls less than a boundary does.
    """
    images = edges.flatten(0, -3)
    # The steepest slope of a unit Gaussian is 0.242.
    beside_line = 0.242 * max(pixel_mm) / sigma_mm**2
    pull = large_zeros((2, *images.shape), edges, edges.dtype)
    for part in chunks(len(images), 4 * images[0].numel(), edges.device):
        potential = gaussian_blur(images[part], [sigma_mm / size for size in pixel_mm])
        padded = F.pad(potential, (1, 1, 1, 1), mode="replicate")
        down = torch.sub(padded[:, 2:, 1:-1], padded[:, :-2, 1:-1], out=pull[0, part]).mul_(0.5 / pixel_mm[0])
        across = torch.sub(padded[:, 1:-1, 2:], padded[:, 1:-1, :-2], out=pull[1, part]).mul_(0.5 / pixel_mm[1])
        pull[:, part] /= torch.hypot(down, across, out=potential).add_(saturation * beside_line)
    return pull.view(2, *edges.shape).movedim(0, -3)


def empty_fields(shape: Sequence[int], like: Tensor) -> Tensor:
    """Zero fields (3, *shape) for `balloon_force`. A pixel's channels lie together, so that they are read faster."""
    return large_zeros((*shape, 3), like, torch.float32).movedim(-1, 0)


def balloon_force(fields: Tensor, pixel_mm: Sequence[float]) -> Force:
    """A force read from fields (3, L, S, H, W) by bilinear interpolation.

    The channels are millimetres a step: down the rows, across the columns, and along the outward normal.
    A contour reads `fields[:, label - 1, slice]`; with L = 1, all labels share one field.
    """
    _, sides, count, height, width = fields.shape
    # With the slices end to end, one call samples them all. Transposed, it takes (row, column) points.
    tiled = fields.reshape(1, 3, -1, width).mT
    scale = 2 / fields.new_tensor([[pixel_mm[0] * sides * count * height], [pixel_mm[1] * width]])
    nearest = fields.new_tensor(pixel_mm)[:, None] / 2
    furthest = fields.new_tensor([[height * pixel_mm[0]], [width * pixel_mm[1]]]) - nearest
    constants: dict[str, Tensor] = {}

    def prepare(contours: Contours) -> None:
        image = ((contours.labels - 1).clamp(max=sides - 1) * count + contours.slices)[contours.owner]
        origin = torch.stack([image * (2 / (sides * count)), torch.zeros_like(image)]) - 1
        # grid_sample shares only a batch among threads, so the points are dealt into equal parts.
        parts = len(image) // POINTS_PER_THREAD + 1
        padded = fields.new_zeros(2, parts, 1, math.ceil(len(image) / parts))
        constants.update(owner=contours.owner, origin=origin.to(fields.dtype), batch=tiled.expand(parts, -1, -1, -1))
        constants.update(places=padded.view(2, -1)[:, : len(image)], grid=padded.movedim(0, -1))

    def force(contours: Contours, step: int) -> Tensor:
        if constants.get("owner") is not contours.owner:
            prepare(contours)
        points = contours.points.T
        inside = torch.maximum(points, nearest).clamp_(max=furthest)
        torch.addcmul(constants["origin"], inside, scale, out=constants["places"])
        sampled = F.grid_sample(constants["batch"], constants["grid"], padding_mode="border", align_corners=False)
        pull, push = sampled.transpose(0, 1).reshape(3, -1)[:, : points.shape[1]].split_with_sizes((2, 1))
        return inside.sub_(points).add_(pull).addcmul_(contours.normals().T, push).T

    return force
