"""Damage that converters and anonymisers leave in a file that still opens."""

import numpy as np
import pytest

from lungseg.errors import ScanError
from lungseg.io.scans import as_scan, read_frames, read_scan
from tests.io import builders as b

SCAN, LABELS = b.chest()


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("fill", [0, -1024, np.nan])
def test_blank_slices_inside_a_volume_are_flagged_and_become_padding(axis, fill):
    voxels, middle = SCAN.voxels.astype(np.float32), SCAN.grid.shape[axis] // 2
    np.moveaxis(voxels, axis, 0)[middle : middle + 2] = fill
    read = as_scan((voxels, SCAN.grid.affine))
    assert [f"blank: {middle} to {middle + 1} along axis {axis}" in concern for concern in read.concerns] == [True]
    assert (read.voxels.take(middle, axis) == -2048).all()


def test_the_space_between_masked_lungs_is_not_damage():
    scan, labels = b.chest(shape=(80, 64, 24), spacing=(4.5, 4.0, 12.0), angles=(0, 0, 0))
    voxels = np.where(labels > 0, scan.voxels, -1024)
    assert not any("blank" in concern for concern in as_scan((voxels, scan.grid.affine), modality="ct").concerns)


def test_negative_values_that_were_stored_as_unsigned_are_recovered(tmp_path):
    wrapped = SCAN.voxels.astype(np.uint16)
    series = b.write_dicom(tmp_path, b.dicom_slices(wrapped, SCAN.grid.affine))
    for read in (as_scan((wrapped, SCAN.grid.affine)), read_scan(series)):
        b.assert_same(read, SCAN)
        assert "read as signed" in " ".join(read.decisions)


def test_a_saturated_mr_is_not_taken_for_wrapped_values():
    voxels = b.chest("mr")[0].voxels.clip(0)
    saturated = np.where(voxels > np.quantile(voxels, 0.9), np.uint16(65535), voxels).astype(np.uint16)
    assert "signed" not in " ".join(as_scan((saturated, SCAN.grid.affine)).decisions)


def test_slices_whose_positions_were_zeroed_are_one_scan_with_no_orientation(tmp_path):
    path = b.write_dicom(tmp_path, b.slices_of(SCAN, ImagePositionPatient=[0, 0, 0]))
    with pytest.raises(ScanError, match="--orientation"):
        read_frames(path)
    np.testing.assert_array_equal(read_scan(path, orientation="LPS").voxels, SCAN.voxels)


def test_repeated_images_of_one_slice_stay_frames(tmp_path):
    path = b.write_dicom(tmp_path, b.slices_of(SCAN, ImagePositionPatient=[-170, -120, 5], SliceLocation=5))
    assert len(read_frames(path)) == SCAN.grid.shape[2]


@pytest.mark.parametrize("slope", [0.4, 0.5])
def test_a_slope_that_makes_tissue_as_dark_as_lung_is_flagged(slope, tmp_path):
    stored = (SCAN.voxels.clip(-1024) + 1024).astype(np.uint16)
    slices = b.dicom_slices(stored, SCAN.grid.affine, RescaleSlope=slope, RescaleIntercept=-1024)
    read = read_scan(b.write_dicom(tmp_path, slices))
    assert "not Hounsfield" in read.concerns[0] and read.density_doubt
