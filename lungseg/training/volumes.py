"""Training examples for the three networks of `auto`, from real cases or synthetic ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from monai import transforms
from torch import Tensor, nn
from torch.nn import functional as F

from lungseg.methods.band import band_windows, corrected
from lungseg.methods.coarse import SURE, Views, channels
from lungseg.networks.mlp import WindowMLP
from lungseg.networks.unet import CoarseNet
from lungseg.stack import resize, resize_slices
from lungseg.training.cases import Labelled, pad_and_join
from lungseg.training.data import Batch, LungData
from lungseg.training.losses import Prediction
from lungseg.training.synthesis.scans import Scans, synthesise

# Shares of the loss: lung or not, right or left, and for single slices whether they are upside down.
SHARES = (1.0, 0.2, 0.03)
# Slices of each volume that train the planar network (axial, coronal, sagittal), and the band's MLP.
SYNTHETIC_SLICES, REAL_SLICES, BAND_SLICES = (8, 10, 2), (2, 2, 1), 6
# The part of a real case that one step sees, in coarse voxels.
CROP = (64, 64, 80)


def new_networks() -> nn.ModuleDict:
    band = WindowMLP(hidden=32, extras=2)
    return nn.ModuleDict({"volume": CoarseNet(3), "planar": CoarseNet(2, (32, 48, 64, 96), 3), "band": band})


@dataclass
class VolumeBatch:
    """`scans`, and how many slices of each to take in the three planes; with none, they are a thin stack."""

    scans: Scans
    slices: tuple[int, int, int] | None
    windows: int

    def predict(self, networks: nn.ModuleDict) -> dict[str, Prediction]:
        scans = self.scans
        lung = scans.lungs.sum(1)
        seen = scans.seen.float()
        inputs = channels(scans.coarse, scans.sign.view(-1, 1, 1, 1)) * seen[:, None]
        right = scans.lungs[:, 0] / lung.clamp(min=1e-4)
        # Channels: two inputs, two targets, two weights.
        whole = torch.cat([inputs, torch.stack([lung, right, seen, (lung > 0.01) * seen], 1)], 1)
        planes, upside_down = self._planes(whole)
        targets = torch.cat([planes[:, 2:4], upside_down.view(-1, 1, 1, 1).expand_as(planes[:, :1])], 1)
        weights = torch.cat([planes[:, 4:], planes[:, 5:]], 1)
        found = {"planar": Prediction(networks["planar"](planes[:, :2]), targets, weights, SHARES)}
        logits = found["planar"].logits[None, :, 0]
        if self.slices:
            found["volume"] = Prediction(networks["volume"](inputs), whole[:, 2:4], whole[:, 4:], SHARES)
            logits = found["volume"].logits[:, 0]
        band = networks["band"]
        assert isinstance(band, WindowMLP)
        return found | {"band": self._band(band, logits.detach().float(), lung * seen)}

    def _planes(self, whole: Tensor) -> tuple[Tensor, Tensor]:
        """Slices (n, 6, H, W) of volumes (B, 6, D, H, W) as `PLANES` views them, and which are upside down."""
        if not self.slices:
            return whole[0].transpose(0, 1), whole.new_zeros(whole.shape[2])
        head_down, front_back = self.scans.flipped.unbind(1)
        views = (
            (whole.permute(0, 2, 1, 3, 4), front_back),
            (whole.permute(0, 3, 1, 2, 4), head_down),
            (whole.permute(0, 4, 1, 2, 3), head_down),
        )
        planes, flags = [], []
        for axis, ((view, flipped), count) in enumerate(zip(views, self.slices)):
            taken = _some_slices(view, _pick(view[:, :, 5], count, view[:, :, 4]))
            planes.append(taken.flip(2) if axis else taken)
            flags.append(flipped.repeat_interleave(count).float())
        planes[2][:, 5] *= 0.1  # a sagittal slice hardly shows its side
        return pad_and_join(planes), torch.cat(flags)

    def _band(self, mlp: WindowMLP, logits: Tensor, lung: Tensor) -> Prediction:
        scans = self.scans
        picks = _pick(lung, BAND_SLICES, scans.seen.float())
        images, targets, seen = (_some_slices(v, picks) for v in (scans.fine, scans.fine_lung, scans.seen.float()))
        logits = resize(_some_slices(logits, picks).clamp(-SURE, SURE), images.shape[1:])
        # The coarse network is surer of its training scans than it will be of others.
        logits = logits + resize(torch.randn_like(logits[:, ::8, ::8]), images.shape[1:]) * (SURE - logits.abs()) / 12
        near = ((logits.abs() < SURE - 1) & (resize(seen, images.shape[1:]) > 0.99)).flatten()
        # A fixed number of draws from the band, without asking the device how large it is.
        ranks = near.cumsum(0)
        wanted = (torch.rand(self.windows, device=near.device) * ranks[-1]).long() + 1
        flat = torch.searchsorted(ranks, wanted).clamp(max=len(near) - 1)
        height, width = images.shape[1:]
        pixels = torch.stack([flat // (height * width), flat // width % height, flat % width], 1)
        before, sign = logits.flatten()[flat], scans.sign[pixels[:, 0] // BAND_SLICES]
        with torch.autocast(images.device.type, enabled=False):
            after = corrected(mlp, band_windows(mlp, images, pixels, before, sign), before)
        return Prediction(after[:, None], targets.flatten()[flat, None], near[flat, None].float())


def _pick(lung: Tensor, count: int, seen: Tensor) -> Tensor:
    """(B, count) slices of volumes (B, S, H, W) within the field of view, mostly ones with lung."""
    odds = lung.sum((2, 3)).clamp(max=200) + 20 * seen.amax((2, 3)) + 1e-6
    return torch.multinomial(odds, count, replacement=True)


def _some_slices(volumes: Tensor, picks: Tensor) -> Tensor:
    return volumes[torch.arange(len(picks), device=picks.device)[:, None], picks].flatten(0, 1)


class VolumeData(LungData):
    def prepared(self, case: Labelled) -> dict[str, Any]:
        stack, lungs = case.sliced("axial")
        views = Views.of(stack)
        depth, *shape = views.coarse.shape
        fine_lung = sum(lung.resized(views.fine.shape[1:]) for lung in lungs)
        assert isinstance(fine_lung, Tensor)
        return {
            "images": torch.cat(
                [
                    views.coarse[None],
                    F.pixel_unshuffle(resize_slices(views.fine, depth)[:, None], 2).transpose(0, 1),
                ]
            ),
            "labels": torch.stack([resize_slices(lung.resized(shape), depth) for lung in lungs]),
            "fine_lung": F.pixel_unshuffle(resize_slices(fine_lung, depth)[:, None], 2).transpose(0, 1),
            "sign": views.sign,
            "thin": views.thin,
        }

    def batches(self, epoch: int, device: torch.device) -> Iterator[Batch]:
        assert self.trainer is not None
        seed, trainer = self.seed(epoch, self.trainer.global_rank), self.config.trainer
        torch.manual_seed(seed)
        self._augment.set_random_state(seed)
        while True:
            if self.config.data.synthetic:
                yield VolumeBatch(synthesise(self.sources, trainer.volumes), SYNTHETIC_SLICES, 8 * trainer.batch_size)
            else:
                case = self.train[int(torch.randint(len(self.train), ()))]
                yield VolumeBatch(self._scans(case, device), None if case["thin"] else REAL_SLICES, trainer.batch_size)

    def _scans(self, case: dict[str, Any], device: torch.device) -> Scans:
        """A random crop of a case. Its fine views are packed as four channels, so that all are cropped alike."""
        lung = case["labels"].sum(0).gt(0.5).nonzero()
        shape = torch.tensor(case["labels"].shape[1:])
        centre = lung[torch.randint(len(lung), (3,))].float().mean(0) if len(lung) else torch.rand(3) * shape
        size = shape if case["thin"] else torch.minimum(torch.tensor(CROP), shape)
        first = torch.minimum((centre - size / 2).long().clamp(min=0), shape - size)
        crop = (slice(None), *(slice(int(a), int(a + b)) for a, b in zip(first, size)))
        images, lungs, fine_lung = (case[key][crop] for key in ("images", "labels", "fine_lung"))
        if self.config.data.augment and case["sign"] < 0:
            images = self._augment(images).as_subclass(Tensor)
        images, lungs, fine_lung = (part.to(device) for part in (images, lungs, fine_lung))
        fine, fine_lung = (F.pixel_shuffle(part.transpose(0, 1), 2).transpose(0, 1) for part in (images[1:], fine_lung))
        seen, flipped = (
            torch.ones_like(images[:1], dtype=torch.bool),
            images.new_zeros((1, 2), dtype=torch.bool),
        )
        return Scans(images[:1], lungs[None], seen, fine, fine_lung, images.new_full((1,), case["sign"]), flipped)

    @cached_property
    def _augment(self) -> transforms.Compose:
        """For MR only: Hounsfield units do not vary."""
        return transforms.Compose(
            [
                transforms.RandAdjustContrast(prob=0.5, gamma=(0.8, 1.25)),
                transforms.RandScaleIntensity(factors=0.15, prob=0.5),
            ]
        )
