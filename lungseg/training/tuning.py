"""Fine-tuning all of `auto` on real scans. Each case teaches the networks that would segment it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lungseg.devices import CPU
from lungseg.errors import SettingError
from lungseg.methods.auto.estimate import is_volume
from lungseg.stack import Stack, orient
from lungseg.training.auto import OF_SLICES, slice_predictions
from lungseg.training.cases import Labelled
from lungseg.training.chest.crops import coarse_case, real_crops
from lungseg.training.chest.examples import Examples
from lungseg.training.chest.module import VolumeModule
from lungseg.training.chest.objective import chest_loss
from lungseg.training.chest.walls import Windows, block_centres, real_windows
from lungseg.training.config import TrainConfig
from lungseg.training.data import Item, LungData, seed_streams
from lungseg.training.losses import Prediction
from lungseg.training.module import initial_model
from lungseg.training.slices import SliceBatch, real_slices, sliced_case

# The networks that volumes teach.
OF_VOLUMES = ("volume", "wall")
# The layers of the 3D network that place the boundary: the two finest levels of its decoder, and its head.
LAST_LAYERS = ("up.0.", "up.1.", "decode.0.", "decode.1.", "hidden.", "classes.")
# The window MLP learns from this many blocks of each CT, and this many voxels of each block.
BLOCKS, WINDOWS = 40, 600


@dataclass
class TuningBatch:
    """Each part is None if no training case gives one."""

    volumes: Examples | None = None
    walls: Windows | None = None
    slices: SliceBatch | None = None


class TuningData(LungData):
    """Feeds a `TuningModule`.

    Args:
        volumes, shape: The number and size of a step's crops of volumes, at 4 mm.
    """

    def __init__(self, config: TrainConfig, *cases: Any, volumes: int = 1, shape: Sequence[int] = (48, 48, 48)) -> None:
        super().__init__(config, *cases)
        self.volumes, self.shape = volumes, shape

    def prepared(self, case: Labelled) -> Item:
        stack = Stack.of(case.scan)
        if not is_volume(stack):
            return sliced_case(case)
        if stack.modality != "ct":
            return coarse_case(case)
        seed_streams(0, CPU)
        labels, ignored = orient(case.labels, case.scan.grid, stack.plane, CPU), case.ignored(stack).voxels
        centres = block_centres(labels, stack.spacing_mm)
        centres = centres[torch.randperm(len(centres))[:BLOCKS]]
        walls = [real_windows(stack, labels, ignored, centre, WINDOWS) for centre in centres]
        return coarse_case(case) | {"walls": vars(Windows.join(walls)) if walls else None}

    @cached_property
    def taught(self) -> dict[str, list[int]]:
        """The training cases of each part of a batch."""
        taught: dict[str, list[int]] = {"volumes": [], "walls": [], "slices": []}
        for index, item in enumerate(self.train):
            taught["volumes" if "layers" in item else "slices"].append(index)
            if item.get("walls") and len(item["walls"]["targets"]):
                taught["walls"].append(index)
        return taught

    def batch(self, epoch: int, step: int, device: torch.device) -> TuningBatch:
        def drawn(part: str) -> Item:
            item: Item = self.train[self.taught[part][int(torch.randint(len(self.taught[part]), ()))]]
            return item

        batch = TuningBatch()
        if self.taught["volumes"]:
            cases = [drawn("volumes") for _ in range(self.volumes)]
            batch.volumes = real_crops(cases, self.shape, self.config.data.augment, device)
        if self.taught["walls"]:
            batch.walls = Windows(**drawn("walls")["walls"]).sample(self.config.trainer.batch_size, device)
        if self.taught["slices"]:
            batch.slices = real_slices(drawn("slices"), self.config, device)
        return batch


class TuningModule(VolumeModule):
    """Adapts the model `config.init` to the batches of a `TuningData`.

    Args:
        all_layers: The whole 3D network learns, which takes over twice as long as its last layers alone.
    """

    def __init__(self, config: TrainConfig, all_layers: bool = False) -> None:
        model = initial_model(config)
        if model is None or "volume" not in model.networks:
            raise SettingError(f"{type(self).__name__} needs init=shipped, or another model with a 3D network")
        super().__init__(config, model, [name for name in (*OF_VOLUMES, *OF_SLICES) if name in model.networks])
        self.all_layers = all_layers

    def setup(self, stage: str) -> None:
        """Several processes can train together only if every weight that learns has a gradient in every step."""
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, TuningData):
            for name, network in self.networks.items():
                part = {"volume": "volumes", "wall": "walls"}.get(name, "slices")
                network.requires_grad_(bool(data.taught[part]))
            for name, weights in self.networks["volume"].named_parameters():
                if name.startswith("size.") or not (self.all_layers or name.startswith(LAST_LAYERS)):
                    weights.requires_grad_(False)

    def on_train_epoch_start(self) -> None:
        # A batch comes from few scans, so batch normalisation keeps its stored statistics.
        self.networks.eval()

    def predictions(self, batch: TuningBatch) -> dict[str, Prediction]:
        found = slice_predictions(self.networks, batch.slices, self.config.trainer.batch_size) if batch.slices else {}
        if batch.walls and "wall" in self.networks:
            found["wall"] = batch.walls.prediction(self.networks["wall"])
        return found

    def batch_losses(self, batch: TuningBatch) -> dict[str, Tensor]:
        losses = super().batch_losses(batch)
        return losses | {"volume": chest_loss(self.networks["volume"], batch.volumes)} if batch.volumes else losses
