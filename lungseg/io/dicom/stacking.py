"""Puts parallel slices on a regular grid, each at its true position."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from lungseg.errors import ScanError
from lungseg.io.dicom.files import Header
from lungseg.io.dicom.pixels import read_planes, stored_type
from lungseg.io.dicom.slices import Slice, heights_mm
from lungseg.io.dicom.values import needs_more_than_rescale, not_hounsfield, real_values
from lungseg.io.intensities import to_int16
from lungseg.io.parallel import THREADS
from lungseg.io.volume import LPS_TO_RAS, Volume, check_size, listed

# Positions are written with few decimals. A slice this close to a plane of the grid lies on it.
JITTER_MM = 0.11
JITTER_STEPS = 0.05
# Filling gaps may multiply the number of slices by this much.
MAX_GROWTH = 8
# Interpolating across a wider gap invents anatomy, so the mask is flagged.
MAX_GAP_MM = 20.0
# So it is if gaps of half that width take up more than this share of the stack.
MAX_MISSING_SHARE = 0.25
# No anatomy changes most of a slice by this much from one slice to the next.
_MAX_JUMP_HU = 400


@dataclass(frozen=True, eq=False)
class Source:
    """The slices that a scan was read from, and the place of each along the grid's last axis."""

    slices: list[Slice] = field(repr=False)
    planes: np.ndarray = field(repr=False)

    @property
    def nearest_planes(self) -> np.ndarray:
        return np.rint(self.planes).astype(int)


def place(slices: list[Slice]) -> tuple[np.ndarray, np.ndarray]:
    """The RAS+ affine of a grid through sorted slices, and each slice's index on it.

    The indices are whole if any step of at least a quarter of the smallest allows that. The step is a
    vector, so gantry tilt becomes a shear.
    """
    first = slices[0]
    if len(slices) == 1:
        return LPS_TO_RAS @ first.affine(first.position, first.normal * first.thickness_mm), np.zeros(1)
    positions = np.array([one.position for one in slices])
    heights = (positions - positions[0]) @ first.normal
    steps = np.diff(heights)
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    usual = steps[np.abs(steps - usual) < 0.4 * usual].mean()
    for step in (usual, *(steps.min() / parts for parts in (1, 2, 3, 4))):
        planes = np.concatenate([[0], np.rint(steps / step).clip(1).cumsum()])
        off_mm = np.abs(np.polyval(np.polyfit(planes, heights, 1), planes) - heights).max()
        fits = off_mm <= min(max(JITTER_MM, JITTER_STEPS * step), step / 3)
        if fits and (step >= usual / 4 or planes[-1] < 2 * len(slices)):
            break
    else:
        count = np.ceil(heights[-1] / max(steps.min(), usual / 2))
        planes = (heights / heights[-1] * count).round(6)
    vector, origin = np.polyfit(planes, positions, 1).round(9)
    if np.abs(origin + planes[:, None] * vector - positions).max() > max(1.0, JITTER_STEPS * usual):
        raise ScanError("its slices do not lie along one line; export a single acquisition")
    return LPS_TO_RAS @ first.affine(origin, vector), planes


