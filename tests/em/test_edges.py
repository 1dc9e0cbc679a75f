"""Thresholds, edges, circles and morphology against scikit-image, SciPy and known shapes."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import feature, filters, segmentation

from lungseg.edges.canny import canny
from lungseg.edges.hough import Hough, circle_pairs
from lungseg.edges.otsu import ct_threshold, otsu
from lungseg.ops import memory
from lungseg.ops.morphology import close, components, dilate, enclosed, watershed

SEEDS = st.integers(0, 10_000)


def discs(centres, radius, shape=(90, 130), pixel_mm=(2.0, 2.0)):
    """Dark discs on a bright slice, with a soft rim."""
    y, x = ((torch.arange(size) + 0.5) * step for size, step in zip(shape, pixel_mm))
    distance = torch.stack([torch.hypot(y[:, None] - cy, x - cx) for cy, cx in centres]).amin(0)
    return ((distance - radius) / 2).clamp(-1, 1)[None]


@given(SEEDS)
def test_otsu_matches_scikit_image(seed):
    rng = np.random.default_rng(seed)
    values = np.concatenate([rng.normal(-700, 150, rng.integers(2000, 9000)), rng.normal(0, 150, 5000)])
    width = np.ptp(values) / 256
    assert abs(otsu(torch.tensor(values), values.min(), values.max()) - filters.threshold_otsu(values)) < 2 * width


def test_padding_and_metal_do_not_move_the_threshold():
    hu = torch.full((1, 40, 40), 40.0)
    hu[:, :20], hu[:, :8], hu[:, -2:] = -850, -3024, 3000
    assert -520 < ct_threshold(hu) < -350


@given(st.floats(60, 90), st.floats(80, 110), st.floats(20, 45))
def test_edges_lie_on_a_circle_and_point_out_of_it(row, column, radius):
    edges = canny(discs([(row, column)], radius, pixel_mm=(2.0, 1.5)), (2.0, 1.5))
    outward = edges.points - torch.tensor([row, column])
    assert (outward.norm(dim=1) - radius).abs().max() < 0.35
    assert ((outward * edges.directions).sum(1) / radius).min() > 0.97
    assert edges.stroke_count == 1
    assert edges.sizes_mm[0] == pytest.approx(2 * np.pi * radius, rel=0.25)


def test_edges_are_those_of_scikit_image_and_strokes_can_be_cut():
    image = discs([(90, 70), (80, 190)], 40).sign()
    edges = canny(image, (2.0, 2.0))
    theirs = torch.tensor(np.argwhere(feature.canny(image[0].numpy(), 0.7, mode="nearest")) * 2.0 + 1).float()
    apart = torch.cdist(edges.points, theirs)
    assert max(apart.amin(0).max(), apart.amin(1).max()) < 2.5
    assert edges.stroke_count == 2
    cut = canny(image, (2.0, 2.0), stroke_mm=10.0)
    assert cut.stroke_count > 50
    assert torch.equal(cut.sizes_mm, edges.sizes_mm)


@given(st.floats(70, 110), st.floats(55, 75), st.floats(185, 205), st.floats(28, 50))
def test_hough_finds_two_dark_discs_and_skips_a_blank_slice(row, first, second, radius):
    image = discs([(row, first), (row, second)], radius)
    edges = canny(torch.cat([torch.ones_like(image), image]), (2.0, 2.0))
    slices, centres, radii = circle_pairs(edges, 2, (180, 260), Hough())
    assert slices.tolist() == [1]
    assert (centres[0] - torch.tensor([[row, first], [row, second]])).abs().max() <= 15
    assert abs(radii[0] - radius) <= 15


@given(SEEDS, st.floats(0.5, 12), st.integers(1, 200))
def test_a_dilation_in_runs_of_slices_is_that_of_them_all(seed, radius_mm, chunk):
    mask, spacing = torch.tensor(np.random.default_rng(seed).random((17, 9, 11)) < 0.005), (2.5, 1.0, 1.4)
    whole = dilate(mask, radius_mm, spacing)
    with patch.object(memory, "CPU_CHUNK", chunk):
        assert torch.equal(dilate(mask, radius_mm, spacing), whole)


@given(SEEDS, st.floats(0.5, 7))
def test_growing_and_closing_match_the_distance_transform(seed, radius_mm):
    mask, spacing = np.random.default_rng(seed).random((7, 12, 15)) < 0.02, (2.5, 1.0, 1.4)
    mask[3, 5, 5] = True
    distance = ndimage.distance_transform_edt(~mask, spacing)
    clear = abs(distance / radius_mm - 1) > 0.01
    assert np.array_equal(dilate(torch.tensor(mask), radius_mm, spacing).numpy()[clear], (distance <= radius_mm)[clear])
    closed = close(torch.tensor(mask), radius_mm, spacing)
    assert closed[mask].all()
    assert torch.equal(close(closed, radius_mm, spacing), closed)


@given(SEEDS, st.booleans(), st.booleans())
def test_components_and_between_match_scipy_and_numpy(seed, by_slice, corners):
    mask = np.random.default_rng(seed).random((4, 9, 11)) < 0.3
    structure = ndimage.generate_binary_structure(3, 3 if corners else 1)
    structure[[0, 2]] &= not by_slice
    theirs, count = ndimage.label(mask, structure)
    ours, total = components(torch.tensor(mask), by_slice=by_slice, corners=corners)
    assert total == count + 1 == len(set(zip(theirs.ravel(), ours.flatten().tolist())))
    for axis in range(3):
        wanted = (mask.cumsum(axis) > 0) & np.flip(np.flip(mask, axis).cumsum(axis) > 0, axis)
        assert np.array_equal(enclosed(torch.tensor(mask), axis), wanted)


@given(SEEDS)
def test_flood_matches_the_watershed_of_scikit_image(seed):
    rng = np.random.default_rng(seed)
    levels = rng.permutation(240).reshape(4, 6, 10).astype(np.uint8)
    within, seeds = rng.random(levels.shape) < 0.8, np.zeros_like(levels)
    ridge = rng.integers(3, 7)
    levels[..., ridge] = 255
    seeds[..., 0], seeds[..., -1] = within[..., 0], 2 * within[..., -1]
    ours = watershed(*map(torch.tensor, (seeds, levels, within))).numpy()
    theirs = segmentation.watershed(levels, seeds, mask=within)
    assert np.array_equal(ours > 0, theirs > 0)
    assert (ours == theirs)[levels < 255].mean() > 0.97
