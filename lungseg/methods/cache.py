"""A model's outputs kept on disk, so that a sweep over later settings runs the model once for each scan."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from lungseg.io.files import atomic
from lungseg.networks.model import Model
from lungseg.stack import Stack


def fingerprint(model: Model) -> str:
    """A SHA-256 of what decides a model's outputs. Unlike `Model.id`, it follows weights that change in memory."""
    digest = hashlib.sha256(repr((model.method, model.inputs, model.networks)).encode())
    for weights in model.networks.state_dict().values():
        digest.update(weights.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def cached(cache: Path | None, model: Model, stack: Stack, compute: Callable[[Stack, Model], Tensor]) -> Tensor:
    """`compute(stack, model)`, read from the folder `cache` if it was computed before."""
    if cache is None:
        return compute(stack, model)
    key = (fingerprint(model), stack.shape, stack.voxels.dtype, stack.spacing_mm, stack.modality)
    digest = hashlib.sha256(repr(key).encode())
    digest.update(stack.voxels.cpu().numpy().data)
    path = Path(cache, f"{digest.hexdigest()}.pt")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as temporary:
            torch.save(compute(stack, model).cpu(), temporary)
    return torch.load(path, map_location="cpu", weights_only=True).to(stack.device)
