"""The CUDA tests, CPU against CUDA masks, and GPU timings: `python -m benchmarks.gpu [--ct SCAN] [--only ...]`.

It needs only what segmenting an array needs. The tests also need pytest, and training its own libraries.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.common import now, seconds, table
from benchmarks.speed import METHODS, Benchmark, lungmask_seconds
from benchmarks.stages import HEADER, stage_rows
from lungseg import Scan, Segmenter
from lungseg.metrics import dice
from lungseg.phantom import thorax

SECTIONS = ("tests", "methods", "stages", "cohort", "training")


def windows_per_second(device: str, batch_size: int, steps: int = 200) -> float:
    """Of the paper's MLP under Lightning, with sampling, gathering and the optimiser, once it is warm."""
    from lungseg.io.masks import write_mask, write_scan
    from lungseg.training.config import EXPERIMENTS, TrainConfig
    from lungseg.training.module import LungModule
    from lungseg.training.run import train

    ends: list[float] = []

    def mark(module: LungModule) -> None:
        ends.append(now())

    with tempfile.TemporaryDirectory() as folder, patch.object(LungModule, "on_train_epoch_end", mark):
        for seed in range(2):
            phantom = thorax((256, 256, 35), modality="mr", seed=seed)
            write_scan(Path(folder, f"cases/{seed}/image.nii"), phantom.scan)
            write_mask(Path(folder, f"cases/{seed}/label.nii"), phantom.labels, phantom.scan)
        trainer = {"max_epochs": 2, "steps_per_epoch": steps, "batch_size": batch_size, "accelerator": device}
        changes = {"data.root": f"{folder}/cases", "out": f"{folder}/run", "trainer": trainer}
        train(TrainConfig().changed(EXPERIMENTS["middleton2004"]).changed(changes))
    return steps * batch_size / (ends[1] - ends[0])


def _other_uses(scan: Scan) -> dict[str, Callable[[], object]]:
    segmenter, affine = Segmenter(device="cuda"), scan.grid.affine
    return {
        "`auto`, from an array": partial(segmenter, scan.voxels, affine),
        "`auto`, from a CUDA tensor": partial(segmenter, torch.from_numpy(scan.voxels).cuda(), affine),
        "`auto` with lobes": lambda: segmenter(scan).lobes,
    }


def method_table(scan: Scan) -> str:
    rows: list[tuple[object, ...]] = []
    for method in METHODS:
        on_cpu, on_gpu = (Segmenter(method, device=device) for device in ("cpu", "cuda"))
        torch.cuda.reset_peak_memory_stats()
        agreement = min(dice(on_gpu(scan).labels, on_cpu(scan).labels).values())
        peak_gb = torch.cuda.max_memory_allocated() / 1e9
        taken = seconds(partial(on_gpu, scan), warm_up=False)
        rows.append((f"`{method}`", 1e3 * taken, f"{agreement:.5f}", peak_gb))
    rows += [(name, 1e3 * seconds(work), "", "") for name, work in _other_uses(scan).items()]
    if find_spec("lungmask"):
        rows.append(("lungmask", 1e3 * lungmask_seconds(scan, "cuda"), "", ""))
    size = "x".join(map(str, scan.grid.shape))
    return table((f"{size}, host to host", "ms", "Dice with the CPU's mask", "peak GPU GB"), rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ct", help="a chest CT, which is resampled to 300 slices; by default, a phantom")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    args, failed = parser.parse_args(), 0
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device here; run benchmarks.speed instead.")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    folder = tempfile.TemporaryDirectory()
    benchmark = Benchmark(args.ct, Path(folder.name), "cuda")
    if "methods" in args.only:
        print(method_table(benchmark.large))
    if "stages" in args.only:
        print(table(HEADER, stage_rows(Segmenter(device="cuda"), benchmark.large)))
    try:
        if "cohort" in args.only:
            header, *rows = benchmark.cohort()
            print(table(header, rows))
        if "tests" in args.only:
            import pytest

            failed = pytest.main(["-q", "-m", "cuda", str(Path(__file__).parents[1] / "tests/test_cuda.py")])
        for size in (4096, 1 << 20) if "training" in args.only else ():
            print(f"Training, {size} windows a step: {windows_per_second('cuda', size) / 1e6:.1f} million a second")
    except ModuleNotFoundError as error:
        print(f"The rest was skipped, because {error.name} is not installed.")
    finally:
        folder.cleanup()
    return failed


if __name__ == "__main__":
    sys.exit(main())
