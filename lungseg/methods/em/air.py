"""Classifying a CT's air as right lung, left lung or other gas: in 3D, on coarse axial slices (S, H, W) in HU.

Eroding the air inside the body separates it into cores. Each core is classified, and then seeds a watershed that
labels the rest of the air.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lungseg.hounsfield import AIR_HU, LOWEST_HU
from lungseg.labels import LEFT, RIGHT
from lungseg.methods.em.body import centre_column, find_body, inner_air
from lungseg.ops.memory import by_chunks, compact
from lungseg.ops.morphology import bounding_box, close, components, dilate, enclosed, erode, look_up, watershed

# The label of air that is not lung: the airways, the oesophagus and the bowel.
GAS = 3
# Most of a lung is denser than this, because it holds tissue; pure gas is not.
GAS_HU = -930.0
# Eroding by this radius separates the table from the body, and the lungs from the bronchi and each other.
EROSION_MM = 3.1
# A core's size is its mean cross-section: its volume over the scan's length, which counts as this at most.
CHEST_MM = 150.0
# The least size of the largest core for a scan to hold any lung.
LEAST_LUNG_MM2 = 300.0
# The same for a core that the scan's first or last slice cuts.
LEAST_CUT_LUNG_MM2 = 100.0
# A larger core is lung, whatever its density.
LARGEST_GAS_MM2 = 4000.0
# The largest cross-section of the trachea or a main bronchus.
LARGEST_AIRWAY_MM2 = 600.0
# How far the mediastinum may lie from the body's centre.
LARGEST_SHIFT_MM = 45.0
# The height of one level of the watershed.
LEVEL_HU = 40.0


def classify_air(hu: Tensor, level_hu: float, dense_hu: float, spacing_mm: Sequence[float]) -> Tensor:
    """Label the air in the body, which is below `level_hu`, as RIGHT, LEFT or GAS in uint8.

    The labels spread on into tissue below `dense_hu`, such as ground glass, where that is thicker than the
    partial volume at a wall. Air that is connected to no core stays 0.
    """
    body = find_body(hu >= level_hu, EROSION_MM, spacing_mm)
    inner, possible = inner_air(hu, level_hu, body)
    labels = torch.zeros_like(inner, dtype=torch.uint8)
    if not inner.any():
        return labels
    box = bounding_box(inner, margin=8)
    centre = centre_column(body, spacing_mm[2]) - box[2].start
    hu, inner = compact(hu[box]), compact(inner[box])
    dark = inner & (hu < (hu.flatten()[::7][inner.flatten()[::7]].median() + level_hu) / 2)
    seeds = _seeds(hu, dark, centre, min(len(labels) * spacing_mm[0], CHEST_MM), spacing_mm)
    ground_glass = erode(hu < dense_hu, 1, (1, 1, 1)) & (hu >= level_hu)
    levels = by_chunks(lambda part: (hu[part] - LOWEST_HU).div_(LEVEL_HU).clamp_(0, 255).to(torch.uint8), hu)
    labels[box] = watershed(seeds, levels, possible[box] | ground_glass)
    return labels


def _classify_cores(hu: Tensor, eroded: Tensor, voxel_mm2: float) -> tuple[Tensor, Tensor, float]:
    """Flat indices of the `eroded` voxels that are lung and that are gas, and the lung's median HU."""
    flat, width = eroded.flatten(), eroded.shape[2]
    where = flat.nonzero()[:, 0]
    cores, count = components(eroded)
    core, values = cores.flatten()[where], hu.flatten()[where]

    def count_per_core(chosen: Tensor) -> Tensor:
        return torch.bincount(core * 2 + chosen, minlength=2 * count)[1::2]

    voxels = torch.bincount(core, minlength=count)
    size_mm2 = voxels * voxel_mm2
    # Vessels make holes in lung, so its 2D Euler number (convex minus concave corners) is at most zero.
    above, beside, diagonal = (flat[(where - step).clamp(min=0)] for step in (width, 1, width + 1))
    euler = count_per_core(~above & ~beside) - count_per_core(above & beside & ~diagonal)
    vascular = (euler <= 0) & (size_mm2 > LEAST_LUNG_MM2)
    certain = vascular | (size_mm2 > LARGEST_GAS_MM2)
    cut_off = count_per_core((where < eroded[0].numel()) | (where >= len(flat) - eroded[0].numel())) > 0
    lung = certain | (2 * count_per_core(values > GAS_HU) > voxels)
    largest = (size_mm2 * (lung & (size_mm2 > torch.where(cut_off, LEAST_CUT_LUNG_MM2, LEAST_LUNG_MM2)))).max()
    if not largest:
        return where[:0], where[:0], GAS_HU
    lung &= size_mm2 > 0.05 * largest  # small cores are left to the watershed
    lung_hu = float(values[::5][lung[core[::5]]].median().nan_to_num(GAS_HU))
    darker = 2 * count_per_core(values < min(lung_hu - 15, _halfway_to_air(lung_hu) + 15)) > voxels
    # One lung may well be darker than the other, so a large core is not gas for that alone.
    gas = darker & ~certain & ~(lung & (size_mm2 > 0.25 * largest))
    return where[(lung & ~gas)[core]], where[gas[core]], lung_hu


