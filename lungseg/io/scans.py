"""Scans from files and from memory."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lungseg.errors import ScanError, SettingError
from lungseg.geometry import Scan
from lungseg.io.files import PathLike
from lungseg.io.formats import list_series, read_volumes
from lungseg.io.intensities import Calibrated, calibrate
from lungseg.io.memory import from_memory, split_geometry
from lungseg.io.parallel import copied
from lungseg.io.placement import place_volume
from lungseg.io.resident import ResidentScan, calibrate_resident
from lungseg.io.tree import find_scans, scan_name
from lungseg.io.volume import ListedScan, Volume, reading

__all__ = ["ListedScan", "as_scan", "find_scans", "list_scans", "read_frames", "read_scan", "scan_name"]

Spacing = Sequence[float] | str | None


def read_scan(
    path: PathLike,
    *,
    modality: str | None = None,
    series: str | None = None,
    orientation: str | None = None,
    spacing_mm: Spacing = None,
) -> Scan:
    """Read one CT or MR volume from NIfTI, Analyze, NRRD, MHA, or a DICOM file, folder or zip.

    Args:
        modality: "ct" or "mr". By default the header says, or else the intensities do.
        series: The UID, number or name of the DICOM series to read, where there are several.
        orientation: Where the three indices point, such as "LPS". It overrides the header.
        spacing_mm: The voxel size along the three indices, as numbers or as "0.7,0.7,2.5". It overrides the header.
    """
    return _only(_read(path, series, _Overrides.of(modality, orientation, spacing_mm)))


def read_frames(
    path: PathLike,
    *,
    modality: str | None = None,
    series: str | None = None,
    orientation: str | None = None,
    spacing_mm: Spacing = None,
) -> list[Scan]:
    """Like `read_scan`, with a scan for each frame of a 4D image, such as breathing phases.

    The voxels are read-only, so `as_scan` passes them on without a copy.
    """
    return [_frozen(scan) for scan in _read(path, series, _Overrides.of(modality, orientation, spacing_mm))]


def list_scans(path: PathLike, *, series: str | None = None, exclude: Collection[Path] = ()) -> list[ListedScan]:
    """The scans in a file, folder or zip: one for each patient, study and phase, then the series left unused.

    Args:
        series: Only series with this UID, number or name are to be segmented.
        exclude: Files and subfolders to leave out, since the caller lists them on their own.
    """
    with reading(path):
        return list_series(Path(path), None if series is None else str(series), exclude)


def as_scan(
    obj: Any,
    *,
    affine: Any = None,
    modality: str | None = None,
    series: str | None = None,
    orientation: str | None = None,
    spacing_mm: Spacing = None,
    resident: bool = False,
) -> Scan:
    """A `Scan` from a path, a SimpleITK or nibabel image, a MetaTensor, an array or tensor, or a `Scan`.

    An array needs `affine`, or comes as an `(array, affine)` pair: the 4x4 matrix from its indices to RAS+
    millimetres, or three spacings in millimetres together with `orientation`.

    The input is never changed, and later changes to it do not reach the scan: the scan's voxels are read-only,
    and are copied once if the caller could write to them.

    With `resident`, a tensor's copy stays on its device until `Scan.voxels` is read, unless its values need changing.
    """
    if isinstance(obj, str | os.PathLike):
        return _frozen(_only(_read(obj, series, _Overrides.of(modality, orientation, spacing_mm))))
    if series is not None:
        raise SettingError(
            "series chooses among the files of a DICOM folder or zip; leave it out for an image in memory"
        )
    if isinstance(obj, Scan):
        return _overridden(obj, _Overrides.of(modality, orientation, spacing_mm))
    with reading(Scan.name):
        image, affine, own_spacing_mm = split_geometry(obj, affine, has_spacing=spacing_mm is not None)
    overrides = _Overrides.of(modality, orientation, own_spacing_mm if spacing_mm is None else spacing_mm)
    with reading(Scan.name):
        if resident and hasattr(image, "detach") and not image.is_complex():
            volume, *others = from_memory(image, affine, blank=True)
            if not others and (values := calibrate_resident(image, volume, overrides.modality)):
                return _scan(volume, values, Scan.name, overrides, ResidentScan)
        scans = _scans(from_memory(image, affine), Scan.name, overrides)
    return _frozen(_only(scans))


@dataclass(frozen=True)
class _Overrides:
    """What the user says about a scan, checked."""

    modality: str | None
    orientation: str | None
    spacing_mm: tuple[float, ...] | None

    @classmethod
    def of(cls, modality: str | None, orientation: str | None, spacing_mm: Spacing) -> "_Overrides":
        if modality is not None and str(modality).lower() not in ("ct", "mr"):
            raise SettingError(f"modality must be ct or mr, not {modality!r}")
        if orientation is not None and sorted("LRPAIS".find(c) // 2 for c in str(orientation).upper()) != [0, 1, 2]:
            raise SettingError(
                f"orientation must have one letter each of L/R, P/A and S/I, such as LPS, not {orientation!r}"
            )
        return cls(modality and modality.lower(), orientation and orientation.upper(), _lengths(spacing_mm))


def _lengths(spacing_mm: Spacing) -> tuple[float, ...] | None:
    if spacing_mm is None:
        return None
    try:
        lengths = tuple(map(float, spacing_mm.split(",") if isinstance(spacing_mm, str) else spacing_mm))
    except (TypeError, ValueError):
        lengths = ()
    if len(lengths) != 3 or not all(0 < length < np.inf for length in lengths):
        raise SettingError(f"spacing must be three lengths in millimetres, such as 0.7,0.7,2.5, not {spacing_mm!r}")
    return lengths


def _read(path: PathLike, series: str | None, overrides: _Overrides) -> list[Scan]:
    with reading(path):
        return _scans(read_volumes(Path(path), None if series is None else str(series)), str(path), overrides)


def _scans(volumes: list[Volume], name: str, overrides: _Overrides) -> list[Scan]:
    scans = [_scan(volume, calibrate(volume, overrides.modality), name, overrides) for volume in volumes]
    if len(scans) == 1:
        return scans
    return [
        replace(scan, decisions=(*scan.decisions, f"This is frame {number} of {len(scans)}."))
        for number, scan in enumerate(scans, 1)
    ]


def _scan(volume: Volume, values: Calibrated, name: str, overrides: _Overrides, kind: type[Scan] = Scan) -> Scan:
    placed = place_volume(volume, overrides.orientation, overrides.spacing_mm)
    return kind(
        values.own(),
        placed.grid,
        values.modality,
        name,
        (*volume.decisions, *values.decisions, *placed.decisions),
        volume.source,
        (*volume.concerns, *values.concerns, *placed.concerns),
        volume.density_doubt or values.density_doubt,
        placed.header_grid,
        placed.sides_assumed,
        values.windowed,
    )


def _overridden(scan: Scan, overrides: _Overrides) -> Scan:
    """`scan` with read-only voxels, and with whatever the user says differently of it."""
    if overrides.modality not in (None, scan.modality):
        with reading(scan.name):
            volume = Volume(scan.voxels, scan.grid.affine, modality=scan.modality.upper(), borrowed=True)
            values = calibrate(volume, overrides.modality)
        scan = replace(
            scan,
            voxels=values.own(),
            modality=values.modality,
            decisions=(*scan.decisions, *values.decisions),
            concerns=(*scan.concerns, *values.concerns),
            density_doubt=values.density_doubt,
            windowed=values.windowed,
        )
        _frozen(scan)
    if overrides.orientation or overrides.spacing_mm:
        with reading(scan.name):
            placed = place_volume(Volume(scan.voxels, scan.grid.affine), overrides.orientation, overrides.spacing_mm)
        given = {"--orientation": overrides.orientation, "--spacing": overrides.spacing_mm}
        unanswered = [one for one in scan.concerns if not any(value and flag in one for flag, value in given.items())]
        scan = replace(
            scan,
            grid=placed.grid,
            header_grid=scan.header_grid or placed.header_grid,
            decisions=tuple(dict.fromkeys((*scan.decisions, *placed.decisions))),
            concerns=tuple(unanswered),
            sides_assumed=scan.sides_assumed and not overrides.orientation,
        )
    return scan if _is_frozen(scan.voxels) else _frozen(replace(scan, voxels=copied(np.asarray(scan.voxels))))


def _frozen(scan: Scan) -> Scan:
    """Make voxels that are ours read-only, along with the arrays that they are views of."""
    array: Any = scan.voxels
    while isinstance(array, np.ndarray):
        array.flags.writeable = False
        array = array.base
    return scan


def _is_frozen(array: Any) -> bool:
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return array is None


def _only(scans: list[Scan]) -> Scan:
    if len(scans) > 1:
        raise ScanError(
            f"{scans[0].name}: it holds {len(scans)} frames, not one, such as phases or repeated acquisitions; "
            "take them one at a time, as lungseg.io.scans.read_frames gives them"
        )
    return scans[0]
