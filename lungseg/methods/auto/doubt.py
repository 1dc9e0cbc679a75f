"""Concerns and decisions that follow from the network's own estimate."""

import math
from collections.abc import Iterator

import cc3d
import numpy as np

from lungseg.labels import CHEST, EFFUSION, LEFT, PNEUMOTHORAX, RIGHT, SIDES
from lungseg.methods.auto.estimate import Estimate
from lungseg.methods.auto.pose import is_upside_down, roll_of
from lungseg.methods.base import Doubt
from lungseg.networks.chest import WHOLE
from lungseg.ops.profiling import stage
from lungseg.ops.regions import boundary, bounding_box, grown
from lungseg.plausibility import volume_concerns
from lungseg.stack import Stack

# A voxel is in doubt when two answers each have at least this probability.
RIVAL = 0.25
# Doubt is a concern when it covers more than this share of a lung. On synthetic chests, that catches three in four
# masks with a Dice under 0.9.
DOUBTFUL_SHARE = 0.04
# A small lung counts as having this share of both, and this many coarse voxels. With fewer, the pose is a guess.
LEAST_SHARE_OF_BOTH, LEAST_VOXELS = 0.13, 600
# Beside a whole lung, a sliver of the other is smaller than this. On synthetic chests, none reached a Dice of 0.9.
SLIVER_VOXELS, SLIVER_SHARE = 1000, 0.05
# In slabs through the ends of the training CTs' lungs, one in five smaller than this had a Dice under 0.9; and one in
# a hundred of the larger.
TIP_VOXELS = 300
# Sizes, relative to an adult's, and turns in degrees, that the user is told of.
SMALL, LARGE, TURNED_DEG, INVERTED_DEG = 0.6, 1.5, 40, 135
# No newborn is smaller than this.
SMALLEST = 0.18

_RIVALS = {0: "lies outside the lungs", **{label.value: label.name for label in CHEST}}


@stage("doubt")
def judge(stack: Stack, estimate: Estimate) -> tuple[list[str | Doubt], list[str]]:
    """The concerns, and the decisions."""
    shares, lung = estimate.shares, estimate.lung
    found, right = lung > WHOLE // 2, shares[RIGHT] >= shares[LEFT]
    voxels = {RIGHT: int(np.count_nonzero(found & right)), LEFT: int(np.count_nonzero(found & ~right))}
    concerns, decisions = _pose(estimate) if sum(voxels.values()) > LEAST_VOXELS else ([], [])
    # Partial volumes make a shell of middling shares one voxel thick around any lung. Real doubt is thicker.
    undecided = np.maximum(np.minimum(lung, WHOLE - lung), np.minimum(shares[RIGHT], shares[LEFT])) > RIVAL * WHOLE
    doubtful = grown(undecided & ~boundary(undecided, [a for a in range(3) if lung.shape[a] > 2])) & undecided
    for side, mask in ((RIGHT, doubtful & right), (LEFT, doubtful & ~right)):
        least = DOUBTFUL_SHARE * max(voxels[side], LEAST_SHARE_OF_BOTH * sum(voxels.values()), LEAST_VOXELS)
        if np.count_nonzero(mask) > least:
            concerns.append(_doubt(estimate, side, mask))

    ml = {side: count * estimate.voxel_ml for side, count in voxels.items()}
    # A lung that the scan's edge may cut says nothing about the other's size.
    cut = bool(found[:, :, [0, -1]].any())
    concerns += volume_concerns(stack, ml, estimate.size, compare=not cut)
    concerns += _slivers(voxels, cut)
    for value in (EFFUSION, PNEUMOTHORAX):
        if amount_ml := np.count_nonzero(shares[value] > WHOLE // 2) * estimate.voxel_ml:
            decisions.append(f"About {_amount(amount_ml)} of {CHEST[value].name} was left out of the lungs.")
    return concerns, decisions


def _slivers(voxels: dict[int, int], cut: bool) -> Iterator[str]:
    """Concerns about lungs of which so few `voxels` are in view that their outline is mostly partial volume."""
    both = sum(voxels.values())
    least = max(TIP_VOXELS, min(SLIVER_VOXELS, SLIVER_SHARE * both) if cut else 0)
    for side, name in SIDES.items():
        if 0 < voxels[side] < least:
            yield f"Only a sliver of the {name} lung is in view, so its outline is rough."
        elif not voxels[side] and 0 < both < SLIVER_VOXELS:
            yield f"So little lung is in view that the tip of the {name} lung may have been missed."


def _pose(estimate: Estimate) -> tuple[list[str | Doubt], list[str]]:
    concerns: list[str | Doubt] = []
    decisions, degrees = [], abs(math.degrees(roll_of(estimate.shares, estimate.spacing_mm)))
    if is_upside_down(estimate.shares):
        concerns.append("The header's head and feet contradict the anatomy, so the sides may be swapped too.")
    if degrees > INVERTED_DEG:
        concerns.append(
            "The header's front and back contradict the anatomy. The sides follow the anatomy, as for a patient lying "
            "prone; if the image is mirrored instead, they are swapped."
        )
    elif degrees > TURNED_DEG:
        decisions.append(
            f"The patient is turned by about {round(degrees, -1):.0f} degrees; the sides follow the anatomy."
        )
    size = f"The chest is about {estimate.size:.2g} times the width of an adult's"
    if not SMALLEST < estimate.size < LARGE:
        concerns.append(f"{size}; unless it is an animal's, check the voxel size.")
    elif estimate.size < SMALL:
        decisions.append(f"{size}, and was enlarged for the network.")
    return concerns, decisions


def _doubt(estimate: Estimate, side: int, mask: np.ndarray) -> Doubt:
    """What is in doubt, how much of it, and where most of it lies."""
    rivals = estimate.shares[:, mask].sum(1)
    rivals[side] = 0
    largest = cc3d.largest_k(mask.view(np.uint8), 1) > 0
    amount = _amount(np.count_nonzero(mask) * estimate.voxel_ml)
    sentence = f"It is unclear whether {amount} is {SIDES[side]} lung or {_RIVALS[int(rivals.argmax())]}."
    return Doubt(sentence, estimate.in_stack(bounding_box(largest)))


def _amount(ml: float) -> str:
    return f"{ml:.0f} ml" if ml >= 10 else f"{ml:.2g} ml"
