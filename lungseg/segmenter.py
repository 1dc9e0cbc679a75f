"""A scan in, a segmentation out."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lungseg.concerns import Concern
from lungseg.contours.batch import Contours
from lungseg.contours.frame import Frame
from lungseg.devices import CPU, choose_device, device_name, fallback_note, gpu_failure, isolated, out_of_host_memory
from lungseg.errors import ModelError, ScanError, SettingError
from lungseg.geometry import PLANES, Grid, Outline, Scan
from lungseg.io.model_file import SHIPPED, OwnNetworks, load_model
from lungseg.io.scans import Spacing, as_scan
from lungseg.labels import SIDES
from lungseg.lobes.finder import METHOD as LOBE_METHOD
from lungseg.lobes.finder import LobeFinder
from lungseg.lobes.result import LazyLobes
from lungseg.lobes.settings import LobeSettings
from lungseg.methods.base import SLICE_MODEL, Doubt, Method, MethodSettings, Progress, shipped_model
from lungseg.methods.cache import fingerprint
from lungseg.methods.calling import call
from lungseg.methods.registry import BUILT_IN, DEFAULT, find_method, settings_for
from lungseg.networks.model import Model
from lungseg.ops.profiling import stage
from lungseg.ops.regions import bounding_box
from lungseg.quality.checks import anatomy_concerns, second_opinion
from lungseg.quality.header import header_concerns
from lungseg.segmentation import Segmentation
from lungseg.stack import Stack, restore, restore_box


class Segmenter:
    """Loads a method once, and segments any number of scans with it.

    Args:
        method: A built-in method's name, or a subclass of `Method` or its import path. By default, the method of
            `weights`, or else "auto".
        weights: A model file, or a model, of which a copy is taken. By default, the weights that ship with the package.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU that works, with the CPU for any scan that it fails on.
        settings: The method's settings object, or changes to its defaults such as
            `{"preset": "silveira2006", "motion.steps": 50}`.
        network: The class, or its import path, of a network of your own in the model file.
        lobe_weights, lobe_settings: The fissure model and the surfaces' settings for `result.lobes`; see `LobeFinder`.
    """

    def __init__(
        self,
        method: str | type[Method] | None = None,
        weights: str | PathLike[str] | Model | None = None,
        device: str | torch.device | None = None,
        settings: MethodSettings | Mapping[str, Any] | None = None,
        network: OwnNetworks = None,
        *,
        lobe_weights: str | PathLike[str] | Model | None = None,
        lobe_settings: LobeSettings | Mapping[str, Any] | None = None,
    ) -> None:
        self._device_notes: list[str] = []
        self.device, self._may_fall_back = choose_device(device, self._device_notes.append), device is None
        with isolated(), CPU:
            self.kind, self._host_model = _method_and_model(method, weights, network)
        self.method, self.model_id = self.kind.name, self._host_model.id if self._host_model else None
        self.settings = settings_for(self.kind, self._host_model.settings if self._host_model else {}, settings)
        self.lobe_finder = LobeFinder(lobe_weights, lobe_settings)
        self._built: dict[torch.device, Method] = {}

    @property
    def model(self) -> Model | None:
        """The model, on `device`."""
        return self._method_on(self.device).model

    @property
    def can_animate(self) -> bool:
        return self.kind.animate is not Method.animate

    def __call__(
        self,
        scan: Any,
        affine: Any = None,
        *,
        modality: str | None = None,
        series: str | None = None,
        orientation: str | None = None,
        spacing_mm: Spacing = None,
        progress: Progress | None = None,
        cache: Path | None = None,
        resident: bool = True,
    ) -> Segmentation:
        """Segment a `Scan`, a path, a SimpleITK or nibabel image, a MetaTensor, or an array with its affine.

        Args:
            modality: "ct" or "mr", where the scan does not say or is taken wrongly.
            series: The UID of one series in a DICOM folder.
            orientation: Where the axes point, such as "LPS". It overrides the header.
            spacing_mm: The voxel size along the three axes. It overrides the header.
            progress: Called as the contours move.
            cache: A folder in which `snake` keeps its edge maps for later calls.
            resident: A tensor on the GPU that segments it stays there; see `as_scan`. With False it goes by the host.
        """
        geometry: dict[str, Any] = {"affine": affine, "orientation": orientation, "spacing_mm": spacing_mm}
        image = scan[0] if isinstance(scan, tuple) and scan else scan
        resident = resident and isinstance(image, Tensor) and image.device == self.device != CPU
        scan = as_scan(scan, modality=modality, series=series, resident=resident, **geometry)
        result, notes = _run_on(
            self.device, self._may_fall_back, scan, partial(self._segment, scan, progress=progress, cache=cache)
        )
        concerns = (*result.concerns, *header_concerns(scan, result.labels, result.beside_lungs))
        return replace(result, decisions=(*result.decisions, *self._device_notes, *notes), concerns=concerns)

    def on(self, device: str | torch.device) -> "Segmenter":
        """The same method and weights on another device. What was loaded onto each device is shared."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), device=choose_device(device), _may_fall_back=False, _device_notes=[])
        return other

    def apply(self, image: Any, labels: str = "lungs", spacing_mm: Spacing = None) -> np.ndarray:
        """The mask alone, as lungmask gives it: a new uint8 array, indexed (z, y, x) like SimpleITK's.

        Args:
            image: A SimpleITK image, or an array of axial slices from the feet up, each with the front at the top
                and the patient's right at the left.
            spacing_mm: The voxel size along an array's three axes.
        """
        if not isinstance(image, np.ndarray):
            return self(image, spacing_mm=spacing_mm).mask(labels)[0].T.copy()
        if spacing_mm is None:
            raise ScanError("an array has no voxel size; pass spacing_mm=(z, y, x), or give the SimpleITK image")
        return self(image, orientation=PLANES["axial"], spacing_mm=spacing_mm).mask(labels)[0].copy()

    def animate(self, scan: Scan) -> list[Frame]:
        """The steps of the contours in one slice, for `report.animation.save_animation`."""
        return _run_on(
            self.device,
            self._may_fall_back,
            scan,
            lambda device: self._method_on(device).animate(self._stack(scan, device)),
        )[0]

    def __getstate__(self) -> dict[str, Any]:
        """Another process builds the method again, so nothing on a GPU is pickled."""
        return vars(self) | {"_built": {}}

    def _method_on(self, device: torch.device) -> Method:
        """The host keeps its own copy of the weights, because a GPU that has failed may not give them back."""
        if device not in self._built:
            with isolated():
                model = self._host_model
                self._built[device] = self.kind(
                    self.settings, _copied(model, device) if model and device != CPU else model
                )
        self._built[device].settings = self.settings
        return self._built[device]

    @stage("orient")
    def _stack(self, scan: Scan, device: torch.device) -> Stack:
        return Stack.of(scan, self.settings.plane, device)

    def _segment(self, scan: Scan, device: torch.device, **offered: Any) -> Segmentation:
        method, stack = self._method_on(device), self._stack(scan, device)
        try:
            found, labels, contours = call(method, stack, **offered)
        except ScanError as error:
            raise ScanError(f"{scan.name}: {error}") from error
        concerns = [_placed(concern, scan.grid, stack.plane) for concern in found.concerns]
        if not found.reviewed:
            with stage("quality"):
                own = method.model if method.model and "coarse" in method.model.networks else None
                reviewer, outlines = own or shipped_model(SLICE_MODEL, device), contours().to(device)
                concerns += anatomy_concerns(stack, outlines)
                concerns += second_opinion(stack, labels, outlines, reviewer.networks["coarse"])
        grid, plane = scan.grid, stack.plane
        with stage("restore"):
            mask = restore(labels, grid, plane, overwrite=True)
        lobes = LazyLobes(partial(_run_on, device, self._may_fall_back, scan, partial(self.lobe_finder, scan, mask)))
        chest = _LazyChest(found.chest, grid, plane, mask) if found.chest else None
        return Segmentation(
            scan,
            mask,
            partial(_outlines, contours, grid.reoriented(PLANES[plane])),
            self.method,
            self.model_id,
            asdict(self.settings),
            scan.decisions + found.decisions,
            (*scan.concerns, *concerns),
            device=device_name(device),
            make_chest=chest.mask if chest else None,
            beside_lungs=chest.beside_lungs if chest else None,
            make_lobes=lobes.mask,
            describe_lobes=lobes.description,
            make_probability=found.probability and partial(_restored, found.probability, grid, plane),
        )


