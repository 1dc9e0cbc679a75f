"""Model files: plain values and tensors, so that loading never runs code."""

import hashlib
import io
import zipfile
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lungseg.errors import ModelError
from lungseg.io.files import atomic
from lungseg.networks.model import KINDS, Model

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parents[1] / "weights"


def save_model(model: Model, path: str | PathLike[str], dtype: torch.dtype = torch.float32) -> None:
    """Write `model`, with the weights of its convolutions stored as `dtype`."""
    kinds = {network: kind for kind, network in KINDS.items()}
    networks = {
        name: {
            "kind": kinds[type(network)],
            "config": network.config,
            "state": {
                key: value.detach().to("cpu", dtype if value.ndim > 2 else value.dtype).contiguous()
                for key, value in network.state_dict().items()
            },
        }
        for name, network in model.networks.items()
    }
    content = {"method": model.method, "inputs": model.inputs, "settings": model.settings, "card": model.card}
    with atomic(Path(path)) as temporary, temporary.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, "networks": networks, **content}, file)


def load_plain(data: bytes) -> Any:
    """What `torch.save` wrote, checked against the archive's checksums, which torch does not read."""
    if damaged := zipfile.ZipFile(io.BytesIO(data)).testzip():
        raise ValueError(f"{damaged} fails its checksum")
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def load_model(path: str | PathLike[str], device: torch.device | str = "cpu") -> Model:
    """Read a model file, with its networks on `device` and ready for inference."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}; give the model.pt that training wrote") from error
    try:
        content = load_plain(data)
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise ModelError(f"{path}: its format version is {version}; upgrade lungseg to read it")
        networks = nn.ModuleDict()
        for name, saved in content["networks"].items():
            with torch.random.fork_rng([]):  # building draws initial weights; leave the caller's stream alone
                networks[name] = KINDS[saved["kind"]](**saved["config"])
            networks[name].load_state_dict(saved["state"])
        if not all(weights.isfinite().all() for weights in networks.parameters()):
            raise ModelError(f"{path}: its weights are not finite; train again with a lower learning rate")
        facts = {key: content[key] for key in ("method", "inputs", "settings", "card")}
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"{path}: it is damaged, or not a lungseg model; give the model.pt that training wrote"
        ) from error
    name = f"{Path(path).name} {hashlib.sha256(data).hexdigest()[:12]}"
    return Model(networks=networks.to(device).eval(), id=name, **facts)
