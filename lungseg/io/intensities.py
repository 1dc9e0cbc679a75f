"""What kind of image the values show, and their conversion to the units that methods expect."""

from dataclasses import dataclass, field, replace

import numpy as np

from lungseg.errors import LabelMapError, ScanError
from lungseg.geometry import PLANES, Grid
from lungseg.hounsfield import AIR_HU, HIGHEST_PADDING_HU, PADDING_HU
from lungseg.io import ct_values
from lungseg.io.damage import blank_slabs, has_wrapped
from lungseg.io.padding import Padding, find_padding
from lungseg.io.parallel import copied
from lungseg.io.sample import Sample, share
from lungseg.io.volume import Volume, listed

# The window that is assumed for a CT that was saved as it is displayed for soft tissue.
_SOFT_TISSUE_WINDOW_HU = (-160, 240)
# Padding as dark as air is marked only where it cuts a lung: these shares of its border are lung, and lung or denser.
_LUNG_AT_BORDER = 0.1
_BODY_AT_BORDER = 0.5
_LUNG_HU = (-940, -650)
# An MR value is an outlier this far below air, or this far above it, in units of the image's range.
_DARK_OUTLIER = 0.1
_BRIGHT_OUTLIER = 10
_CHUNK_VOXELS = 1 << 18

_OTHER_MODALITIES = {
    **dict.fromkeys(("CR", "DX", "DR", "RG", "RF", "XA", "MG", "RTIMAGE"), "an X-ray"),
    **dict.fromkeys(("XC", "ES", "SM", "OP"), "a photograph"),
    "PT": "a PET scan",
    "NM": "a nuclear medicine image",
    "US": "an ultrasound image",
    "SEG": "a label map (DICOM-SEG)",
    "RTSTRUCT": "a set of contours (RTSTRUCT)",
    "RTDOSE": "a dose map",
    "RTPLAN": "a treatment plan",
    "SR": "a report",
}


def check_modality(code: str | None) -> None:
    """Refuse a DICOM modality that is known to be neither CT nor MR."""
    if code in _OTHER_MODALITIES:
        raise ScanError(f"it is {_OTHER_MODALITIES[code]}, not a CT or MR scan; give the CT or MR images")


@dataclass
class Calibrated:
    """Finite voxels, in Hounsfield units for CT. The other attributes are as in `Scan`.

    Attributes:
        borrowed: The voxels are still the caller's.
    """

    voxels: np.ndarray
    borrowed: bool
    modality: str = ""
    decisions: list[str] = field(default_factory=list)
    concerns: list[str] = field(default_factory=list)
    density_doubt: str | None = None
    windowed: bool = False

    def own(self) -> np.ndarray:
        """The voxels, copied if they are the caller's, so that they can be changed or kept."""
        if self.borrowed:
            self.voxels, self.borrowed = copied(self.voxels), False
        return self.voxels


def calibrate(volume: Volume, modality: str | None) -> Calibrated:
    """`modality` is the user's, if they gave one."""
    check_modality(volume.modality)
    decisions = []
    if "MR" not in (volume.modality, (modality or "").upper()) and has_wrapped(volume.voxels):
        volume = replace(volume, voxels=volume.voxels.view(np.int16))
        decisions.append("Negative values were stored as unsigned, near 65535; they were read as signed.")
    result = Calibrated(volume.voxels, volume.borrowed, decisions=decisions)
    grid = Grid(volume.voxels.shape, volume.affine)
    slice_axis = grid.axes_towards(PLANES[grid.slicing_plane()])[0][0]
    padding = find_padding(volume.voxels, np.array(grid.spacing_mm), slice_axis)
    sample = Sample.of(volume, padding)
    stated = {"CT": "ct", "MR": "mr"}.get(volume.modality or "")
    if not stated and _is_label_map(sample, doubted=modality is not None):
        raise LabelMapError("it is a label map or a blank image, not a CT or MR scan; give the scan itself")
    if modality and stated and modality != stated:
        result.decisions.append(f"Read as {modality.upper()} as asked, though the header says {stated.upper()}.")
    modality = modality or stated
    if volume.inverted:
        volume = _upright(volume, sample, modality, result)
        sample = Sample.of(volume, padding)
    offset = 0 if modality == "mr" else ct_values.find_offset(sample.values, is_ct=modality == "ct")
    has_units = bool(offset) or ct_values.is_hounsfield(sample.values)
    displayed = modality != "mr" and not has_units and ct_values.is_windowed(sample)
    windowed = displayed and ct_values.is_soft_tissue_window(sample)
    result.modality = modality or ("ct" if has_units or windowed else "mr")
    if modality is None:
        if result.modality == "mr" and min(volume.voxels.shape) > 8 and _is_pet(sample.values):
            raise ScanError(
                "its few very hot spots make it look like a PET scan, not CT or MR; "
                "give the CT, or pass --modality mr if it is MR"
            )
        result.decisions.append(f"Taken as {result.modality.upper()} from its intensities; --modality overrides this.")
        if result.modality == "mr" and displayed and ct_values.is_narrow_window(sample):
            result.concerns.append(
                "The image was saved through a display window, which hides whether it is CT or MR. "
                "Give the original scan, or pass --modality mr if it is MR."
            )
    if result.modality == "mr":
        _calibrate_mr(volume, sample.values, padding, result)
    else:
        if windowed:
            volume = _from_window(volume, sample.values, result)
            sample = Sample.of(volume, padding)
        _calibrate_ct(volume, sample.values, padding, offset, result)
    _mark_blank_slices(volume, result)
    return result


