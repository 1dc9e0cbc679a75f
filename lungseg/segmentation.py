"""The result of segmenting one scan."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lungseg.geometry import Outline, Scan


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The lungs of one scan.

    Attributes:
        labels: uint8 on the scan's grid; 1 is the patient's right lung and 2 the left.
        method: "auto", "snake" or "em".
        model: The model file's name and the start of its SHA-256, or None for a method without one.
        settings: The method's settings, as plain values.
        decisions: Everything decided on the user's behalf, about the input and by the method.
        concerns: Reasons to check the mask by eye. The quality flag is up when there are any.
    """

    scan: Scan
    labels: np.ndarray
    outlines: Callable[[], list[Outline]] = field(repr=False)
    method: str
    model: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    decisions: tuple[str, ...] = ()
    concerns: tuple[str, ...] = ()

    @cached_property
    def contours(self) -> list[Outline]:
        """Sub-voxel outlines in RAS+ millimetres, each in one slice of the slicing plane."""
        return self.outlines()

    @property
    def flagged(self) -> bool:
        return bool(self.concerns)
