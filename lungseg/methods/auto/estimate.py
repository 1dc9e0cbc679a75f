"""The chest network's answer: how much of each coarse voxel every `chest` label takes, and the body's size."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.labels import CHEST, LEFT, PNEUMOTHORAX, RIGHT
from lungseg.methods.auto.pose import roll_of
from lungseg.networks.chest import BLOCK, VOXEL_MM, WHOLE, ChestNet, from_blocks
from lungseg.ops.intensity import normalise
from lungseg.ops.memory import chunks
from lungseg.ops.profiling import stage
from lungseg.ops.regions import bounding_box
from lungseg.ops.resample import size_near
from lungseg.stack import Stack

Box = tuple[slice, ...]

# A field of view is first looked at with at least this many voxels along its longest side.
FEWEST_VOXELS = 50
# The network is most exact on bodies of these sizes, relative to an adult. Others are resampled and run again.
USUAL_SIZES = (0.75, 1.28)
MOST_PASSES = 3
# A later pass keeps this many voxels around the lungs that the one before found.
CONTEXT_VOXELS = 16
# The slice networks take over where an axis has fewer slices than this, or slices further apart than this.
FEWEST_SLICES, WIDEST_GAP_MM = 2, 24.0
# Normalised intensity above which a voxel may be the patient, and the voxels of air kept around all such.
TISSUE, AIR_VOXELS = 0.08, 4
# The normalised intensity of aerated lung.
LUNG_LEVEL = 0.15
# Thin volumes are padded to this many voxels, since the network learnt them with empty space around.
LEAST_PADDED = 32


@dataclass(frozen=True, eq=False)
class Estimate:
    """Attributes:
    shares: (6, D, H, W) probabilities of the background and each `chest` label, on a coarse grid over `box`. They
        are bytes on the host, which sum to at most `WHOLE`, so that judging them costs a GPU no further wait.
    box: The part of the stack that was looked at.
    voxel_mm: The size of a coarse voxel, by and large.
    spacing_mm: Its exact size along each axis.
    size: The body's size, relative to an adult's.
    images: (D, H, W) what the network saw, normalised.
    """

    shares: np.ndarray
    box: Box
    voxel_mm: float
    spacing_mm: tuple[float, ...]
    size: float
    images: np.ndarray

    @property
    def lung(self) -> np.ndarray:
        lung: np.ndarray = self.shares[RIGHT] + self.shares[LEFT]
        return lung

    @property
    def voxel_ml(self) -> float:
        return math.prod(self.spacing_mm) / 1000

    def in_stack(self, coarse: Box) -> Box:
        """The stack's voxels that a box of coarse voxels covers."""
        spans = []
        for part, whole, size in zip(coarse, self.box, self.shares.shape[1:]):
            step = (whole.stop - whole.start) / size
            start, stop = whole.start + math.floor(part.start * step), whole.start + math.ceil(part.stop * step)
            spans.append(slice(start, min(stop, whole.stop)))
        return tuple(spans)


