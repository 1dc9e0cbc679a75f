"""A header that the anatomy contradicts is flagged."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from lungseg import Segmenter
from lungseg.geometry import Grid, Scan
from lungseg.labels import AIRWAY, EFFUSION
from lungseg.phantom import thorax
from lungseg.quality.header import header_concerns


@pytest.mark.parametrize(
    ("mirrored", "origin_mm", "orientation", "flagged"),
    [(False, 0, None, False), (True, 0, None, True), (True, 0, "LAS", False), (True, -170, None, False)],
    ids=["true", "mirrored", "corrected", "situs inversus with a scanner's affine"],
)
def test_a_hand_written_affine_that_mirrors_the_patient_is_flagged(mirrored, origin_mm, orientation, flagged):
    scan = thorax((72, 64, 24)).scan
    affine = np.diag([*scan.grid.spacing_mm, 1])
    affine[:3, 3] = origin_mm
    result = Segmenter()(scan.voxels[:: 1 if mirrored else -1, ::-1], affine, orientation=orientation)
    assert any("heart on the right" in concern for concern in result.concerns) == flagged


@pytest.mark.parametrize(
    ("planes", "stretch", "flagged"),
    [(slice(None), 1, False), (slice(None), 0.2, True), (slice(25, 39), 1, False), (slice(48, None), 1, False)],
    ids=["true", "1 mm assumed", "a slab", "the apices"],
)
def test_whole_lungs_of_an_impossible_shape_are_flagged(planes, stretch, flagged):
    phantom = thorax((72, 64, 64))
    labels = phantom.labels[..., planes]
    grid = Grid(labels.shape, phantom.scan.grid.affine @ np.diag([1, 1, stretch, 1]))
    concerns = header_concerns(Scan(phantom.scan.voxels[..., planes], grid, "ct"), labels)
    assert ["--spacing" in concern for concern in concerns] == [True] * flagged


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [-90, -40, 40, 90])
def test_the_hearts_side_is_judged_in_the_turned_body(degrees, mirrored):
    phantom = thorax((72, 72, 24), (5, 5, 12))
    labels = np.array([0, 2, 1], np.uint8)[phantom.labels[::-1]] if mirrored else phantom.labels
    turned = ndimage.rotate(labels, degrees, reshape=False, order=0)
    concerns = header_concerns(replace(phantom.scan, sides_assumed=True), turned)
    assert ["heart on the right" in concern for concern in concerns] == [True] * mirrored


@pytest.mark.parametrize(("value", "flagged"), [(EFFUSION, False), (AIRWAY, True)])
def test_the_hearts_side_is_not_judged_beside_a_large_effusion(value, flagged):
    phantom = thorax((72, 72, 24), (5, 5, 12))
    mirrored = np.array([0, 2, 1], np.uint8)[phantom.labels[::-1]]
    others = np.full(np.count_nonzero(mirrored) // 10, value)
    assert bool(header_concerns(replace(phantom.scan, sides_assumed=True), mirrored, lambda: others)) == flagged


@pytest.mark.parametrize(("cut_voxels", "flagged"), [(0, True), (6, False)])
def test_the_hearts_side_is_not_judged_in_a_field_of_view_that_cuts_a_lung(cut_voxels, flagged):
    phantom = thorax((144, 144, 48), (2.5, 2.5, 6))
    mirrored = np.array([0, 2, 1], np.uint8)[phantom.labels[::-1]]
    across, *others = ndimage.find_objects(mirrored.clip(max=1))[0]
    labels = mirrored[across.start + cut_voxels : across.stop - cut_voxels, *others]
    scan = Scan(labels, Grid(labels.shape, phantom.scan.grid.affine), "ct")
    assert bool(header_concerns(replace(scan, sides_assumed=True), labels)) == flagged
