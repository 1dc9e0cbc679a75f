"""`lungseg train`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from lungseg.cli.launch import launch, nested, parse, plain, values_of
from lungseg.cli.rank import save_job
from lungseg.errors import SettingError
from lungseg.io.cases import find_cases
from lungseg.training.config import EXPERIMENTS, MODELS, TrainConfig


def run(argv: Sequence[str]) -> None:
    args = parse(argv)
    several = set(values_of("trainer.devices", args.overrides)) - {"1"}
    if args.multirun and several and "slurm" not in "".join(values_of("hydra/launcher", args.overrides)):
        # Lightning starts the other processes by running the command again, which would be the whole sweep.
        raise SettingError("trainer.devices must be 1 in a sweep, except under hydra/launcher=slurm")
    groups = {"experiment": EXPERIMENTS, "model": MODELS}
    nodes = {group: {name: nested(each) for name, each in groups[group].items()} for group in groups}
    launch("train", args, TrainConfig, nodes, check, task)


def check(values: dict[str, Any], overrides: Sequence[str]) -> None:
    data = TrainConfig().changed(values).data
    if data.root is None:
        raise SettingError("data.root is not set; give data.root=DIR, a folder of labelled cases")
    find_cases(data.root, data.subjects, need_labels=False)


def task(job: DictConfig) -> float:
    from pytorch_lightning.utilities import rank_zero_only

    from lungseg.training.run import train

    config = TrainConfig().changed(plain(job))
    dice = train(config)
    rank_zero_only(save_job)(Path(str(config.out)), "train", list(HydraConfig.get().overrides.task), dice)
    return dice
