"""What the benchmarks share."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from lungseg.training.cases import Labelled


def labelled(folder: str) -> list["Labelled"]:
    from lungseg.io.cases import find_cases
    from lungseg.training.cases import read_case

    return [read_case(case) for case in find_cases(folder)]


def seconds(work: Callable[[], object], repeats: int = 5, warm_up: bool = True) -> float:
    """The median wall time of `work`."""
    times = []
    for _ in range(repeats + warm_up):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table; floats get three significant digits."""
    lines = [header, ["---"] * len(header), *rows]
    cells = ((f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in line) for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)
