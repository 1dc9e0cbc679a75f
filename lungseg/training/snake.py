"""The Lightning module of the snake's classifier."""

from dataclasses import asdict

from torch import Tensor, nn

from lungseg.errors import SettingError
from lungseg.methods.snake.edge_maps import Inputs, prepare
from lungseg.methods.snake.method import evidence
from lungseg.networks.mlp import WindowMLP
from lungseg.networks.model import Model
from lungseg.stack import Stack
from lungseg.training.config import TrainConfig
from lungseg.training.edges import EdgeScoringModule
from lungseg.training.losses import Prediction
from lungseg.training.networks import classifier, output_count
from lungseg.training.windows import Examples

# A window's pixels are highly correlated, which slows AdamW. At this rate, Muon needs under half of its steps.
WINDOW_MATRIX_RATE = 4.0


class SnakeModule(EdgeScoringModule):
    """Trains the network of `config.model` on the batches of a `WindowData`."""

    def __init__(self, config: TrainConfig) -> None:
        if output_count(config) == 1 and (config.snake.sided or config.snake.start == "outlines"):
            raise SettingError("model.sided=false needs snake.sided=false and snake.start=circles")
        if config.data.synthetic and config.sampling.strategy != "all":
            raise SettingError("data.synthetic draws fresh images, so it needs sampling.strategy=all")
        networks = nn.ModuleDict({"edges": classifier(config)})
        super().__init__(config, Model("snake", networks, asdict(config.inputs), asdict(config.snake)), ["edges"])
        self.takes_windows = isinstance(networks["edges"], WindowMLP)
        self.matrix_rate = WINDOW_MATRIX_RATE if self.takes_windows else 0.0

    def forward(self, images: Tensor, frames: Tensor | None = None) -> Tensor:
        """Logits (B, outputs, H, W) of slices (B, H, W) with air at -1 and tissue near 0."""
        return self.networks["edges"](images, frames)

    def predictions(self, batch: Examples) -> dict[str, Prediction]:
        network = self.networks["edges"]
        logits = network.classify(batch.inputs) if isinstance(network, WindowMLP) else self(batch.inputs, batch.frames)
        if logits.shape != batch.targets.shape:
            raise SettingError(
                f"model gives the shape {tuple(logits.shape)}; it must give {tuple(batch.targets.shape)}"
            )
        return {"edges": Prediction(logits, batch.targets, batch.weights.expand_as(batch.targets))}

    def setup(self, stage: str) -> None:
        if self.config.inputs.pixel_mm is None:  # the data module takes the median of its scans
            self.model.inputs.update(asdict(self.trainer.datamodule.config.inputs))  # type: ignore[attr-defined]

    def output_count(self, name: str) -> int:
        return output_count(self.config)

    def unused_settings(self) -> dict[str, str]:
        unused = {"init": "it is for method=auto; use experiment=finetune"}
        if self.takes_windows:
            unused |= {"trainer.slices": "the MLP learns from windows", "half": "the MLP has no convolutions"}
        else:
            unused["trainer.batch_size"] = "this network learns from whole slices; set trainer.slices"
        if self.config.sampling.strategy != "iterative":
            unused |= dict.fromkeys(("sampling.error_share", "sampling.grow_every"), "it needs strategy=iterative")
        return unused

    def edge_map(self, stack: Stack) -> tuple[Tensor, Tensor]:
        model = self.segmenter.model
        assert model is not None
        found = (evidence(stack, model)[:, :2] > self.config.snake.threshold).any(1)
        return prepare(stack, Inputs(**model.inputs))[0] + 1, found
