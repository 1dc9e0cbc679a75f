"""Outlines of the left and right lung in CT and MR scans."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"
__all__ = ["Grid", "LungsegError", "Method", "Scan", "Segmentation", "Segmenter", "measure_mask", "read_scan"]

if TYPE_CHECKING:
    from lungseg.errors import LungsegError
    from lungseg.geometry import Grid, Scan
    from lungseg.io.scans import read_scan
    from lungseg.measuring import measure_mask
    from lungseg.methods.base import Method
    from lungseg.segmentation import Segmentation
    from lungseg.segmenter import Segmenter

# Resolved on first use, so that `lungseg --help` imports neither numpy nor torch.
_HOMES = {
    "Grid": "geometry",
    "LungsegError": "errors",
    "Method": "methods.base",
    "Scan": "geometry",
    "Segmentation": "segmentation",
    "Segmenter": "segmenter",
    "measure_mask": "measuring",
    "read_scan": "io.scans",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lungseg' has no attribute {name!r}")
    return getattr(import_module(f"lungseg.{_HOMES[name]}"), name)
