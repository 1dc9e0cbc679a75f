"""The Lightning data module: what is common to feeding either method."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader

from lungseg.errors import LabelError
from lungseg.io.cases import Case
from lungseg.training.cases import Labelled, cached
from lungseg.training.config import TrainConfig
from lungseg.training.losses import Prediction
from lungseg.training.synthesis.sources import Source


class Batch(Protocol):
    def predict(self, networks: nn.ModuleDict) -> dict[str, Prediction]:
        """Run the networks that this batch trains."""


class LungData(pl.LightningDataModule):
    """Each epoch's batches follow from the seed and the epoch alone, so a resumed run repeats them."""

    def __init__(self, config: TrainConfig, train: Sequence[Case], validation: Sequence[Case], cache: Path) -> None:
        super().__init__()
        self.config = config
        self.sources: list[Source] = []
        key = "scan" if config.data.synthetic else repr((config.method, config.inputs, config.snake.plane))
        self.train = cached(train, config.data, cache, Labelled.packed if config.data.synthetic else self.prepared, key)
        self.validation = cached(validation or train, config.data, cache, Labelled.packed, "scan")

    def prepared(self, case: Labelled) -> dict[str, Any]:
        """What is cached of a training case; its "labels" are positive in the lungs."""
        raise NotImplementedError

    def batches(self, epoch: int, device: torch.device) -> Iterator[Batch]:
        """At least an epoch of batches."""
        raise NotImplementedError

    def check(self) -> None:
        """Read every case, so that a bad one is refused before training starts."""
        with_lung = [bool(item["labels"].any()) for item in self.train]
        if not any(with_lung):
            raise LabelError(f"{self.config.data.root}: no training label marks a lung; check data.label_map")
        for _ in self.validation:
            pass

    def seed(self, *parts: int) -> int:
        return int(np.random.SeedSequence([self.config.seed, *parts]).generate_state(1)[0])

    def train_dataloader(self) -> "_Epochs":
        assert self.trainer is not None
        if self.config.data.synthetic and not self.sources:
            device = self.trainer.strategy.root_device
            self.sources = [Source.of(Labelled.unpacked(item), device) for item in self.train]
        return _Epochs(self, self.trainer)

    def val_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.validation, batch_size=None, collate_fn=Labelled.unpacked)  # type: ignore[arg-type]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # made there


class _Epochs:
    def __init__(self, data: LungData, trainer: pl.Trainer) -> None:
        self.data, self.trainer = data, trainer

    def __len__(self) -> int:
        return self.data.config.trainer.steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        epoch = self.trainer.global_step // len(self)
        batches = self.data.batches(epoch, self.trainer.strategy.root_device)
        for _ in range(len(self)):
            yield next(batches)
