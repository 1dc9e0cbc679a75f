"""Checkpoints from which a killed run goes on."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from lungseg.errors import ModelError, OutputError
from lungseg.io.files import atomic
from lungseg.io.model_file import load_plain

FORMAT_VERSION = 1
NAME = "last.ckpt"


class PlainCheckpoints(TorchCheckpointIO):
    """Written atomically, and read without running code."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as temporary:
            torch.save(checkpoint, temporary)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        try:
            checkpoint: dict[str, Any] = load_plain(Path(path).read_bytes())
            version = checkpoint["lungseg"]["format_version"]
        except Exception as error:
            raise ModelError(f"{path}: it is damaged, or not a lungseg checkpoint; remove it to start again") from error
        if version > FORMAT_VERSION:
            raise ModelError(f"{path}: its format version is {version}; upgrade lungseg to read it")
        return checkpoint


class EveryEpoch(ModelCheckpoint):
    """Saves `folder/last.ckpt` after each epoch, marked with the `facts` that define the run."""

    def __init__(self, folder: Path, facts: dict[str, Any]) -> None:
        super().__init__(folder, Path(NAME).stem, save_on_train_epoch_end=True, enable_version_counter=False)
        self.path, self.facts = folder / NAME, facts

    def resumable(self) -> Path | None:
        """The checkpoint of this very run, if there is one. Another run's work is never overwritten."""
        if not self.path.exists():
            if (model := self.path.with_name("model.pt")).exists():
                raise OutputError(f"{model}: it exists already; choose another out, or remove it")
            return None
        saved = PlainCheckpoints().load_checkpoint(self.path)["lungseg"]["facts"]
        if changed := [key for key, value in saved.items() if self.facts.get(key, value) != value]:
            raise OutputError(
                f"{self.path.parent}: it holds a run with other {', '.join(changed)}; choose another out, or remove it"
            )
        return self.path

    def state_dict(self) -> dict[str, Any]:
        return {}  # the base class would save paths, which tie a run to one folder

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["lungseg"] = {"format_version": FORMAT_VERSION, "facts": self.facts}
