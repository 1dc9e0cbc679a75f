"""Runs a job, or a sweep of jobs, under Hydra, once all of their settings have been checked."""

import os
import shutil
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException
from hydra.types import RunMode
from hydra.utils import to_absolute_path
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lungseg.cli.overrides import PATH_KEYS, CommandLine, choices, key_of, quoted
from lungseg.errors import LungsegError, SettingError
from lungseg.io.outputs import check_output
from lungseg.methods.registry import BUILT_IN, find_method, settings_for
from lungseg.settings import flattened
from lungseg.training.components import Component
from lungseg.training.groups import CONF, options

EXPERIMENT_HEADER = "an experiment's file must begin with the line `# @package _global_`"
# Takes a job's settings and the overrides that made them.
Job = Callable[[dict[str, Any], Sequence[str]], Any]


def launch(name: str, line: CommandLine, defaults: Mapping[str, Any], check: Job, task: Job) -> None:
    """Run `task` for each job of conf/NAME.yaml, unless `check` raises a LungsegError for any of them."""
    ConfigStore.instance().store(f"{name}_settings", defaults)
    OmegaConf.register_new_resolver("out_or", lambda default, *, _root_: _root_.out or default, replace=True)
    _register_methods(line, with_settings=name == "infer")
    argv, full_error = sys.argv, os.environ.get("HYDRA_FULL_ERROR", "0")

    def job(config: DictConfig) -> Any:
        sys.argv = argv  # for several devices, Lightning runs this command again
        state = HydraConfig.get()
        if state.mode == RunMode.MULTIRUN or not config.out:
            folder, start = Path(state.runtime.output_dir), Path(state.runtime.cwd)
            config.out = str(folder.relative_to(start) if folder.is_relative_to(start) else folder)
        for key in PATH_KEYS if state.job.chdir else ():
            if (path := OmegaConf.select(config, key)) and path != "shipped":
                OmegaConf.update(config, key, to_absolute_path(path))
        return task(_plain(config), list(state.overrides.task))

    with _setting_errors(), _undone_if_refused(_check_jobs(name, line, check)) if line.runs else nullcontext():
        try:
            sys.argv, os.environ["HYDRA_FULL_ERROR"] = [argv[0], *line.overrides, *line.flags], "1"
            # argparse refuses help that is not a string, and Hydra 1.3 gives it a lazy object.
            with patch.object(ArgumentParser, "_check_help", lambda *_: None, create=True):
                hydra.main(str(CONF), name, version_base="1.3")(job)()
        finally:
            sys.argv, os.environ["HYDRA_FULL_ERROR"] = argv, full_error


def _register_methods(line: CommandLine, with_settings: bool) -> None:
    """Make each method's settings known to Hydra, and any method without a file in conf/method an option.

    A job gets them as missing values, so that a model file's own settings hold for those that the user leaves alone.
    `--help` and `--cfg` show the defaults.
    """
    store, listed = ConfigStore.instance(), options("method")
    targets = {name: f"lungseg.methods.{name}.METHOD" for name in BUILT_IN}
    targets |= {path: path for path in line.values_of("method") if "." in path}
    for name, target in targets.items():
        method = find_method(target)
        for preset in (None, *method.presets):
            values = flattened(asdict(settings_for(method, {}, {"preset": preset}))) if with_settings else {}
            node = OmegaConf.create(_nested(dict.fromkeys(values, MISSING) if line.runs else values))
            store.store(preset or name, node, "method_settings")
            if (preset or name) not in listed:
                chosen = {"_target_": target, "preset": preset} if preset else {"_target_": target}
                store.store(preset or name, OmegaConf.merge(node, chosen), "method")


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _nested(each) if isinstance(each, dict) else each for key, each in Component().changed(values).items()}


