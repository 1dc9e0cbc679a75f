"""The snake's evidence: slices as its classifier sees them, and the classifier's maps."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lungseg.edges.filters import gradient_magnitude
from lungseg.networks.mlp import WindowMLP, slice_frames
from lungseg.ops.intensity import normalise
from lungseg.ops.memory import by_chunks, chunks
from lungseg.ops.morphology import areas
from lungseg.settings import Settings, setting
from lungseg.stack import Stack

# With `centred`, the xy inputs are 1 at this distance from the centre of the body.
BODY_UNIT_MM = 160.0
# The paper's slices are this many pixels square, and its counts of edge points are scaled from that.
PAPER_SIDE = 256


@dataclass
class Inputs(Settings):
    """How slices are prepared for the classifier. Saved with the model.

    Attributes:
        pixel_mm: Slices are resampled to about this size. Raising it widens the window's view and is faster.
            With none, training takes the median of its scans.
        centred: xy is measured from the centre of the body, not across the slice.
        gate: Pixels whose gradient is below this share of the tissue level are never edges (section 8).
    """

    pixel_mm: float | None = setting(4.0, 0.1, 20)
    centred: bool = True
    gate: float = setting(0.0, 0, 2)


def prepare(stack: Stack, inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Slices (S, H, W) with air at -1 and tissue near 0, and their xy frames (S, 4)."""
    assert inputs.pixel_mm is not None
    images = stack.resized(stack.shape_near(inputs.pixel_mm))
    images = normalise(images, *Stack(images, stack.spacing_mm, stack.modality).levels).sub_(1)
    return images, frames_of(images, inputs)


def frames_of(images: Tensor, inputs: Inputs) -> Tensor:
    """The xy frames (S, 4) of one scan's prepared slices."""
    if not inputs.centred:
        return slice_frames(images)
    assert inputs.pixel_mm is not None
    runs = chunks(len(images), images[0].numel(), images.device)
    body = sum((images[run] > -0.6).sum(0) for run in runs) + images.new_tensor(1e-6)
    centre = [
        (mass * torch.arange(len(mass), device=images.device)).sum() / mass.sum() for mass in (body.sum(1), body.sum(0))
    ]
    unit = images.new_full((2,), BODY_UNIT_MM / inputs.pixel_mm)
    return torch.cat([torch.stack(centre), unit]).expand(len(images), 4)


def passes_gate(images: Tensor, gate: float) -> Tensor:
    return gradient_magnitude(images) >= gate if gate else torch.ones_like(images, dtype=torch.bool)


def enough_edges(edges: Tensor, fewest: float) -> Tensor:
    """(S,) whether boolean slices (S, H, W) reach `fewest` points, scaled from the paper's 256x256."""
    return areas(edges) >= fewest * (edges.shape[1] * edges.shape[2]) ** 0.5 / PAPER_SIDE


@torch.no_grad()
def edge_maps(network: nn.Module, images: Tensor, frames: Tensor, gate: float = 0.0) -> Tensor:
    """The classifier's maps (S, outputs, H, W), from -1 to 1.

    One output is the boundary of either lung. Four are the right and left boundary, then the right and left
    inside. Pixels that fail the gate are -1 and cost nothing.
    """

    def classify(part: slice) -> Tensor:
        if gate and isinstance(network, WindowMLP):
            passed = passes_gate(images[part], gate)
            windows = network.windows(network.pyramid(images[part]), passed.nonzero(), frames[part])
            outputs = network.classify(windows).tanh_()
            maps = outputs.new_full((*passed.shape, outputs.shape[1]), -1)
            return maps.index_put_((passed,), outputs).permute(0, 3, 1, 2)
        maps = network(images[part], frames[part]).tanh_()
        return torch.where(passes_gate(images[part], gate)[:, None], maps, -1) if gate else maps

    return by_chunks(classify, images, 32 * images[0].numel()).contiguous()
