"""Records of earlier checkpoint formats, rewritten as the present one."""

from typing import Any

from lungseg.settings import flattened
from lungseg.training.config import TRAINABLE

_TARGETS = {"mlp": "lungseg.training.networks.window_mlp", "unet": "lungseg.networks.unet.MonaiUNet"}
_MLP_ONLY = ("model.window", "model.hidden", "model.xy", "model.levels")
_DEFAULT_EPOCHS = 60
_SNAKE_ONLY = ("model.", "inputs.", "sampling.", "snake.")


def from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 named the training cases but not their contents, and split the people by `seed`."""
    settings = flattened(record["facts"])
    cases, kind = settings.pop("cases"), settings.pop("model.kind")
    settings |= {"model._target_": _TARGETS[kind], "optimizer._target_": "lungseg.training.optimiser.Muon"}
    if kind == "unet":
        settings["model.widths"] = [16, 32, 64, 128]
    ignored = _SNAKE_ONLY if settings["method"] == "auto" else _MLP_ONLY if kind == "unet" else ()
    settings = {key: value for key, value in settings.items() if not key.startswith(ignored)}
    # What a command of that time meant where it left a setting out.
    implied: dict[str, Any] = {}
    if settings["trainer.max_epochs"] == _DEFAULT_EPOCHS:
        implied["trainer.max_epochs"] = _DEFAULT_EPOCHS
    if settings["method"] == "snake" and kind == "mlp":
        implied["optimizer._target_"] = "torch.optim.AdamW"
    # `init=shipped` then meant other slice networks than today's, and the checkpoint holds all of them.
    if settings["method"] == "auto" and settings["init"] == "shipped":
        implied |= {f"{key}._target_": target for key, target in TRAINABLE["auto"].items()} | {"module.format_1": True}
    return {
        "settings": settings | implied,
        "implied": implied,
        "split_seed": settings["seed"],
        "cases": cases,
        "contents": None,
        "stopped_early": False,
    }