def _run_on[T](
    device: torch.device, may_fall_back: bool, scan: Scan, work: Callable[[torch.device], T]
) -> tuple[T, tuple[str, ...]]:
    """`work` on `device`, or else on the CPU with a note of why."""
    notes = list[str]()
    while True:
        try:
            with isolated():
                return work(device), tuple(notes)
        except (RuntimeError, MemoryError) as error:
            failure = gpu_failure(error) if device != CPU else None
            if out_of_host_memory(error) or (device == CPU and isinstance(error, torch.OutOfMemoryError)):
                size = " x ".join(map(str, scan.grid.shape))
                raise ScanError(
                    f"{scan.name}: there is not enough memory for its {size} voxels; "
                    "free some memory, or crop the scan to the chest"
                ) from error
            if not failure:
                raise
            if not may_fall_back:
                raise ScanError(
                    f"{scan.name}: the GPU {device} failed ({failure}); use the device cpu, or leave the device out"
                ) from error
        device, notes = CPU, [fallback_note(failure)]


def _method_and_model(
    method: str | type[Method] | None, weights: str | PathLike[str] | Model | None, network: OwnNetworks
) -> tuple[type[Method], Model | None]:
    """The method's class, and a model of our own on the CPU."""
    kind = find_method(method or DEFAULT)
    if network and not isinstance(weights, str | PathLike):
        raise SettingError("network names a class in a model file; give that file as the weights")
    if weights is None:
        return kind, load_model(SHIPPED / kind.shipped) if kind.shipped else None
    if isinstance(weights, Model):
        model = _copied(weights, CPU)
        if model.id == Model.id:  # never saved, so only its weights tell it from another
            model = replace(model, id=f"{model.id} {fingerprint(model)[:12]}")
    elif isinstance(weights, str | PathLike):
        model = load_model(weights, network=network)
    else:
        raise SettingError(f"weights must be the path of a model file, or a Model, not {type(weights).__name__}")
    if any(model.method == getattr(parent, "name", None) for parent in kind.__mro__):
        return kind, model
    if model.method == LOBE_METHOD:
        raise ModelError(f"{model.id}: it is a model for lobes; give it as --lobe-weights (lobe_weights= elsewhere)")
    # A model file may choose a built-in method, but never code to import.
    if method or model.method not in BUILT_IN:
        remedy = "leave out the method" if model.method in BUILT_IN else "name that method's class"
        source = "weights" if isinstance(weights, Model) else weights
        raise ModelError(f"{source}: it is a model for {model.method}, not {kind.name}; {remedy}")
    return find_method(model.method), model


