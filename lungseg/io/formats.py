"""Chooses the reader for a path, and gives what it read a grid."""

from pathlib import Path

import numpy as np

from lungseg.errors import ScanError
from lungseg.geometry import Grid
from lungseg.io.files import ITK, NIFTI, PAIRS, split_name
from lungseg.io.volume import MAX_EXTENT_MM, MIN_SPACING_MM, Volume

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")


def read_volumes(path: Path, series: str | None = None) -> list[Volume]:
    """The frames of an image file, or of one series in a DICOM file, folder or zip."""
    suffix = "" if path.is_dir() else split_name(path)[1]
    if not path.is_dir():
        check_file(path)
    if suffix in (*NIFTI, *PAIRS):
        from lungseg.io.nifti import read_nifti

        return read_nifti(path)
    if suffix in ITK:
        from lungseg.io.itk import read_itk

        return read_itk(path)
    from lungseg.io.dicom.series import read_dicom

    return read_dicom(path, series)


def check_file(path: Path) -> None:
    if not path.stat().st_size or not path.is_file():
        raise ScanError("the file is empty; copy or export it again")
    if path.suffix.lower() in _PICTURES:
        raise ScanError("it is a picture, not a CT or MR image; give a NIfTI, NRRD, MHA or DICOM file")


def grid_of(volume: Volume, orientation: str | None = None) -> Grid:
    """The volume's own grid, or one with its spacing whose indices rise towards `orientation`."""
    grid = Grid(volume.voxels.shape, volume.affine)
    spacing_mm = np.array(grid.spacing_mm)
    if spacing_mm.min() < MIN_SPACING_MM or (spacing_mm * grid.shape).max() > MAX_EXTENT_MM:
        size = " x ".join(f"{length:.3g}" for length in spacing_mm)
        raise ScanError(f"its voxels of {size} mm cannot be a patient's; mend the spacing in its header")
    if orientation is None:
        return grid
    affine = np.diag([0.0, 0.0, 0.0, 1.0])
    for axis, letter in enumerate(orientation):
        world, rises = divmod("LRPAIS".index(letter), 2)
        affine[world, axis] = spacing_mm[axis] * (1 if rises else -1)
    return Grid(grid.shape, affine)
