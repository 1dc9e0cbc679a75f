"""The base of every Lightning module: the optimiser, the loss, validation on whole scans, and the model file."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from lungseg import __version__
from lungseg.errors import ModelError, SettingError
from lungseg.io.model_file import SHIPPED, load_model, save_model
from lungseg.labels import CHEST, LABEL_SETS, LUNGS, LabelSet
from lungseg.methods.registry import find_method
from lungseg.metrics import dice
from lungseg.networks.model import Model
from lungseg.segmenter import Segmenter
from lungseg.training.cases import Labelled
from lungseg.training.components import factory
from lungseg.training.config import TrainConfig, group_default
from lungseg.training.data import derived_seed, seed_streams
from lungseg.training.losses import Prediction, loss_of

DICE = "dice/mean"
# Followed by a validation case's name, in `trainer.callback_metrics`.
CASE_DICE = "case/"
# The share of the steps over which the learning rate rises.
WARM_UP = 0.03
PLACES = ("out", "data.root", "data.subjects", "data.labels", "data.cache", "trainer.default_root_dir")
# Settings that say where a run goes and what it shows, not what it learns. A model file does not record them.
INCIDENTAL = (
    *PLACES,
    *("overwrite", "callbacks", "logger", "data.num_workers"),
    *("trainer.accelerator", "trainer.validate_every", "trainer.profiler", "trainer.plugins"),
)


class LungModule(pl.LightningModule):
    """Trains some networks of a `Model`, and validates by segmenting whole scans with all of it.

    A subclass takes the config as its first argument, and defines `forward` and `predictions`. One with a loss of
    its own overrides `batch_losses` or `training_step` in place of `predictions`.

    Args:
        model: The starting model.
        trained: The names of the networks to fit. They are `self.networks`, and only they are in checkpoints. The
            model's other networks reach the model file unchanged.
    """

    label_set = "lungs"
    # Offered to an optimiser that takes it, as `optimiser.Muon` does.
    matrix_rate = 0.0

    def __init__(self, config: TrainConfig, model: Model, trained: Sequence[str]) -> None:
        super().__init__()
        if config.data.label_set != self.label_set:
            raise SettingError(f"data.label_set must be {self.label_set} for {type(self).__name__}")
        self.config, self.model = config, model
        self.networks = nn.ModuleDict({name: model.networks[name] for name in trained}).train()
        self.losses = nn.ModuleDict({name: self.new_loss(name) for name in trained})
        # Whether the scores before training mean anything, and so are compared with those after it.
        self.starts_trained = config.init is not None
        self.validated_step: int | None = None
        self._total_steps = math.inf
        self._case_dice: dict[str, dict[str, float]] = {}

    def predictions(self, batch: Any) -> dict[str, Prediction]:
        """Run the networks on a batch, and return what the loss needs from each of them, by name."""
        raise NotImplementedError

    def unused_settings(self) -> dict[str, str]:
        """The settings, or whole sections, that have no effect on this module, each with the reason."""
        return dict.fromkeys(("model", "inputs", "sampling", "snake"), "it applies to method=snake only")

    def inspect(self, case: Labelled, labels: np.ndarray, index: int) -> None:
        """Called with each validation case and its mask, for further scores and pictures."""

    def output_count(self, name: str) -> int:
        """The channels of a network's prediction."""
        return int(getattr(self.networks[name], "config", {}).get("outputs", 1))

    def new_loss(self, name: str) -> nn.Module:
        loss = factory("loss", self.config.loss, group_default("loss"), outputs=self.output_count(name))()
        if not isinstance(loss, nn.Module):
            raise SettingError(f"loss._target_ must build a torch.nn.Module, not {type(loss).__name__}")
        return loss

    def configure_optimizers(self) -> Any:
        rates = {"lr": self.config.trainer.learning_rate, "weight_decay": self.config.trainer.weight_decay}
        make = factory("optimizer", self.config.optimizer, {}, **rates, matrix_rate=self.matrix_rate)
        optimiser = make(self.parameters())
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: self.rate_factor(step))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def rate_factor(self, step: int) -> float:
        """A linear warm-up, then a linear decay to 0 at the trainer's last step."""
        if math.isinf(self._total_steps):
            return 1.0
        return min((step + 1) / (WARM_UP * self._total_steps + 1), max(0.0, 1 - step / self._total_steps))

    def on_train_start(self) -> None:
        # The run's length is known only now, and a checkpoint holds the rate of a run that may have been shorter.
        steps = self.trainer.estimated_stepping_batches
        self._total_steps = steps if steps > 0 else math.inf
        for group in self.trainer.optimizers[0].param_groups:
            if "initial_lr" in group:
                group["lr"] = group["initial_lr"] * self.rate_factor(self.global_step)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        seed = derived_seed(self.config.seed, self.current_epoch, batch_idx, self.global_rank, 2)
        seed_streams(seed, self.device)  # so that noise and dropout repeat when a run resumes

    def batch_losses(self, batch: Any) -> dict[str, Tensor]:
        """Each network's loss, by name."""
        return {name: loss_of(self.losses[name], found) for name, found in self.predictions(batch).items()}

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        losses = self.batch_losses(batch)
        total = torch.stack(list(losses.values())).sum()
        parts = {f"loss/{name}": loss for name, loss in losses.items()} if len(losses) > 1 else {}
        # Logging costs as much as a small network's step, so it is left to the steps that loggers record.
        if (self.global_step + 1) % max(self.trainer.log_every_n_steps, 1) == 0 or self.trainer.is_last_batch:  # type: ignore[attr-defined]
            self.log_dict({"loss/train": total, **parts}, batch_size=1)
        return total

    def on_train_epoch_end(self) -> None:
        for loss in self.losses.values():
            if callable(end_epoch := getattr(loss, "end_epoch", None)):
                end_epoch()

    @cached_property
    def segmenter(self) -> Segmenter:
        """Segments with the weights as they were when this validation began."""
        return Segmenter(self.config.method, self.exported(), self.device)

    @property
    def scored(self) -> LabelSet:
        """The structures that validation scores: of the `chest` labels, only the lungs."""
        return LUNGS if self.label_set == CHEST.name else LABEL_SETS[self.label_set]

    def segmented(self, case: Labelled) -> np.ndarray:
        """The mask that is scored against a validation case's labels."""
        return self.segmenter(case.scan).labels

    def on_validation_epoch_start(self) -> None:
        vars(self).pop("segmenter", None)
        self._case_dice, self.validated_step = {}, self.global_step

    def validation_step(self, case: Labelled, batch_idx: int) -> None:
        labels = self.segmented(case)
        name = f"{case.name} ({batch_idx})" if case.name in self._case_dice else case.name
        self._case_dice[name] = dice(labels, case.labels, case.ignore, self.scored)
        with torch.autocast(self.device.type, enabled=False):
            self.inspect(case, labels, batch_idx)

    def on_validation_epoch_end(self) -> None:
        cases = self._case_dice
        keys = [label.key for label in self.scored]
        by_side = {side: [scores[side] for scores in cases.values() if side in scores] for side in keys}
        sides = {f"dice/{side}": statistics.fmean(scores) for side, scores in by_side.items() if scores}
        # Dice is 1 where there is no lung and none was found.
        self.log(DICE, statistics.fmean(sides.values() or [1.0]), prog_bar=True, sync_dist=True)
        self.log_dict(sides, sync_dist=True)
        each = {CASE_DICE + name: statistics.fmean(scores.values() or [1.0]) for name, scores in cases.items()}
        self.log_dict(each, logger=False, sync_dist=True)

    def exported(self) -> Model:
        """The whole model, for a `Segmenter`. It shares the networks that are being trained."""
        card = {"version": __version__, "training": without(self.config.flat(), INCIDENTAL)}
        return replace(self.model, card=card, id=Model.id)

    def save(self, path: str | Path, **facts: Any) -> None:
        """Write the model file, with `facts` added to its card."""
        model = self.exported()
        if not all(weights.isfinite().all() for weights in model.networks.parameters()):
            raise ModelError("training diverged: the weights are not finite; lower trainer.learning_rate")
        save_model(replace(model, card=model.card | facts), path, torch.float16 if self.config.half else torch.float32)


def initial_model(config: TrainConfig) -> Model | None:
    """The model that `config.init` names, if any."""
    if config.init is None:
        return None
    method = find_method(config.method)
    model = load_model(SHIPPED / method.shipped if config.init == "shipped" and method.shipped else config.init)
    if model.method != method.name:
        raise ModelError(f"{config.init}: it is a model for {model.method}; init needs one for {method.name}")
    return model


def is_under(key: str, names: Sequence[str]) -> bool:
    """Whether a dotted `key` is one of the settings `names`, or lies in one of those sections."""
    return any(f"{key}.".startswith(f"{name}.") for name in names)


def without(settings: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not is_under(key, names)}
