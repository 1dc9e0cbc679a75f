"""Model files: plain values and tensors, so that loading never runs code."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lungseg.errors import ModelError
from lungseg.io.files import atomic
from lungseg.networks.model import KINDS, Model, OwnClassifier
from lungseg.settings import import_path, imported

# Format 2 has the same layout as format 1, and more kinds of network.
FORMAT_VERSION = 2
# The defaults that `auto` had for models of format 1, where they differ from today's.
FORMAT_1_AUTO = {"tissue_penalty": 2.5, "mr_level": 0.35, "drop_airless": False}
SHIPPED = Path(__file__).parents[1] / "weights"

# A user's network class, or its import path; or several, for a model that holds several.
OwnNetworks = str | Callable[..., nn.Module] | Sequence[str | Callable[..., nn.Module]] | None


def save_model(model: Model, path: str | PathLike[str], dtype: torch.dtype = torch.float32) -> None:
    """Write `model`, with the weights of its convolutions stored as `dtype`."""
    networks = {
        name: {
            **_identity(network),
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


def _identity(network: nn.Module) -> dict[str, Any]:
    if isinstance(network, OwnClassifier):
        return {"kind": network.kind, "classifier": True}
    kinds = {kind: name for name, kind in KINDS.items()}
    return {"kind": kinds.get(type(network), import_path(type(network)))}


def load_plain(data: bytes) -> Any:
    """What `torch.save` wrote, checked against the archive's checksums, which torch does not read."""
    if damaged := zipfile.ZipFile(io.BytesIO(data)).testzip():
        raise ValueError(f"{damaged} fails its checksum")
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def load_model(path: str | PathLike[str], device: torch.device | str = "cpu", network: OwnNetworks = None) -> Model:
    """Read a model file, with its networks on `device` and ready for inference.

    A file never chooses code to import, so the class of a user's own network has to be given as `network`.
    """
    listed = [network] if isinstance(network, str) or callable(network) else network or []
    own = {target.__name__: target for target in (imported(each, "network") for each in listed)}
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}; give the model.pt that training wrote") from error
    try:
        content = load_plain(data)
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise ModelError(f"{path}: its format version is {version}; upgrade lungseg to read it")
        kinds = {saved["kind"] for saved in content["networks"].values()} - KINDS.keys()
        _check_named(path, kinds, set(own))
        networks = nn.ModuleDict()
        for name, saved in content["networks"].items():
            with torch.random.fork_rng([]):  # building draws initial weights; leave the caller's stream alone
                networks[name] = _rebuilt(path, saved, own)
        if not all(weights.isfinite().all() for weights in networks.parameters()):
            raise ModelError(f"{path}: its weights are not finite; train again with a lower learning rate")
        facts = {key: content[key] for key in ("method", "inputs", "settings", "card")}
        if version == 1 and facts["method"] == "auto":
            facts["settings"] = FORMAT_1_AUTO | facts["settings"]
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"{path}: it is damaged, or not a lungseg model; give the model.pt that training wrote"
        ) from error
    name = f"{Path(path).name} {hashlib.sha256(data).hexdigest()[:12]}"
    return Model(networks=networks.to(device).eval(), id=name, **facts)


def _check_named(path: str | PathLike[str], kinds: set[str], named: set[str]) -> None:
    """Classes are matched by their own name, so a user's module may be moved or renamed."""
    needed = {kind.rpartition(".")[2]: kind for kind in kinds}
    if missing := sorted(needed.keys() - named):
        raise ModelError(
            f"{path}: it holds the network {needed[missing[0]]!r}, which is not lungseg's; if you trust that code, "
            "name its class with --network (network= for infer and in Python)"
        )
    if unused := sorted(named - needed.keys()):
        raise ModelError(f"{path}: it holds no network of the class {unused[0]}; leave out that network")


def _rebuilt(path: str | PathLike[str], saved: dict[str, Any], own: dict[str, Any]) -> nn.Module:
    kind, config = saved["kind"], saved["config"]
    target = KINDS.get(kind) or own[kind.rpartition(".")[2]]
    try:
        network = target(**config)
        network = OwnClassifier(network, target, config) if saved.get("classifier") else network
        network.load_state_dict(saved["state"])
    except (TypeError, RuntimeError) as error:
        if kind in KINDS:
            raise
        raise ModelError(f"{path}: {import_path(target)} is not the network that was trained: {error}") from error
    return network
