from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from lungseg import Grid, Scan, Segmenter
from lungseg.errors import ModelError, ScanError, SettingError
from lungseg.io.model_file import SHIPPED
from lungseg.methods.snake import method as snake
from lungseg.metrics import dice
from lungseg.phantom import centred_grid, thorax


@pytest.fixture(scope="module", params=["auto", "snake", "em"])
def segmenter(request):
    return Segmenter(request.param, device="cpu")


@pytest.fixture(scope="module")
def auto():
    return Segmenter(device="cpu")


@pytest.fixture(scope="module")
def chest():
    return thorax((120, 104, 40), seed=4)


@pytest.fixture(scope="module")
def result(segmenter, chest):
    return segmenter(chest.scan)


def least_dice(result, phantom):
    return min(dice(result.labels, phantom.labels).values())


def stored_as(array, grid, code):
    order, flips = grid.axes_towards(code)
    return np.flip(array.transpose(order), flips)


def test_a_turned_and_shifted_grid_gives_the_right_lungs_and_contours(segmenter):
    grid = centred_grid((130, 110, 60), (3.0, 2.6, 5.5))
    turn = np.eye(4)
    turn[:3] = np.column_stack([Rotation.from_euler("xyz", [9, -7, 14], degrees=True).as_matrix(), [8, -5, 6]])
    phantom = thorax(grid=Grid(grid.shape, turn @ grid.affine).reoriented("SRA"), seed=1)
    result = segmenter(phantom.scan)
    assert result.labels.dtype == np.uint8
    assert least_dice(result, phantom) > 0.9
    errors = np.concatenate([phantom.distance_mm(each.points_mm, each.label) for each in result.contours])
    assert np.median(np.abs(errors)) < (2.0 if segmenter.method == "snake" else 0.6)


@pytest.mark.parametrize("code", ["RAS", "IRP", "ASL"])
def test_the_axis_order_changes_nothing(segmenter, chest, result, code):
    scan = chest.scan
    other = replace(scan, voxels=stored_as(scan.voxels, scan.grid, code), grid=scan.grid.reoriented(code))
    np.testing.assert_array_equal(segmenter(other).labels, stored_as(result.labels, scan.grid, code))


@settings(max_examples=12)
@given(st.tuples(*[st.integers(1, 24)] * 3), st.tuples(*[st.floats(0.3, 15)] * 3), st.sampled_from([0, 300]))
def test_any_shape_and_spacing_gives_a_mask_of_that_shape(segmenter, shape, spacing_mm, noise):
    if segmenter.method == "em" and shape[0] == 1:
        return  # a single sagittal slice is refused
    voxels = np.random.default_rng(0).normal(0, noise, shape).astype(np.int16)
    scan = Scan(voxels.copy(), Grid(shape, np.diag([*spacing_mm, 1])), "ct")
    assert segmenter(scan).labels.shape == shape
    np.testing.assert_array_equal(scan.voxels, voxels)


@pytest.mark.parametrize("modality", ["ct", "mr"])
@pytest.mark.parametrize(
    ("shape", "spacing_mm"),
    [
        ((200, 160, 22), (2, 2, 15)),
        ((160, 160, 1), (2.4, 2.4, 3)),
        ((128, 1, 128), (3, 5, 3)),
        ((128, 3, 128), (3, 8, 3)),
    ],
)
def test_thick_slices_single_slices_and_slabs(auto, modality, shape, spacing_mm):
    phantom = thorax(shape, spacing_mm, modality)
    assert least_dice(auto(phantom.scan), phantom) > 0.92


def test_a_soft_tissue_window_is_no_pneumothorax(auto, chest):
    result = auto(chest.scan.voxels.clip(-160, 240), chest.scan.grid.affine)
    assert least_dice(result, chest) > 0.9


def test_no_lung_gives_an_empty_mask(segmenter):
    rows, columns = np.indices((90, 90, 30))[:2]
    apart_mm = 3 * np.hypot(rows - 45, columns - 45)
    thigh = np.select([apart_mm < 14, apart_mm < 70, apart_mm < 90], [800, 50, -100], -1000).astype(np.int16)
    result = segmenter(Scan(thigh, Grid(thigh.shape, np.diag([3.0, 3, 5, 1])), "ct"))
    assert (result.status, result.contours) == ("no lung found", [])


@pytest.mark.parametrize("side", [1, 2])
def test_one_lung_keeps_its_side_and_is_flagged(segmenter, side):
    phantom = thorax((96, 96, 40), lungs=[side])
    result = segmenter(phantom.scan)
    assert (result.labels[phantom.labels > 0] == side).mean() > 0.85 and result.status == "flagged"
    # The other side is filled with soft tissue, which the 3D network reads as an airless lung.
    if segmenter.method != "auto":
        assert set(np.unique(result.labels)) == {0, side}
        assert any("ml against" in concern for concern in result.concerns)


def test_a_header_that_contradicts_the_anatomy_is_flagged(segmenter, chest):
    result = segmenter(replace(chest.scan, voxels=np.flip(chest.scan.voxels, 2)))
    assert any("head and feet" in concern for concern in result.concerns)


def test_a_good_mask_is_not_flagged(result):
    assert result.concerns == ()


def test_a_bad_mask_is_flagged(chest):
    shrunk = Segmenter("snake", settings={"preset": "middleton2004", "left.radius_mm": 20.0})(chest.scan)
    assert least_dice(shrunk, chest) < 0.5
    assert any("disagrees about the left" in concern for concern in shrunk.concerns)


def test_mr_is_segmented_alike_on_any_scale(auto):
    scan = thorax((96, 96, 30), modality="mr").scan
    scaled = replace(scan, voxels=scan.voxels.astype(np.float32) * 1e-4 - 3)
    assert min(dice(auto(scaled).labels, auto(scan).labels).values()) > 0.999


@pytest.mark.parametrize(
    "stages",
    [
        [{"band": 0.0}, {}],
        [{"slicewise": True, **each} for each in ({"motion.steps": 0}, {})],
    ],
)
def test_each_later_stage_brings_the_boundary_closer(stages):
    phantom, errors = thorax((320, 320, 30), (1.1, 1.1, 2.5)), []
    for stage in stages:
        contours = Segmenter(settings=stage)(phantom.scan).contours
        errors.append(np.median(np.abs(np.concatenate([phantom.distance_mm(c.points_mm, c.label) for c in contours]))))
    assert (np.diff(errors) < 0).all() and errors[-1] < 0.35


def test_edge_maps_are_computed_once_for_many_settings(chest, tmp_path, monkeypatch):
    first = Segmenter("snake")(chest.scan, cache=tmp_path).labels
    monkeypatch.setattr(snake, "evidence", None)
    np.testing.assert_array_equal(Segmenter("snake")(chest.scan, cache=tmp_path).labels, first)
    assert (Segmenter("snake", settings={"motion.rigidity": 50.0})(chest.scan, cache=tmp_path).labels != first).any()


def test_bad_choices_are_named(auto):
    with pytest.raises(SettingError, match="one of auto, em, snake"):
        Segmenter("unet")
    with pytest.raises(SettingError, match="cuda:99"):
        Segmenter(device="cuda:99")
    with pytest.raises(ModelError, match="for snake, not auto"):
        Segmenter("auto", SHIPPED / "snake.pt")
    with pytest.raises(ScanError, match="voxel size"):
        auto(Scan(np.zeros((9, 9, 9), np.int16), Grid((9, 9, 9), np.diag([700.0, 700, 2500, 1])), "ct"))