def _halfway_to_air(lung_hu: float) -> float:
    """The level halfway between these lungs and pure air."""
    return (lung_hu + AIR_HU) / 2


def _seeds(hu: Tensor, dark: Tensor, centre: float, length_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    """The cores of the `dark` air, labelled RIGHT, LEFT or GAS, and 0 where that is ambiguous."""
    seeds = torch.zeros_like(dark, dtype=torch.uint8)
    eroded = erode(dark, EROSION_MM, spacing_mm)
    where, gas, lung_hu = _classify_cores(hu, eroded, math.prod(spacing_mm) / length_mm)
    if not len(where):
        return seeds
    seeds.view(-1)[gas] = GAS

    in_slice = (where % hu[0].numel()).int()
    row, column = in_slice // hu.shape[2], in_slice % hu.shape[2]
    profile = torch.bincount(column, minlength=hu.shape[2]).float()
    midline, reach, single_side = _midline(profile, centre, LARGEST_SHIFT_MM / spacing_mm[2])
    offset = (column - midline).abs() / reach
    if single_side is None:
        # Near the midline, a core takes the side of the rest of its cross-section, if that has just one.
        sides = seeds.new_full(column.shape, LEFT).masked_fill_(column < midline, RIGHT).mul_(offset > 1.5)
        sections, count = components(eroded, by_slice=True)
        section = sections.flatten()[where]
        votes = torch.bincount((section * 3).add_(sides), minlength=3 * count).view(-1, 3)
        for side in (RIGHT, LEFT):
            sides.masked_fill_((votes[:, side] > 20 * votes[:, RIGHT + LEFT - side]).index_select(0, section), side)
    else:
        sides = torch.full_like(column, single_side, dtype=torch.uint8)
    # Pure air near the midline may be a main bronchus, so the watershed decides.
    clear = (hu.flatten()[where] > _halfway_to_air(lung_hu)) | (offset > 2.5)
    seeds.view(-1)[where] = sides * clear

    front, back = (int(value) for value in row.aminmax())
    rows = slice(front + (back - front) // 8, back + 1 - (back - front) // 8)
    columns = slice(max(0, round(midline - 2 * reach)), max(1, round(midline + 2 * reach)))
    middle = (slice(None), rows, columns)
    if dark[middle].numel():
        airways = _small_sections(dark[middle], LARGEST_AIRWAY_MM2 / (spacing_mm[1] * spacing_mm[2]))
        # Tips of lung have small cross-sections too, but the trachea is the 3D component with the most dark air.
        chains, count = components(airways, corners=True)
        airways &= hu[middle] <= lung_hu
        sizes = torch.bincount(chains[airways], minlength=count)
        seeds[middle].masked_fill_(airways & look_up(2 * sizes > sizes.max(), chains), GAS)
    return seeds


def _midline(profile: Tensor, centre: float, shift: float) -> tuple[float, float, int | None]:
    """The column between the lungs, how many columns the trachea may lie from it, and the side of a single lung.

    Args:
        profile: (W,) the lung voxels in each column.
        centre: The column of the body's centre.
        shift: The most columns by which the mediastinum may lie to one side of it.
    """
    columns = torch.arange(len(profile), device=profile.device)
    peak = torch.minimum(profile.cummax(0).values, profile.flip(0).cummax(0).values.flip(0))
    depth = (peak - profile) * (profile < 0.5 * peak) * ((columns - centre).abs() < shift)
    occupied = columns[profile > 0]
    width = float(occupied[-1] - occupied[0]) + 1
    if depth.max() < 0.03 * profile.max():
        return centre, 0.15 * width, RIGHT if (profile * (columns - centre)).sum() < 0 else LEFT
    valley = columns[depth > 0.5 * depth.max()]
    return centre if valley[0] <= centre <= valley[-1] else float(valley.median()), 0.075 * width, None


def _small_sections(mask: Tensor, largest: float) -> Tensor:
    """The cross-sections of fewer than `largest` pixels that do not touch the slices' borders."""
    sections, count = components(mask, by_slice=True)
    small = torch.bincount(sections.flatten(), minlength=count) < largest
    small[torch.cat([sections[:, [0, -1]].flatten(), sections[:, :, [0, -1]].flatten()])] = False
    return look_up(small, sections) & mask


def filled_lung(labels: Tensor, side: int, closing_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    """One side's air as a mask, with the vessels, nodules and masses that it surrounds."""
    lung = labels == side
    if lung.any():
        box = bounding_box(lung)
        near = labels[box].contiguous()
        airways = dilate(erode(near == GAS, EROSION_MM, spacing_mm), 2 * EROSION_MM, spacing_mm)
        closed = close(near == side, closing_mm, spacing_mm)
        # The diaphragm has no lung below it, and the hilum none on its inner side.
        surrounded = enclosed(closed, 0) & enclosed(closed, 1) & enclosed(closed, 2)
        airways &= (near != side) & ~(enclosed(near == side, 1) & enclosed(near == side, 2))
        lung[box] = close(surrounded, closing_mm, spacing_mm) & ~airways & (near != RIGHT + LEFT - side)
    return lung
