"""Training examples for `auto`'s two slice networks, from real cases or synthetic ones."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lungseg.geometry import PLANES
from lungseg.methods.auto.votes import Views, viewed
from lungseg.ops.resample import resize_slices
from lungseg.training.augmentation import varied_contrast
from lungseg.training.cases import Labelled
from lungseg.training.config import TrainConfig
from lungseg.training.data import Item, pad_and_join
from lungseg.training.synthesis.data import SynthesisingData
from lungseg.training.synthesis.scans import Slices, synthesise

# Shares of a real volume's slices that are axial, coronal and sagittal.
PLANE_SHARES = (0.4, 0.4, 0.2)
# Synthetic slices take these shapes in turn, so that the network also learns from long scans.
SHAPES = ((80, 96), (80, 96), (112, 80))
# Real slices are cropped to at most this many rows and columns.
CROP = 96


@dataclass
class SliceBatch:
    """Slices, and how much each of their coarse pixels (B, H, W) counts in the loss."""

    slices: Slices
    counted: Tensor


class SliceData(SynthesisingData):
    """Feeds an `AutoModule`. A real batch holds slices of one case in each plane."""

    def prepared_real(self, case: Labelled) -> Item:
        return sliced_case(case)

    def batch(self, epoch: int, step: int, device: torch.device) -> SliceBatch:
        if self.config.data.synthetic:
            slices = synthesise(self.sources, self.config.trainer.slices, shape=SHAPES[step % len(SHAPES)])
            return SliceBatch(slices, slices.seen)
        return real_slices(self.train[int(torch.randint(len(self.train), ()))], self.config, device)


def sliced_case(case: Labelled) -> Item:
    stack, lungs = case.sliced("axial")
    views = Views.of(stack)
    depth, *shape = views.coarse.shape
    fine_lung = lungs[0].resized(views.fine.shape[1:]) + lungs[1].resized(views.fine.shape[1:])
    return {
        "images": views.coarse,
        "labels": torch.stack([resize_slices(lung.resized(shape), depth) for lung in lungs]),
        "counted": resize_slices(case.ignored(stack).resized(shape), depth) < 0.01,
        "fine": resize_slices(torch.stack([views.fine, fine_lung]), depth),
        "sign": views.sign,
        "plane": list(PLANES).index(stack.plane),
        "cuts": sorted({0, *views.planes}),
    }


def real_slices(case: Item, config: TrainConfig, device: torch.device) -> SliceBatch:
    """Random slices of one case, in each plane that it has, cropped about the lungs."""
    images = case["images"]
    volume = torch.stack([images, *case["labels"], torch.ones_like(images), case["counted"].to(images.dtype)])
    parts, planes = [], []
    for plane in case["cuts"]:
        view = viewed(volume, plane)
        lung = view[1] + view[2]
        wanted = min(len(lung), max(1, round(PLANE_SHARES[plane] * config.trainer.slices)))
        picks = torch.multinomial(slice_odds(lung.sum((1, 2))), wanted)
        (top, bottom), (first, last) = _crop(lung.sum((0, 2))), _crop(lung.sum((0, 1)))
        parts.append(view[:, picks, top:bottom, first:last].transpose(0, 1))
        planes += [max(plane, case["plane"])] * wanted
        if plane == 0:
            fine = case["fine"][:, picks, 2 * top : 2 * bottom, 2 * first : 2 * last]
    batch = pad_and_join(parts)
    if config.data.augment:
        batch[:, 0] = varied_contrast(batch[:, 0], batch.new_tensor(case["sign"]))
    padding = (0, 2 * batch.shape[3] - fine.shape[3], 0, 2 * batch.shape[2] - fine.shape[2])
    batch, fine = batch.to(device), nn.functional.pad(fine, padding).to(device)
    facts = batch.new_tensor([[case["sign"]] * len(planes), planes, [0] * len(planes)])[..., None, None]
    slices = Slices(
        coarse=batch[:, 0],
        lungs=batch[:, 1:3],
        seen=batch[:, 3] > 0,
        fine=fine[0],
        fine_lung=fine[1],
        sign=facts[0],
        plane=facts[1],
        upside_down=facts[2],
        disease=torch.zeros_like(batch[:, 0]),
    )
    return SliceBatch(slices, batch[:, 4] > 0)


def slice_odds(lung_pixels: Tensor) -> Tensor:
    """How often slices with so much lung are drawn. Those with none are needed too."""
    return lung_pixels.clamp(max=200) + 25


def _crop(lung: Tensor) -> tuple[int, int]:
    """A range of up to `CROP` pixels, jittered about the centroid of a profile of lung (n,)."""
    centre = (lung * torch.arange(len(lung))).sum() / lung.sum().clamp(min=1) + torch.randn(()) * CROP / 12
    start = max(0, min(int(centre) - CROP // 2, len(lung) - CROP))
    return start, start + CROP
