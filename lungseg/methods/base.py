"""What the methods have in common."""

from collections.abc import Callable
from dataclasses import dataclass

from lungseg.contours.batch import Contours
from lungseg.geometry import PLANES
from lungseg.settings import Settings, setting

# Called as the contours move, with the step number and the contours.
Progress = Callable[[int, Contours], None]


@dataclass
class MethodSettings(Settings):
    """Attributes:
    plane: The plane of the slices in which contours move.
    """

    plane: str = setting("axial", choices=tuple(PLANES))


@dataclass(frozen=True)
class Found:
    """A method's answer.

    Attributes:
        contours: Labelled 1 (right) and 2 (left); contours with other labels are not painted.
        concerns: One sentence for each reason to doubt the answer. Any of them raises the quality flag.
        decisions: One sentence for each thing that the user should know, but need not check.
    """

    contours: Contours
    concerns: tuple[str, ...] = ()
    decisions: tuple[str, ...] = ()
