"""`auto` on sick chests, with each of its steps left out in turn: `python -m benchmarks.chest SCANS [--weights MODEL]`.

SCANS is the folder that `LUNGSEG_SCANS` names for the tests.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
import torch

from benchmarks.common import labelled, table
from lungseg import Grid, Scan, Segmentation, Segmenter, read_scan
from lungseg.io.regrid import regrid
from lungseg.labels import EFFUSION, LEFT, PNEUMOTHORAX
from lungseg.metrics import dice
from lungseg.ops.morphology import dilate, erode

STEPS = {
    "default": {},
    "no `repose`": {"repose": False},
    "no `stray_share`": {"stray_share": 0.0},
    "no `least_finding_ml`": {"least_finding_ml": 0.0},
    "no `disease_odds`": {"disease_odds": 1.0},
    "no `grow_lumen`": {"grow_lumen": False},
    "no window MLP": {"band": 0.0},
}
# The airway in the organ labels of lidc_0001.
TRACHEA = 6
# Tissue denser than this is solid where it holds a ball of this radius. A lung's own vessels are thinner.
SOLID_HU, SOLID_MM = -200, 8.0

cases, scan_of = cache(labelled), cache(read_scan)


def values(path: Path, scan: Scan) -> np.ndarray:
    image = nibabel.load(path)
    return regrid(np.asarray(image.dataobj).astype(np.uint8), Grid(image.shape, image.affine), scan.grid)


def shrunk(scan: Scan) -> Scan:
    return replace(scan, grid=Grid(scan.grid.shape, scan.grid.affine @ np.diag([1 / 3] * 3 + [1])))


def ml(mask: np.ndarray, scan: Scan) -> float:
    return np.count_nonzero(mask) * scan.grid.voxel_ml


def solid_in_left_lung_ml(result: Segmentation) -> float:
    solid, spacing_mm = torch.tensor(result.scan.voxels > SOLID_HU), result.scan.grid.spacing_mm
    thick = dilate(erode(solid, SOLID_MM, spacing_mm), SOLID_MM, spacing_mm).numpy()
    return ml(thick & (result.labels == LEFT), result.scan)


def figures(segmenter: Segmenter, scans: Path) -> dict[str, str]:
    check, found, false_ml = scans / "check", {}, []
    ct = [case for case in cases(check / "ct") if "lung1_002" not in case.name]
    small = [type(case)(shrunk(case.scan), case.labels) for case in ct]
    for name, group in {"4 CTs": ct, "the same at a third of their size": small, "4 MRs": cases(check / "mr")}.items():
        results = [segmenter(case.scan) for case in group]
        scores = [each for result, case in zip(results, group) for each in dice(result.labels, case.labels).values()]
        found[f"Dice, {name}"] = f"{np.mean(scores):.4f}"
        if group is not small and results[0].make_chest:
            false_ml += [ml(np.isin(result.chest, (EFFUSION, PNEUMOTHORAX)), result.scan) for result in results]

    scan = scan_of(check / "ct/lung1_002/dicom.zip")
    tumour = values(check / "ct/lung1_002/tumour.nii.gz", scan) > 0
    found["Tumour kept"] = f"{(segmenter(scan).labels[tumour] > 0).mean():.1%}"
    scan = scan_of(check / "ct/lidc_0001/image.nii.gz")
    airway = values(check / "lobes/lidc_0001_organs.nii.gz", scan) == TRACHEA
    found["Trachea in the lungs"] = f"{(segmenter(scan).labels[airway] > 0).mean():.1%}"
    covid = segmenter(scan_of(scans / "look/ricord_001012/image.nii.gz"))
    found["Aorta and hilum in a left lung, ml"] = f"{solid_in_left_lung_ml(covid):.0f}"

    fluid_ml, taken_ml, overlaps = [], [], []
    for folder in sorted((check / "effusion").iterdir()):
        scan = scan_of(folder / "image.nii.gz")
        fluid, result = values(folder / "effusion.nii.gz", scan) > 0, segmenter(scan)
        fluid_ml.append(ml(fluid, scan))
        taken_ml.append(ml(result.labels[fluid], scan))
        if result.make_chest:
            effusion = result.chest == EFFUSION
            overlaps.append(2 * (effusion & fluid).sum() / (effusion.sum() + fluid.sum()))
    found["Fluid in the lungs"] = f"{sum(taken_ml) / sum(fluid_ml):.1%}"
    found["Dice, the large effusion"] = f"{overlaps[np.argmax(fluid_ml)]:.3f}" if overlaps else ""
    found["Most false fluid or air, ml"] = f"{max(false_ml):.0f}" if false_ml else ""
    thigh = scan_of(scans / "look/sts_001_nolung/image.nii.gz")
    return found | {"Lung in a thigh, ml": f"{ml(segmenter(thigh).labels, thigh):.0f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path)
    parser.add_argument("--weights")
    args = parser.parse_args()
    columns = [figures(Segmenter("auto", args.weights, settings=step), args.scans) for step in STEPS.values()]
    print(table(("", *STEPS), [(name, *(column[name] for column in columns)) for name in columns[0]]))


if __name__ == "__main__":
    main()
