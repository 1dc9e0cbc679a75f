"""Training the slice network on cuts through synthetic volumes."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from lungseg.labels import CHEST
from lungseg.methods.auto.votes import viewed
from lungseg.networks.chest import WHOLE
from lungseg.networks.unet import CoarseNet
from lungseg.segmenter import Segmenter
from lungseg.training.augmentation import varied_contrast
from lungseg.training.auto import slice_predictions
from lungseg.training.chest.data import ChestData
from lungseg.training.chest.examples import Examples
from lungseg.training.chest.module import chest_model
from lungseg.training.chest.sources import Source
from lungseg.training.chest.synthesis import synthesise
from lungseg.training.config import TrainConfig
from lungseg.training.data import pad_and_join
from lungseg.training.edges import EdgeScoringModule
from lungseg.training.losses import Prediction
from lungseg.training.slices import SliceBatch, slice_odds
from lungseg.training.synthesis.scans import Slices

# Shares of the slices that are axial, coronal and sagittal, and that are upside down.
PLANE_SHARES, UPSIDE_DOWN_SHARE = (0.45, 0.43, 0.12), 0.06


class CutData(ChestData):
    """Feeds a `CutModule` with one slice from each of a step's `volumes`."""

    def paint(self, sources: Sequence[Source]) -> Examples:
        return synthesise(sources, self.shape, for_slices=True)

    def batch(self, epoch: int, step: int, device: torch.device) -> SliceBatch:
        volumes = self.shown(step)
        planes = torch.tensor(PLANE_SHARES).multinomial(len(volumes), True)
        flips = torch.rand(len(volumes)) < UPSIDE_DOWN_SHARE
        layers = pad_and_join([_cut(*each) for each in zip(volumes, planes.tolist(), flips.tolist())])
        images, seen, weights, lungs = layers[:, 0], layers[:, 1] > 0, layers[:, 2], layers[:, 3:] / WHOLE
        sign, plane, upside_down = (
            each.to(images).view(-1, 1, 1) for each in (torch.cat([one.sign for one in volumes]), planes, flips)
        )
        images, none = varied_contrast(images, sign), images[:0]
        return SliceBatch(Slices(images, lungs, seen, none, none, sign, plane, upside_down, 0 * images), weights)


def _cut(volume: Examples, plane: int, upside_down: bool) -> Tensor:
    """A random slice's image, field of view, weights and lungs, as (1, 5, H, W)."""
    layers = [layer[0].movedim(plane, 0) for layer in (volume.images, volume.seen, volume.weights)]
    layers += volume.shares[0, :2].movedim(plane + 1, 1)
    lung = (layers[3][:, ::4, ::4] + layers[4][:, ::4, ::4].float()).sum((1, 2)) * (16 / WHOLE)
    at = (slice_odds(lung) * (layers[1][:, ::4, ::4].float().mean((1, 2)) + 1e-6)).multinomial(1)
    cut = viewed(torch.stack([layer[at].float() for layer in layers]).movedim(1, plane + 1), plane).transpose(0, 1)
    return cut.flip(-2) if upside_down else cut


class CutModule(EdgeScoringModule):
    """Trains the slice network, "coarse", of the chest model `config.init`.

    Args:
        anew: Start from random weights, and not from the model's.
    """

    label_set = CHEST.name

    def __init__(self, config: TrainConfig, anew: bool = True) -> None:
        model = chest_model(config, "the slice network")
        if anew:
            model.networks["coarse"] = CoarseNet(soft_tissue=True)
        if "band" in model.networks:  # it corrects another network's errors
            del model.networks["band"]
        super().__init__(config, model, ["coarse"])
        self.starts_trained = not anew

    @cached_property
    def segmenter(self) -> Segmenter:
        return Segmenter(self.config.method, self.exported(), self.device, {"slicewise": True})

    def predictions(self, batch: SliceBatch) -> dict[str, Prediction]:
        return slice_predictions(self.networks, batch, 0)
