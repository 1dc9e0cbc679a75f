"""The Lightning modules of the chest network and of the window MLP."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lungseg.errors import ModelError
from lungseg.io.model_file import SHIPPED, load_model
from lungseg.labels import CHEST
from lungseg.methods.auto.wall import EXTRAS
from lungseg.methods.base import SLICE_MODEL
from lungseg.networks.chest import DEPTHS, WIDTHS, ChestNet
from lungseg.networks.mlp import WindowMLP
from lungseg.networks.model import Model
from lungseg.training.auto import OF_SLICES
from lungseg.training.chest.examples import Examples
from lungseg.training.chest.objective import chest_loss
from lungseg.training.chest.walls import WINDOW, Windows
from lungseg.training.config import TrainConfig
from lungseg.training.edges import EdgeScoringModule
from lungseg.training.losses import Prediction
from lungseg.training.module import initial_model

# The share of a new network's steps in which batch normalisation uses each batch's own statistics.
NORMALISED_SHARE = 0.4


def chest_model(config: TrainConfig, part: str) -> Model:
    """The model `config.init`, to which this `part` is added."""
    model = initial_model(config)
    if model is None:
        raise ModelError(f"{part} is added to a chest model; give init=MODEL")
    if "volume" not in model.networks:
        raise ModelError(f"{config.init}: it has no 3D network; give init a model of experiment=chest")
    return model


class VolumeModule(EdgeScoringModule):
    """The base of the modules that train the network "volume"."""

    def forward(self, images: Tensor, sign: Tensor | float = 1.0) -> Tensor:
        """Logits (B, 6, D, H, W) of normalised 4 mm volumes (B, D, H, W). `sign` is 1 for CT and -1 for MR."""
        return self.networks["volume"](images, sign, torch.ones_like(images))[0]


class ChestModule(VolumeModule):
    """Trains the network "volume" on the batches of a `ChestData`, from `config.init` or from nothing.

    A new model takes its network for single slices from the shipped one.

    Args:
        widths, depths: Those of a new network; see `ChestNet`.
    """

    label_set = CHEST.name

    def __init__(self, config: TrainConfig, widths: Sequence[int] = WIDTHS, depths: Sequence[int] = DEPTHS) -> None:
        if config.init is None:
            shipped = load_model(SHIPPED / SLICE_MODEL).networks
            slices = {name: network for name, network in shipped.items() if name in OF_SLICES}
            model = Model("auto", nn.ModuleDict({"volume": ChestNet(widths, depths), **slices}))
        else:
            model = chest_model(config, "further training")
        super().__init__(config, model, ["volume"])

    def unused_settings(self) -> dict[str, str]:
        unused = dict.fromkeys(("trainer.batch_size", "trainer.slices"), "datamodule.volumes sets a step's size")
        return super().unused_settings() | unused

    def on_train_epoch_start(self) -> None:
        # Statistics of so few volumes are noisy, so once the network has taken shape it learns with the stored ones.
        self.networks.train(self.config.init is None and self.global_step < NORMALISED_SHARE * self._total_steps)

    def batch_losses(self, batch: Examples) -> dict[str, Tensor]:
        return {"volume": chest_loss(self.networks["volume"], batch)}


class WallModule(EdgeScoringModule):
    """Adds a new window MLP, "wall", to the model `config.init`, and trains it on the batches of a `WallData`."""

    label_set = CHEST.name

    def __init__(self, config: TrainConfig, hidden: int = 32) -> None:
        model = chest_model(config, "the window MLP")
        model.networks["wall"] = WindowMLP(WINDOW, hidden, xy=False, extras=EXTRAS)
        super().__init__(config, model, ["wall"])
        self.starts_trained = False

    def forward(self, windows: Tensor) -> Tensor:
        """The logits of lung (n, 1), from `wall_inputs`."""
        mlp = self.networks["wall"]
        assert isinstance(mlp, WindowMLP)
        return mlp.classify(windows)

    def predictions(self, batch: Windows) -> dict[str, Prediction]:
        return {"wall": batch.prediction(self.networks["wall"])}
