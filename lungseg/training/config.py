"""Everything that can be set about a training run."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import Any

from lungseg.errors import SettingError
from lungseg.methods.snake.edge_maps import Inputs
from lungseg.methods.snake.method import SnakeSettings
from lungseg.settings import Settings, flattened, import_path, setting, unknown_setting
from lungseg.training import groups
from lungseg.training.components import Component

# The groups of conf/ whose options describe objects. Choosing an option replaces the whole section.
OBJECT_GROUPS = ("model", "loss", "optimizer", "callbacks", "logger")
# The module and data module of each method, unless `module` and `datamodule` name others.
TRAINABLE = {
    "snake": {"module": "lungseg.training.snake.SnakeModule", "datamodule": "lungseg.training.windows.WindowData"},
    "auto": {"module": "lungseg.training.auto.AutoModule", "datamodule": "lungseg.training.slices.SliceData"},
}
# For `auto`, when it starts from a model with a 3D network and learns from real scans.
TUNING = {"module": "lungseg.training.tuning.TuningModule", "datamodule": "lungseg.training.tuning.TuningData"}
# Each file of conf/experiment, as changes for `TrainConfig.changed`.
EXPERIMENTS = {name: groups.option("experiment", name) for name in groups.options("experiment")}


@dataclass
class DataConfig(Settings):
    """Attributes:
    root: A folder of labelled cases.
    labels: A folder of `<case>.nii.gz` labels, for cases that have none of their own.
    subjects: A CSV that says which cases are one person.
    label_set: What the labels are: "lungs"; or "lobes" or "chest", for the experiments of those names.
    label_map: From the labels' values or names to ours, such as `{3: 1, 4: 2}` or `{Lung_R: 1, Lung_L: 2}`.
    validation: The people kept for validation. By default, `validation_share` of them and at least one.
    validation_share: With 0, everyone is trained on, and scores are those of the training cases.
    folds: Cross-validate by person in this many folds, or one a person if there are fewer.
    split_seed: Chooses who is validated. By default 0, or that of the run being resumed.
    augment: Random warps, contrast and noise.
    synthetic: Train on CT and MR synthesised from the cases, which must be CT.
    cache: A folder that keeps prepared cases between runs.
    num_workers: Processes that make batches on the CPU. With 0, batches are made on the training device.
    """

    root: str | None = None
    labels: str | None = None
    subjects: str | None = None
    label_set: str = setting("lungs", choices=("lungs", "lobes", "chest"))
    label_map: dict[Any, int] | None = None
    validation: list[str] | None = None
    validation_share: float = setting(0.2, 0, 0.99)
    folds: int = setting(1, 1, 100_000)
    split_seed: int | None = setting(None, 0, 2**31 - 1)
    augment: bool = True
    synthetic: bool = False
    cache: str | None = None
    num_workers: int = setting(0, 0, 1000)


@dataclass
class SamplingConfig(Settings):
    """Which pixels the snake's classifier learns from.

    Attributes:
        strategy: "all"; "balanced", the boundary and as many other pixels; or "iterative", which starts
            balanced and adds `error_share` of its errors every `grow_every` epochs.
        exclude_adjacent: Leave out the pixels next to the boundary.
        every_nth_slice: Use one slice in this many.
        min_edge_points: Leave out slices with fewer boundary points, scaled from 256x256.
    """

    strategy: str = setting("all", choices=("all", "balanced", "iterative"))
    error_share: float = setting(0.1, 0, 1)
    grow_every: int = setting(2, 1, 100_000)
    exclude_adjacent: bool = False
    every_nth_slice: int = setting(1, 1, 1000)
    min_edge_points: int = setting(0, 0, 100_000)


@dataclass
class TrainerConfig(Settings):
    """Attributes:
    steps_per_epoch: Batches between draws of fresh slices, and between checkpoints.
    batch_size: Windows in a step, over all processes.
    slices: Whole slices in a step, for each process, when a convolutional network is trained.
    learning_rate: The peak of the schedule, which rises briefly and then falls to 0.
    validate_every: Epochs between validations; the last epoch is always validated.
    accelerator, devices, num_nodes, precision: As for Lightning's `Trainer`. Several devices use DDP.
    others: Any other arguments of `Trainer`. `changed` puts them here, so they are set as `trainer.NAME`.
    """

    max_epochs: int = setting(30, 1, 1_000_000)
    steps_per_epoch: int = setting(50, 1, 1_000_000)
    batch_size: int = setting(4096, 16, 100_000_000)
    slices: int = setting(16, 2, 100_000)
    learning_rate: float = setting(0.01, 1e-8, 10)
    weight_decay: float = setting(0.01, 0, 10)
    validate_every: int = setting(10, 1, 1_000_000)
    accelerator: str = "auto"
    devices: int | list[int] | str = 1
    num_nodes: int = setting(1, 1, 1000)
    precision: str | int = "32-true"
    others: Component = field(default_factory=Component)

    def changed(self, changes: Mapping[str, Any]) -> "TrainerConfig":
        own = [each.name for each in fields(self)]
        others = {key: value for key, value in changes.items() if key.partition(".")[0] not in own}
        if others:
            from pytorch_lightning import Trainer

            known = [*own[:-1], *inspect.signature(Trainer).parameters]
            if unknown := [key for key in others if key.partition(".")[0] not in known]:
                raise unknown_setting(unknown[0], known)
        return super().changed({key: changes[key] for key in changes if key not in others} | {"others": others})


@cache
def group_default(group: str) -> Component:
    """The section that conf/train.yaml gives `group`."""
    return Component(Component().changed(groups.option(group, groups.default_option(group)))[group])


@dataclass
class TrainConfig(Settings):
    """Attributes:
    out: The run's folder.
    overwrite: Replace another run in `out`, and files there that are not lungseg's own.
    seed: Of the starting weights and the examples. The split has its own.
    method: The method whose networks are fitted: its name, or the import path of its class.
    init: For `auto`: a model file to start from, or "shipped".
    half: Store convolution weights in 16 bits.
    model: The snake's classifier.
    callbacks, logger: Any number of each, by name.
    module, datamodule: A `LungModule` and a `LungData`, with any arguments. By default, those of `method`.
    snake: The settings that a snake model is validated and saved with.
    """

    out: str | None = None
    overwrite: bool = False
    seed: int = setting(0, 0, 2**31 - 1)
    method: str = "snake"
    init: str | None = None
    half: bool = False
    data: DataConfig = field(default_factory=DataConfig)
    inputs: Inputs = field(default_factory=Inputs)
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    snake: SnakeSettings = field(default_factory=SnakeSettings)
    model: Component = field(default_factory=partial(group_default, "model"))
    loss: Component = field(default_factory=partial(group_default, "loss"))
    optimizer: Component = field(default_factory=partial(group_default, "optimizer"))
    callbacks: Component = field(default_factory=partial(group_default, "callbacks"))
    logger: Component = field(default_factory=partial(group_default, "logger"))
    module: Component = field(default_factory=lambda: Component(_target_=None))
    datamodule: Component = field(default_factory=lambda: Component(_target_=None))

    def __post_init__(self) -> None:
        for name in (*OBJECT_GROUPS, "module", "datamodule"):
            if isinstance(section := getattr(self, name), Mapping | None):
                setattr(self, name, Component().changed(section or {}))
        super().__post_init__()
        if self.method not in TRAINABLE and not (self.module.get("_target_") and self.datamodule.get("_target_")):
            raise SettingError(
                f"method must be one of {', '.join(TRAINABLE)}, not {self.method!r}; "
                "another needs module._target_ and datamodule._target_"
            )
        if self.data.folds > 1 and self.data.validation:
            raise SettingError("data.folds chooses who is validated; leave out data.validation")

    def changed(self, changes: Mapping[str, Any]) -> "TrainConfig":
        """As for any settings, after the options chosen from groups of conf/, such as `{"logger": "csv"}`."""
        config, rest = self, dict(changes)
        for group in ("experiment", *OBJECT_GROUPS, "data", "trainer"):
            if isinstance(rest.get(group), str):
                emptied: dict[str, Any] = {group: Component()} if group in OBJECT_GROUPS else {}
                config = replace(config, **emptied).changed(groups.option(group, rest.pop(group)))
        return Settings.changed(config, rest)

    def plain(self) -> dict[str, Any]:
        """The settings as nested plain values, laid out as in YAML. Classes are given by their import path."""
        values = {each.name: _plain(getattr(self, each.name)) for each in fields(self)}
        values["trainer"] |= values["trainer"].pop("others")
        return values

    def flat(self) -> dict[str, Any]:
        """The settings under dotted names."""
        return flattened(self.plain())


def _plain(value: Any) -> Any:
    if isinstance(value, Settings):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    return import_path(value if hasattr(value, "__qualname__") else type(value))
