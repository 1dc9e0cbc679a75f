"""The data modules of the chest network and of the window MLP."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from lungseg.errors import ScanError
from lungseg.stack import Stack, orient
from lungseg.training.cases import Labelled
from lungseg.training.chest.examples import Examples
from lungseg.training.chest.lungless import lungless_sources
from lungseg.training.chest.sources import Source
from lungseg.training.chest.synthesis import synthesise
from lungseg.training.chest.walls import Windows, block_centres, wall_windows
from lungseg.training.config import TrainConfig
from lungseg.training.data import Item, LungData, seed_streams
from lungseg.training.synthesis.data import inpainted

# The share of synthetic volumes that are heads and limbs.
LUNGLESS_SHARE = 0.07


def _ct_with_labels(case: Labelled, device: torch.device | str = "cpu") -> tuple[Stack, Stack]:
    stack = Stack.of(case.scan, "axial", device)
    if stack.modality != "ct" or stack.plane != "axial":
        raise ScanError(f"{case.scan.name}: synthesis starts from CT volumes; leave this case out")
    return stack, replace(stack, voxels=orient(case.labels, case.scan.grid, stack.plane, device))


class ChestData(LungData):
    """Feeds a `ChestModule` with volumes painted from CTs with `chest` labels.

    Args:
        volumes, shape: The number and size of a step's volumes.
        showings: How often an epoch shows each synthetic volume, moved a little. Painting costs as much as learning.
        painted_at_once: The volumes in one batch of synthesis, two or more. A GPU needs dozens to be kept busy.
        heads, limbs: How many made-up scans without lung are painted from too.
    """

    sources: Sequence[Source] = ()

    def __init__(
        self,
        config: TrainConfig,
        *cases: Any,
        volumes: int = 2,
        shape: Sequence[int] = (64, 64, 80),
        showings: int = 5,
        painted_at_once: int = 3,
        heads: int = 9,
        limbs: int = 7,
    ) -> None:
        super().__init__(config, *cases)
        self.volumes, self.shape, self.showings, self.lungless = volumes, shape, showings, (heads, limbs)
        self.painted_at_once = painted_at_once

    def prepared(self, case: Labelled) -> Item:
        return inpainted(case).packed()

    def start_epoch(self, epoch: int) -> None:
        if not self.sources:
            seed_streams(self.seed(self.rank), self.device)
            real = [Source.of(*_ct_with_labels(Labelled.unpacked(item), self.device)) for item in self.train]
            self.sources = real + lungless_sources(*self.lungless, self.device)
        seed_streams(self.seed(epoch, self.rank, 3), self.device)
        made_up = sum(self.lungless)
        odds = torch.tensor([1 / len(self.train)] * len(self.train) + [LUNGLESS_SHARE / max(made_up, 1)] * made_up)
        self.painted: list[Examples] = []
        while len(self.painted) * self.showings < self.config.trainer.steps_per_epoch * self.volumes:
            batch = self.paint([self.sources[n] for n in odds.multinomial(self.painted_at_once, True).tolist()])
            self.painted += [batch[n] for n in range(self.painted_at_once)]
        self.order = torch.cat([torch.randperm(len(self.painted)) for _ in range(self.showings)]).tolist()

    def paint(self, sources: Sequence[Source]) -> Examples:
        return synthesise(sources, self.shape)

    def shown(self, step: int) -> list[Examples]:
        """The volumes of one step."""
        return [self.painted[n] for n in self.order[step * self.volumes : (step + 1) * self.volumes]]

    def batch(self, epoch: int, step: int, device: torch.device) -> Any:
        return Examples.join([volume.moved() for volume in self.shown(step)])


class WallData(LungData):
    """Feeds a `WallModule` from CTs with `chest` labels, best at their full resolution.

    Args:
        blocks: How many blocks of each case are cut for an epoch.
    """

    # Examples taken from each block.
    WINDOWS = 900

    def __init__(self, config: TrainConfig, *cases: Any, blocks: int = 50) -> None:
        super().__init__(config, *cases)
        self.blocks = blocks

    def prepared(self, case: Labelled) -> Item:
        case = inpainted(case)
        stack, labels = _ct_with_labels(case)
        return case.packed() | {"centres": block_centres(labels.voxels, stack.spacing_mm)}

    def start_epoch(self, epoch: int) -> None:
        seed_streams(self.seed(epoch), torch.device("cpu"))
        found = []
        for item in self.train:
            (stack, labels), centres = _ct_with_labels(Labelled.unpacked(item)), item["centres"]
            for centre in centres[torch.randperm(len(centres))[: self.blocks]]:
                found.append(wall_windows(stack, labels.voxels, centre, self.WINDOWS))
        self.pool = Windows.join(found)

    def batch(self, epoch: int, step: int, device: torch.device) -> Windows:
        return self.pool.sample(self.config.trainer.batch_size, device)