def _plain(config: DictConfig) -> dict[str, Any]:
    """The job's settings. Its `method` holds only what the user or a file has set."""
    values: Any = OmegaConf.to_container(
        OmegaConf.masked_copy(config, [str(k) for k in config if k != "hydra"]), resolve=True
    )
    method = values["method"] if isinstance(values["method"], dict) else {"_target_": values["method"]}
    return values | {"method": {key: value for key, value in flattened(method).items() if value != MISSING}}


def _check_jobs(name: str, line: CommandLine, check: Job) -> Path:
    """Check each value of each override, complete the overrides, and return the folder of the run or sweep."""
    search = [f"hydra.searchpath=[{quoted(f'file://{Path(line.config_dir).absolute()}')}]"] if line.config_dir else []

    def composed(overrides: Sequence[str]) -> DictConfig:
        try:
            return hydra.compose(line.config_name or name, [*search, *overrides], return_hydra_config=True)
        except ConfigCompositionException as error:
            # Hydra's advice is to add an unknown key with a plus. Do so, to let `check` name the nearest setting.
            for each in overrides:
                if not each.startswith(("+", "~")) and f"Could not override '{key_of(each)}'.\nTo append" in str(error):
                    checked([f"++{each}" if other == each else other for other in overrides])
            raise

    def checked(overrides: Sequence[str]) -> None:
        config = composed(overrides)
        config.out = config.out or "unset"
        check(_plain(config), overrides)

    with hydra.initialize_config_dir(line.config_path or str(CONF), job_name=name, version_base="1.3"):
        state = composed([each[0] for each in choices(line.overrides, line.multirun)]).hydra
        multirun = line.multirun or state.mode == RunMode.MULTIRUN
        listed = [f"{key}={value}" for key, value in (state.sweeper.params or {}).items() if multirun]
        swept = choices([*listed, *line.overrides], multirun, intervals="direction" in state.sweeper)
        first = [each[0] for each in swept]
        checked(first)
        for place, each in enumerate(swept):
            for other in each[1:]:
                checked([*first[:place], other, *first[place + 1 :]])
        kind = "sweep" if multirun else "run"
        folder = Path(state[kind].dir).absolute()
    line.overrides.append(f"hydra.{kind}.dir={quoted(str(folder))}")  # its default holds the time, which moves on
    if "direction" in state.sweeper and not line.values_of("hydra.sweeper.direction"):
        line.overrides.append("hydra.sweeper.direction=maximize")  # jobs return Dice, and Optuna minimises by default
    check_output(folder / "job.json")
    return folder


@contextmanager
def _setting_errors() -> Iterator[None]:
    """Hydra's, OmegaConf's and YAML's complaints, as one line each."""
    try:
        yield
    except MissingConfigException as error:
        remedy = f"choose from {', '.join(error.options)}" if error.options else "check its name"
        if str(error.missing_cfg_file).startswith("hydra/") and not find_spec("submitit"):
            remedy = "install lungseg with its [sweeps] extra"
        raise SettingError(f"{error.missing_cfg_file} does not exist; {remedy}") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if "@experiment." in str(error):
            raise SettingError(EXPERIMENT_HEADER) from error
        causes = [" ".join(str(each).partition("object_type=")[0].split()) for each in (error, error.__cause__) if each]
        raise SettingError(": ".join(dict.fromkeys(filter(None, causes)))) from error


@contextmanager
def _undone_if_refused(folder: Path) -> Iterator[None]:
    """If the jobs refuse their input, put back an earlier run's configs, or remove the folders that Hydra made."""
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    patterns = ("multirun.yaml", ".hydra/*.yaml", "*/.hydra/*.yaml")
    earlier = {path: path.read_bytes() for pattern in patterns for path in folder.glob(pattern)}
    try:
        yield
    except LungsegError:
        for path, content in earlier.items():
            path.write_bytes(content)
        files = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
        if made and all(file.suffix in (".yaml", ".log") or ".submitit" in file.parts for file in files):
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                for parent in made[1:]:
                    parent.rmdir()
        raise
