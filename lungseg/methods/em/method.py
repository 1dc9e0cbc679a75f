"""The `em` method: competing contours with an outlier model, for CT.

After Silveira and Marques, "Automatic segmentation of the lungs using multiple active contours and outlier
model", 2006.

1. Threshold the scan at Otsu's level.
2. Start from the outlines of the air that is lung in 3D (`lungs`, `air`, `body`), or from Hough circles.
3. Find each slice's Canny edges, and group them into strokes.
4. Move the contours by expectation-maximisation, in which they and an outlier model compete for the strokes.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from lungseg.contours.batch import Contours
from lungseg.contours.competition import Competition, Forces, Watch
from lungseg.contours.engine import Motion, evolve
from lungseg.contours.frame import Frame
from lungseg.contours.trace import trace
from lungseg.edges.canny import Edges, canny
from lungseg.edges.hough import Hough, circle_pairs
from lungseg.edges.otsu import ct_threshold
from lungseg.errors import ScanError, SettingError
from lungseg.labels import LEFT, SIDES
from lungseg.methods.base import Found, Method, MethodSettings, Progress
from lungseg.methods.em.lungs import Air, rough_lungs
from lungseg.ops.memory import chunks
from lungseg.ops.profiling import stage
from lungseg.settings import setting
from lungseg.stack import Stack

CIRCLE_POINTS = 64


@dataclass
class EmSettings(MethodSettings):
    """The settings of `em`.

    Attributes:
        start: "air" starts from outlines of the air that is lung in 3D; "circles" from each slice's Hough pair.
        extra_circles_mm: More contours in every slice, each from a circle [row, column, radius] measured from the
            slice's top left corner. They are labelled from 3, compete for strokes, and are not painted.
        pixel_mm: The pixel size at which edges are found; raising it is faster and less exact.
        threshold_hu: The level between lung and wall; raising it widens the lungs. With none, it is Otsu's.
        softness_hu: The threshold is a ramp this far to each side, which places edges within a pixel.
        stroke_mm: Strokes are cut into pieces of about this size, so that touching lungs can share one.
    """

    start: str = setting("air", choices=("air", "circles"))
    extra_circles_mm: list[list[float]] = field(default_factory=list)
    pixel_mm: float = setting(1.5, 0.3, 10)
    threshold_hu: float | None = setting(None, -900, -100)
    softness_hu: float = setting(300.0, 0, 2000)
    stroke_mm: float | None = setting(12.0, 1, 1000)
    air: Air = field(default_factory=Air)
    hough: Hough = field(default_factory=Hough)
    forces: Forces = field(default_factory=Forces)
    motion: Motion = field(
        default_factory=lambda: Motion(
            tension=0.0, rigidity=0.2, steps=3, resample_every=3, spacing_mm=2.5, collapse_mm2=10.0
        )
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for circle in self.extra_circles_mm:
            numbers = isinstance(circle, list) and all(isinstance(v, int | float) for v in circle)
            if not numbers or len(circle) != 3 or not all(0 < value < 10_000 for value in circle):
                raise SettingError(f"extra_circles_mm needs positive [row, column, radius], not {circle!r}")


PRESETS: dict[str, dict[str, Any]] = {
    "silveira2006": {
        "start": "circles",
        "pixel_mm": 2.0,
        "softness_hu": 0.0,
        "stroke_mm": None,
        "forces.start_sigma_mm": 30.0,
        "forces.sigma_mm": 2.0,
        "forces.annealing_steps": 30,
        "forces.spacing_gain": 0.1,
        "forces.spacing_rest_mm": 5.0,
        "forces.interaction_gain": 1.0,
        "forces.observation.angle_deg": 90.0,
        "forces.observation.outlier_per_mm": 0.1,
        "forces.observation.outlier_sigmas": 2.2,
        "motion.rigidity": 1.0,
        "motion.steps": 44,
        "motion.resample_every": 2,
        "motion.spacing_mm": 5.0,
    }
}


class Em(Method):
    name = "em"
    Settings = EmSettings
    presets = PRESETS
    settings: EmSettings

    def segment(self, stack: Stack, progress: Progress | None = None) -> Found:
        """`progress` sees one chunk of slices after another, each from step 0."""
        rough, level_hu = self._analyse_volume(stack)
        height, width = stack.shape_near(self.settings.pixel_mm, tolerance=0)
        # With a large sigma, the near pairs of points take more memory than the pixels.
        work = height * width * round(1 + self.settings.forces.start_sigma_mm / 75)
        parts = chunks(stack.shape[0], work, stack.device)
        contours = Contours.join([self._compete(stack, part, rough, level_hu, progress) for part in parts])
        return Found(contours, decisions=(f"The threshold between lung and chest wall was {level_hu:.0f} HU.",))

    def animate(self, stack: Stack, slice_index: int | None = None) -> list[Frame]:
        """Each step in one slice; by default, the slice with the most lung."""
        rough, level_hu = self._analyse_volume(stack)
        count = stack.shape[0]
        if slice_index is None:
            lungs = rough_lungs(stack, self.settings.air, self.settings.threshold_hu)[0] if rough is None else rough
            slice_index = int(lungs.count_nonzero((1, 2)).argmax())
        if not 0 <= slice_index < count:
            raise SettingError(f"the slice to animate must be from 0 to {count - 1}, not {slice_index}")
        image, frames = stack.voxels[slice_index], []

        def watch(step: int, contours: Contours, edges: Edges, weights: Tensor) -> None:
            frames.append(Frame(step, image, stack.extent_mm, contours, edges.points, weights[edges.strokes]))

        final = self._compete(stack, slice(slice_index, slice_index + 1), rough, level_hu, watch=watch)
        empty = Frame(-1, image, stack.extent_mm, final, final.points[:0], final.points[:0])
        last = frames[-1] if frames else empty
        return [*frames, replace(last, step=last.step + 1, contours=final)]

    @stage("3D air")
    def _analyse_volume(self, stack: Stack) -> tuple[Tensor | None, float]:
        """Rough labels if the start needs them, and the threshold in HU."""
        if stack.modality != "ct":
            raise ScanError(
                "the em method needs CT: it thresholds Hounsfield units, and in MR lung, bone and air are all "
                "dark, on no fixed scale; use --method auto or snake"
            )
        if self.settings.start == "air":
            return rough_lungs(stack, self.settings.air, self.settings.threshold_hu)
        return None, self.settings.threshold_hu or ct_threshold(stack.voxels)

    def _compete(
        self,
        stack: Stack,
        part: slice,
        rough: Tensor | None,
        level_hu: float,
        progress: Progress | None = None,
        watch: Watch | None = None,
    ) -> Contours:
        """The final contours of a chunk of slices."""
        stack, settings, forces = stack.within([part]), self.settings, self.settings.forces
        count, labels = stack.shape[0], LEFT + len(settings.extra_circles_mm)
        if rough is None:
            edges = self._edges(stack, level_hu)
            slices, centres, radii = circle_pairs(edges, count, stack.extent_mm, settings.hough)
            starts = [_circles(centres[:, side - 1], radii, slices, side) for side in SIDES]
        else:
            starts = [trace(rough[part] == side, stack.pixel_mm(rough.shape), side) for side in SIDES]
        every = torch.arange(count, device=stack.device)
        for label, circle in enumerate(settings.extra_circles_mm, LEFT + 1):
            circles = starts[0].points.new_tensor(circle).expand(count, 3)
            starts.append(_circles(circles[:, :2], circles[:, 2], every, label))
        contours = Contours.join(starts)
        if not len(contours):
            return contours
        if rough is not None:
            margin_mm = 2 * forces.observation.reach_sigmas * forces.start_sigma_mm
            edges = self._edges(stack, level_hu, contours.points, margin_mm)

        def in_whole_stack(contours: Contours) -> Contours:
            return replace(contours, slices=contours.slices + part.start)

        with stage("contours"):
            evolved = evolve(
                contours.resampled(settings.motion.spacing_mm),
                Competition(edges, (count, labels), forces, watch),
                settings.motion,
                progress and (lambda step, moved: progress(step, in_whole_stack(moved))),
                coupled=True,
                settle_after=forces.annealing_steps,
            )
        return in_whole_stack(evolved.contours)

    @stage("edges")
    def _edges(self, stack: Stack, level_hu: float, around: Tensor | None = None, margin_mm: float = 0) -> Edges:
        """Canny edges of the thresholded slices; only in the box `around` some points (P, 2), if given."""
        settings, corner_mm = self.settings, [0.0, 0.0]
        if around is not None:
            low, high = (around.amin(0) - margin_mm).tolist(), (around.amax(0) + margin_mm).tolist()
            box = [slice(max(0, int(a / mm)), int(b / mm) + 1) for a, b, mm in zip(low, high, stack.spacing_mm[1:])]
            corner_mm = [side.start * mm for side, mm in zip(box, stack.spacing_mm[1:])]
            stack = stack.within([slice(None), *box])
        shape = stack.shape_near(settings.pixel_mm, tolerance=0)
        thresholded = stack.resized(shape).sub_(level_hu).div_(max(settings.softness_hu, 1e-3)).clamp_(-1, 1)
        edges = canny(thresholded, stack.pixel_mm(shape), stroke_mm=settings.stroke_mm)
        return replace(edges, points=edges.points + edges.points.new_tensor(corner_mm))


def record(stack: Stack, settings: EmSettings, slice_index: int | None = None) -> list[Frame]:
    """The steps of the contours in one slice, to draw or to save as an animation."""
    return Em(settings).animate(stack, slice_index)


def _circles(centres: Tensor, radii: Tensor, slices: Tensor, label: int) -> Contours:
    return Contours.circles(centres, radii, slices, torch.full_like(slices, label), CIRCLE_POINTS)
