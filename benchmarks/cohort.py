"""A cohort that is killed twice: `python -m benchmarks.cohort`."""

import argparse
import csv
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from lungseg.io.labels import read_mask
from lungseg.io.masks import write_scan
from lungseg.metrics import dice
from lungseg.phantom import thorax

SMALL = (96, 96, 40)
BROKEN_EVERY = 20
RIGHT_DICE = 0.95


def killed_twice(folder: Path, count: int, method: str) -> bool:
    """Every scan has the same file name, and one in twenty is cut short."""
    scans, out, broken = folder / "scans", folder / "masks", set(range(0, count, BROKEN_EVERY))
    for seed in range(count):
        write_scan(path := scans / f"{seed:04}" / "ct.nii.gz", thorax(SMALL, seed=seed).scan)
        if seed in broken:
            path.write_bytes(path.read_bytes()[: 100 * seed])

    def written() -> dict[Path, int]:
        return {mask: mask.stat().st_mtime_ns for mask in out.glob("*/ct_lungs.nii.gz")}

    command = [Path(sys.executable).with_name("lungseg"), "segment", scans, "-o", out, "--method", method]
    redone, before = 0, {}
    for stop in (count // 5, 2 * count // 5, math.inf):
        memory_mb, earlier = [], len(before)
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and (finished := len(list(out.glob("*/ct_lungs.nii.gz")))) < stop:
                if earlier + 2 < finished < count - len(broken):
                    memory_mb.append(process.memory_info().rss / 1e6)
                time.sleep(0.05)
            if process.poll() is None:
                process.kill()
        after = written()
        redone, before = redone + sum(after.get(mask) != when for mask, when in before.items()), after

    with (out / "summary.csv").open() as file:
        rows = list(csv.DictReader(file))
    failed = {int(row["scan"][:4]) for row in rows if row["status"] == "failed" and row["scan"] in row["error"]}
    worst = [min(dice(read_mask(m)[0], thorax(SMALL, seed=int(m.parent.name)).labels).values()) for m in before]
    right = sum(each >= RIGHT_DICE for each in worst)
    print(f"{count} scans, killed twice: exit code {process.returncode}, {len(failed)} named failures")
    print(f"  {right} of {len(worst)} masks with Dice of {RIGHT_DICE} or more; the least is {min(worst):.3f}")
    print(f"  {redone} masks written twice (a kill may cost the one being written)")
    print("  peak MB in each quarter of the last run:", *(f"{p.max():.0f}" for p in np.array_split(memory_mb, 4)))
    return process.returncode == 1 and failed == broken and right == count - len(broken) and redone <= 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="auto", choices=("auto", "snake", "em"))
    parser.add_argument("--scans", type=int, default=200, help="in the cohort")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return int(not killed_twice(Path(folder), args.scans, args.method))


if __name__ == "__main__":
    sys.exit(main())
