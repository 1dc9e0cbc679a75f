"""Examples for the window MLP: blocks of real CT at the lung's boundary, with a made-up coarse estimate.

The estimate is the label as the chest network would give it: blurred to 4 mm and displaced by a millimetre or so.
So the MLP needs no particular network, and does not learn to trust one that has seen these scans.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lungseg.edges.filters import gaussian_blur
from lungseg.labels import AIRWAY, LEFT, RIGHT
from lungseg.methods.auto.wall import FULL, Patch
from lungseg.networks.chest import VOXEL_MM
from lungseg.networks.mlp import WindowMLP
from lungseg.ops.morphology import boundary, dilate
from lungseg.ops.resample import resize, resize_slices
from lungseg.stack import Stack
from lungseg.training.chest.draws import Draws, ramp
from lungseg.training.losses import Prediction

# The side of the MLP's window, in voxels.
WINDOW = 7
BLOCK_MM = (40.0, 72.0, 72.0)
# Blocks of larger pixels than these are enlarged in proportion, so that they give as many examples.
BLOCK_PIXEL_MM = 3.0
CENTRES = 2000
# The share of blocks that lie where a lung meets the other or the airway.
CONTESTED_SHARE = 0.3


@dataclass
class Windows:
    """The MLP's inputs (n, features), and whether (n,) each voxel is mostly lung, as 0 or 1."""

    inputs: Tensor
    targets: Tensor

    @classmethod
    def join(cls, parts: Sequence["Windows"]) -> "Windows":
        return cls(torch.cat([part.inputs for part in parts]), torch.cat([part.targets for part in parts]))

    def sample(self, count: int, device: torch.device) -> "Windows":
        chosen = torch.randint(len(self.targets), (count,))
        return Windows(self.inputs[chosen].to(device), self.targets[chosen].to(device))

    def prediction(self, mlp: nn.Module) -> Prediction:
        assert isinstance(mlp, WindowMLP)
        return Prediction(mlp.classify(self.inputs), self.targets[:, None], torch.ones_like(self.targets[:, None]))


def block_centres(labels: Tensor, spacing_mm: tuple[float, ...]) -> Tensor:
    """(n, 3) voxels on the lungs' boundary in `chest` labels."""
    edge = boundary(labels == RIGHT, (0, 1, 2)) | boundary(labels == LEFT, (0, 1, 2))
    right, left, airway = (dilate(labels == value, 4.0, spacing_mm) for value in (RIGHT, LEFT, AIRWAY))
    contested = edge & (airway | (right & left))
    parts = []
    for mask, share in ((edge, 1 - CONTESTED_SHARE), (contested, CONTESTED_SHARE)):
        voxels = mask.nonzero()
        parts.append(voxels[torch.linspace(0, len(voxels) - 1, round(CENTRES * share) if len(voxels) else 0).long()])
    return torch.cat(parts)


def wall_windows(stack: Stack, labels: Tensor, centre: Tensor, count: int) -> Windows:
    """Up to `count` examples from a block about `centre`, at a random resolution and with random disease and noise."""
    draws = Draws(1, (), VOXEL_MM, stack.device)
    pixel_mm = max(stack.spacing_mm[1], float(draws.uniform(0.8, 5) * draws.chance(0.55)))
    slice_mm = max(stack.spacing_mm[0], float(draws.log_uniform(2, 8) * draws.chance(0.4)), pixel_mm)
    block = _block(stack, centre, max(1, pixel_mm / BLOCK_PIXEL_MM))
    density = (stack.voxels[block].float() / 1000 + 1).clamp_(0, 2.5)
    shares = torch.stack([labels[block] == value for value in (RIGHT, LEFT, AIRWAY)]).float()
    extent_mm = [size * mm for size, mm in zip(density.shape, stack.spacing_mm)]
    draws = Draws(1, tuple(density.shape), stack.spacing_mm[1], density.device)
    image, opacity = _diseased(density, shares, draws)

    image, truth = (_resampled(volume, extent_mm, [slice_mm, pixel_mm, pixel_mm]) for volume in (image, shares))
    image = _acquired(image, draws)
    spacing_mm = tuple(size / n for size, n in zip(extent_mm, image.shape))
    seen = Stack(image * 1000 - 1000, spacing_mm, "ct")  # type: ignore[arg-type]
    coarse = _resampled(torch.cat([shares, opacity[None]]), extent_mm, [VOXEL_MM] * 3)
    return _windows(seen, truth[0] + truth[1], coarse, torch.ones_like(image, dtype=torch.bool), count)


