"""Active surfaces: many at once, each pulled along its columns towards the MLP's marks.

As in the contour engine, each step reads a profile across the surface at every point, and then solves for the
internal forces implicitly. The profiles are blurred less and less, so that a surface feels distant marks first.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lungseg.lobes.evidence import COLUMN_MM, STRIDE
from lungseg.lobes.marks import Marks, Profiles
from lungseg.lobes.settings import LobeSettings
from lungseg.lobes.surfaces import Surface, equilibrium

COLUMN_CM2 = (STRIDE * COLUMN_MM / 10) ** 2
# The sigmas by which profiles are blurred in turn, when searching and when refining.
SEARCH_BLURS_MM = (5.0, 3.0, 2.0)
REFINE_BLURS_MM = (4.0, 2.5, 1.5)
# The search bends surfaces in only this many modes, the softest.
SEARCH_MODES = 36
# Starting tilts are tried at these multiples of their standard deviations.
TILTS = (-2.8, -2.1, -1.4, -0.7, 0.0, 0.7, 1.4, 2.1, 2.8)
# Surfaces count as different when their root mean square distance is more than this.
APART_MM = 7.0


class ActiveSurface:
    """The elastic model of one fissure in one lung. A state of it is the amplitudes (M,) of its modes.

    Args:
        mean: The shape prior's surface, at which all the amplitudes are 0.
        deviations: The prior's standard deviations (3,) of its offset and tilts.
    """

    def __init__(self, mean: Surface, deviations: Tensor, settings: LobeSettings) -> None:
        self.mean, self.settings = mean, settings
        self.compliance_mm = mean.compliance_mm(deviations, settings.tension, settings.rigidity)

    def surface(self, amplitudes: Tensor) -> Surface:
        return self.mean.moved(amplitudes * self.compliance_mm)

    def profiles(self, marks: Marks, floor: Surface | None) -> Profiles:
        return marks.profiles(self.mean, self.compliance_mm, floor)

    def search(self, profiles: Profiles, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` different states (B, M) that many starts come to rest in, and their energies (B,)."""
        rigid = [0, self.mean.weights.shape[1], 1]  # the offset and the two tilts
        softest = [
            mode for mode in self.compliance_mm.argsort(descending=True, stable=True).tolist() if mode not in rigid
        ]
        used = torch.tensor([*rigid, *softest][:SEARCH_MODES], device=self.compliance_mm.device)
        few = replace(profiles, modes=profiles.modes[:, used])
        states, energies = self._settled(few, F.pad(self._starts(few), (0, len(used) - 3)), SEARCH_BLURS_MM)
        best = _lowest_apart(states, energies, few.modes, count)
        return states.new_zeros(len(best), len(self.compliance_mm)).index_copy(1, used, states[best]), energies[best]

    def refined(self, profiles: Profiles, amplitudes: Tensor) -> Tensor:
        return self._settled(profiles, amplitudes[None], REFINE_BLURS_MM)[0][0]

    def _settled(self, profiles: Profiles, states: Tensor, blurs_mm: Sequence[float]) -> tuple[Tensor, Tensor]:
        """Move states (B, M) downhill. Returns them and their energies."""
        for tables in profiles.blurred(blurs_mm):
            springs = self.settings.attraction * COLUMN_CM2 * tables[1:]
            for _ in range(self.settings.steps):
                states = equilibrium(profiles.modes, *profiles.read(springs, states))
        return states, self._energies(states, profiles.read(tables[:1], states)[0].sum(1))

    def _energies(self, states: Tensor, log_likelihoods: Tensor) -> Tensor:
        return states.square().sum(1) / 2 - self.settings.attraction * COLUMN_CM2 * log_likelihoods

    def _starts(self, profiles: Profiles) -> Tensor:
        """The offsets and tilts (B, 3) of the mean fissure that have the least energy, judged on a third of it."""
        third = Profiles(*(each[::3] for each in vars(replace(profiles, modes=profiles.modes[:, :3])).values()))
        tilts, steps = third.modes.new_tensor(TILTS), int(self.settings.search_mm / SEARCH_BLURS_MM[0])
        offsets_mm = torch.arange(-steps, steps + 1, device=tilts.device) * SEARCH_BLURS_MM[0]
        tried = torch.cartesian_prod(offsets_mm / self.compliance_mm[0], tilts, tilts)
        energies = self._energies(tried, 3 * third.read(third.blurred(SEARCH_BLURS_MM[:1])[0, :1], tried)[0].sum(1))
        return tried[_lowest_apart(tried, energies, third.modes, self.settings.starts)]


def _lowest_apart(states: Tensor, energies: Tensor, modes: Tensor, count: int) -> list[int]:
    """The indices of up to `count` states, from the lowest energy up, none of which is near an earlier one."""
    # Each choice depends on the one before, so they are made on the host.
    amplitudes, metric, chosen = states.cpu().numpy(), (modes.T @ modes / len(modes)).cpu().numpy(), list[int]()
    left = energies.cpu().numpy()
    while len(chosen) < count and np.isfinite(left).any():
        chosen.append(int(left.argmin()))
        apart = amplitudes - amplitudes[chosen[-1]]
        left = np.where(((apart @ metric) * apart).sum(1) < APART_MM**2, np.inf, left)
    return chosen
