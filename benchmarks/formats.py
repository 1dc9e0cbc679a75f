"""Times each reader and writer beside its floor: `python -m benchmarks.formats [SCAN]`.

The floor is reading or writing the same bytes, and inflating or deflating them with isal where the format is
compressed. Libraries are imported beforehand, and files are in the page cache.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from isal import isal_zlib

from lungseg.geometry import Scan
from lungseg.io.labels import read_label
from lungseg.io.masks import write_mask
from lungseg.io.scans import read_scan
from lungseg.phantom import thorax
from tests.io import builders
from tests.io.forms import FORMS

# The form that writes each, and whether it is deflated.
READERS = {
    ".nii": ("one_frame_in_4d", False),
    ".nii.gz": ("nifti_gz", True),
    ".nrrd, compressed": ("nrrd_with_an_odd_name", True),
    ".mha, compressed": ("mha_with_an_odd_name", True),
    "DICOM folder": ("dicom_folder", False),
    "DICOM zip": ("dicom_zip", True),
    "DICOM, JPEG lossless": ("dicom_signed_jpeg_lossless", False),
    "DICOM, JPEG 2000": ("dicom_jpeg_2000", False),
    "DICOM, RLE": ("dicom_rle", False),
}
WRITERS = {".nii": False, ".nii.gz": True, ".nrrd": True, ".mha": True, ".seg.dcm": False, ".rtstruct.dcm": False}


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def format_rows(scan: Scan, labels: np.ndarray, repeats: int = 2) -> list[dict[str, str | float]]:
    """The best seconds of each reader and writer for an int16 scan and its mask, with their floors."""
    rows: list[dict[str, str | float]] = []
    best = partial(best_seconds, repeats=repeats)
    with tempfile.TemporaryDirectory() as scratch:
        raw, mask = Path(scratch, "raw"), labels.tobytes("F")
        raw.write_bytes(scan.voxels.tobytes("F"))
        deflated = isal_zlib.compress(raw.read_bytes(), 1)
        floors = {
            False: best(lambda: np.fromfile(raw, np.uint8)),
            True: best(lambda: isal_zlib.decompress(deflated, bufsize=scan.voxels.nbytes)),
        }
        for name, (form, compressed) in READERS.items():
            with tempfile.TemporaryDirectory() as folder:
                seconds = best(partial(read_scan, FORMS[form](scan, Path(folder))))
            rows.append({"work": f"read {name}", "seconds": seconds, "floor_seconds": floors[compressed]})
        source = read_scan(builders.write_dicom(Path(scratch, "series"), builders.slices_of(scan)))
        labels = read_label(builders.write_nifti(Path(scratch, "label.nii"), labels, scan.grid.affine), source.grid)
        floors = {False: best(lambda: raw.write_bytes(mask)), True: best(lambda: isal_zlib.compress(mask, 1))}
        for suffix, compressed in WRITERS.items():
            seconds = best(partial(write_mask, Path(scratch, "mask" + suffix), labels, source))
            rows.append({"work": f"write {suffix}", "seconds": seconds, "floor_seconds": floors[compressed]})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?", type=Path, help="an int16 scan; by default, a CT phantom")
    parser.add_argument("--label", type=Path, help="the scan's mask")
    parser.add_argument("--shape", type=int, nargs=3, default=(512, 512, 300), help="the phantom's")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    scan = read_scan(args.scan) if args.scan else None
    if scan and args.label:
        labels = read_label(args.label, scan.grid)
    elif scan:
        parser.error("a scan needs its --label")
    else:
        phantom = thorax(args.shape)
        scan, labels = phantom.scan, phantom.labels
    print(f"| {' x '.join(map(str, scan.grid.shape))} | seconds | floor |\n|---|---|---|")
    for row in format_rows(scan, labels, args.repeats):
        print("| {work} | {seconds:.3f} | {floor_seconds:.3f} |".format(**row))


if __name__ == "__main__":
    main()