def real_windows(stack: Stack, labels: Tensor, ignored: Tensor, centre: Tensor, count: int) -> Windows:
    """Up to `count` examples from a block about `centre`, as it is."""
    block = _block(stack, centre)
    seen = replace(stack, voxels=stack.voxels[block].contiguous())
    lungs = torch.stack([labels[block] == value for value in (RIGHT, LEFT)]).float()
    extent_mm = [size * mm for size, mm in zip(seen.voxels.shape, stack.spacing_mm)]
    coarse = _resampled(torch.cat([lungs, 0 * lungs]), extent_mm, [VOXEL_MM] * 3)
    return _windows(seen, lungs.sum(0), coarse, ~ignored[block], count)


def _block(stack: Stack, centre: Tensor, enlarged: float = 1.0) -> tuple[slice, ...]:
    reach = [round(enlarged * size / mm / 2) + 1 for size, mm in zip(BLOCK_MM, stack.spacing_mm)]
    return tuple(slice(max(0, at - by), at + by) for at, by in zip(centre.tolist(), reach))


def _resampled(volume: Tensor, extent_mm: list[float], voxel_mm: list[float]) -> Tensor:
    count, *shape = (max(1, round(size / mm)) for size, mm in zip(extent_mm, voxel_mm))
    return resize_slices(resize(volume, shape), count)


def _windows(seen: Stack, lung: Tensor, coarse: Tensor, wanted: Tensor, count: int) -> Windows:
    """Examples at random `wanted` voxels that an estimate made up from the `coarse` maps leaves open."""
    estimate = F.interpolate(_estimate(coarse)[None], lung.shape, mode="trilinear")[0]
    lead, rival = (estimate[0] - estimate[1]).abs_().sub_(estimate[2]).clamp_(min=0), estimate[:2].amin(0)
    patch = Patch(seen, tuple(slice(0, size) for size in lung.shape), WINDOW)
    wanted = wanted & patch.open((lead * FULL).to(torch.int8), 1)
    wanted[[0, -1]] = wanted[:, [0, -1]] = wanted[:, :, [0, -1]] = False
    voxels = wanted.nonzero()
    voxels = voxels[torch.randperm(len(voxels), device=voxels.device)[:count]]
    where = voxels.unbind(1)
    inputs = patch.inputs(voxels, torch.stack([lead[where], rival[where], estimate[2][where]], 1))
    return Windows(inputs, (lung[where] > 0.5).float())


def _diseased(density: Tensor, shares: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """The density with disease painted into the lung, and how opaque that disease is."""
    lung = shares[0] + shares[1]
    region = F.max_pool3d(lung[None], (3, 5, 5), 1, (1, 2, 2))[0] * (1 - F.max_pool3d(shares[2:], 3, 1, 1)[0])
    patches = ramp(draws.field(25) + 0.4 * draws.field(7) + draws.uniform(-1, 2), draws.log_uniform(0.1, 2))
    patches *= draws.sometimes(0.4) * draws.uniform(0.3, 1.4).clamp_(max=1)
    opacity = 1 - (1 - patches[0]) * (1 - (draws.sometimes(0.3) * draws.uniform(0, 0.6))[0])
    # Tissue is as it was; air is replaced.
    air = (1 - density / 0.95).clamp_(min=0)
    return density + air * opacity * region * float(draws.uniform(1.0, 1.06)), opacity


def _acquired(image: Tensor, draws: Draws) -> Tensor:
    noise = gaussian_blur(torch.randn_like(image), float(draws.uniform(0, 0.7)))
    image = image + noise * float(draws.log_uniform(0.005, 0.05).lerp(draws.uniform(0.05, 0.3), draws.chance(0.12)))
    image = image * float(1 + draws.chance(0.08) * draws.uniform(-0.3, 0.1)) + float(
        draws.chance(0.1) * draws.normal(0.15)
    )
    return gaussian_blur(image, float(draws.uniform(-1.5, 0.9))).clamp_(min=float(draws.chance(0.02)) * 0.84)


def _estimate(coarse: Tensor) -> Tensor:
    """From the coarse shares and opacity (4, D, H, W). The network is less exact where disease hides the wall."""
    shares, opacity = coarse[:3], coarse[3]
    draws = Draws(1, tuple(opacity.shape), VOXEL_MM, opacity.device)
    soft = F.avg_pool3d(F.pad(shares[None], (1,) * 6, mode="replicate"), 3, 1)[0]
    shares = shares.lerp(soft, (draws.uniform(0, 0.25)[0] + 0.5 * opacity**2).clamp_(max=1))
    error = draws.field(9)[0] + draws.field(25)[0]
    # About 0.9 logits in all, as the network errs on its training scans.
    error *= draws.log_uniform(0.35, 1.1)[0] * (1 + opacity / 2)
    others = torch.cat([1 - shares.sum(0, keepdim=True), shares[2:]]).clamp_(min=0)
    odds = torch.cat([shares[:2] * error.exp(), others])
    return (odds / odds.sum(0))[[0, 1, 3]]