def _copied(model: Model, device: torch.device) -> Model:
    """A float32 copy on `device`, ready for inference. The original may be in training, and is left as it is."""
    copied = copy.deepcopy(model)
    copied.networks.to(device, torch.float32).eval()
    return copied


@isolated()
def _restored(make: Callable[[], Tensor], grid: Grid, plane: str) -> np.ndarray:
    return restore(make(), grid, plane)


@dataclass(eq=False)
class _LazyChest:
    """The `lungs` over a method's other structures, which `make` computes once, when they are first needed."""

    make: Callable[[], Tensor]
    grid: Grid
    plane: str
    lungs: np.ndarray

    def mask(self) -> np.ndarray:
        (box, others), chest = self._others, self.lungs.copy(order="K")
        chest[box] += others
        return chest

    def beside_lungs(self) -> np.ndarray:
        return self._others[1]

    @cached_property
    @isolated()
    def _others(self) -> tuple[tuple[slice, ...], np.ndarray]:
        whole = self.make()
        part = [slice(span.start or 0, span.stop or 1) for span in bounding_box(whole)]
        box, others = restore_box(part, self.grid, self.plane), restore(whole[*part], self.grid, self.plane)
        return box, others * ((others > max(SIDES)) & (self.lungs[box] == 0))


def _placed(concern: str | Doubt, grid: Grid, plane: str) -> str:
    """A concern as a sentence, with the slices that it is about counted from 1 as the scan stores them."""
    if isinstance(concern, str):
        return concern
    corners = np.array([[part.start for part in concern.box], [part.stop - 1 for part in concern.box]])
    sliced = grid.reoriented(PLANES[plane])
    corners_mm = sliced.to_patient(corners)
    first, last = sorted(
        round(index) + 1 for index in grid.to_index(corners_mm)[:, grid.axes_towards(PLANES[plane])[0][0]]
    )
    slices = f"slice {first}" if first == last else f"slices {first} to {last}"
    return Concern.around(f"{concern.sentence} Look at {plane} {slices}.", sliced, concern.box)


@isolated()
def _outlines(make: Callable[[], Contours], grid: Grid) -> list[Outline]:
    """The lungs' contours in patient coordinates. `grid` is indexed by slice, row and column."""
    contours = make().to(CPU)
    within = contours.points.numpy() / np.array(grid.spacing_mm[1:]) - 0.5
    points_mm = grid.to_patient(np.column_stack([contours.slices[contours.owner].numpy(), within]))
    each = np.split(points_mm, contours.counts.cumsum(0).tolist()[:-1])
    facts = zip(each, contours.labels.tolist(), contours.areas().tolist(), contours.closed.tolist())
    return [Outline(label, points, area < 0) for points, label, area, closed in facts if closed and label in SIDES]
