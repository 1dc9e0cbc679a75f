"""How often the quality flag is raised, by how good the mask is: `python -m benchmarks.flags FOLDER...`.

Bad masks are real failures: of the weaker methods and presets, and of every method on spoilt scans.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.common import labelled, table
from lungseg import Grid, Scan, Segmenter
from lungseg.metrics import dice

BANDS = ((0.93, 1.01), (0.8, 0.93), (0, 0.8))


def spoilt(scan: Scan) -> Iterator[Scan]:
    """Drowned in noise, with inverted contrast, and with a voxel size three times too small."""
    voxels = scan.voxels.clip(-1024, None).astype(np.float32)
    yield replace(scan, voxels=voxels + np.random.default_rng(0).normal(0, 2 * voxels.std(), voxels.shape).astype("f4"))
    yield replace(scan, voxels=voxels.min() + (np.percentile(voxels, 95) - voxels).clip(0))
    yield replace(scan, grid=Grid(scan.grid.shape, scan.grid.affine @ np.diag([1 / 3] * 3 + [1])))


def turned(scan: Scan, axis: int) -> Scan:
    """With a header that has one patient axis the wrong way round."""
    return replace(scan, grid=Grid(scan.grid.shape, np.diag(np.where(np.arange(4) == axis, -1, 1)) @ scan.grid.affine))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    cases = [case for folder in parser.parse_args().folders for case in labelled(folder)]
    weak = Segmenter("snake", settings={"preset": "middleton2004"})
    segmenters = {
        "`auto`": Segmenter(),
        "`snake`": Segmenter("snake"),
        "`snake` from circles": weak,
        "`em`": Segmenter("em"),
    }
    rows = []
    for name, segmenter in segmenters.items():
        seen = []
        for case in cases:
            for scan in (case.scan, *spoilt(case.scan)) if case.scan.modality == "ct" or name != "`em`" else ():
                result = segmenter(scan)
                seen.append(
                    (min(dice(result.labels, case.labels, case.ignore).values()), result.flagged, result.labels.any())
                )
        flags = [[flagged for worst, flagged, found in seen if low <= worst < high and found] for low, high in BANDS]
        flags.append([flagged for _, flagged, found in seen if not found])
        rows.append((name, *(f"{sum(band)} of {len(band)}" for band in flags)))
    print(table(("flagged, by the worse lung's Dice", "0.93 or more", "0.80 to 0.93", "under 0.80", "empty"), rows))
    volumes = [case.scan for case in cases if min(case.scan.grid.shape) > 1]
    for axis, ends in ((1, "front and back"), (2, "head and feet")):
        caught = sum(
            any(ends in concern for concern in segmenters["`auto`"](turned(scan, axis)).concerns) for scan in volumes
        )
        print(f"Headers with {ends} exchanged: {caught} of {len(volumes)} flagged as such")


if __name__ == "__main__":
    main()
