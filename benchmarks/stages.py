"""Each stage's time, its floor, and the operations and synchronisations that it would cost on any device.

A stage is any range that the package names with `lungseg.ops.profiling.stage`.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import now, seconds
from lungseg import Scan, Segmenter
from lungseg.ops import memory, profiling

HEADER = ("stage", "ms", "floor, ms", "GFLOP", "operations", "reads from the device")
WHOLE = "whole call"
# The least bytes that a stage moves for each voxel of an int16 scan.
BYTES_PER_VOXEL = {"resample": 2, "rasterise": 1, "restore": 2, WHOLE: 3}
# Operations after which the host waits for the device: they return a value, or a tensor whose size depends on one.
WAITS = {"_local_scalar_dense", "nonzero", "equal", "repeat_interleave", "_unique2", "bincount", "masked_select"}


class _Count(TorchDispatchMode):
    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__.split(".")[0]
        masked = name == "index" and any(index is not None and index.dtype == torch.bool for index in args[1])
        self.counts.update(operations=not func.is_view, waits=name in WAITS or masked)
        return func(*args, **(kwargs or {}))


class _CountCopies(TorchFunctionMode):
    """Counts the copies to the host, which on a CPU never reach the dispatcher."""

    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self.counts = counts

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.counts.update(waits=func in (torch.Tensor.tolist, torch.Tensor.cpu))
        return func(*args, **(kwargs or {}))


def _by_stage(segmenter: Segmenter, scan: Scan, meter: Callable[[], dict[str, float]]) -> dict[str, Counter[str]]:
    """Segment once, and give how much each of the meter's readings rose within each stage."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)

    @contextmanager
    def metered(name: str) -> Iterator[None]:
        before = meter()
        yield
        totals[name].update({key: value - before[key] for key, value in meter().items()})

    with patch.object(profiling, "record_function", metered), metered(WHOLE):
        segmenter(scan)
    return totals


def stage_rows(segmenter: Segmenter, scan: Scan) -> Iterator[tuple[object, ...]]:
    """The floor is the larger of the bytes over the copy rate and the products over the matrix rate."""
    runs = [_by_stage(segmenter, scan, lambda: {"seconds": now()}) for _ in range(5)]
    counts = Counter(operations=0, waits=0)
    with ExitStack() as modes:
        modes.enter_context(patch.object(memory, "CPU_CHUNK", memory.GPU_CHUNK))  # counted with a GPU's chunks
        modes.enter_context(_CountCopies(counts))
        flops = modes.enter_context(FlopCounterMode(display=False))
        modes.enter_context(_Count(counts))
        counted = _by_stage(segmenter, scan, lambda: {**counts, "flops": flops.get_total_flops()})

    source, target = (torch.ones(1 << 26, device=segmenter.device) for _ in range(2))
    bytes_per_s = 2 * source.nbytes / seconds(lambda: target.copy_(source))
    square = torch.randn(2048, 2048, device=segmenter.device)
    flops_per_s = 2 * 2048**3 / seconds(lambda: square @ square)
    for name, count in counted.items():
        taken = statistics.median(run[name]["seconds"] for run in runs)
        floor = max(BYTES_PER_VOXEL.get(name, 0) * scan.voxels.size / bytes_per_s, count["flops"] / flops_per_s)
        yield name, 1e3 * taken, 1e3 * floor or "", count["flops"] / 1e9, count["operations"], count["waits"]
    yield f"rates: {bytes_per_s / 1e9:.0f} GB/s, {flops_per_s / 1e9:.0f} GFLOP/s", "", "", "", "", ""
