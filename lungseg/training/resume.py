"""Whether a folder holds this very run, so that it may go on from there."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from lungseg.errors import ModelError, OutputError
from lungseg.io.model_file import load_model
from lungseg.io.outputs import checksum, stamp
from lungseg.training.checkpoints import LAST, read_checkpoint
from lungseg.training.config import TrainConfig
from lungseg.training.data import LungData
from lungseg.training.module import INCIDENTAL, LungModule, without

log = logging.getLogger(__name__)

# Settings that may differ when a run resumes. The cases themselves are compared in place of the split's seed.
_TRAINER_FREE = (
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "max_time", "check_val_every_n_epoch"),
    *("val_check_interval", "num_sanity_val_steps", "limit_val_batches", "log_every_n_steps", "detect_anomaly"),
    *("enable_progress_bar", "enable_model_summary", "strategy", "benchmark", "deterministic"),
)
FREE = (*INCIDENTAL, "init", "data.split_seed", *(f"trainer.{name}" for name in _TRAINER_FREE))


def record_of(module: LungModule, data: LungData) -> dict[str, Any]:
    """What a checkpoint says about its run."""
    return {
        "settings": data.config.flat(),
        "split_seed": data.config.data.split_seed or 0,
        "cases": [case.name for case in data.training_cases],
        "contents": {case.name: digest for case, digest in data.digests.items()},
        "init": module.model.id.rpartition(" ")[2],  # the start of the file's checksum
    }


def implied_settings(out: Path, config: TrainConfig) -> dict[str, Any]:
    """What `config` leaves open and the run in `out` has settled: its split, and for an old run its defaults."""
    saved: dict[str, Any] = {}
    for path in (out / "fold0" / LAST, out / LAST):
        with suppress(ModelError):
            saved = read_checkpoint(path)["lungseg"]
    implied = {"data.split_seed": int(saved.get("split_seed", 0))} if config.data.split_seed is None else {}
    given, defaults = config.flat(), TrainConfig().flat()
    if not config.overwrite:
        implied |= {
            key: value for key, value in saved.get("implied", {}).items() if given.get(key) == defaults.get(key)
        }
    return implied


def resumable_record(out: Path, record: dict[str, Any], config: TrainConfig) -> dict[str, Any] | None:
    """The saved record, if `out` holds this very run. Another run is refused, or with `overwrite` passed over."""
    if not (out / LAST).exists():
        return None
    try:
        checkpoint = read_checkpoint(out / LAST)
        if difference := _difference(checkpoint, record):
            raise OutputError(f"{out}: it holds a run {difference}; choose another out, or pass overwrite=true")
    except (ModelError, OutputError):
        if config.overwrite:
            return None
        raise
    if checkpoint["lungseg"]["contents"] is None:
        log.warning("%s is of format 1, so only the names of its cases were compared with these", out / LAST)
    _adopt_model(out / "model.pt", checkpoint)
    return dict(checkpoint["lungseg"])


def _difference(checkpoint: dict[str, Any], record: dict[str, Any]) -> str | None:
    saved, defaults = checkpoint["lungseg"], TrainConfig().flat()
    # A setting that one of the two lacks counts as its default.
    before, now = (without(defaults | each["settings"], FREE) for each in (saved, record))
    if changed := [str(key) for key in before | now if before.get(key) != now.get(key)]:
        return f"with other {', '.join(changed)}"
    if saved["cases"] != record["cases"]:
        return f"that differs in the training cases {', '.join(sorted(set(saved['cases']) ^ set(record['cases'])))}"
    contents = saved["contents"] or {}
    if changed := [name for name, digest in record["contents"].items() if contents.get(name, digest) != digest]:
        return f"from before the images or labels of {', '.join(changed)} changed"
    if saved["init"] != record["init"] if "init" in saved else saved["settings"]["init"] != record["settings"]["init"]:
        return "that started from other weights than init"
    if checkpoint["epoch"] >= record["settings"]["trainer.max_epochs"]:
        return f"of {checkpoint['epoch'] + 1} epochs, which is more than trainer.max_epochs"
    return None


def _adopt_model(path: Path, checkpoint: dict[str, Any]) -> None:
    """Mark a model file as lungseg's own if it has the checkpoint's weights, as after its folder was copied."""
    try:
        weights = load_model(path).networks.state_dict(prefix="networks.")
    except ModelError:
        return
    trained = {key: value for key, value in checkpoint["state_dict"].items() if key.startswith("networks.")}
    if all(
        key in weights and any(torch.equal(weights[key], each.to(weights[key].dtype)) for each in (value, value.half()))
        for key, value in trained.items()
    ):
        stamp(path, checksum(path))
