"""The Lightning module of `auto`'s two slice networks."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from lungseg.io.model_file import FORMAT_1_AUTO
from lungseg.methods.auto.band import corrected
from lungseg.methods.auto.votes import SURE
from lungseg.methods.registry import BUILT_IN
from lungseg.networks.coarse import channels
from lungseg.networks.mlp import WindowMLP
from lungseg.networks.model import Model
from lungseg.networks.unet import CoarseNet
from lungseg.ops.resample import resize
from lungseg.training.config import TrainConfig
from lungseg.training.edges import EdgeScoringModule
from lungseg.training.losses import Prediction
from lungseg.training.module import initial_model
from lungseg.training.slices import SliceBatch

# The networks that label slices. A model need not have the second.
OF_SLICES = ("coarse", "band")
# Each channel's share of the loss: lung or not, right or left, upright or upside down.
SHARES = (1.0, 0.15, 0.02)
# Extra weight of dense disease, which covers few pixels and is the most often missed.
DISEASE_WEIGHT = 2.0
# Weight of the side in sagittal slices, which hardly show it.
SAGITTAL_SIDE_WEIGHT = 0.1


class AutoModule(EdgeScoringModule):
    """Trains "coarse" and "band" on the batches of a `SliceData`, from `config.init` or from nothing.

    The model that it saves has no 3D network, so they label volumes too.

    Args:
        format_1: Build a model of that format, whatever `config.init` holds, for one of its checkpoints to fill.
    """

    def __init__(self, config: TrainConfig, format_1: bool = False) -> None:
        if config.method in BUILT_IN:  # else a user's subclass of it
            config = config.changed({"method": "auto"})
        start = None if format_1 else initial_model(config)
        model = start or Model(
            "auto", nn.ModuleDict({"coarse": CoarseNet()}), settings=FORMAT_1_AUTO if format_1 else {}
        )
        networks = {name: network for name, network in model.networks.items() if name not in ("volume", "wall")}
        networks.setdefault("band", WindowMLP(hidden=32, extras=2))
        super().__init__(config, replace(model, networks=nn.ModuleDict(networks)), OF_SLICES)
        self.starts_trained = start is not None

    def forward(self, images: Tensor, sign: Tensor | float = 1.0, seen: Tensor | None = None) -> Tensor:
        """The coarse logits (B, 3, H, W) of normalised 4 mm slices (B, H, W). `sign` is 1 for CT and -1 for MR."""
        inputs = channels(images, sign)
        return self.networks["coarse"](inputs if seen is None else inputs * seen[:, None])

    def on_train_epoch_start(self) -> None:
        # A fine-tuning batch comes from one scan, so batch normalisation keeps its stored statistics.
        self.networks.train(self.config.init is None or self.config.data.synthetic)

    def predictions(self, batch: SliceBatch) -> dict[str, Prediction]:
        return slice_predictions(self.networks, batch, self.config.trainer.batch_size)


def slice_predictions(networks: nn.ModuleDict, batch: SliceBatch, pixels: int) -> dict[str, Prediction]:
    """Those of "coarse", and at so many `pixels` those of "band", if there is one."""
    slices, counted = batch.slices, batch.counted.float()
    logits = networks["coarse"](channels(slices.coarse, slices.sign) * slices.seen[:, None])
    lung = slices.lungs.sum(1)
    inside = (lung > 0.01) * counted
    targets = [lung, slices.lungs[:, 0] / lung.clamp(min=1e-4), slices.upside_down.expand_as(lung)]
    weights = [
        counted * (1 + DISEASE_WEIGHT * slices.disease**2 * lung),
        inside * torch.where(slices.plane == 2, SAGITTAL_SIDE_WEIGHT, 1),
        inside,
    ]
    coarse = Prediction(logits, torch.stack(targets, 1), torch.stack(weights, 1), SHARES)
    if "band" not in networks:
        return {"coarse": coarse}
    band = _band(networks["band"], batch, logits[: len(slices.fine), 0].detach().to(lung.dtype), pixels)
    return {"coarse": coarse, "band": band}


def _band(mlp: nn.Module, batch: SliceBatch, logits: Tensor, size: int) -> Prediction:
    """The MLP's corrections at random pixels of the band around the coarse outlines."""
    slices = batch.slices
    assert isinstance(mlp, WindowMLP)
    images, (count, height, width) = slices.fine, slices.fine.shape
    logits = resize(logits.clamp(-SURE, SURE), (height, width))
    # Smooth noise, since the coarse network is more accurate on its training scans than it will be on others.
    logits = logits + resize(torch.randn_like(logits[:, ::8, ::8]), (height, width)) * (SURE - logits.abs()) / 16
    counted = resize(batch.counted[:count].float(), (height, width)) > 0.99
    band = ((logits.abs() < SURE - 1) & counted).flatten()
    # Sampling by the cumulative sum needs no count on the host, so a GPU is not made to wait.
    ranks = band.cumsum(0)
    wanted = (torch.rand(size, device=band.device, dtype=torch.float32) * ranks[-1]).long()
    flat = torch.searchsorted(ranks, wanted + 1).clamp(max=len(band) - 1)
    pixels = torch.stack([flat // (height * width), flat // width % height, flat % width], 1)
    before, sign = logits.flatten()[flat], slices.sign.flatten()[pixels[:, 0]]
    with torch.autocast(images.device.type, enabled=False):
        after = corrected(mlp, images, pixels, before, sign)
    return Prediction(after[:, None], slices.fine_lung.flatten()[flat, None], band[flat, None].float())