def estimate_chest(stack: Stack, network: ChestNet, repose: bool) -> Estimate:
    """Run the network; and with `repose`, again on a body that it finds small, large or turned, made usual."""
    longest_mm = max((n - 1) * mm for n, mm in zip(stack.shape, stack.spacing_mm)) + min(stack.spacing_mm)
    voxel_mm = min(VOXEL_MM, longest_mm / FEWEST_VOXELS) if repose else VOXEL_MM
    turns, found = 0, _run(stack, network, tuple(slice(0, size) for size in stack.shape), voxel_mm, 0)
    for _ in range(MOST_PASSES - 1 if repose else 0):
        wanted_turns = round(-roll_of(found.shares, found.spacing_mm) / (math.pi / 2)) % 4
        usual = USUAL_SIZES[0] < found.size * VOXEL_MM / found.voxel_mm < USUAL_SIZES[1]
        if (usual and wanted_turns == turns) or not (lung := found.lung > WHOLE // 2).any():
            break
        voxel_mm, turns = found.voxel_mm if usual else VOXEL_MM * found.size, wanted_turns
        box = found.in_stack(bounding_box(lung, math.ceil(CONTEXT_VOXELS * voxel_mm / found.voxel_mm)))
        found = _run(stack, network, box, voxel_mm, turns)
    return found


def is_volume(stack: Stack) -> bool:
    """Whether the slices are many and close enough for the 3D network."""
    return min(stack.shape) >= FEWEST_SLICES and max(stack.spacing_mm) <= WIDEST_GAP_MM


@stage("resample")
def coarse_images(stack: Stack, voxel_mm: float, box: Box = (slice(None),)) -> Tensor:
    """A `box` of the stack, normalised, with voxels of about `voxel_mm`."""
    part = stack.within(box)
    count, *shape = (size_near(n, mm, voxel_mm) for n, mm in zip(part.shape, part.spacing_mm))
    images = normalise(part.resized(shape, count), *stack.levels)
    # A soft-tissue window leaves the lungs as black as a pneumothorax, so all its air is raised to lung's level.
    return images.clamp_(min=LUNG_LEVEL) if stack.windowed else images


def _run(stack: Stack, network: ChestNet, box: Box, voxel_mm: float, turns: int) -> Estimate:
    """One pass over a `box` of the stack, turned by quarter `turns` in the plane of its slices."""
    images = coarse_images(stack, voxel_mm, box)
    shares = np.zeros((len(CHEST) + 1, *images.shape), np.uint8)
    shares[0] = WHOLE
    seen = images.cpu().numpy()
    size, body = 1.0, bounding_box(seen > TISSUE, AIR_VOXELS)
    if body[0].stop:
        with stage("network"):
            found, size = _predict(network, images[body].rot90(turns, (1, 2)), stack.sign)
        shares[:, *body] = np.rot90(found, -turns, (2, 3))
    spacing_mm = tuple((part.stop - part.start) * mm / n for part, mm, n in zip(box, stack.spacing_mm, images.shape))
    if stack.modality == "mr":
        _air_as_lung(shares)
    return Estimate(shares, box, voxel_mm, spacing_mm, size * voxel_mm / VOXEL_MM, seen)


def _air_as_lung(shares: np.ndarray) -> None:
    """Lung gives as little signal in MR as free air does, so a pneumothorax there counts as the likelier lung."""
    right = shares[RIGHT] >= shares[LEFT]
    shares[RIGHT] += shares[PNEUMOTHORAX] * right
    shares[LEFT] += shares[PNEUMOTHORAX] * ~right
    shares[PNEUMOTHORAX] = 0


def _predict(network: ChestNet, images: Tensor, sign: float) -> tuple[np.ndarray, float]:
    """The shares (6, D, H, W) of images (D, H, W), and the size of the body that they show."""
    spare = [max(size + -size % network.multiple, LEAST_PADDED) - size for size in images.shape]
    padding = [amount for n in reversed(spare) for amount in (n // 2, n - n // 2)]
    seen = F.pad(torch.ones_like(images, dtype=torch.bool), padding)[None]
    features, inputs, sizes = network.describe(F.pad(images, padding)[None], sign, seen)
    blocks = features.new_empty((*features.shape[:4], len(CHEST) + 1, BLOCK), dtype=torch.uint8)
    for part in chunks(blocks.shape[1], 4 * blocks[0, 0].numel(), images.device):
        blocks[:, part] = network.classify(features[:, part], inputs[:, part]).softmax(-2).mul_(WHOLE)
    shares = from_blocks(blocks).mul_(seen)[0].cpu().numpy()

    lung = shares[RIGHT, 1::4, 1::4, 1::4] + shares[LEFT, 1::4, 1::4, 1::4] > WHOLE // 2
    # One vote is for an adult, in case there is no lung to judge by.
    size = math.exp(sizes[0].cpu().numpy()[lung].sum() / (lung.sum() + 1))
    return shares[:, *(slice(n // 2, n // 2 + size) for n, size in zip(spare, images.shape))], size
