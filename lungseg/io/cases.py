"""Labelled folders: which image goes with which label, and which cases are one person."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from lungseg.errors import LabelError
from lungseg.io.files import PathLike, is_clutter, split_name, walk
from lungseg.io.tree import IGNORE_NAMES, IMAGE_NAMES, LABEL_NAME, whole_images
from lungseg.io.volume import reading

_CASE_COLUMNS = ("case", "folder")


@dataclass(frozen=True)
class Case:
    """One scan with its label, and the region that is left out of scores, if there is one."""

    name: str
    subject: str
    image: Path
    label: Path | None
    ignore: Path | None = None


def find_cases(root: PathLike, subjects_csv: PathLike | None = None, *, need_labels: bool = True) -> list[Case]:
    """The cases under `root`, by name: case folders at any depth, or `imagesTr` and `labelsTr`.

    Without `subjects_csv`, each case is its own subject.
    """
    root = Path(root)
    with reading(root, LabelError):
        cases = _paired_folders(root) if (root / "imagesTr").is_dir() else _case_folders(root)
        if not cases:
            raise LabelError(
                "it holds no cases; give a folder of case folders with image.nii.gz and label.nii.gz, "
                "or one with imagesTr and labelsTr"
            )
        if need_labels and (bare := [case.name for case in cases if case.label is None]):
            raise LabelError(f"no label was found for {_some(bare)}; add labels or move those cases away")
    if subjects_csv is None:
        return cases
    with reading(subjects_csv, LabelError):
        rows = _read_subjects(Path(subjects_csv))
        cases = [replace(case, subject=_subject(case, root, rows)) for case in cases]
        # Two spellings of one person would put that person on both sides of a split.
        spellings: dict[str, str] = {}
        for case in cases:
            other = spellings.setdefault(normalize("NFKC", case.subject).casefold(), case.subject)
            if other != case.subject:
                raise LabelError(f"the subjects {other} and {case.subject} look like one; spell them alike")
        return cases


def _case_folders(root: Path) -> list[Case]:
    cases = []
    for folder, _ in walk(root):
        entries = _entries(folder)
        if image := _one(entries, IMAGE_NAMES):
            name = folder.relative_to(root).as_posix() if folder != root else root.resolve().name
            cases.append(Case(name, name, image, _one(entries, (LABEL_NAME,)), _one(entries, IGNORE_NAMES)))
    return sorted(cases, key=lambda case: case.name)


def _paired_folders(root: Path) -> list[Case]:
    labels = _entries(root / "labelsTr") if (root / "labelsTr").is_dir() else {}
    images: dict[str, list[Path]] = {}
    for stem, paths in _entries(root / "imagesTr").items():
        # nnU-Net ends an image's name with its channel, and the first channel is the scan.
        channel = None if stem in labels else re.fullmatch(r"(.+)_(\d{4})", stem)
        if channel and channel[2] != "0000" and channel[1] in images:
            continue
        images.setdefault(channel[1] if channel and channel[2] == "0000" else stem, []).extend(paths)
    return [
        Case(name, name, _single(paths), _single(labels[name]) if name in labels else None)
        for name, paths in sorted(images.items())
    ]


def _entries(folder: Path) -> dict[str, list[Path]]:
    """The images and subfolders of a folder, by name without extension."""
    entries: dict[str, list[Path]] = {}
    for path in whole_images(sorted(folder.iterdir())):
        stem, suffix = split_name(path)
        if not is_clutter(path.name) and (suffix or path.is_dir()):
            entries.setdefault(stem, []).append(path)
    return entries


def _one(entries: dict[str, list[Path]], stems: tuple[str, ...]) -> Path | None:
    paths = [path for stem, paths in entries.items() if stem.lower() in stems for path in paths]
    return _single(paths) if paths else None


def _single(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise LabelError(f"{paths[0]} and {paths[1].name} have the same role in one case; keep one of them")
    return paths[0]


def _read_subjects(path: Path) -> list[tuple[tuple[str, ...], str]]:
    """Each row's case, as the parts of a path, and its subject."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError:
        raise LabelError("it is not UTF-8 text; save it as CSV UTF-8") from None
    for start, line in enumerate(lines):
        for delimiter in ",;\t":
            header = [cell.strip().lower() for cell in next(_rows([line], delimiter), [])]
            names = [header.index(name) for name in _CASE_COLUMNS if name in header]
            if names and "subject" in header:
                case, subject = names[0], header.index("subject")
                rows = (row + [""] * len(header) for row in _rows(lines[start + 1 :], delimiter))
                return [(_parts(row[case]), row[subject].strip()) for row in rows if _parts(row[case])]
    raise LabelError("it has no header with the columns case (or folder) and subject; add one")


def _rows(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _parts(cell: str) -> tuple[str, ...]:
    path = PurePosixPath(cell.strip().replace("\\", "/"))
    return (*path.parts[:-1], split_name(path.name)[0]) if path.parts else ()


def _subject(case: Case, root: Path, rows: list[tuple[tuple[str, ...], str]]) -> str:
    """The subject in the row that matches most of the end of the case's path."""
    own = (*root.resolve().parts, *case.name.split("/"))
    if case.image.parent == root:
        own = root.resolve().parts
    matches = [(len(parts), subject) for parts, subject in rows if own[-len(parts) :] == parts]
    # A copy of the cases in another folder still matches by name.
    matches = matches or [(0, subject) for parts, subject in rows if parts[-1] == own[-1]]
    subjects = sorted({subject for length, subject in matches if length == max(matches)[0] and subject})
    if not subjects:
        raise LabelError(f"it gives no subject for the case {case.name}; add a row for it")
    if len(subjects) > 1:
        raise LabelError(f"it gives the case {case.name} the subjects {_some(subjects)}; keep one row")
    return subjects[0]


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