def _mark_blank_slices(volume: Volume, result: Calibrated) -> None:
    """In CT they become padding, so that no figure counts them."""
    slabs = blank_slabs(result.voxels)
    for axis, planes in slabs if result.modality == "ct" else ():
        np.moveaxis(result.own(), axis, 0)[planes] = PADDING_HU
    if slabs and volume.source is None:  # the DICOM reader names the files
        places = listed([f"{planes.start} to {planes.stop - 1} along axis {axis}" for axis, planes in slabs])
        result.concerns.append(f"Slices inside the scan are blank: {places}. Convert or copy it again.")


def _upright(volume: Volume, sample: Sample, modality: str | None, result: Calibrated) -> Volume:
    """A MONOCHROME1 image with its air dark. The tag is about display, so the values may be so already."""
    values = sample.values
    if modality == "ct":
        inverted = ct_values.is_inverted(values)
    else:
        # Dark background makes the mean exceed the median of the image's outer frame.
        frame = np.concatenate([sample.image[:, [0, -1]].ravel(), sample.image[:, :, [0, -1]].ravel()])
        frame = frame[np.isfinite(frame)]
        inverted = not len(frame) or bool(np.median(frame) > values.mean())
    if not inverted:
        result.decisions.append("The header says MONOCHROME1, but air is dark already; the values were kept.")
        return volume
    result.decisions.append("The image is MONOCHROME1, with bright air; its values were inverted.")
    if modality == "ct":
        result.density_doubt = "The CT's values were inverted (MONOCHROME1), so their offset is a guess."
    top = 0.0 if modality == "ct" else float(values.max())
    return replace(volume, slope=-volume.slope, intercept=top - volume.intercept)


def _from_window(volume: Volume, values: np.ndarray, result: Calibrated) -> Volume:
    low, high = _SOFT_TISSUE_WINDOW_HU
    gain = (high - low) / np.ptp(values)
    result.concerns.append(
        f"The image looks like a CT that was saved through a soft-tissue window, taken as {low} to {high} HU. "
        "Lung cannot be told from air in it; give the original CT."
    )
    return replace(volume, slope=volume.slope * gain, intercept=(volume.intercept - values.min()) * gain + low)


def _calibrate_ct(volume: Volume, values: np.ndarray, padding: Padding | None, offset: int, result: Calibrated) -> None:
    if values.min() > -30 and values.max() < 256 and not volume.density_doubt:
        raise ScanError(
            f"its values, {values.min():.3g} to {values.max():.3g}, are not the Hounsfield units of a "
            "chest; give the original CT, or pass --modality mr, which needs no units"
        )
    if offset:
        cause = "CT stored from 0" if offset in (1000, 1024) else "The CT's intercept was lost or applied twice"
        change = f"{offset} was subtracted" if offset > 0 else f"{-offset} was added"
        result.decisions.append(f"{cause}: {change} to give Hounsfield units.")
        result.density_doubt = result.density_doubt or (
            f"The scan is not stored in Hounsfield units, and its offset of {offset} is a guess from its values; "
            "give it with its true intercept."
        )
    whole = volume.voxels.dtype.kind != "f" or bool((values == values.round()).all())
    _convert(volume, offset, whole, PADDING_HU, result)
    values = values - offset
    if (floor := ct_values.window_floor(values)) is not None:
        voxels = result.own()
        voxels[(voxels <= floor + 0.5) & (voxels > HIGHEST_PADDING_HU)] = AIR_HU
        result.decisions.append(f"The CT was windowed: values at its floor of {floor:.0f} HU were taken as air.")
        result.windowed = True
        result.density_doubt = f"The CT was windowed, and shows nothing below {floor:.0f} HU."
    elif np.ptp(values) > 0 and (not ct_values.is_hounsfield(values) or ct_values.has_sunken_tissue(values)):
        result.density_doubt = "The values are not Hounsfield units: they have no air near -1000 and tissue near 0."
        result.concerns.append(f"{result.density_doubt} Give the original CT, or pass --modality mr.")
    if padding and _misleads(padding, volume, offset, floor, result.voxels):
        padding.fill(result.own(), PADDING_HU)
        result.decisions.append("A constant around the image was taken as padding outside the field of view.")


