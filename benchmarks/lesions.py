"""How much dense disease a method keeps: `python -m benchmarks.lesions SCANS/check/ct`.

Lesions are painted into labelled CTs with numpy and SciPy; nothing is shared with the training synthesis.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage

from benchmarks.common import labelled, table
from lungseg import Scan, Segmenter
from lungseg.labels import SIDES

TISSUE_HU, NOISE_HU = 35, 15
# What a lesion adds to the mask outside the labelled lung, within this distance, is wall that was taken.
WALL_MM = 10.0


def lesions(scan: Scan, labels: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """In each lung, balls centred just inside the ribs, and a layer along the back of the lower half."""
    for side in SIDES:
        index = np.argwhere(labels == side)
        points = scan.grid.to_patient(index)
        centre, parts = points.mean(0), {}
        for diameter_mm in (20, 35, 50):
            angle = rng.uniform(-1.2, 1.0)
            outwards = np.array([np.cos(angle) * (1 if side == 1 else -1), np.sin(angle), 0])
            level = points[np.abs(points[:, 2] - centre[2] - rng.uniform(-15, 45)) < 5]
            middle = level[(level @ outwards).argmax()] - outwards * diameter_mm / 4
            parts[f"{diameter_mm} mm mass"] = np.linalg.norm(points - middle, axis=1) < diameter_mm / 2
        heights, layer = np.unique((points[:, 2] // 5).astype(int), return_inverse=True)
        back = ndimage.minimum(points[:, 1], layer, np.arange(len(heights)))
        parts["30 mm consolidation"] = (points[:, 1] < back[layer] + 30) & (points[:, 2] < centre[2] + 20)
        for name, chosen in parts.items():
            region = np.zeros(labels.shape, bool)
            region[tuple(index[chosen].T)] = True
            yield name, region


def painted(scan: Scan, region: np.ndarray, rng: np.random.Generator) -> Scan:
    """The region as soft tissue, with no darker rim left between it and the wall."""
    voxels, wider = scan.voxels.copy(), ndimage.binary_dilation(region)
    filled = region | (wider & (voxels < -100))
    voxels[filled] = rng.normal(TISSUE_HU, NOISE_HU, filled.sum())
    return replace(scan, voxels=voxels)


def around(region: np.ndarray, scan: Scan) -> np.ndarray:
    """The region, grown by `WALL_MM` along each axis."""
    return ndimage.maximum_filter(region, [2 * round(WALL_MM / mm) + 1 for mm in scan.grid.spacing_mm])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--method")
    parser.add_argument("--weights")
    parser.add_argument("--disease-odds", type=float, help="that setting of `auto`")
    args = parser.parse_args()
    settings = {"disease_odds": args.disease_odds} if args.disease_odds else {}
    segmenter, rng = Segmenter(args.method, args.weights, settings=settings), np.random.default_rng(0)
    kept, taken = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for case in labelled(args.folder):
        outside = (case.labels == 0) & (segmenter(case.scan).labels == 0)
        for name, region in lesions(case.scan, case.labels, rng):
            lung = segmenter(painted(case.scan, region, rng)).labels > 0
            kept[name].append(lung[region].mean())
            taken[name].append(np.count_nonzero(lung & outside & around(region, case.scan)) / region.sum())
    rows = [(n, len(v), f"{np.mean(v):.1%}", f"{min(v):.1%}", f"{np.mean(taken[n]):.1%}") for n, v in kept.items()]
    print(table(("lesion", "painted", "mean kept", "least kept", "wall taken"), rows))


if __name__ == "__main__":
    main()
