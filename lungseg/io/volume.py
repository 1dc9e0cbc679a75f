"""What every reader returns, and the limits and error handling that they share."""

import errno
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lungseg.errors import LungsegError, ScanError

# A whole-body CT of 512 x 512 x 3,000 has 0.8 billion voxels, in 1.6 GB and 3,000 files.
MAX_VOXELS = 4_000_000_000
MAX_BYTES = 16_000_000_000
MAX_FILES = 100_000
MAX_FRAMES = 1_000
# A header that claims more than this is damaged, or in other units.
MAX_EXTENT_MM = 10_000
MIN_SPACING_MM = 0.005
# Their warnings can quote a patient's name.
FORMAT_LIBRARIES = "pydicom|nibabel|highdicom"
_MM_PER_UNIT = {
    **dict.fromkeys(("m", "metre"), 1000.0),
    **dict.fromkeys(("in", "inch", "inche"), 25.4),
    **dict.fromkeys(("cm", "centimetre"), 10.0),
    **dict.fromkeys(("mm", "millimetre"), 1.0),
    **dict.fromkeys(("um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "micron", "micrometre"), 0.001),
}

# DICOM and ITK count towards the patient's left and back. The matrix is its own inverse.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D image as it was stored: its real values are `voxels * slope + intercept`.

    Attributes:
        oriented: False when the file does not say where its axes point; `affine` then gives only the spacing.
        modality: The DICOM code ("CT", "MR", "PT"), if the file states one.
        borrowed: The voxels are the caller's, and must not be changed.
        decisions, source, concerns, density_doubt: As in `Scan`.
        orientation_doubt, spacing_doubt: Why that part of `affine` may be made up. Each is a clause.
        inverted: The file says that low values are displayed white (DICOM's MONOCHROME1).
    """

    voxels: np.ndarray
    affine: np.ndarray
    oriented: bool = True
    slope: float = 1.0
    intercept: float = 0.0
    modality: str | None = None
    decisions: tuple[str, ...] = ()
    source: Any = None
    borrowed: bool = False
    concerns: tuple[str, ...] = ()
    density_doubt: str | None = None
    orientation_doubt: str | None = None
    spacing_doubt: str | None = None
    inverted: bool = False

    @property
    def placeholder(self) -> bool:
        return is_placeholder(self.affine)


@dataclass(frozen=True)
class ListedScan:
    """One of the scans that a path holds.

    Attributes:
        name: Empty for the only scan to be segmented. Otherwise stable, safe in a file name and not identifying.
        series: What to pass to `read_frames` as `series`.
        skipped: Why this series should get no mask, if so.
    """

    name: str = ""
    series: str | None = None
    skipped: str | None = None


def is_placeholder(affine: np.ndarray) -> bool:
    """Whether an affine is a library's default: 1 mm voxels along the patient's axes, from the origin."""
    return np.shape(affine) == (4, 4) and np.allclose(np.abs(affine), np.eye(4), rtol=0, atol=1e-6)


def is_unplaced(affine: np.ndarray) -> bool:
    """Whether an affine holds only a spacing, with the default directions of NIfTI or ITK and no origin."""
    spacing = np.diag(np.abs(np.diagonal(affine)))
    return any(np.allclose(affine, default, rtol=0, atol=1e-6) for default in (spacing, LPS_TO_RAS @ spacing))


def in_millimetres(volume: Volume, units: Sequence[str]) -> Volume:
    """`volume`, whose affine is in `units`: one for each patient axis, or one for all."""
    names = [name.strip().lower().removesuffix("s").replace("meter", "metre") for name in units if name.strip()]
    if unknown := [name for name in names if name not in _MM_PER_UNIT]:
        return replace(volume, spacing_doubt=f"its unit of length, {unknown[0][:20]!r}, is unknown")
    scales = np.resize([_MM_PER_UNIT[name] for name in names] or 1.0, 3)
    if (scales == 1).all():
        return volume
    decision = f"The header's lengths were multiplied by {scales[0]:g} to give millimetres."
    return replace(volume, affine=np.diag([*scales, 1]) @ volume.affine, decisions=(*volume.decisions, decision))


def listed(items: Sequence[object], limit: int = 10, separator: str = ", ") -> str:
    """The first `limit` items for a message, and a count of the rest."""
    return separator.join(map(str, items[:limit])) + (f" and {len(items) - limit} more" if len(items) > limit else "")


def check_size(shape: Sequence[int], bytes_each: int = 1) -> None:
    """Refuse a shape from a header before any memory is taken for it."""
    size = " x ".join(map(str, shape))
    if not shape or min(shape) < 1:
        raise ScanError(f"its size of {size or 0} holds no voxels; export it again")
    count = math.prod(map(int, shape))
    if count > MAX_VOXELS or count * bytes_each > MAX_BYTES:
        raise ScanError(
            f"its size of {size} is past the limit of {MAX_VOXELS:,} voxels or {MAX_BYTES // 10**9} GB; "
            "crop it, or export it again if the header is damaged"
        )


def colour_error() -> ScanError:
    return ScanError("it is a colour picture, not a CT or MR scan; give the scan that it was made from")


def split_frames(array: np.ndarray) -> list[np.ndarray]:
    """Views of the 3D frames of an array whose first axes, up to three, are space."""
    if array.dtype.kind not in "biuf":
        raise ScanError(f"its voxels are of type {array.dtype}, not real numbers; export the magnitude image")
    if array.ndim < 2 or not array.size:
        raise ScanError(f"its shape {array.shape} is not that of an image; give a 2D, 3D or 4D one")
    if array.ndim == 2:
        array = array[:, :, None]
    if math.prod(array.shape[3:]) > MAX_FRAMES:
        raise ScanError(f"it has more frames than the limit of {MAX_FRAMES:,}; split it")
    return [array[(..., *index[::-1])] for index in np.ndindex(array.shape[:2:-1])]


@contextmanager
def reading(name: object, kind: type[LungsegError] = ScanError) -> Iterator[None]:
    """`naming`, without the format libraries' warnings."""
    with naming(name, kind), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=FORMAT_LIBRARIES)
        yield


@contextmanager
def naming(name: object, kind: type[LungsegError] = ScanError) -> Iterator[None]:
    """Put `name` before each error about the input, and raise it as `kind`. Other exceptions pass unchanged."""
    try:
        with np.errstate(all="ignore"):
            yield
    except LungsegError as error:
        raise (type(error) if isinstance(error, kind) else kind)(f"{name}: {error}") from error.__cause__
    except MemoryError as error:
        raise kind(f"{name}: it does not fit in memory; crop it or use a larger machine") from error
    except (FileNotFoundError, NotADirectoryError) as error:
        raise kind(f"{name}: no such file or folder; check the path") from error
    except PermissionError as error:
        raise kind(f"{name}: permission to read {error.filename} was denied; check its owner") from error
    except OSError as error:
        raise kind(f"{name}: it cannot be read ({error.strerror or error}); check the disk or the path") from error


class decoding:
    """Around a format library's parsing, and nothing else: whatever it raises means that the bytes are damaged.

    The libraries raise almost any type of exception. Their texts can quote a patient's name, so the message
    has only the type, and the exception is its cause. This is a class because it is entered for every DICOM tag.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if not isinstance(error, Exception) or isinstance(error, LungsegError | MemoryError | ImportError):
            return
        # Decompressors raise OSError with no number, and a damaged offset gives EINVAL. The rest are the system's.
        if not isinstance(error, OSError) or error.errno in (None, errno.EINVAL):
            raise ScanError(f"it is truncated or corrupt ({type(error).__name__}); copy or export it again") from error
