"""File names, and writing that leaves a whole file or nothing."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lungseg.errors import OutputError

PathLike = str | os.PathLike[str]

NIFTI = (".nii.gz", ".nii")
PAIRS = (".hdr.gz", ".img.gz", ".hdr", ".img")
ITK = (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
DICOM = (".seg.dcm", ".rtstruct.dcm", ".dcm")
IMAGES = (*NIFTI, *PAIRS, *ITK)


def split_name(path: PathLike) -> tuple[str, str]:
    """A file's name without its format's extension, and that extension in lower case, or ""."""
    name = Path(path).name
    suffix = next((end for end in (*IMAGES, *DICOM, ".zip") if name.lower().endswith(end)), "")
    return name[: len(name) - len(suffix)], suffix


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or one that archivers leave behind."""
    return name.startswith(".") or name == "__MACOSX"


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder of a tree with its file names, sorted and without clutter. Links are followed once."""

    def fail(error: OSError) -> None:
        raise error

    seen = {folder.resolve()}
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        candidates, folders[:] = sorted(name for name in folders if not is_clutter(name)), []
        for name in candidates:
            if (real := Path(parent, name).resolve()) not in seen:
                seen.add(real)
                folders.append(name)
        yield Path(parent), sorted(name for name in names if not is_clutter(name))


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Give a hidden path with the same extension, and move it to `path` if the block succeeds."""
    path = Path(path)
    temporary = path.with_name(f".partial-{secrets.token_hex(6)}{split_name(path)[1] or path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(path)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a file that cannot be written, or that would replace an input. Nothing is created."""
    path = Path(path)
    try:
        if path.exists():
            if not path.is_file():
                raise OutputError(f"{path} is a folder or a device; give the name of a file")
            if any(_is_part_of(path, Path(source)) for source in inputs):
                raise OutputError(f"{path} is an input and would be overwritten; choose another output")
            if not os.access(path, os.W_OK):
                raise OutputError(f"{path} is read-only; choose another output")
        tempfile.TemporaryFile(dir=next(up for up in path.absolute().parents if up.exists())).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def _is_part_of(path: Path, source: Path) -> bool:
    """Whether `path` is the file `source`, or an image that belongs to the DICOM folder `source`."""
    if not source.is_dir():
        return source.exists() and path.samefile(source)
    if not path.resolve().is_relative_to(source.resolve()) or split_name(path)[1] in IMAGES:
        return False
    from lungseg.io.dicom.files import Member, read_header

    found = read_header(Member(path))
    return found is not None and not found.is_from_lungseg


def _unwritable(path: Path, error: OSError) -> OutputError:
    return OutputError(f"{path} cannot be written ({error.strerror or error}); choose another output")
