"""Times lungseg beside its peers, in one run: `python -m benchmarks.speed [--ct SCAN]`.

The large CT is SCAN resampled to 300 slices, or a phantom. `--only` picks sections. lungmask is timed if it is
installed, with random weights and no post-processing: a lower bound on its time, which says nothing of accuracy.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import seconds, table, timed
from benchmarks.stages import HEADER, stage_rows
from lungseg import Grid, Scan, Segmenter, read_scan
from lungseg.ops.resample import resize_slices
from lungseg.phantom import thorax
from lungseg.stack import Stack

METHODS = ("auto", "snake", "em")
# Runs the command, then prints the most memory that it held.
MEASURED = (
    "import sys; from lungseg.cli.main import main; main(sys.argv[1:]); "
    "print([line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')][0])"
)


def with_slices(scan: Scan, count: int, same_length: bool = True) -> Scan:
    """An axial scan resampled to `count` slices, or repeated along the body until it has them."""
    stack, grid = Stack.of(scan), scan.grid.reoriented("SPL")
    affine = grid.affine.copy()
    if same_length:
        voxels = resize_slices(stack.voxels.float(), count).round().short().numpy()
        affine[:, 0] *= len(stack.voxels) / count
    else:
        voxels = np.resize(stack.voxels.numpy(), (count, *grid.shape[1:]))
    # Stored as NIfTI converters store it, which costs a flip.
    voxels = np.ascontiguousarray(voxels[:, ::-1])
    return replace(scan, voxels=voxels.T, grid=Grid(voxels.shape, affine).reoriented("LAS"))


def lungmask_seconds(scan: Scan, device: str) -> float:
    from lungmask import LMInferer
    from lungmask.resunet import UNet

    network = UNet(n_classes=3, padding=True, depth=5, up_mode="upsample", batch_norm=True, residual=False)
    with tempfile.NamedTemporaryFile(suffix=".pth") as file:
        torch.save(network.state_dict(), file.name)
        options = {"force_cpu": device == "cpu", "batch_size": 1 if device == "cpu" else 20, "tqdm_disable": True}
        inferer = LMInferer(modelpath=file.name, volume_postprocessing=False, **options)
    voxels = Stack.of(scan).voxels.numpy()
    inferer.apply(voxels[: options["batch_size"]])
    return seconds(partial(inferer.apply, voxels), 1, warm_up=False)


def monai_sample(scan: Scan) -> dict[str, torch.Tensor]:
    from monai.data import MetaTensor

    return {"image": MetaTensor(torch.from_numpy(scan.voxels)[None], torch.tensor(scan.grid.affine))}


def command(*words: object, repeats: int = 3) -> tuple[float, float]:
    """The seconds and peak gigabytes of a whole `lungseg` command."""
    outputs = []
    line = [sys.executable, "-c", MEASURED, *map(str, words)]
    taken = seconds(lambda: outputs.append(subprocess.check_output(line, text=True)), repeats, warm_up=False)
    return taken, int(outputs[-1].split()[-1]) * 1024 / 1e9


def _clocks(segmenter: Segmenter, scans: list[Scan]) -> tuple[float, float]:
    """The wall time of segmenting `scans`, and the processor time outside the kernel."""
    start = os.times()
    for scan in scans:
        segmenter(scan)
    return os.times().elapsed - start.elapsed, os.times().user - start.user


class Benchmark:
    """Each public method is a section, and gives the rows of a table, the header first."""

    def __init__(self, ct: str | None, folder: Path, device: str = "cpu") -> None:
        """Only the cohort runs on another `device` than the CPU."""
        self.ct, self.folder, self.device = ct, folder, device

    @cached_property
    def large(self) -> Scan:
        return with_slices(read_scan(self.ct) if self.ct else thorax((512, 512, 133)).scan, 300)

    @cached_property
    def _sizes(self) -> dict[str, Scan]:
        return {
            "CT, one slice": thorax((512, 512, 1), seed=5).scan,
            "MR, 256x256x35": thorax((256, 256, 35), modality="mr", seed=6).scan,
            "CT, 512x512x300": self.large,
        }

    def _file(self, scan: Scan, name: str) -> Path:
        from lungseg.io.masks import write_scan

        write_scan(self.folder / name, scan)
        return self.folder / name

    def _segment(self, path: Path, method: str = "auto", repeats: int = 3) -> tuple[float, float]:
        mask = self.folder / "mask.nii.gz"
        return command("segment", path, "-o", mask, "--method", method, "--device", "cpu", repeats=repeats)

    def peers(self) -> Iterator[tuple[object, ...]]:
        from benchmarks.files import write_series
        from benchmarks.threshold import threshold_baseline

        yield "512x512x300 CT", "seconds", "times faster than lungmask", "peak GB"
        peer = lungmask_seconds(self.large, "cpu") if find_spec("lungmask") else float("nan")
        rows = {"lungmask, array to mask": (peer, "")}
        rows["threshold baseline, array to mask"] = seconds(partial(threshold_baseline, self.large), 3), ""
        for method in METHODS:
            rows[f"`{method}`, array to mask"] = seconds(partial(Segmenter(method, device="cpu"), self.large)), ""
        rows["`auto`, command, .nii.gz"] = self._segment(self._file(self.large, "large.nii.gz"))
        rows["`auto`, command, DICOM folder"] = self._segment(write_series(self.large, self.folder))
        yield from ((name, taken, f"{peer / taken:.0f}", peak) for name, (taken, peak) in rows.items())

    def interfaces(self) -> Iterator[tuple[object, ...]]:
        from lungseg.transforms import SegmentLungsd

        yield "scan", "method", "API, s", "MONAI transform, s", "command, s", "peak GB"
        for name, scan in self._sizes.items():
            path, sample = self._file(scan, "scan.nii.gz"), monai_sample(scan)
            for method in METHODS[: 3 if scan.modality == "ct" else 2]:
                segmenter, transform = (
                    Segmenter(method, device="cpu"),
                    SegmentLungsd("image", method=method, device="cpu"),
                )
                api, monai = (seconds(work, 3) for work in (partial(segmenter, scan), partial(transform, sample)))
                yield name, f"`{method}`", api, monai, *self._segment(path, method, 1)
        usage = partial(subprocess.check_output, [shutil.which("lungseg", path=Path(sys.executable).parent), "--help"])
        yield "none", "`--help`", "", "", seconds(usage), ""

    def features(self) -> Iterator[tuple[object, ...]]:
        """The times of lobes and `chest` include the lungs'. The rest start from a mask, but for their `segment`."""
        yield "scan", "feature", "API, s", "MONAI transform, s", "command, s"
        for number, (name, scan) in enumerate(self._sizes.items()):
            yield from ((name, *row) for row in self._features(scan, self._file(scan, f"scan{number}.nii.gz")))

    def _features(self, scan: Scan, path: Path) -> Iterator[tuple[object, ...]]:
        from lungseg.io.masks import write_mask
        from lungseg.metrics import score
        from lungseg.report.views import save_views
        from lungseg.transforms import SegmentLungsd

        def once(*words: object) -> float:
            return command(*words, repeats=1)[0]

        segmenter, mask = Segmenter(device="cpu"), path.with_name(f"mask_{path.name}")
        segment = partial(once, "segment", path, "--device", "cpu", "--overwrite", "-o")
        for labels in ("lobes", "chest") if min(scan.grid.shape) > 1 else ():
            api = seconds(lambda labels=labels: segmenter(scan).mask(labels), 3)
            monai = seconds(partial(SegmentLungsd("image", device="cpu", labels=labels), monai_sample(scan)), 3)
            yield f"`{labels}`", api, monai, segment(mask, "--labels", labels)
        result = segmenter(scan)
        result.save(mask)
        figures = once("measure", path, mask, "-o", path.with_suffix(".json"))
        yield "measuring", seconds(lambda: replace(result).record(), 3), "", figures
        yield "meshes", seconds(result.meshes, 1), "", segment(path.with_suffix(".stl"))
        views = partial(save_views, self.folder / "views.js", scan, *result.mask(), ())
        yield "review page", seconds(views, 3), "", segment(f"{path}.masks/")
        scoring = partial(score, result.labels, np.roll(result.labels, 1, 0), scan.grid)
        write_mask(label := path.with_name(f"label_{path.name}"), np.roll(result.labels, 1, 0), scan)
        yield "`evaluate`", seconds(scoring, 1), "", once("evaluate", mask, label)

    def cohort(self) -> Iterator[tuple[object, ...]]:
        """What each further scan adds to the command."""
        yield "cohort of 512x512x300 CTs", "seconds"
        first, taken = self._file(self.large, "large.nii.gz"), {}
        for count in (2, 22):
            (scans := self.folder / f"cohort{count}").mkdir()
            for number in range(count):
                (scans / f"{number}.nii.gz").hardlink_to(first)
            taken[count] = command("segment", scans, "-o", f"{scans}.masks/", "--device", self.device, repeats=1)[0]
            yield f"{count} scans", taken[count]
        yield "each further scan", (taken[22] - taken[2]) / 20
        yield "reading one", seconds(partial(read_scan, first))

    def scaling(self) -> Iterator[tuple[object, ...]]:
        """Ten short scans and one long one take turns, so that a slow spell of the machine falls on both."""
        yield "512x512x3,000 CT", "seconds", "times that of 300 slices", "without the kernel's time", "peak GB"
        long = with_slices(self.large, 3000, same_length=False)
        path = self._file(long, "long.nii")
        for method in METHODS:
            segmenter = Segmenter(method, device="cpu")
            segmenter(self.large)
            rounds = [[_clocks(segmenter, scans) for scans in ([self.large] * 10, [long])] for _ in range(3)]
            ten_short, one_long = np.median(rounds, 0)
            yield f"`{method}`", one_long[0], *(10 * one_long / ten_short), self._segment(path, method, 1)[1]
        copy = partial(np.copy, long.voxels)
        yield "a copy of it, into memory just freed", seconds(copy), "", "", ""
        time.sleep(10)
        yield "a copy of it, into memory long free", timed(copy)[1], "", "", ""

    def stages(self) -> Iterator[tuple[object, ...]]:
        yield HEADER
        yield from stage_rows(Segmenter(device="cpu"), self.large)


def main() -> None:
    sections = ("peers", "cohort", "interfaces", "features", "scaling", "stages")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ct", help="a 512x512 chest CT")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    args = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(args.ct, Path(folder))
        for name in args.only:
            section: Callable[[], Iterator[tuple[str, ...]]] = getattr(benchmark, name)
            header, *rows = section()
            print(table(header, rows), flush=True)


if __name__ == "__main__":
    main()
