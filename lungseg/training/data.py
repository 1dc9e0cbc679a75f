"""The base of every data module: cases prepared once, and batches that follow from the seed alone."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler, get_worker_info

from lungseg import __version__
from lungseg.devices import CPU
from lungseg.errors import LabelError
from lungseg.io.cases import Case
from lungseg.io.files import atomic
from lungseg.labels import LABEL_SETS
from lungseg.training.cases import Labelled, contents_digest, labelled_cases, read_case, splits
from lungseg.training.config import TrainConfig

log = logging.getLogger(__name__)

Item = dict[str, Any]


class LungData(pl.LightningDataModule):
    """Feeds a `LungModule`. A subclass defines `batch`, and `prepared` unless it trains from whole scans.

    A batch depends only on the seed, the epoch, the step and the rank. So a resumed run repeats the batches of an
    unbroken one, and the number of workers changes none of them.

    Args:
        training, validation: Cases on disk or in memory. By default, the split of `config.data`. With no validation
            cases, the training cases are scored.
        cache: A folder for the prepared cases. By default `config.data.cache`; without either, they stay in memory.
    """

    def __init__(
        self,
        config: TrainConfig,
        training: Sequence[Case | Labelled] | None = None,
        validation: Sequence[Case | Labelled] = (),
        cache: Path | None = None,
    ) -> None:
        super().__init__()
        if training is None:
            training, validation = splits(labelled_cases(config.data), config.data)[0]
        self.config, self.training_cases, self.validation_cases = config, training, validation
        self.cache = cache or (Path(config.data.cache) if config.data.cache else None)
        self.digests = {case: contents_digest(case) for case in (*training, *validation) if isinstance(case, Case)}
        self.rank, self.world_size, self.device = 0, 1, CPU

    def prepared(self, case: Labelled) -> Item:
        """What `train` keeps of a case: tensors and plain values, with "labels" that are positive in the lungs."""
        return case.packed()

    def prepared_by(self) -> object:
        """The settings that `prepared` depends on. Cached cases are prepared again when they change."""
        return None

    def start_epoch(self, epoch: int) -> None:
        """Called in the training process before the workers of an epoch start."""

    def batch(self, epoch: int, step: int, device: torch.device) -> Any:
        """One step's batch on `device`, which in a worker is the CPU. torch's random streams are seeded for it."""
        raise NotImplementedError

    @cached_property
    def train(self) -> "PreparedCases":
        return PreparedCases(self, self.training_cases, self.prepared, (type(self).__name__, self.prepared_by()))

    @cached_property
    def validation(self) -> "PreparedCases":
        return PreparedCases(self, self.validation_cases or self.training_cases, Labelled.packed, "scan")

    def check(self) -> None:
        """Read every case, so that a bad one is refused before training starts."""
        notes, has_lung = [], False
        for item in self.train:
            notes += item["notes"]
            has_lung |= bool(item["labels"].any())
        if not has_lung:
            raise LabelError(f"{self.config.data.root}: no training label marks a lung; check data.label_map")
        for note in dict.fromkeys([*notes, *(note for item in self.validation for note in item["notes"])]):
            log.warning("%s", note)

    def seed(self, *parts: int) -> int:
        return derived_seed(self.config.seed, *parts)

    def train_dataloader(self) -> DataLoader[Any]:
        if self.trainer:
            self.rank, self.world_size = self.trainer.global_rank, self.trainer.world_size
            self.device = CPU if self.config.data.num_workers else self.trainer.strategy.root_device
        workers = self.config.data.num_workers
        pin_memory = bool(workers and self.trainer and self.trainer.strategy.root_device.type == "cuda")
        return DataLoader(
            _Batches(self), None, sampler=_Steps(self), num_workers=workers, collate_fn=_same, pin_memory=pin_memory
        )

    def val_dataloader(self) -> DataLoader[Any]:
        cases: Any = self.validation
        every_case: DistributedSampler[int] = DistributedSampler(cases, 1, 0, shuffle=False)  # in every process
        return DataLoader(cases, None, sampler=every_case, collate_fn=Labelled.unpacked)  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"trainer": None}  # a spawned worker gets no network, and so no CUDA tensor


class PreparedCases(Sequence[Item]):
    """What `prepare` makes of each case, kept until `key` or the contents of the case change."""

    def __init__(
        self, data: LungData, cases: Sequence[Case | Labelled], prepare: Callable[[Labelled], Item], key: object
    ) -> None:
        self.data, self.cases, self.prepare, self.key = data, cases, prepare, key
        self._in_memory: dict[int, Item] = {}

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: Any) -> Any:
        case, data = self.cases[index], self.data
        if data.cache is None or isinstance(case, Labelled):
            if index not in self._in_memory:
                self._in_memory[index] = self._made(case)
            return dict(self._in_memory[index])
        facts = (
            __version__,
            self.key,
            data.config.data.label_set,
            data.config.data.label_map,
            case.name,
            data.digests[case],
        )
        path = data.cache / f"{hashlib.sha256(repr(facts).encode()).hexdigest()}.pt"
        if not path.exists():
            item = self._made(case)
            with atomic(path) as temporary, temporary.open("wb") as file:
                torch.save(item, file)
        return torch.load(path, weights_only=True, mmap=True)

    def _made(self, case: Case | Labelled) -> Item:
        data = self.data.config.data
        labelled = case if isinstance(case, Labelled) else read_case(case, data.label_map, LABEL_SETS[data.label_set])
        return self.prepare(labelled) | {"notes": labelled.notes}


class _Steps(DistributedSampler[tuple[int, int]]):
    """The (epoch, step) of each batch. Lightning leaves a `DistributedSampler` in place, so every rank takes all."""

    def __init__(self, data: LungData) -> None:
        self.data, self.epoch = data, 0
        self._started: int | None = None
        self._start()  # Lightning would hide an error that came from the first `iter`

    def __len__(self) -> int:
        return self.data.config.trainer.steps_per_epoch

    def __iter__(self) -> Iterator[tuple[int, int]]:
        epoch = self._start()
        return ((epoch, step) for step in range(len(self)))

    def _start(self) -> int:
        # On resuming, Lightning makes the iterator before it brings `current_epoch` up to date.
        trainer = self.data.trainer
        progress: Any = trainer and trainer.fit_loop.epoch_progress.current
        epoch: int = progress.processed if trainer else self.epoch
        if self._started != epoch:  # a loader with workers asks twice
            self.data.start_epoch(epoch)
            self._started = epoch
        return epoch


class _Batches(Dataset[Any]):
    def __init__(self, data: LungData) -> None:
        self.data = data

    def __getitem__(self, key: tuple[int, int]) -> Any:
        device = CPU if get_worker_info() else self.data.device
        seed_streams(self.data.seed(*key, self.data.rank, 1), device)
        return self.data.batch(*key, device)


def _same(batch: Any) -> Any:
    return batch


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def seed_streams(seed: int, device: torch.device) -> None:
    """Seed the CPU's random stream and that of `device`. `torch.manual_seed` is too slow for each step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def pad_and_join(parts: Sequence[Tensor], value: float = 0) -> Tensor:
    """Join stacks (n, ..., H, W) of unequal size, padding below and to the right."""
    height, width = (max(part.shape[axis] for part in parts) for axis in (-2, -1))
    pads = [(0, width - part.shape[-1], 0, height - part.shape[-2]) for part in parts]
    return torch.cat([torch.nn.functional.pad(part, pad, value=value) for part, pad in zip(parts, pads)])
