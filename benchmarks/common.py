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


def now() -> float:
    """The wall clock in seconds, once any GPU in use has finished its work."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed[T](work: Callable[[], T]) -> tuple[T, float]:
    """What `work` returns, and its wall time."""
    start = now()
    return work(), now() - start


def seconds(work: Callable[[], object], repeats: int = 5, warm_up: bool = True) -> float:
    """The median wall time of `work`."""
    return statistics.median([timed(work)[1] for _ in range(repeats + warm_up)][warm_up:])


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table; floats get three significant digits, or all those before the point."""
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(_cell, line))} |\n" for line in lines)


def _cell(value: object) -> str:
    return format(value, ".3g" if abs(value) < 999 else ".0f") if isinstance(value, float) else str(value)
