"""The rule for replacing files: a command replaces only lungseg's own unedited output, and never an input.

Each file that a command writes gets a stamp in the hidden folder `.lungseg/written` beside it. A stamp is named
after the file's name and checksum, so an edit of any kind, by any tool, leaves the file without one. Stamps are
written before their files and never removed, so neither a kill nor a parallel job can disown an output.
"""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from lungseg.errors import OutputError
from lungseg.io.files import IMAGES, PathLike, atomic, split_name, unwritable

STATE_FOLDER = ".lungseg"

# Writes one file at the path that it is given.
Writer = Callable[[Path], object]


@dataclass(frozen=True)
class Outputs:
    """Writes a command's files. Call `check` before the work starts, and `write` after it.

    Attributes:
        inputs: Files and DICOM folders that are never replaced.
        overwrite: Also replace files that are not lungseg's own unedited output.
        option: How the user asks for `overwrite`, for messages.
        scan_ids: Tokens that each identify the scan which the files describe; see `lungseg.io.identity`.
        same_scan_only: Replace a file only if it was written with one of the `scan_ids`.
    """

    inputs: Collection[PathLike] = ()
    overwrite: bool = False
    option: str = "--overwrite"
    scan_ids: Collection[str] = ()
    same_scan_only: bool = False

    def check(self, *paths: PathLike) -> None:
        """Refuse any path that cannot be written, or that holds a file to be kept. Nothing is created."""
        for path in map(Path, paths):
            check_output(path, self.inputs)
            if not self.overwrite and (reason := self.reason_to_keep(path)):
                raise OutputError(
                    f"{path} {reason}, so it is kept; move it, choose another output, or pass {self.option}"
                )

    def reason_to_keep(self, path: Path) -> str | None:
        """Why the file at `path` may not be replaced, or None if it may or there is none."""
        if not os.path.lexists(path) or (path.is_file() and not path.stat().st_size):
            return None
        scan_ids = stamped_scan_ids(path)
        if scan_ids is None:
            return "was edited, or was not written here by lungseg"
        if self.same_scan_only and scan_ids.isdisjoint(self.scan_ids):
            return "belongs to another scan"
        return None

    def write(self, files: Mapping[Path, Writer]) -> None:
        """Write every file under a hidden name, so that a failure replaces none; then rename them, the first last."""
        with ExitStack() as renames:
            for path, writer in files.items():
                temporary = renames.enter_context(atomic(path))
                writer(temporary)
                stamp(path, checksum(temporary), self.scan_ids)
            self.check(*files)  # a file may have been edited while the work ran


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: Path, sha256: str, scan_ids: Collection[str] = ()) -> None:
    """Record that a file at `path` with this checksum is lungseg's output."""
    target = _stamp_path(path, sha256)
    for folder in (target.parent.parent, target.parent):
        with suppress(OSError):  # it exists already, or else writing the stamp says what is wrong
            folder.mkdir()
            shutil.copymode(path.parent, folder)  # whoever may write to a shared folder may stamp there too
    with atomic(target) as temporary:
        temporary.write_text("\n".join(scan_ids))


def stamped_scan_ids(path: Path) -> set[str] | None:
    """The `scan_ids` that a file was written with, or None unless it is lungseg's unedited output."""
    try:
        return set(_stamp_path(path, checksum(path)).read_text().split())
    except OSError:
        return None


def check_output(path: PathLike, inputs: Collection[PathLike] = ()) -> None:
    """Refuse a file that cannot be written, or that would replace an input. Nothing is created."""
    path = Path(path)
    try:
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(path.stat().st_mode):  # `is_file` would hide a name that is too long
                raise OutputError(f"{path} is a folder or a device; give the name of a file")
            if any(_is_part_of(path, Path(source)) for source in inputs):
                raise OutputError(f"{path} is an input and would be overwritten; choose another output")
            if not os.access(path, os.W_OK):
                raise OutputError(f"{path} is read-only; choose another output")
        tempfile.TemporaryFile(dir=next(up for up in path.absolute().parents if up.exists())).close()
    except OSError as error:
        raise unwritable(path, error) from error


def _stamp_path(path: Path, sha256: str) -> Path:
    name = hashlib.sha256(os.fsencode(path.name) + sha256.encode()).hexdigest()[:32]
    return path.parent / STATE_FOLDER / "written" / name


def _is_part_of(path: Path, source: Path) -> bool:
    """Whether `path` is the file `source`, or an image that belongs to the DICOM folder `source`."""
    if not source.is_dir():
        return source.exists() and path.samefile(source)
    if not path.resolve().is_relative_to(source.resolve()) or split_name(path)[1] in IMAGES:
        return False
    from lungseg.io.dicom.files import Member, read_header

    found = read_header(Member(path))
    return found is not None and not found.is_from_lungseg
