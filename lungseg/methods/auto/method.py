"""The default method.

1. `estimate`: a 3D network labels the chest at 4 mm, and finds the body's size. A body that is small, large or
   turned (`pose`) is resampled and labelled again.
2. `corrections`: stray pieces of lung and very small findings are dropped.
3. `doubt`: where the network hesitates, or the pose contradicts the header, there is a concern.
4. `fields`: the estimate is interpolated onto the scan's voxels. In CT, the lung is favoured behind `dense` disease,
   the airway's `lumen` is grown to its wall, and the window MLP places the boundary (`wall`).

Single and widely spaced slices, and models without a 3D network, take the way of `slicewise`, which ends with contours
that move to edges.
"""

from dataclasses import asdict, dataclass, field
from functools import partial
from typing import cast

from lungseg.contours.engine import Motion, evolve
from lungseg.contours.profile import edge_force
from lungseg.devices import CPU
from lungseg.methods.auto.corrections import correct
from lungseg.methods.auto.dense import favour_disease
from lungseg.methods.auto.doubt import judge
from lungseg.methods.auto.estimate import estimate_chest, is_volume
from lungseg.methods.auto.fields import beside_lungs, place_lungs
from lungseg.methods.auto.lumen import find_lumen
from lungseg.methods.auto.slicewise import slicewise_outlines, slicewise_probability
from lungseg.methods.auto.votes import SURE
from lungseg.methods.base import Found, Method, MethodSettings, Progress
from lungseg.networks.chest import ChestNet
from lungseg.ops.profiling import stage
from lungseg.settings import setting
from lungseg.stack import Stack

# The settings that only one of the two ways uses.
OF_VOLUMES = ("repose", "least_finding_ml", "disease_odds", "grow_lumen")
OF_SLICES = ("planes", "tissue_penalty", "nearest_side", "drop_airless", "motion", "reach_mm", "ct_level", "mr_level")


@dataclass
class AutoSettings(MethodSettings):
    """Attributes:
    slicewise: Volumes too are labelled by the slice networks, and not by the 3D network.
    repose: A body that is small, large or turned is resampled and labelled again.
    stray_share: Pieces smaller than this share of their lung's largest are dropped.
    least_finding_ml: Smaller pieces of effusion and pneumothorax are dropped. It scales with the body.
    disease_odds: In CT, the odds of lung are multiplied by this where dense disease hides the pleura. 1 skips it.
    grow_lumen: In CT, the airway's lumen and wall are followed at the scan's resolution, and kept out of the lungs.
    band: The MLP decides voxels whose coarse logit is within this of zero. 0 skips the stage.
    motion: How the slice networks' outlines then move to the image's edges. `motion.steps=0` skips the stage.
    reach_mm: How far from a contour the image's edge is looked for.
    ct_level, mr_level: The edge is where the image has made this share of its rise. Raising it widens the lungs.
        With none, that modality's outlines stay where the networks put them.
    planes: The slice networks vote from axial slices, with 2 also coronal, and with 3 also sagittal.
    tissue_penalty: Their logit penalty on soft tissue away from lesions. Raising it keeps less dense disease.
    nearest_side: Voxels just outside their lungs take the nearest one's side.
    drop_airless: In CT, a piece of their lungs that holds no air is dropped.
    """

    plane: str = setting("axial", choices=("axial",))
    slicewise: bool = False
    repose: bool = True
    stray_share: float = setting(0.1, 0, 1)
    least_finding_ml: float = setting(5.0, 0, 10_000)
    disease_odds: float = setting(8.0, 1, 100)
    grow_lumen: bool = True
    band: float = setting(4.0, 0, SURE - 0.1)
    motion: Motion = field(
        default_factory=lambda: Motion(tension=0.0, rigidity=0.1, steps=3, tolerance_mm=0.0, collapse_mm2=0.0)
    )
    reach_mm: float = setting(2.0, 0.1, 20)
    ct_level: float | None = setting(0.5, 0.05, 0.95)
    mr_level: float | None = setting(None, 0.05, 0.95)
    planes: int = setting(3, 1, 3)
    tissue_penalty: float = setting(0.0, 0, 2 * SURE)
    nearest_side: bool = True
    drop_airless: bool = True


class Auto(Method):
    name = "auto"
    Settings = AutoSettings
    shipped = "auto.pt"

    def segment(self, stack: Stack, progress: Progress | None = None) -> Found:
        assert self.model is not None
        if self.settings.slicewise or "volume" not in self.model.networks or not is_volume(stack):
            return self._by_slice(stack, progress)

        settings, networks = self.settings, self.model.networks
        estimate = estimate_chest(stack, cast(ChestNet, networks["volume"]), settings.repose)
        correct(estimate, settings.stray_share, settings.least_finding_ml)
        concerns, decisions = judge(stack, estimate)
        if stack.modality == "ct":
            favour_disease(estimate, settings.disease_odds)
        with stage("lumen"):
            lumen = list(find_lumen(stack, estimate)) if settings.grow_lumen and stack.modality == "ct" else []
        with stage("window MLP"):
            labels, lungs = place_lungs(stack, estimate, lumen, getattr(networks, "wall", None), settings.band)
        outlines = partial(lungs.outlines, stack.spacing_mm[1:])
        if progress:
            progress(0, outlines().to(labels.device))
        return Found(
            labels,
            tuple(concerns),
            (*decisions, *self._unused(OF_SLICES, "it applies only with slicewise=true, or to single slices")),
            chest=partial(beside_lungs, estimate, lungs.shape),
            probability=lungs.probability,
            outlines=outlines,
            reviewed=True,
        )

    def _by_slice(self, stack: Stack, progress: Progress | None) -> Found:
        assert self.model is not None
        settings = self.settings
        contours, logits = slicewise_outlines(
            stack,
            self.model,
            settings.planes,
            settings.tissue_penalty,
            settings.stray_share,
            settings.nearest_side,
            settings.drop_airless,
            settings.band,
        )
        if level := settings.ct_level if stack.modality == "ct" else settings.mr_level:
            with stage("contours"):
                force = edge_force(stack.voxels, stack.spacing_mm[1:], settings.reach_mm, level, *stack.levels)
                contours = evolve(contours, force, settings.motion, progress).contours
        elif progress:
            progress(0, contours)
        grid = tuple(stack.shape), stack.spacing_mm[1:]
        return Found(
            contours,
            decisions=self._unused(OF_VOLUMES, "this scan was labelled by the slice networks"),
            probability=partial(slicewise_probability, logits.to(CPU), contours.to(CPU), *grid),
        )

    def _unused(self, names: tuple[str, ...], reason: str) -> tuple[str, ...]:
        """A sentence for each of these settings that the user changed."""
        assert self.model is not None
        given, usual = asdict(self.settings), asdict(AutoSettings().changed(self.model.settings))
        return tuple(f"The setting {name} was not used: {reason}." for name in names if given[name] != usual[name])
