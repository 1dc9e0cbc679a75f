"""A training run from start to finish."""

import logging
import os
import shutil
import signal
import statistics
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from lungseg.errors import LungsegError, OutputError, SettingError
from lungseg.io.cases import Case
from lungseg.io.outputs import Outputs
from lungseg.training.cases import labelled_cases, splits
from lungseg.training.checkpoints import LAST, KeepLast
from lungseg.training.comparison import before_and_after
from lungseg.training.components import factory
from lungseg.training.config import TRAINABLE, TUNING, TrainConfig
from lungseg.training.data import LungData
from lungseg.training.module import CASE_DICE, DICE, INCIDENTAL, LungModule, initial_model, is_under, without
from lungseg.training.resume import implied_settings, record_of, resumable_record
from lungseg.training.trainer import callback_factories, logger_factories, new_trainer

log = logging.getLogger(__name__)


def train(config: TrainConfig) -> float:
    """Fit a model, write `out/model.pt`, and return its mean Dice on the validation cases.

    With `data.folds`, each fold has a folder in `out`, and the mean over the folds is returned.
    """
    if not config.out:
        raise SettingError("out is not set; give out=DIR for the model and its logs")
    for note in check(config):
        log.warning("%s", note)
    config = config.changed(implied_settings(Path(config.out), config))
    folds = splits(labelled_cases(config.data), config.data)
    if len(folds) == 1:
        return fit(config, *folds[0], Path(str(config.out)))
    return statistics.fmean(fit(config, *fold, Path(str(config.out), f"fold{n}")) for n, fold in enumerate(folds))


def check(config: TrainConfig, typed: Collection[str] = ()) -> list[str]:
    """Refuse settings that cannot be built or that have no effect, before any data is read.

    Returns a note for each unused setting that is let pass: the two batch sizes, so that one command serves a sweep
    over networks, and any that an experiment may have set rather than the user, who `typed` the given keys.
    """
    module = new_module(config)
    module.configure_optimizers()
    _factory(config, "datamodule")
    callback_factories(config, Path())
    logger_factories(config, Path())
    settings, defaults = config.flat(), TrainConfig().flat()
    changed = [key for key, value in settings.items() if value != defaults.get(key)]
    notes = []
    for name, reason in (_unused_settings(config) | module.unused_settings()).items():
        for key in dict.fromkeys(key for key in (*typed, *changed) if is_under(key, [name])):
            notes.append(f"{key} is not used: {reason}")
            if "." not in name or (key in typed and name not in ("trainer.batch_size", "trainer.slices")):
                raise SettingError(f"{notes[-1]}; leave it out")
    return notes


def new_module(config: TrainConfig) -> LungModule:
    torch.manual_seed(config.seed)
    module = _factory(config, "module")(config)
    if not isinstance(module, LungModule):
        raise SettingError(f"module._target_ must build a LungModule, not {type(module).__name__}")
    return module


def fit(config: TrainConfig, training: Sequence[Case], validation: Sequence[Case], out: Path) -> float:
    """Fit one model on the given cases, or go on with the run in `out`, and return its mean Dice."""
    outputs = Outputs(overwrite=config.overwrite, option="overwrite=true")
    with _workspace(out) as scratch, _lightning():
        data: LungData = _factory(config, "datamodule")(
            config, training, validation, Path(config.data.cache or scratch)
        )
        module = new_module(data.config)
        record = record_of(module, data)
        resumes = resumable_record(out, record, config)
        if resumes:  # an old run keeps the defaults of its time, however often it is resumed
            record["implied"] = resumes.get("implied", {})
        if (out / "model.pt").exists() and not (resumes or config.overwrite):
            raise OutputError(f"{out / 'model.pt'}: it is another run's; choose another out, or pass overwrite=true")
        outputs.check(out / "model.pt")
        trainer = new_trainer(config, out, [KeepLast(out, record)])
        data.check()
        _log_settings(trainer, without(record["settings"], INCIDENTAL))

        before = _validate(trainer, module, data) if module.starts_trained else None
        trainer.fit(module, datamodule=data, ckpt_path=out / LAST if resumes else None)
        is_scored = module.validated_step == trainer.global_step and DICE in trainer.callback_metrics
        after = _scores(trainer) if is_scored else _validate(trainer, module, data)

        if trainer.is_global_zero:
            facts = {"training_cases": len(training), "validation_cases": len(validation), "dice": after[DICE]}
            outputs.write({out / "model.pt": lambda temporary: module.save(temporary, **facts)})
            if before:
                own = any(isinstance(case, Case) and case.self_labelled for case in validation or training)
                print(before_and_after(before, after, own))
            cases = "validation" if validation else "training"
            log.info("%s: Dice %.4f on the %s cases", out / "model.pt", after[DICE], cases)
        trainer.strategy.barrier()
    return after[DICE]