def stack(slices: list[Slice]) -> Volume:
    """Read slices that are sorted along their normal. Planes between them are interpolated."""
    first = slices[0]
    if first.spacing_mm.min() <= 0:
        raise ScanError("its slices have no pixel spacing; export them again with their geometry")
    affine, planes = place(slices)
    count = int(planes[-1]) + 1
    if count > MAX_GROWTH * len(slices):
        raise ScanError("most of its slices are missing, or a position is corrupt; copy the series again")
    # One rescale for all slices is applied later, with the other conversions, in one pass.
    shared = len({(one.rescale, stored_type(one.header)) for one in slices}) == 1
    shared = shared and not any(map(needs_more_than_rescale, (first, slices[len(slices) // 2], slices[-1])))
    is_ct = first.header.modality == "CT"
    dtype = stored_type(first.header) if shared else np.dtype(np.int16 if is_ct else np.float32)
    check_size((*first.shape, count), dtype.itemsize)
    voxels = np.empty((count, *first.shape), dtype)
    between = np.empty((np.count_nonzero(planes % 1), *first.shape), dtype)
    spare = iter(between)
    homes = {one: next(spare) if plane % 1 else voxels[int(plane)] for one, plane in zip(slices, planes)}

    def read(frames: list[Slice]) -> None:
        for one, plane in zip(frames, read_planes(frames[0].header, [one.index for one in frames])):
            if not shared:
                plane = real_values(one, plane)
            homes[one][:] = to_int16(plane) if is_ct and not shared else plane

    files: dict[Header, list[Slice]] = {}
    for one in sorted(slices, key=lambda one: one.index):
        files.setdefault(one.header, []).append(one)
    # Inflating and decoding release the interpreter's lock. Plain files are read faster in one thread.
    packed = first.header.member.archive or first.header.syntax.is_compressed
    with ThreadPoolExecutor(THREADS) as pool:
        list((pool.map if packed else map)(read, files.values()))
    for index in np.setdiff1d(np.arange(count), planes).astype(int):
        above = int(np.searchsorted(planes, index))
        share = (index - planes[above - 1]) / (planes[above] - planes[above - 1])
        mixed = homes[slices[above - 1]] * (1 - share) + homes[slices[above]] * share
        voxels[index] = mixed if dtype.kind == "f" else mixed.round()
    slope, intercept = first.rescale if shared else (1.0, 0.0)
    jumps = _jumps(homes) if is_ct and not shared else []
    kind = not_hounsfield(first) if is_ct else None
    doubts = [f"The series is {kind}, so its values are not the tissue's Hounsfield units."] if kind else jumps
    measured_step = first.placed or any(map(first.get, ("SpacingBetweenSlices", "SliceThickness")))
    measured_step = measured_step or first.get("SliceLocation") is not None
    return Volume(
        voxels.T,
        affine,
        first.placed,
        slope,
        intercept,
        first.header.modality,
        _describe(slices, affine, planes),
        Source(slices, planes) if first.placed else None,
        concerns=(*_wide_gaps(slices), *_blank_slices(homes), *jumps),
        density_doubt=next(iter(doubts), None),
        spacing_doubt=None if measured_step else "its slices state no position or thickness",
        inverted=first.header.text("PhotometricInterpretation") == "MONOCHROME1",
    )


def _describe(slices: list[Slice], affine: np.ndarray, planes: np.ndarray) -> tuple[str, ...]:
    normal, vector = slices[0].normal, (LPS_TO_RAS @ affine)[:3, 2]
    step_mm, decisions = float(vector @ normal), []
    tilt = np.degrees(np.arctan2(np.linalg.norm(np.cross(vector, normal)), step_mm))
    if tilt > 0.5:
        decisions.append(f"The slices are tilted by {tilt:.1f} degrees; the grid keeps that shear.")
    gaps = _gaps(slices, np.diff(planes) > 1.01)
    if gaps or (planes % 1).any():
        decisions.append(
            f"Slices are missing or unevenly spaced, with gaps from {gaps or 'none'}. Each slice keeps its "
            f"position, and planes {step_mm:.3g} mm apart were interpolated between them."
        )
    return tuple(decisions)


def _gaps(slices: list[Slice], is_gap: np.ndarray) -> str:
    heights = heights_mm(slices)
    return listed([f"{heights[at]:.1f} to {heights[at + 1]:.1f} mm" for at in np.flatnonzero(is_gap)])


def _wide_gaps(slices: list[Slice]) -> list[str]:
    if len(slices) < 2:
        return []
    steps = np.diff(heights_mm(slices))
    usual = np.quantile(steps, 0.25, method="lower")
    is_gap = steps > max(MAX_GAP_MM / 2, 1.5 * usual) + JITTER_MM
    if (steps - usual)[is_gap].sum() <= MAX_MISSING_SHARE * steps.sum():
        is_gap &= steps > MAX_GAP_MM + JITTER_MM
    if not (gaps := _gaps(slices, is_gap)):
        return []
    return [
        f"Slices are missing from {gaps}, a gap of up to {steps.max():.0f} mm. The mask there is interpolated, "
        "not seen; copy the whole series."
    ]


def _blank_slices(planes: dict[Slice, np.ndarray]) -> list[str]:
    """A failed copy can leave a file its header and fill its pixels with zeros."""
    varied = [np.ptp(plane[::8, ::8]) != 0 or np.ptp(plane) != 0 for plane in planes.values()]
    shown = np.flatnonzero(varied)
    if not len(shown):
        return []
    within = list(zip(planes, varied))[shown[0] : shown[-1]]
    names = list(dict.fromkeys(one.header.member.path.name for one, has_image in within if not has_image))
    return [f"Slices inside the series are blank, in {listed(names)}; copy the series again."] if names else []


def _jumps(planes: dict[Slice, np.ndarray]) -> list[str]:
    """A CT's values must run on smoothly where the rescale changes from one slice to the next."""
    for (below, lower), (one, upper) in pairwise(planes.items()):
        if below.rescale != one.rescale:
            jump = np.median(upper[::4, ::4].astype(np.float32) - lower[::4, ::4])
            if abs(jump) > _MAX_JUMP_HU:
                name = one.header.member.path.name
                return [f"The values jump by {jump:.0f} HU at {name}, where the rescale changes; export the CT again."]
    return []
