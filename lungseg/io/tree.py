"""Finds the scans in a folder tree."""

import os
import re
from pathlib import Path

from lungseg.errors import LungsegError, ScanError
from lungseg.io.files import IMAGES, PathLike, split_name, walk
from lungseg.io.volume import reading

IMAGE_NAMES = ("image", "dicom")
LABEL_NAME = "label"
IGNORE_NAMES = ("tumour", "tumor")

_OUR_OUTPUT = re.compile(r".*_lungs(_\w*\d+)?")
_NOT_DICOM = (".json", ".csv", ".html", ".png", ".gif", ".txt", ".md", ".raw", ".zraw")


def scan_name(path: PathLike) -> str:
    """The name of a scan's file without its extension, or of its folder."""
    path = Path(os.path.normpath(Path(path).absolute()))
    return path.name if path.is_dir() else split_name(path)[0]


def find_scans(folder: PathLike) -> list[Path]:
    """Each image file, zip and DICOM series folder under `folder`, sorted; not our masks, nor labels."""
    folder = Path(folder)
    scans: list[Path] = []
    series: dict[Path, str] = {}
    with reading(folder):
        if not folder.is_dir():
            raise ScanError("it is not a folder; check the path")
        for parent, names in walk(folder):
            if any(part in ("labelsTr", "labelsTs") for part in parent.relative_to(folder).parts):
                continue
            files = [parent / name for name in names if not _OUR_OUTPUT.fullmatch(split_name(name)[0])]
            if any(split_name(entry)[0].lower() in IMAGE_NAMES for entry in parent.iterdir()):
                files = [f for f in files if split_name(f)[0].lower() not in (LABEL_NAME, *IGNORE_NAMES)]
            images = [file for file in files if split_name(file)[1] in (*IMAGES, ".zip")]
            scans += whole_images(images)
            others = [f for f in sorted(set(files) - set(images)) if f.suffix.lower() not in _NOT_DICOM]
            volumes, uid = _probe(others)
            scans += volumes
            if uid is not None:
                series[parent] = uid
    return sorted({*scans, *_joined(series)})


def whole_images(files: list[Path]) -> list[Path]:
    """`files` without the `.img` half of each pair."""
    headers = {stem for stem, suffix in map(split_name, files) if suffix.startswith(".hdr")}
    return [f for f in files if not (split_name(f)[1].startswith(".img") and split_name(f)[0] in headers)]


def _probe(files: list[Path]) -> tuple[list[Path], str | None]:
    """The multi-frame DICOM scans among `files`, and the series UID of the first single slice, if any."""
    if not files:
        return [], None
    from lungseg.io.dicom.files import Member, read_header

    volumes: list[Path] = []
    for file in files:
        try:
            header = read_header(Member(file))
        except LungsegError:
            return volumes, ""  # Listed, so that reading it reports the damage.
        if header and header.is_scan and not header.is_scout:
            if header.frame_count == 1:
                return volumes, header.text("SeriesInstanceUID")
            volumes.append(file)
    return volumes, None


def _joined(series: dict[Path, str]) -> set[Path]:
    """The folders, with those that share one series replaced by their parent if it holds no other."""
    homes: dict[str, list[Path]] = {}
    for folder, uid in series.items():
        homes.setdefault(uid, []).append(folder)
    joined = set()
    for uid, folders in homes.items():
        if uid and len(folders) > 1:
            parent = Path(os.path.commonpath(folders))
            if all(other == uid for folder, other in series.items() if folder.is_relative_to(parent)):
                folders = [parent]
        joined.update(folders)
    return joined
