"""Recognises CT from a sample of its values, in Hounsfield units or not."""

import numpy as np

from lungseg.hounsfield import HIGHEST_PADDING_HU
from lungseg.io.sample import Sample, enclosed, share

# Fat and soft tissue make one narrow peak in this range.
_TISSUE_HU = (-140, 160)
# A smaller offset is taken for an error of calibration, which is measured later and not undone.
_MIN_OFFSET_HU = 200
# Intercepts that scanners and converters use. An estimate within _SNAP_HU of one of them is that one.
_USUAL_OFFSETS = (-8192, -2048, -1024, 1024, 2048, 3024, 4096, 8192, 32768, 33792)
_SNAP_HU = 70


def is_hounsfield(values: np.ndarray) -> bool:
    """Fat or air lies well below zero, and most of what is denser than lung lies near water."""
    return share(values, -1100, -40) > 0.02 and share(values, -250, 300) >= 0.6 * share(values, -250)


def has_sunken_tissue(values: np.ndarray) -> bool:
    """Whether the peak of soft tissue lies far below water, as too small a slope leaves it."""
    solid = _unclipped(values)
    solid = solid[solid > -700]
    if len(solid) < 0.05 * len(values) or (centre := float(np.median(solid))) > -250:
        return False
    peak = share(values, centre - 80, centre + 80)
    return share(solid, centre - 80, centre + 80) > 0.6 and share(values, centre - 240, centre - 80) < 0.5 * peak


def find_offset(values: np.ndarray, is_ct: bool) -> int:
    """What to subtract from a CT whose intercept was lost or applied twice; 0 for any other image.

    Args:
        is_ct: The image is known to be CT, so that weaker evidence will do.
    """
    # CT that is stored from 0 has its tissue near 1000, and nothing between its padding and its air.
    lacks_lung = share(values, 860, 1160) > 0.02 and share(values, -950, -150) < 0.002
    from_zero = _has_tissue_peak(values - 1000) and (is_ct or share(values, -np.inf, 500) > 0)
    # MR has its background at 0, so with tissue near 1000 it is CT only by the stricter tests.
    offset = _unusual_offset(values)
    if abs(offset) >= _MIN_OFFSET_HU and (abs(offset - 1000) >= _MIN_OFFSET_HU or (is_ct and not from_zero)):
        return offset
    if not (from_zero or (lacks_lung and (is_ct or is_hounsfield(values)))):
        return 0
    # Air is -1000 HU, so it lies at 24 or at 0. Exact zeros may be padding, and count only in coarse steps.
    near_zero = 2 * share(values, 0.5, 12.5) or share(values, -0.5, 0.5)
    return 1000 if near_zero > share(values, 12.5, 36.5) else 1024


def _has_tissue_peak(values: np.ndarray) -> bool:
    """Whether fat and soft tissue make one narrow peak near 0.

    MR of any gain has more in the valley below such a peak, or more far above it, where CT has only bone.
    """
    peak, valley, solid = share(values, *_TISSUE_HU), share(values, -440, _TISSUE_HU[0]), share(values, -500)
    sharp = peak > 0.65 * solid and valley < 0.2 * peak
    blurred = peak > 0.5 * solid and valley < 0.3 * peak and share(values, 500) < 0.12 * peak
    return peak > 0.02 and (sharp or blurred)


def _unusual_offset(values: np.ndarray) -> int:
    """Any offset that leaves a peak of tissue at 0, gas near -1000 and next to nothing just below that."""
    varied = _unclipped(values)
    if not len(varied) or share(varied, *_TISSUE_HU) > max(0.005, 0.5 * share(varied, -500)):
        return 0
    varied = np.sort(varied)
    centres = np.quantile(varied, np.linspace(0.05, 0.98, 64))

    def shares(low: float, high: float) -> np.ndarray:
        return (np.searchsorted(varied, centres + high) - np.searchsorted(varied, centres + low)) / len(varied)

    peaks = shares(-120, 120) * (shares(-1100, -650) > 0.02) * (shares(-1600, -1200) < 0.02)
    peaks *= shares(-160, 160) > 0.5 * shares(-500, np.inf)
    if not peaks.any():
        return 0
    centre = centres[peaks.argmax()]
    tissue = varied[np.abs(varied - centre) < 200]
    # Muscle and blood, at about 40 HU, make the upper part of the peak.
    offset = round(np.quantile(tissue, 0.75) - 40)
    # An intercept that scanners use is likelier than the estimate, which contrast medium can shift.
    nearest = min(_USUAL_OFFSETS, key=lambda usual: abs(usual - offset))
    snapped = nearest if abs(nearest - offset) < _SNAP_HU else offset
    return snapped if _has_tissue_peak(varied - snapped) or _has_tissue_peak(varied - offset) else 0


def _unclipped(values: np.ndarray) -> np.ndarray:
    """Without the extremes, where clipping and padding make false peaks."""
    return values[(values > values.min()) & (values < values.max())]


def is_inverted(values: np.ndarray) -> bool:
    """Whether a CT's tail of bone lies below its peaks of air and tissue, and not above them."""
    varied = _unclipped(values)
    if not len(varied):
        return False
    lowest, low, high, highest = np.quantile(varied, [0.002, 0.1, 0.9, 0.998])
    return bool(low - lowest > highest - high)


def window_floor(values: np.ndarray) -> float | None:
    """The value at which a CT was clipped from below, if that is above most lung."""
    values = values[values > HIGHEST_PADDING_HU]
    if len(values) and -700 < (floor := values.min()) < -50 and np.mean(values == floor) > 0.05:
        return float(floor)
    return None


def is_windowed(sample: Sample) -> bool:
    """Whether an image with no units was clipped at both ends, as for display."""
    values = (sample.values - sample.values.min()) / (np.ptp(sample.values) or 1)
    black, white = np.mean(values == 0), np.mean(values == 1)
    # An MR whose background was masked has nothing just above black.
    return bool(0.0005 < white < 0.15 and black > 0.05 and share(values, 1e-9, 0.1) > 0.002)


def is_narrow_window(sample: Sample) -> bool:
    """Whether an image that `is_windowed` has its tissue mid-grey or darker. A lung window leaves it bright."""
    values = sample.values - sample.values.min()
    return bool(np.median(values[values > 0.35 * values.max()]) < 0.62 * values.max())


def is_soft_tissue_window(sample: Sample) -> bool:
    """Whether an image that `is_windowed` is black in large areas inside the body."""
    low, span = sample.values.min(), np.ptp(sample.values)
    image = (sample.image - low) / span
    body = image[enclosed(image > 0.3)]
    # Through a lung window, most of the lung is dark grey instead.
    return bool(len(body) and np.mean(body == 0) > max(0.05, 0.9 * share(body, 1e-9, 0.2)))
