"""DICOM series: choosing, ordering and placing slices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from lungseg.errors import ScanError
from lungseg.io.scans import read_frames, read_scan
from tests.io import builders as b


@pytest.mark.parametrize(
    "grid",
    [{"angles": (0, 0, 180)}, {"angles": (0, 180, 0)}, {"angles": (90, 0, 0)}, {"signs": (-1, -1, -1)}],
    ids=["prone", "feet first", "coronal", "descending"],
)
def test_patient_positions(grid, tmp_path):
    scan, _ = b.chest(**grid)
    b.assert_same(read_scan(b.write_dicom(tmp_path, b.slices_of(scan))), scan)


def test_gantry_tilt_becomes_a_shear(tmp_path):
    scan, _ = b.chest(tilt=17)
    read = read_scan(b.write_dicom(tmp_path, b.slices_of(scan)))
    assert read.grid.matches(scan.grid)
    assert "tilted by 17.0" in read.decisions[0]


def test_a_clean_series_needs_no_decision_and_a_file_is_one_slice(tmp_path):
    scan, _ = b.chest("mr")
    assert read_scan(b.write_dicom(tmp_path, b.slices_of(scan))).decisions == ()
    one = read_scan(tmp_path / "0005.dcm")
    assert one.modality == "mr" and one.grid.spacing_mm == pytest.approx((9, 8, 24))
    np.testing.assert_array_equal(b.values_at(scan.voxels, scan.grid.affine, (40, 32, 1), one.grid.affine), one.voxels)


def test_several_series_are_listed_and_can_be_chosen(tmp_path):
    (thin, _), (thick, _) = b.chest(), b.chest(shape=(40, 32, 6), spacing=(9, 8, 48))
    reformat, _ = b.chest(shape=(40, 32, 20), angles=(90, 0, 0))
    series = [b.slices_of(scan, series=number) for number, scan in enumerate((thick, thin, reformat), 1)]
    pet = b.dicom_slices(reformat.voxels, thin.grid.affine, "PT", series=4)
    b.write_dicom(tmp_path, [one for slices in (*series, pet) for one in slices])
    read = read_scan(tmp_path)
    b.assert_same(read, thin)
    assert read.decisions[0].startswith("Chose series 2")
    assert all(slices[0].SeriesInstanceUID in read.decisions[0] for slices in series)
    b.assert_same(read_scan(tmp_path, series=series[0][0].SeriesInstanceUID), thick)
    b.assert_same(read_scan(tmp_path, series="3"), reformat)
    with pytest.raises(ScanError, match=r"no series 7.*series 2.*series 1"):
        read_scan(tmp_path, series="7")


def test_single_slices_of_different_people_are_not_stacked(tmp_path):
    slices = b.slices_of(b.chest()[0])
    for number, dataset in enumerate(slices):
        dataset.SeriesInstanceUID, dataset.PatientID = f"1.2.{number}", str(number)
    assert read_scan(b.write_dicom(tmp_path, slices)).grid.shape[2] == 1


def ramp(heights_mm):
    """Slices whose values are ten times their height, so that a misplaced one shows."""
    slices = b.dicom_slices(np.zeros((4, 3, len(heights_mm)), np.int16), np.diag([-1, -1, 1, 1]))
    for dataset, height_mm in zip(slices, heights_mm):
        dataset.ImagePositionPatient = b.decimals([0, 0, height_mm])
        b.set_pixels(dataset, np.full((3, 4), round(10 * height_mm) - 1000, np.int16))
    return slices


def heights_of(scan):
    return scan.grid.affine[2, 3] + scan.grid.affine[2, 2] * np.arange(scan.grid.shape[2])


@given(steps=st.lists(st.sampled_from([1.25, 2.5, 2.5, 3, 5, 7.1]), min_size=1, max_size=10))
def test_uneven_slices_keep_their_true_positions(tmp_path_factory, steps):
    heights_mm = np.cumsum([0, *steps])
    scan = read_scan(b.write_dicom(tmp_path_factory.mktemp("uneven"), ramp(heights_mm)))
    np.testing.assert_allclose((scan.voxels[0, 0] + 1000) / 10, heights_of(scan), atol=0.3)
    np.testing.assert_allclose(heights_of(scan)[[0, -1]], heights_mm[[0, -1]], atol=0.3)


def test_missing_slices_are_named_and_the_rest_untouched(tmp_path):
    scan = read_scan(b.write_dicom(tmp_path, ramp([0, 2, 4, 10, 12, 16])))
    np.testing.assert_allclose(heights_of(scan), np.arange(0, 17, 2), atol=1e-6)
    np.testing.assert_array_equal(scan.voxels[0, 0], np.arange(0, 17, 2) * 10 - 1000)
    assert "4.0 to 10.0 mm, 12.0 to 16.0 mm" in scan.decisions[0]


@pytest.mark.parametrize("step_mm", [0.33, 0.625, 1.25])
def test_rounding_jitter_adds_no_slice(step_mm, tmp_path):
    scan = read_scan(b.write_dicom(tmp_path, ramp((np.arange(40) * step_mm).round(1))))
    assert scan.grid.shape[2] == 40 and scan.decisions == ()
    assert scan.grid.spacing_mm[2] == pytest.approx(step_mm, abs=0.002)


def test_overlapping_acquisitions_are_one_volume(tmp_path):
    scan = read_scan(b.write_dicom(tmp_path, ramp([0, 2, 4, 6, 6, 8, 10])))
    assert scan.grid.shape[2] == 6 and "more than one image" in scan.decisions[0]


@pytest.mark.parametrize("layout", ["classic", "enhanced", "one slice missing", "untagged"])
def test_each_phase_of_a_series_is_a_frame(layout, tmp_path):
    scan, _ = b.chest()
    phases = [b.dicom_slices(scan.voxels + 7 * n, scan.grid.affine, TemporalPositionIdentifier=n) for n in range(3)]
    slices = [one for phase in phases for one in phase]
    for number, dataset in enumerate(slices):
        dataset.InstanceNumber, dataset.SOPInstanceUID = number, f"1.2.{number}"
        if layout == "untagged":
            del dataset.TemporalPositionIdentifier
    if layout == "one slice missing":
        del slices[5]
    frames = read_frames(b.write_dicom(tmp_path, [b.enhanced(slices[::-1])] if layout == "enhanced" else slices[::-1]))
    assert len(frames) == 3
    for number, frame in enumerate(frames):
        np.testing.assert_array_equal(frame.voxels[..., 6:], scan.voxels[..., 6:] + 7 * number)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"Modality": "DX", "SOPClassUID": uid.DigitalXRayImageStorageForPresentation}, "X-ray"),
        ({"Modality": "PT"}, "PET"),
        ({"Modality": "SEG"}, "label map"),
        ({"Modality": "OT", "SamplesPerPixel": 3, "PhotometricInterpretation": "RGB"}, "colour picture"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "scout"),
        ({"PixelSpacing": None}, "pixel spacing"),
        ({"Rows": 31}, "corrupt"),
    ],
)
def test_what_is_not_a_scan_is_refused_by_name(attributes, message, tmp_path):
    b.write_dicom(tmp_path, b.slices_of(b.chest()[0], **attributes))
    with pytest.raises(ScanError, match=message):
        read_scan(tmp_path)


def test_a_stray_position_is_refused(tmp_path):
    with pytest.raises(ScanError, match="position is corrupt"):
        read_scan(b.write_dicom(tmp_path, ramp([0, 1, 2, 3, 900])))
