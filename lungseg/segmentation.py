"""The result of segmenting one scan."""

import io
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lungseg import __version__
from lungseg.concerns import box_of
from lungseg.cropping import MARGIN_MM, Box, crop, lung_box, masked
from lungseg.errors import SettingError
from lungseg.geometry import Outline, Scan
from lungseg.io.conversion import to_nibabel, to_sitk
from lungseg.io.files import PathLike, atomic, write_json
from lungseg.io.masks import write_mask, write_scan
from lungseg.io.meshes import Mesh, meshes
from lungseg.io.outputs import check_output
from lungseg.labels import CHEST, LOBES, LUNGS, LabelSet
from lungseg.measure.coverage import why_empty
from lungseg.measure.figures import Figures
from lungseg.measure.lungs import Measurer
from lungseg.measure.report import region_rows, report_figures
from lungseg.measure.thresholds import Thresholds
from lungseg.report.picture import overlay

if TYPE_CHECKING:
    import nibabel
    import SimpleITK

REPORT_FORMATS = (".json", ".png")
NOTEBOOK_PANEL_PX = 256
# The `method` of a mask that was read from a file.
GIVEN = "given"


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """The lungs of one scan. It does not change once it is returned: its arrays are read-only.

    Attributes:
        labels: uint8 on the scan's grid; 1 is the patient's right lung and 2 the left.
        method: The method's name, such as "auto".
        model: The model file's name and the start of its SHA-256, or None for a method without one.
        settings: The method's settings, as plain values.
        decisions: Everything decided on the user's behalf, about the input and by the method.
        concerns: Reasons to check the mask by eye. The quality flag is up when there are any.
        device: Where the method ran, such as "cpu".
        make_chest, make_probability: Compute `chest` and `probability`, for a method that has them.
        beside_lungs: Computes just the part of `chest` that is not lung, in any box around it, to count its voxels.
        make_lobes, describe_lobes: Compute `lobes`, and how far the image supports them.
        thresholds: Those of the figures.
        breathing: For a frame of a 4D scan, the volumes of all the frames and their tidal change.
        edited: The user has corrected the method's mask.
    """

    scan: Scan
    labels: np.ndarray
    outlines: Callable[[], list[Outline]] = field(repr=False)
    method: str
    model: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    decisions: tuple[str, ...] = ()
    concerns: tuple[str, ...] = ()
    device: str = "cpu"
    make_chest: Callable[[], np.ndarray] | None = field(default=None, repr=False)
    make_probability: Callable[[], np.ndarray] | None = field(default=None, repr=False)
    thresholds: Thresholds = field(default_factory=Thresholds, repr=False)
    breathing: dict[str, Any] | None = field(default=None, repr=False)
    edited: bool = False
    make_lobes: Callable[[], np.ndarray] | None = field(default=None, repr=False)
    describe_lobes: Callable[[], dict[str, Any]] | None = field(default=None, repr=False)
    beside_lungs: Callable[[], np.ndarray] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", _read_only(self.labels, np.uint8))

    @cached_property
    def lobes(self) -> np.ndarray:
        """uint8 on the scan's grid: 1 left upper, 2 left lower, 3 right upper, 4 right middle, 5 right lower."""
        return _read_only(self._made(self.make_lobes, "lobes"), np.uint8)

    @property
    def fissures(self) -> dict[str, dict[str, Any]]:
        """For each fissure, the share of it that the image shows ("completeness"), and whether it is "estimated"."""
        fissures: dict[str, dict[str, Any]] = self.describe_lobes()["fissures"] if self.describe_lobes else {}
        return fissures

    @cached_property
    def chest(self) -> np.ndarray:
        """uint8 on the scan's grid: the lungs, 3 trachea and main bronchi, 4 pleural effusion, 5 pneumothorax."""
        return _read_only(self._made(self.make_chest, "chest labels"), np.uint8)

    @cached_property
    def probability(self) -> np.ndarray:
        """float32 on the scan's grid: the probability that each voxel is lung."""
        return _read_only(self._made(self.make_probability, "probability map"), np.float32)

    def mask(self, labels: str = "lungs") -> tuple[np.ndarray, LabelSet]:
        """The mask with these labels, "lungs", "lobes" or "chest", and what its values mean."""
        if labels == LUNGS.name:
            return self.labels, LUNGS
        if labels == LOBES.name:
            return self.lobes, LOBES
        if labels == CHEST.name:
            return self.chest, CHEST
        raise SettingError(f"labels must be {LUNGS.name}, {LOBES.name} or {CHEST.name}, not {labels!r}")

    @cached_property
    def contours(self) -> list[Outline]:
        """Sub-voxel outlines in RAS+ millimetres, each in one slice of the slicing plane."""
        return self.outlines()

    @property
    def flagged(self) -> bool:
        return bool(self.concerns)

    @property
    def status(self) -> str:
        """One of "ok", "flagged", "no lung found" and "edited". It is about the mask, not about the figures."""
        if self.edited:
            return "edited"
        if self._is_empty:
            return "no lung found"
        return "flagged" if self.flagged else "ok"

    @property
    def measurements(self) -> dict[str, Figures]:
        """Each lung's figures, as in `measurements["left"]["volume_ml"]`. `notes` explains any that is None."""
        return {lung.key: dict(self._measurer.lungs.regions[lung.key]) for lung in LUNGS}

    @property
    def notes(self) -> tuple[str, ...]:
        """One sentence for each reason that the mask is empty, a figure is None or a lung is not whole."""
        if not self._is_empty:
            return tuple(self._measurer.lungs.notes)
        return (why_empty(self.scan, self.flagged) if self._is_automatic else "The mask's file marks no lung.",)

    def with_thresholds(self, **changes: Any) -> "Segmentation":
        """The same masks, measured with other `Thresholds`, as in `with_thresholds(peel_mm=20)`."""
        return replace(self, thresholds=self.thresholds.changed(changes))

    def table(self, labels: str = "lungs") -> list[dict[str, Any]]:
        """A row of figures for each lung, both, each zone and, with `labels="lobes"`, each lobe."""
        return [{"scan": self.scan.name} | row for row in region_rows(self.record(labels))]

    def record(self, labels: str = "lungs") -> dict[str, Any]:
        """The measurements and how they came about, as plain values. It holds no DICOM name or ID.

        With `labels="lobes"`, it also has each lobe's figures, whether it is estimated, and the `fissures`.
        """
        mask, label_set = self.mask(labels)
        chest: np.ndarray | str = "It needs chest labels, which this mask and its method lack."
        if self.make_chest:
            chest = self.beside_lungs() if self.beside_lungs else self.chest
        figures = report_figures(self._measurer, chest, mask if label_set is LOBES else None)
        if label_set is LOBES and self.describe_lobes:
            found = self.describe_lobes()
            for key, estimated in found["estimated"].items():
                figures[LOBES.name][key]["estimated"] = estimated
            figures["notes"] = [*figures["notes"], *found["notes"]]
            figures |= {"fissures": found["fissures"], "lobe_model": found["model"], "lobe_settings": found["settings"]}
        figures["notes"] = list(dict.fromkeys([*self.notes, *figures["notes"]]))
        figures |= {"breathing": deepcopy(self.breathing)} if self.breathing else {}
        return {
            "scan": self.scan.name,
            "modality": self.scan.modality,
            "status": self.status,
            "flagged": self.flagged,
            "concerns": [str(concern) for concern in self.concerns],
            "concern_boxes_mm": deepcopy([box_of(concern) for concern in self.concerns]),
            "decisions": list(self.decisions),
            **figures,
            "labels": labels,
            "version": __version__,
            "method": self.method,
            "model": self.model,
            "device": self.device,
            "settings": deepcopy(self.settings),
        }

    def save(self, path: PathLike, labels: str = "lungs") -> None:
        """Write the mask in the format of the extension; or the record to .json, or a picture to .png.

        Like `numpy.save`, and unlike the commands, this replaces whatever file is at `path`, unless that is the
        scan itself. The old file stays until the new one is whole.
        """
        check_output(path, [self.scan.name])
        mask, label_set = self.mask(labels)
        suffix = Path(path).suffix.lower()
        if suffix not in REPORT_FORMATS:
            write_mask(
                path,
                mask,
                self.scan,
                labels=label_set,
                outlines=None if label_set is LOBES else lambda: self.contours,
                description=f"lungseg {__version__} {self.method}",
                learned=bool(self.model or (label_set is LOBES and self.describe_lobes)),
                automatic=self._is_automatic,
            )
            return
        with atomic(path) as temporary:
            if suffix == ".json":
                write_json(temporary, self.record(labels))
            else:
                overlay(self.scan, mask, label_set=label_set).save(temporary, "PNG", compress_level=1)

    def as_sitk(self, labels: str = "lungs") -> "SimpleITK.Image":
        """A copy of the mask with the scan's geometry. `GetArrayFromImage` of it is indexed (z, y, x)."""
        return to_sitk(self.mask(labels)[0], self.scan.file_grid)

    def as_nibabel(self, labels: str = "lungs") -> "nibabel.Nifti1Image":
        """A copy of the mask with the scan's affine."""
        return to_nibabel(self.mask(labels)[0], self.scan.file_grid)

    def meshes(self, labels: str = "lungs") -> dict[str, Mesh]:
        """A smooth, watertight surface for each structure that is present, by its key, such as "left"."""
        mask, label_set = self.mask(labels)
        return meshes(mask, self.scan.grid, label_set)

    def cropped(self, margin_mm: float = MARGIN_MM) -> "Segmentation":
        """This result with its scan and masks cut to the box around the lungs, plus a margin. Nothing is resampled."""
        box = lung_box(self.scan, self.labels, margin_mm)
        makers = {name: make for name, make in vars(self).items() if name.startswith("make_") and make}
        cut: dict[str, Any] = {name: partial(_part, self, name.removeprefix("make_"), box) for name in makers}
        return replace(self, scan=crop(self.scan, box), labels=self.labels[box], beside_lungs=None, **cut)

    def masked_scan(self, fill: float | None = None) -> Scan:
        """The scan with `fill` outside the lungs; by default, -1024 HU for CT and 0 for MR."""
        return masked(self.scan, self.labels, fill)

    def save_scan(self, path: PathLike, masked: bool = False, fill: float | None = None) -> None:
        """Write the scan, or its `masked_scan`, as NIfTI. It replaces files as `save` does."""
        check_output(path, [self.scan.name])
        write_scan(path, self.masked_scan(fill) if masked or fill is not None else self.scan)

    def __repr__(self) -> str:
        volumes = (f"{key} {figures['volume_ml']:.0f} ml" for key, figures in self.measurements.items())
        return f"<Segmentation of {self.scan.name!r} by {self.method}: {', '.join([self.status, *volumes])}>"

    def _repr_png_(self) -> bytes:
        """The picture that a notebook shows."""
        overlay(self.scan, self.labels, NOTEBOOK_PANEL_PX).save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    @property
    def _is_automatic(self) -> bool:
        return self.method != GIVEN and not self.edited

    @cached_property
    def _is_empty(self) -> bool:
        return not self.labels.max()

    @cached_property
    def _measurer(self) -> Measurer:
        return Measurer(self.scan, self.labels, self.thresholds)

    def _made(self, make: Callable[[], np.ndarray] | None, what: str) -> np.ndarray:
        if make is None:
            model = f" with the model {self.model}" if self.model else ""
            remedy = "auto's 3D network does, for a volume"
            raise SettingError(f"the {self.method} method{model} gives no {what} here; {remedy}")
        return make()


def _part(whole: Segmentation, name: str, box: Box) -> np.ndarray:
    part: np.ndarray = getattr(whole, name)[box]
    return part


def _read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    view: np.ndarray = array.astype(dtype, copy=False).view()
    view.flags.writeable = False
    return view
