"""Writes masks in the format that their file name asks for."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from lungseg.errors import OutputError
from lungseg.geometry import Outline, Scan
from lungseg.io.files import DICOM, NIFTI, PathLike, atomic, split_name

MASK_FORMATS = (*NIFTI, ".nrrd", ".seg.nrrd", ".mha", *DICOM)


def check_format(path: PathLike, scan: Scan | None = None) -> None:
    """Refuse an extension that we do not write, or that cannot be written for `scan`."""
    suffix = split_name(path)[1]
    if suffix not in MASK_FORMATS:
        raise OutputError(f"{path}: this is not a mask format; end the name with {', '.join(MASK_FORMATS)}")
    if suffix in DICOM and scan is not None and scan.source is None:
        raise OutputError(
            f"{path}: a DICOM mask must refer to a DICOM series with positions, and {scan.name} is not one; "
            "give the series, or write .nii.gz"
        )


def write_mask(
    path: PathLike,
    labels: np.ndarray,
    scan: Scan,
    *,
    outlines: Callable[[], list[Outline]] | None = None,
    description: str = "",
) -> None:
    """Write `labels`, which lie on the scan's grid, whole or not at all.

    Args:
        outlines: Gives the sub-voxel outlines for an RTSTRUCT. Without them, the labels are traced.
        description: A line for the file's header, such as the method's name.
    """
    check_format(path, scan)
    if labels.shape != scan.grid.shape:
        raise OutputError(f"{path}: the mask's shape {labels.shape} is not the scan's {scan.grid.shape}")
    labels, suffix = labels.astype(np.uint8, copy=False), split_name(path)[1]
    with atomic(path) as temporary:
        if suffix in NIFTI:
            from lungseg.io.nifti import write_nifti

            write_nifti(temporary, labels, scan.grid, description)
        elif suffix == ".rtstruct.dcm":
            from lungseg.io.dicom.rtstruct import write_rtstruct

            write_rtstruct(temporary, labels, scan, outlines() if outlines else None, description)
        elif suffix in DICOM:
            from lungseg.io.dicom.seg import write_seg

            write_seg(temporary, labels, scan, description)
        else:
            from lungseg.io.itk import write_itk

            write_itk(temporary, labels, scan.grid, description)


def write_scan(path: PathLike, scan: Scan) -> None:
    """Write a scan's voxels as NIfTI."""
    from lungseg.io.nifti import write_nifti

    if split_name(path)[1] not in NIFTI:
        raise OutputError(f"{path}: scans are written as NIfTI; end the name with .nii.gz or .nii")
    with atomic(Path(path)) as temporary:
        write_nifti(temporary, scan.voxels, scan.grid)
