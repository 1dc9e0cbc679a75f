"""Scans from files and from memory."""

import os
from pathlib import Path
from typing import Any

from lungseg.errors import ScanError, SettingError
from lungseg.geometry import Scan
from lungseg.io.files import PathLike
from lungseg.io.formats import grid_of, read_volumes
from lungseg.io.intensities import calibrate
from lungseg.io.memory import from_memory
from lungseg.io.tree import find_scans, scan_name
from lungseg.io.volume import Volume, reading

__all__ = ["as_scan", "find_scans", "read_frames", "read_scan", "scan_name"]


def read_scan(
    path: PathLike, *, modality: str | None = None, series: str | None = None, orientation: str | None = None
) -> Scan:
    """Read one CT or MR volume from NIfTI, Analyze, NRRD, MHA, or a DICOM file, folder or zip.

    Args:
        modality: "ct" or "mr". By default the header says, or else the intensities do.
        series: The UID or number of the DICOM series to read, where there are several.
        orientation: Where the three indices point, such as "LPS". Used only if the file does not say.
    """
    return _only(read_frames(path, modality=modality, series=series, orientation=orientation), str(path))


def read_frames(
    path: PathLike, *, modality: str | None = None, series: str | None = None, orientation: str | None = None
) -> list[Scan]:
    """Like `read_scan`, with a scan for each frame of a 4D image, such as breathing phases."""
    modality, orientation = _checked(modality, orientation)
    with reading(path):
        return _scans(read_volumes(Path(path), series), str(path), modality, orientation)


def as_scan(
    obj: Any,
    *,
    affine: Any = None,
    modality: str | None = None,
    series: str | None = None,
    orientation: str | None = None,
) -> Scan:
    """A `Scan` from a path, a SimpleITK or nibabel image, a MetaTensor, an array or tensor, or a `Scan`.

    An array needs `affine`, or comes as an `(array, affine)` pair: the 4x4 matrix from its indices to RAS+
    millimetres, or three spacings in millimetres together with `orientation`. The input is never changed.
    """
    if isinstance(obj, str | os.PathLike):
        return read_scan(obj, modality=modality, series=series, orientation=orientation)
    modality, orientation = _checked(modality, orientation)
    if isinstance(obj, Scan):
        if modality in (None, obj.modality):
            return obj
        same = Volume(obj.voxels, obj.grid.affine, modality=obj.modality.upper(), source=obj.source, borrowed=True)
        with reading(obj.name):
            return _scans([same], obj.name, modality, None)[0]
    with reading(Scan.name):
        scans = _scans(from_memory(obj, affine), Scan.name, modality, orientation)
    return _only(scans, Scan.name)


def _checked(modality: str | None, orientation: str | None) -> tuple[str | None, str | None]:
    if modality is not None and str(modality).lower() not in ("ct", "mr"):
        raise SettingError(f"modality must be ct or mr, not {modality!r}")
    if orientation is not None and sorted("LRPAIS".find(c) // 2 for c in orientation.upper()) != [0, 1, 2]:
        raise SettingError(
            f"orientation must have one letter each of L/R, P/A and S/I, such as LPS, not {orientation!r}"
        )
    return modality and modality.lower(), orientation and orientation.upper()


def _scans(volumes: list[Volume], name: str, modality: str | None, orientation: str | None) -> list[Scan]:
    scans = []
    for number, volume in enumerate(volumes, 1):
        voxels, found, decisions = calibrate(volume, modality)
        grid = grid_of(volume, None if volume.oriented else orientation)
        if not volume.oriented:
            if orientation is None:
                raise ScanError(
                    "it does not state its orientation, so left and right are unknown; "
                    "say where its three indices point with --orientation, such as LPS"
                )
            decisions.append(f"The scan states no orientation; {orientation} was used, as given.")
        elif orientation not in (None, grid.orientation):
            decisions.append(f"The header's orientation {grid.orientation} was used, not the given {orientation}.")
        if len(volumes) > 1:
            decisions.append(f"This is frame {number} of {len(volumes)}.")
        scans.append(Scan(voxels, grid, found, name, (*volume.decisions, *decisions), volume.source))
    return scans


def _only(scans: list[Scan], name: str) -> Scan:
    if len(scans) > 1:
        raise ScanError(
            f"{name}: it holds {len(scans)} frames, not one; take them one at a time, "
            "as lungseg.io.scans.read_frames gives them"
        )
    return scans[0]
