"""The CUDA tests, CPU against CUDA masks, and GPU timings, on phantoms alone: `python -m benchmarks.gpu`."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.common import seconds, table
from benchmarks.speed import METHODS, lungmask_seconds, with_slices
from benchmarks.stages import stage_rows
from lungseg import Segmenter
from lungseg.metrics import dice
from lungseg.phantom import thorax


def windows_per_second(device: str, batch_size: int, steps: int = 200) -> float:
    """Of the paper's MLP under Lightning, with sampling, gathering and the optimiser, once it is warm."""
    from lungseg.io.masks import write_mask, write_scan
    from lungseg.training.config import EXPERIMENTS, TrainConfig
    from lungseg.training.module import LungModule
    from lungseg.training.run import train

    ends: list[float] = []

    def mark(module: LungModule) -> None:
        if device == "cuda":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as folder, patch.object(LungModule, "on_train_epoch_end", mark):
        for seed in range(2):
            phantom = thorax((256, 256, 35), modality="mr", seed=seed)
            write_scan(Path(folder, f"cases/{seed}/image.nii"), phantom.scan)
            write_mask(Path(folder, f"cases/{seed}/label.nii"), phantom.labels, phantom.scan)
        trainer = {"max_epochs": 2, "steps_per_epoch": steps, "batch_size": batch_size, "accelerator": device}
        changes = {"data.root": f"{folder}/cases", "out": f"{folder}/run", "trainer": trainer}
        train(TrainConfig().changed(EXPERIMENTS["middleton2004"]).changed(changes))
    return steps * batch_size / (ends[1] - ends[0])


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device here; run benchmarks.speed instead.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    failed = subprocess.call([sys.executable, "-m", "pytest", "-q", "tests/test_devices.py"])
    scan, rows = with_slices(thorax((512, 512, 133)).scan, 300), []
    for method in METHODS:
        on_cpu, on_gpu = (Segmenter(method, device=device) for device in ("cpu", "cuda"))
        torch.cuda.reset_peak_memory_stats()
        agreement = min(dice(on_gpu(scan).labels, on_cpu(scan).labels).values())
        peak_gb = torch.cuda.max_memory_allocated() / 1e9
        rows.append((f"`{method}`", 1e3 * seconds(partial(on_gpu, scan), 9), f"{agreement:.5f}", peak_gb))
    if find_spec("lungmask"):
        rows.append(("lungmask", f"{1e3 * lungmask_seconds(scan, 'cuda'):.0f}", "", ""))
    print(table(("512x512x300, host to host", "ms", "Dice with the CPU's mask", "peak GPU GB"), rows), flush=True)
    header = ("stage of `auto`", "ms", "floor, ms", "GFLOP", "operations", "reads from the device")
    print(table(header, stage_rows(Segmenter(device="cuda"), scan)), flush=True)
    for size in (4096, 1 << 20):
        print(f"Training, {size} windows a step: {windows_per_second('cuda', size) / 1e6:.1f} million a second")
    return failed


if __name__ == "__main__":
    sys.exit(main())