def _factory(config: TrainConfig, key: str) -> partial[Any]:
    section = getattr(config, key)
    return factory(key, section | {"_target_": section.get("_target_") or _default_targets(config)[key]})


def _default_targets(config: TrainConfig) -> dict[str, str]:
    """Those of the method; but a model with a 3D network is fine-tuned as one."""
    model = initial_model(config)
    return TUNING if model and "volume" in model.networks and not config.data.synthetic else TRAINABLE[config.method]


def _unused_settings(config: TrainConfig) -> dict[str, str]:
    """Those that other settings make pointless, whatever the module."""
    data, unused = config.data, dict[str, str]()
    if data.validation:
        unused |= dict.fromkeys(("data.validation_share", "data.split_seed"), "data.validation says who is validated")
    if data.folds > 1:
        unused["data.validation_share"] = "data.folds validates everyone"
    if data.synthetic:
        unused["data.augment"] = "synthetic images are always varied"
    if config.loss.get("kind") == "squared":
        unused |= dict.fromkeys(("loss.beta", "loss.steepness"), "it belongs to loss.kind=effectiveness")
    for own, general in (("lr", "learning_rate"), ("weight_decay", "weight_decay")):
        if own in config.optimizer:
            unused[f"trainer.{general}"] = f"optimizer.{own} takes its place"
    if "check_val_every_n_epoch" in config.trainer.others:
        unused["trainer.validate_every"] = "trainer.check_val_every_n_epoch takes its place"
    return unused


def _log_settings(trainer: pl.Trainer, settings: dict[str, Any]) -> None:
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger):  # its HParams tab shows only the scores that are announced here
            scores = (DICE, "edges_strict/f", "edges_ignoring_adjacent/f")
            logger.log_hyperparams(settings, dict.fromkeys(scores, float("nan")))
        else:
            logger.log_hyperparams(settings)


def _validate(trainer: pl.Trainer, module: LungModule, data: LungData) -> dict[str, float]:
    trainer.validate(module, datamodule=data, verbose=False)
    return _scores(trainer)


def _scores(trainer: pl.Trainer) -> dict[str, float]:
    if trainer.received_sigterm:
        raise SIGTERMException
    scores = {key: float(value) for key, value in trainer.callback_metrics.items() if key.startswith((DICE, CASE_DICE))}
    return {DICE: float("nan")} | scores  # validation may be switched off


@contextmanager
def _lightning() -> Iterator[None]:
    """Silences Lightning's general advice, and mends its exits: on SIGTERM it would exit with 0."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=PossibleUserWarning)
            warnings.filterwarnings("ignore", ".*LeafSpec.*")
            yield
    except MisconfigurationException as error:
        raise SettingError(f"trainer: {error}") from error
    except SIGTERMException:
        log.error("Stopped by SIGTERM before the end; run the same command again to resume")
        raise SystemExit(128 + signal.SIGTERM) from None


@contextmanager
def _workspace(out: Path) -> Iterator[Path]:
    """A scratch folder in `out`. If the input is refused before any checkpoint, the folders made here are removed."""
    made = [folder for folder in (out, *out.parents) if not folder.exists()]
    scratch = out / f".cache{os.environ.get('LOCAL_RANK', os.environ.get('SLURM_PROCID', 0))}"
    try:
        scratch.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"{out}: {error.strerror}; choose another out") from error
    try:
        yield scratch
    except LungsegError:
        if made and not any(out.rglob("*.ckpt")):
            shutil.rmtree(out)
            with suppress(OSError):  # another job may be using them
                for parent in made[1:]:
                    parent.rmdir()
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
