"""Whether the lungs' volumes can be right."""

from lungseg.labels import SIDES
from lungseg.stack import Stack

LARGEST_LUNG_ML = 6000.0
# A lung under this share of the other is doubted, once the other is too large to be a sliver at the scan's end.
LEAST_SHARE, SLIVER_ML = 0.2, 400.0


def volume_concerns(stack: Stack, ml: dict[int, float], size: float = 1.0, compare: bool = True) -> list[str]:
    """From each lung's volume, in a body of `size` relative to an adult. With `compare`, also from their ratio."""
    (small, least), (large, most) = sorted(
        ((SIDES[side], volume) for side, volume in ml.items()), key=lambda item: item[1]
    )
    concerns = []
    if most > LARGEST_LUNG_ML:
        concerns.append(f"The {large} lung's {most:.0f} ml is more than a lung holds; check the voxel size.")
    if compare and most > SLIVER_ML * size**3 and least < LEAST_SHARE * most:
        concerns.append(f"The {small} lung has {max(least, 0):.0f} ml against the {large}'s {most:.0f} ml.")
    if stack.plane == "sagittal" and stack.shape[0] == 1 and most > 0:
        concerns.append("A single sagittal slice hardly shows its side; check which lung this is.")
    return concerns
