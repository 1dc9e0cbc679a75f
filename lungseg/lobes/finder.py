"""A scan and its lungs in, lobes out."""

import copy
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np
import torch

from lungseg.devices import CPU, isolated
from lungseg.errors import LabelError, ModelError, ScanError, SettingError
from lungseg.geometry import Scan
from lungseg.io.model_file import SHIPPED, load_model
from lungseg.labels import LUNGS, SIDES
from lungseg.lobes.anatomy import FISSURES, Fissure
from lungseg.lobes.evidence import Crop, SagittalSlices
from lungseg.lobes.fitting import fitted
from lungseg.lobes.lung import Lung, lungs_of
from lungseg.lobes.painting import in_one_piece, painted
from lungseg.lobes.partial import whole_pose
from lungseg.lobes.result import Lobes
from lungseg.lobes.search import ActiveSurface
from lungseg.lobes.settings import LobeSettings
from lungseg.lobes.surfaces import Surface
from lungseg.networks.model import Model
from lungseg.ops.memory import large_zeros
from lungseg.ops.profiling import stage
from lungseg.settings import within
from lungseg.stack import Stack, orient, restore

# What a model file of the lobes calls its method, and the one that ships.
METHOD = "lobes"
SHIPPED_MODEL = SHIPPED / "lobes.pt"
# A scan that cuts a lung at both ends has to be this long to tell which part of the lung it shows.
SHORTEST_MM = 80.0
# Sagittal and coronal scans have to cover this much of a lung's usual width and depth.
NARROWEST_SPREADS = 2.5


class LobeFinder:
    """Loads the fissure model once, and divides any number of lung masks into lobes.

    Args:
        weights: A model file that `lungseg train experiment=lobes` wrote, or a model. By default, the shipped one.
        settings: `LobeSettings`, or changes to them such as `{"rigidity": 0.1}`.
    """

    def __init__(
        self,
        weights: str | PathLike[str] | Model | None = None,
        settings: LobeSettings | Mapping[str, Any] | None = None,
    ) -> None:
        with isolated(), CPU:
            self.model = weights if isinstance(weights, Model) else load_lobe_model(weights or SHIPPED_MODEL)
        try:
            self.settings = LobeSettings().changed(
                asdict(settings) if isinstance(settings, LobeSettings) else settings or {}
            )
        except SettingError as error:
            raise within(METHOD, error) from None

    @isolated()
    @stage("lobes")
    def __call__(self, scan: Scan, lungs: np.ndarray, device: torch.device | str = "cpu") -> Lobes:
        """The lobes of `lungs`, a mask on the scan's grid in which 1 is the right lung and 2 the left."""
        if lungs.shape != scan.grid.shape:
            raise LabelError(f"{scan.name}: its shape is {scan.grid.shape}, but that of its lungs is {lungs.shape}")
        if not 0 <= lungs.min() <= lungs.max() <= max(SIDES):
            raise LabelError(f"{scan.name}: its lung mask must be 1 for the right lung, 2 for the left and else 0")
        if 1 in scan.grid.shape:
            raise ScanError(f"{scan.name}: lobes cannot be told in a single slice; give the whole scan")
        stack = Stack.of(scan, "axial", device)
        mask = orient(lungs.astype(np.uint8, copy=False), scan.grid, stack.plane, device)
        networks = copy.deepcopy(self.model.networks).to(device, torch.float32).eval()
        lobes, completeness = large_zeros(mask.shape, mask, torch.uint8), dict[Fissure, float | None]()
        for lung in lungs_of(stack, mask):
            _refuse_slab(scan, lung, networks["prior"])
            surfaces, found = self._fissures(lung, networks["prior"], networks["fissures"])
            lobes[lung.box] += in_one_piece(painted(lung, surfaces), lung.cut_ends(0))
            completeness |= found
        restored = restore(lobes, scan.grid, stack.plane, overwrite=True)
        return Lobes.of(restored, completeness, scan.modality, self.settings, self.model.id)

    def _fissures(
        self, lung: Lung, prior: Any, network: Any
    ) -> tuple[dict[Fissure, Surface], dict[Fissure, float | None]]:
        """The surface and the completeness of each of a lung's fissures."""
        pose = whole_pose(lung, prior)
        own = {fissure: index for index, fissure in enumerate(FISSURES) if fissure.lung == lung.side}
        surfaces = [Surface.placed(pose, fissure.slope_degrees, prior.weights[index]) for fissure, index in own.items()]
        shares: list[float | None] = [None] * len(own)
        if lung.stack.modality == "ct" and self.settings.attraction:
            active = [
                ActiveSurface(mean, prior.deviations[i], self.settings) for mean, i in zip(surfaces, own.values())
            ]
            surfaces, shares = fitted(SagittalSlices(Crop.of(lung)), active, network)
        return dict(zip(own, surfaces)), dict(zip(own, shares))


def load_lobe_model(path: str | PathLike[str]) -> Model:
    model = load_model(path)
    if model.method != METHOD:
        raise ModelError(f"{path}: it is a model for {model.method}, not for lobes; give it as the weights")
    return model


def _refuse_slab(scan: Scan, lung: Lung, prior: Any) -> None:
    needed_mm = [SHORTEST_MM, *(NARROWEST_SPREADS * prior.spread_mm[lung.side - 1, 1:]).tolist()]
    for axis, (size, mm, least_mm) in enumerate(zip(lung.stack.shape, lung.stack.spacing_mm, needed_mm)):
        if size * mm < least_mm and len(lung.cut_ends(axis)) == 2:
            raise ScanError(
                f"{scan.name}: it shows only {size * mm:.0f} mm from the middle of the {LUNGS[lung.side].name}, "
                "in which lobes cannot be told; give a scan of the whole chest"
            )
