"""Scores of each stage and method: `python -m benchmarks.accuracy [FOLDER...]`.

Without folders, it scores the boundary on phantoms, whose true boundary is known exactly.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import labelled, table, timed
from benchmarks.threshold import threshold_baseline
from lungseg import Scan, Segmenter
from lungseg.metrics import dice, score
from lungseg.phantom import thorax

VARIANTS = {
    "`auto`": ("auto", {}),
    "`auto` without the window MLP": ("auto", {"band": 0.0}),
    "`auto`, `slicewise`": ("auto", {"slicewise": True}),
    "`snake`, shipped weights": ("snake", {}),
    "`em`": ("em", {}),
    "`silveira2006`": ("em", {"preset": "silveira2006"}),
}


def on_scans(folder: str) -> None:
    cases, rows, by_case = labelled(folder), [], []
    is_ct = all(case.scan.modality == "ct" for case in cases)
    ways: dict[str, Callable[[Scan], np.ndarray]] = {}
    for name, (method, settings) in VARIANTS.items():
        if is_ct or method != "em":
            segmenter = Segmenter(method, settings=settings)
            ways[name] = lambda scan, segmenter=segmenter: segmenter(scan).labels
    for name, way in (ways | ({"threshold baseline": threshold_baseline} if is_ct else {})).items():
        way(cases[0].scan)
        masks, times = zip(*(timed(partial(way, case.scan)) for case in cases))
        each = sum(times) / len(cases)
        scores = [list(score(m, c.labels, c.scan.grid, c.ignore).values()) for m, c in zip(masks, cases)]
        dices, far, near = np.array([(s.dice, s.hd95_mm, s.mean_surface_distance_mm) for c in scores for s in c]).T
        rows.append((name, f"{dices.mean():.4f}", f"{dices.min():.3f}", np.nanmean(far), np.nanmean(near), each))
        by_case.append((name, *(" / ".join(f"{lung.dice:.3f}" for lung in case) for case in scores)))
    print(table((folder, "mean Dice", "least", "HD95, mm", "surface, mm", "s a scan"), rows))
    if len(cases) <= 8:
        print(table(("right / left", *(Path(case.scan.name).parent.name for case in cases)), by_case), flush=True)


def on_phantoms() -> None:
    rows = []
    for modality, shape in (("ct", (512, 512, 120)), ("mr", (256, 256, 80))):
        phantoms = [thorax(shape, modality=modality, seed=seed) for seed in (11, 12)]
        for name, (method, settings) in list(VARIANTS.items())[: 5 if modality == "ct" else 4]:
            results = [(phantom, Segmenter(method, settings=settings)(phantom.scan)) for phantom in phantoms]
            dices = [value for phantom, result in results for value in dice(result.labels, phantom.labels).values()]
            errors = np.abs(
                np.concatenate([p.distance_mm(o.points_mm, o.label) for p, r in results for o in r.contours])
            )
            size = f"{modality.upper()}, {phantoms[0].scan.grid.spacing_mm[0]:.1f} mm pixels"
            rows.append((size, name, f"{np.mean(dices):.4f}", *(f"{mm:.2f}" for mm in np.percentile(errors, [50, 95]))))
    print(table(("phantom", "method", "Dice", "median error, mm", "95th percentile, mm"), rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*")
    folders = parser.parse_args().folders
    for folder in folders:
        on_scans(folder)
    if not folders:
        on_phantoms()


if __name__ == "__main__":
    main()
