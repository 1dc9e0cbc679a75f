"""Trained networks, with all that is needed to use them."""

from dataclasses import dataclass, field
from typing import Any

from torch import nn

from lungseg.networks.mlp import WindowMLP
from lungseg.networks.unet import CoarseNet, MonaiUNet

KINDS: dict[str, type[nn.Module]] = {"mlp": WindowMLP, "coarse": CoarseNet, "unet": MonaiUNet}


@dataclass(frozen=True, eq=False)
class Model:
    """What a model file holds.

    Attributes:
        method: "snake" or "auto".
        networks: By name: "edges" for `snake`; "coarse" and "band" for `auto`.
        inputs: How scans were prepared for the networks, which use must repeat.
        settings: The method's settings that the model was validated with.
        card: Plain facts about its training.
        id: The file's name and the start of its SHA-256.
    """

    method: str
    networks: nn.ModuleDict
    inputs: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    card: dict[str, Any] = field(default_factory=dict)
    id: str = "unsaved"
