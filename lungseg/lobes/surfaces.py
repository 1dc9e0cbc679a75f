"""A fissure as an elastic height field over a plane through its lung."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lungseg.lobes.pose import REACH, Pose

# Wavenumbers are counted in half waves over this length.
WAVE_MM = 100.0


@dataclass(frozen=True)
class Surface:
    """Heights over a plane that contains the left-right axis.

    In the plane, `across` runs to the patient's left and `along` runs backwards; `height` is on its upper side. All
    three are millimetres from the lung's centre. The heights are a sum of modes: in each direction a constant, a
    slope, and then cosines, which are the eigenfunctions of a snake's internal energy.

    Attributes:
        centre_mm: The lung's centre (3,).
        axes: Unit vectors (3, 3) across, along and up from the plane.
        scale_mm: The lung's spread (3,) in those directions.
        weights: Of each pair of modes, in units of `scale_mm[2]`, so that they suit a lung of any size.
    """

    centre_mm: Tensor
    axes: Tensor
    scale_mm: Tensor
    weights: Tensor

    @classmethod
    def placed(cls, pose: Pose, slope_degrees: float, weights: Tensor) -> "Surface":
        tall, deep, wide = pose.spread_mm.tolist()
        up, back = tall * math.sin(math.radians(slope_degrees)), deep * math.cos(math.radians(slope_degrees))
        length = math.hypot(up, back)
        axes = [[0, 0, 1], [up / length, back / length, 0], [back / length, -up / length, 0]]
        scale_mm = [wide, length, tall * deep / length]
        return cls(pose.centre_mm, weights.new_tensor(axes), weights.new_tensor(scale_mm), weights)

    def coordinates(self, points_mm: Tensor) -> Tensor:
        """Across, along and height (..., 3) of positions in the stack."""
        return (points_mm - self.centre_mm) @ self.axes.T

    def heights(self, across_mm: Tensor, along_mm: Tensor) -> Tensor:
        """Heights (U, V) in millimetres over a grid of positions (U,) and (V,)."""
        return self._waves(across_mm, 0) @ (self.weights * self.scale_mm[2]) @ self._waves(along_mm, 1).T

    def points(self, across_mm: Tensor, along_mm: Tensor) -> Tensor:
        """The surface's positions (U, V, 3) in the stack, over a grid (U,) and (V,)."""
        grid = torch.meshgrid(across_mm, along_mm, indexing="ij")
        return torch.stack([*grid, self.heights(across_mm, along_mm)], -1) @ self.axes + self.centre_mm

    def clearance(self, points_mm: Tensor) -> Tensor:
        """How far positions (n, 3) lie above the surface."""
        across, along, height = self.coordinates(points_mm).unbind(1)
        return height - ((self._waves(across, 0) @ self.weights) * self._waves(along, 1)).sum(1) * self.scale_mm[2]

    def modes(self, across_mm: Tensor, along_mm: Tensor) -> Tensor:
        """The value (n, modes) of every mode at positions (n,) and (n,)."""
        return (self._waves(across_mm, 0)[:, :, None] * self._waves(along_mm, 1)[:, None]).flatten(1)

    def compliance_mm(self, deviations: Tensor, tension: float, rigidity: float) -> Tensor:
        """The amplitude (modes,) at which each mode has an internal energy of one half.

        The offset and the two tilts do not bend the surface, so theirs are the shape prior's `deviations`.
        """
        first, second = (
            (torch.arange(count, device=deviations.device) - 1).clamp(min=0) * WAVE_MM / (2 * REACH * scale_mm)
            for count, scale_mm in zip(self.weights.shape, self.scale_mm)
        )
        squared = first[:, None] ** 2 + second**2
        compliance = (tension * squared + rigidity * squared**2).rsqrt()
        compliance[1] = 0
        compliance[:, 1] = 0
        compliance[0, 0], compliance[1, 0], compliance[0, 1] = deviations * self.scale_mm[2]
        return compliance.flatten()

    def moved(self, amplitudes_mm: Tensor) -> "Surface":
        return replace(self, weights=self.weights + amplitudes_mm.view_as(self.weights) / self.scale_mm[2])

    def through(self, points_mm: Tensor, compliance_mm: Tensor, error_mm: float = 1.0) -> "Surface":
        """The surface that best fits positions (n, 3), each known to within `error_mm`."""
        across, along, _ = self.coordinates(points_mm).unbind(1)
        modes = self.modes(across, along) * compliance_mm
        stiffness = torch.full_like(across, error_mm**-2)[None]
        return self.moved(equilibrium(modes, self.clearance(points_mm) * stiffness, stiffness)[0] * compliance_mm)

    def _waves(self, positions_mm: Tensor, axis: int) -> Tensor:
        scaled = (positions_mm / self.scale_mm[axis])[:, None]
        numbers = torch.arange(1, self.weights.shape[axis] - 1, device=scaled.device)
        phase = (scaled.clamp(-REACH, REACH) + REACH) * (math.pi / (2 * REACH))
        return torch.cat([torch.ones_like(scaled), scaled, torch.cos(phase * numbers)], 1)


def equilibrium(modes: Tensor, forces: Tensor, stiffness: Tensor) -> Tensor:
    """The amplitudes (B, M) at which surfaces rest, when springs (B, n) pull n of their points.

    `forces` are the springs' at zero amplitude: their stiffness times the height that they pull to. `modes` (n, M) are
    scaled by their compliance, so that the internal energy is half the sum of squared amplitudes.
    """
    system = ((modes.T * stiffness[:, None]) @ modes).double()
    system.diagonal(dim1=1, dim2=2).add_(1)
    forces = (forces @ modes).double()[..., None]
    # The system is positive definite by construction, and checking that would make the host wait for a GPU.
    lower, solve = torch.linalg.cholesky_ex(system).L, torch.linalg.solve_triangular
    return solve(lower.mT, solve(lower, forces, upper=False), upper=True)[..., 0].float()