def _misleads(padding: Padding, volume: Volume, offset: int, floor: float | None, voxels: np.ndarray) -> bool:
    """Whether a CT's padding could be taken for tissue, or for the emphysema of a lung that it cuts."""
    level = padding.value * volume.slope + volume.intercept - offset
    if level <= HIGHEST_PADDING_HU or (floor is not None and level <= floor + 0.5):
        return False
    borders = padding.borders(voxels)
    if level > _LUNG_HU[0]:
        # A constant that the image runs into without a step is tissue that was blanked or clipped.
        return any(share(border, -np.inf, level - 300) + share(border, level + 300) > 0.5 for border in borders)
    return any(
        share(border, *_LUNG_HU) > _LUNG_AT_BORDER and share(border, _LUNG_HU[0]) > _BODY_AT_BORDER
        for border in borders
    )


def _calibrate_mr(volume: Volume, values: np.ndarray, padding: Padding | None, result: Calibrated) -> None:
    """Methods scale MR between its darkest voxel and the mean of its tissue, so outliers are clipped."""
    air, top = _mr_range(values)
    span = top - air
    _convert(volume, 0, False, float(values[values >= air - _DARK_OUTLIER * span].min()), result)
    if span <= 0:
        return
    if padding and abs(padding.value * volume.slope + volume.intercept - air) > _DARK_OUTLIER * span:
        padding.fill(result.own(), air)
        result.decisions.append("A constant around the image was taken as padding, and set to the level of air.")
    darkest, brightest = float(result.voxels.min()), float(result.voxels.max())
    if darkest < air - _DARK_OUTLIER * span:
        np.maximum(result.own(), result.voxels.dtype.type(air), out=result.voxels)
        result.decisions.append(f"Voxels far darker than air, down to {darkest:.4g}, were raised to {air:.4g}.")
    if brightest > air + _BRIGHT_OUTLIER * span:
        result.own()[result.voxels > air + _BRIGHT_OUTLIER * span] = top
        result.decisions.append(f"Voxels far brighter than tissue, up to {brightest:.4g}, were lowered to {top:.4g}.")


def _mr_range(values: np.ndarray) -> tuple[float, float]:
    """The level of air and of the brightest tissue, whatever lies beyond a wide gap in the values."""
    values = np.sort(values)
    gaps = np.diff(values[: len(values) // 2], prepend=values[0])
    start = int(gaps.argmax()) if len(gaps) else 0
    if start and gaps[start] > values[int(0.99 * len(values))] - values[start] > 0:
        values = values[start:]
    return float(values[len(values) // 500]), float(values[-1 - len(values) // 1000])


def _is_label_map(sample: Sample, doubted: bool) -> bool:
    """Whole numbers from 0 in flat patches. If the user named a modality, only a plain mask counts."""
    values = sample.values
    if values.min() < 0 or (values != values.round()).any():
        return False
    marked = values[values > 0]
    if not len(marked) or marked.min() == marked.max() or marked.max() <= 2:
        return True
    # The highest value is left out, since an image that was windowed to 8 bits is flat there too.
    flat = sample.flat[(values > 0) & (values < marked.max())]
    return not doubted and marked.max() <= 255 and bool(flat.mean() > 0.75)


def _is_pet(values: np.ndarray) -> bool:
    """Uptake in the hottest organs is tens of times the body's; MR's brightest tissue, a few times."""
    body = values[values > values.mean() / 2]
    return bool(values.min() >= 0 and len(body) and np.quantile(body, 0.998) > 20 * np.median(body))


def _convert(volume: Volume, offset: int, whole: bool, fill: float, result: Calibrated) -> None:
    """Give `result` the real values less `offset`, in one pass, as int16 if `whole`. NaN becomes `fill`."""
    voxels, slope, shift = volume.voxels, volume.slope, volume.intercept - offset
    floats, unscaled = voxels.dtype.kind == "f", (slope, shift) == (1, 0)
    if unscaled and voxels.dtype.isnative and (voxels.dtype == np.int16 or not (floats or whole)):
        return
    dtype = np.dtype(np.int16 if whole else np.float32)
    order = np.argsort(np.abs(voxels.strides))[::-1]
    source = voxels.transpose(order)
    step = max(1, _CHUNK_VOXELS // source[0].size)
    parts = [slice(start, start + step) for start in range(0, len(source), step)]
    if unscaled and voxels.dtype == dtype and all(np.isfinite(source[part]).all() for part in parts):
        return
    in_place = not volume.borrowed and voxels.itemsize == dtype.itemsize
    out = source.view(dtype) if in_place else np.empty(source.shape, dtype)
    holes = False
    for part in parts:
        values = source[part].astype(np.float32)
        if not unscaled:
            values *= slope
            values += shift
        if (floats or not whole) and not (finite := np.isfinite(values)).all():
            values[~finite], holes = fill, True
        out[part] = to_int16(values) if whole else values
    result.voxels, result.borrowed = out.transpose(np.argsort(order)), False
    if holes:
        result.decisions.append("Voxels that were NaN or infinite were taken as outside the field of view.")


def to_int16(values: np.ndarray) -> np.ndarray:
    """Round and clip floats in place, so that assigning them to int16 is exact."""
    return np.clip(np.rint(values, out=values), -32768, 32767, out=values)
