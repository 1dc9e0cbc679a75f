"""The time that measuring adds to a 512 x 512 x 300 CT, and the peel against a distance transform of every voxel.

python -m benchmarks.measuring
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from benchmarks.common import table
from lungseg import Segmentation, Segmenter
from lungseg.labels import LUNGS
from lungseg.ops.regions import bounding_box
from lungseg.phantom import thorax

REPEATS = 7


def times(work: Callable[[], object], repeats: int = REPEATS) -> list[float]:
    """The median wall time and CPU time."""
    found = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        found.append((time.perf_counter() - wall, time.process_time() - cpu))
    return [statistics.median(each) for each in zip(*found)]


def peel_row(spacing_mm: tuple[float, float, float]) -> list[object]:
    shape = [round(mm / step) for mm, step in zip((330, 240, 300), spacing_mm)]
    phantom = thorax(shape, spacing_mm)
    labels, exact = phantom.labels[bounding_box(phantom.labels, 1)], 0
    for lung in LUNGS:
        inside = labels == lung.value
        exact += np.count_nonzero(inside & (ndimage.distance_transform_edt(inside, spacing_mm) <= 10))
    found_ml = Segmentation(phantom.scan, phantom.labels, list, "phantom").record()["zones"]["peel"]["volume_ml"]
    exact_ml = exact * phantom.scan.grid.voxel_ml
    return [" x ".join(map(str, spacing_mm)), found_ml, exact_ml, f"{found_ml / exact_ml - 1:+.1%}"]


def main() -> None:
    phantom = thorax((512, 512, 300))
    segmenter = Segmenter(device="cpu")
    result, *fresh = (segmenter(phantom.scan) for _ in range(REPEATS + 1))
    as_floats = replace(phantom.scan, voxels=phantom.scan.voxels.astype(np.float32))
    # `replace` gives a result that has measured nothing yet.
    cases = {
        "The whole report": lambda: fresh.pop().record(),
        "Without the chest labels' volumes": lambda: replace(result, make_chest=None).record(),
        "The same, for float32 voxels": lambda: replace(result, make_chest=None, scan=as_floats).record(),
    }
    print(table(["512 x 512 x 300", "Wall, s", "CPU, s"], ([name, *times(work)] for name, work in cases.items())))
    spacings_mm = ((0.7, 0.7, 1.0), (0.9, 0.9, 2.5), (1.4, 1.4, 5.0))
    print(table(["Voxels, mm", "Peel, ml", "Exact, ml", "Error"], map(peel_row, spacings_mm)))


if __name__ == "__main__":
    main()
