"""Whether a scan shows the whole of a structure, and why a mask is empty."""

import math

import numpy as np

from lungseg.geometry import Scan
from lungseg.hounsfield import HIGHEST_PADDING_HU

# A structure is cut when it meets the scan's edge over this share of its volume to the power of 2/3. That is
# 7 cm² for a lung of 2.5 litres, so the tip of a recess in the last slice does not count.
_CUT_SHARE = 0.04
# Contact with padding is looked for on a grid of about this spacing, and across up to two of its steps.
_PADDING_STEP_MM = 2.0
# No chest, not even a newborn's, is narrower than this.
_NARROWEST_CHEST_MM = 60
# Aerated lung is darker than this.
_AERATED_HU = -500


def is_whole(scan: Scan, labels: np.ndarray, box: tuple[slice, ...], value: int, volume_ml: float) -> bool:
    """Whether the structure `value` keeps clear of the image's border and padding. `box` bounds the mask."""
    contact_mm2 = _border_contact_mm2(scan, labels, box, value)
    if scan.modality == "ct":
        contact_mm2 += _padding_contact_mm2(scan, labels, box, value)
    return bool(contact_mm2 < _CUT_SHARE * (1000 * volume_ml) ** (2 / 3))


def why_empty(scan: Scan, concerns: bool) -> str:
    """The likeliest reason that no lung was found, from what the scan itself shows."""
    extent_mm = np.multiply(scan.grid.shape, scan.grid.spacing_mm)
    covered = f"{' x '.join(f'{mm:.0f}' for mm in extent_mm)} mm"
    if extent_mm.max() < _NARROWEST_CHEST_MM:
        cause = f"the scan covers only {covered}, too little for a human chest; check its voxel size"
    elif scan.modality == "ct" and scan.voxels.min() > _AERATED_HU:
        cause = f"the CT has no value below {_AERATED_HU} HU, as aerated lung has; check its window and offset"
    elif concerns:
        cause = "no lung was recognised, and the concerns give the likely cause"
    else:
        cause = (
            f"nothing in the {covered} of this {scan.modality.upper()} was recognised as lung; "
            "if it does show a chest, check its modality, orientation and voxel size"
        )
    return f"The mask is empty because {cause}."


def _border_contact_mm2(scan: Scan, labels: np.ndarray, box: tuple[slice, ...], value: int) -> float:
    """The structure's area on those faces of `box` beyond which there is no plane, or only a blank one."""
    area_mm2 = 0.0
    for axis, side in enumerate(box):
        marks, voxels = np.moveaxis(labels, axis, 0), np.moveaxis(scan.voxels, axis, 0)
        for last, beyond in ((side.start, side.start - 1), (side.stop - 1, side.stop)):
            if not 0 <= beyond < len(voxels) or _is_blank(voxels[beyond]):
                area_mm2 += np.count_nonzero(marks[last] == value) * _face_mm2(scan.grid.spacing_mm, axis)
    return area_mm2


def _is_blank(plane: np.ndarray) -> bool:
    """A sample nearly always shows that it is not, which spares reading a plane that lies across the memory."""
    return all(part.min() == part.max() for part in (plane[::16, ::16], plane))


def _padding_contact_mm2(scan: Scan, labels: np.ndarray, box: tuple[slice, ...], value: int) -> float:
    """The structure's area that faces padding, such as that outside the reconstruction circle."""
    steps = [max(1, round(_PADDING_STEP_MM / mm)) for mm in scan.grid.spacing_mm]
    around = tuple(slice(max(0, side.start - 2 * step), side.stop + 2 * step, step) for side, step in zip(box, steps))
    padding = scan.voxels[around] <= HIGHEST_PADDING_HU
    if not padding.any():
        return 0.0
    inside, area_mm2 = (labels[around] == value) & ~padding, 0.0
    spacing_mm = tuple(step * mm for step, mm in zip(steps, scan.grid.spacing_mm))
    for axis in range(3):
        for direction in (1, -1):
            ours, edge = (np.moveaxis(each, axis, 0)[::direction] for each in (inside, padding))
            near = edge[1:].copy(order="K")
            near[:-1] |= edge[2:]  # a mask may stop a voxel short, where resampling blurred the edge
            area_mm2 += np.count_nonzero(ours[:-1] & ~ours[1:] & near) * _face_mm2(spacing_mm, axis)
    return area_mm2


def _face_mm2(spacing_mm: tuple[float, ...], axis: int) -> float:
    return math.prod(spacing_mm) / spacing_mm[axis]
