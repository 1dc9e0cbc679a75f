"""Training examples for the snake's classifier: Middleton and Damper's sections 4.2, 6 and 8."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lungseg.errors import SettingError
from lungseg.geometry import PLANES
from lungseg.io.cases import Case
from lungseg.methods.snake.edge_maps import edge_maps, enough_edges, frames_of, passes_gate, prepare
from lungseg.networks.mlp import WindowMLP
from lungseg.ops.morphology import boundary
from lungseg.training.augmentation import augmented
from lungseg.training.cases import Labelled
from lungseg.training.config import TrainConfig
from lungseg.training.data import Item, pad_and_join, seed_streams
from lungseg.training.edges import adjacent, lung_masks, unscored
from lungseg.training.networks import classifier, output_count
from lungseg.training.synthesis.data import SynthesisingData
from lungseg.training.synthesis.scans import synthesise

# An epoch's pool comes from this many cases, or augmented copies of them.
DRAWS = 16
# The most slices in a pool.
SLICES = 256


@dataclass
class Examples:
    """Windows (n, features) with targets (n, C), or slices (B, H, W) with targets (B, C, H, W) and xy frames (B, 4).

    The weights have one channel.
    """

    inputs: Tensor
    targets: Tensor
    weights: Tensor
    frames: Tensor | None = None


@dataclass
class Pool:
    """An epoch's slices (S, H, W), or the MLP's pyramid of them, and the pixels (n, 3) `chosen` to train on."""

    epoch: int
    images: Tensor
    frames: Tensor
    targets: Tensor
    chosen: Tensor
    pixels: Tensor


class WindowData(SynthesisingData):
    """Feeds a `SnakeModule`. Each epoch draws a pool of slices, and each step samples from the pool.

    Attributes:
        errors: For each case, the flat indices of the pixels that iterative selection has added.
    """

    def __init__(
        self,
        config: TrainConfig,
        training: Sequence[Case | Labelled] | None = None,
        validation: Sequence[Case | Labelled] = (),
        cache: Path | None = None,
    ) -> None:
        super().__init__(config, training, validation, cache)
        if config.inputs.pixel_mm is None:
            self.config = config.changed({"inputs.pixel_mm": self._median_pixel_mm()})
        self.errors: dict[int, Tensor] = {}
        self._pool: Pool | None = None
        with torch.random.fork_rng([]):
            network = classifier(config)
        # Only for the shape of its windows: its weights are never used, and it stays on the CPU for the workers.
        self._mlp = network if isinstance(network, WindowMLP) else None

    def state_dict(self) -> dict[str, Any]:
        return {"errors": self.errors}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.errors.update(state_dict["errors"])

    def prepared_by(self) -> object:
        return super().prepared_by(), self.config.inputs, self.config.snake.plane

    def prepared_real(self, case: Labelled) -> Item:
        stack, lungs = case.sliced(self.config.snake.plane)
        images, frames = prepare(stack, self.config.inputs)
        masks = {"labels": lung_masks(lungs, images.shape), "counted": ~unscored(case, stack, images.shape)}
        return {"images": images, "frames": frames.clone(), **masks}

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        sampling = self.config.sampling
        seed_streams(self.seed(epoch), self.device)  # the same on every rank
        if self.trainer and sampling.strategy == "iterative" and epoch and epoch % sampling.grow_every == 0:
            module = self.trainer.lightning_module
            self.add_errors(module.get_submodule("networks.edges"), module.device)
        self._pool = self._new_pool(epoch, self.device)

    def batch(self, epoch: int, step: int, device: torch.device) -> Examples:
        pool, trainer = self._pool, self.config.trainer
        assert pool is not None and pool.epoch == epoch
        seed_streams(self.seed(epoch, step, 0, 3), device)
        share = slice(self.rank, None, self.world_size)  # every rank draws the same batch, and takes its share
        if self._mlp:
            picks = pool.pixels[torch.randint(len(pool.pixels), (trainer.batch_size,), device=device)[share]]
            targets = pool.targets[picks[:, 0], :, picks[:, 1], picks[:, 2]]
            return Examples(
                self._mlp.windows(pool.images, picks, pool.frames), targets, torch.ones_like(targets[:, :1])
            )
        picks = torch.randint(len(pool.images), (trainer.slices * self.world_size,), device=device)[share]
        return Examples(pool.images[picks], pool.targets[picks], pool.chosen[picks, None].float(), pool.frames[picks])

    def chosen(self, index: int, edges: Tensor) -> Tensor:
        """(S, H, W) the pixels of case `index` that the sampling strategy has selected so far."""
        slices = self._used_slices(edges)[:, None, None].expand_as(edges)
        if self.config.sampling.strategy == "all":
            return slices
        chosen = edges & slices
        others = (slices & ~edges).flatten().nonzero()[:, 0]
        order = torch.randperm(len(others), generator=torch.Generator().manual_seed(self.seed(index, 1)))
        chosen.view(-1)[others[order[: int(chosen.sum())]]] = True
        chosen.view(-1)[self.errors.get(index, others[:0]).cpu()] = True
        return chosen

    def add_errors(self, network: nn.Module, device: torch.device) -> None:
        """Select a share of the pixels that `network` gets wrong."""
        for index, case in enumerate(self.train):
            edges = boundary(case["labels"]).any(1)
            used = self._used_slices(edges)
            if not used.any():
                continue
            maps = edge_maps(network, case["images"][used].to(device), case["frames"][used].to(device))
            wrong = torch.zeros_like(edges)
            wrong[used] = (maps[:, :2] > self.config.snake.threshold).any(1).cpu() != edges[used]
            added = (wrong & (torch.rand(wrong.shape) < self.config.sampling.error_share)).flatten().nonzero()[:, 0]
            self.errors[index] = torch.cat([self.errors.get(index, added[:0]).cpu(), added]).unique()

    def _new_pool(self, epoch: int, device: torch.device) -> Pool:
        draws = list(self._synthetic() if self.config.data.synthetic else self._real())
        images = pad_and_join([draw["images"] for draw in draws], -1).to(device)
        lungs, chosen = (pad_and_join([draw[key] for draw in draws]).to(device) for key in ("labels", "chosen"))
        frames = torch.cat([draw["frames"] for draw in draws]).to(device)
        edges = boundary(lungs)
        targets = torch.cat([edges, lungs], 1) if output_count(self.config) > 1 else edges.any(1, keepdim=True)
        chosen = chosen & passes_gate(images, self.config.inputs.gate)
        if self.config.sampling.exclude_adjacent:
            chosen &= ~adjacent(edges.any(1))
        pixels = chosen.nonzero()
        if not len(pixels):
            raise SettingError("no pixel is left to train on; lower inputs.gate or sampling.min_edge_points")
        return Pool(epoch, self._mlp.pyramid(images) if self._mlp else images, frames, targets.float(), chosen, pixels)

    def _used_slices(self, edges: Tensor) -> Tensor:
        """(S,) which slices of a case are trained on."""
        sampling = self.config.sampling
        nth = torch.arange(len(edges)) % sampling.every_nth_slice == 0
        return nth & enough_edges(edges, sampling.min_edge_points)

    def _real(self) -> Iterator[dict[str, Tensor]]:
        augment = self.config.data.augment
        order = torch.randperm(len(self.train)).tolist()
        order = (order * DRAWS if augment else order)[:DRAWS]
        cases = {index: self.train[index] for index in set(order)}
        for index, case in cases.items():
            case["chosen"] = self.chosen(index, boundary(case["labels"]).any(1)) & case["counted"]
            case["used"] = case["chosen"].flatten(1).view(torch.uint8).amax(1).nonzero()[:, 0]
        for index in order:
            case, used = cases[index], cases[index]["used"]
            used = used[torch.randperm(len(used))[: SLICES // len(order)]]
            draw = {key: case[key][used] for key in ("images", "frames", "labels", "chosen")}
            if augment and len(used):
                images, masks = augmented(draw["images"] + 1, torch.cat([draw["labels"], draw["chosen"][:, None]], 1))
                draw |= {"images": images - 1, "labels": masks[:, :-1], "chosen": masks[:, -1]}
                draw["frames"] = frames_of(draw["images"], self.config.inputs)
            yield draw

    def _synthetic(self) -> Iterator[dict[str, Tensor]]:
        odds = [8.0 if plane == self.config.snake.plane else 1.0 for plane in PLANES]
        slices = synthesise(self.sources, SLICES, odds, plain=True)
        images = slices.coarse - 1
        frames = torch.cat([frames_of(image[None], self.config.inputs) for image in images])
        yield {"images": images, "labels": slices.lungs > 0.5, "chosen": slices.seen, "frames": frames}

    def _median_pixel_mm(self) -> float:
        scans = (case.scan if isinstance(case, Labelled) else case.scan() for case in self.training_cases)
        planes = (scan.grid.reoriented(PLANES[scan.grid.slicing_plane(self.config.snake.plane)]) for scan in scans)
        return statistics.median(max(grid.spacing_mm[1:]) for grid in planes)
