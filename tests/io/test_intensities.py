"""Telling CT from MR, and from what is neither."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from lungseg.errors import ScanError
from lungseg.io.scans import as_scan
from tests.io import builders as b


def read(voxels, **options):
    return as_scan((voxels, np.diag([3, 3, 3, 1])), **options)


@pytest.mark.parametrize(
    "change",
    [
        lambda ct: ct,
        lambda ct: ct[:, :, 6:7],
        lambda ct: ct[:, :, :1],
        lambda ct: ct[8:18, 10:22, 4:9],
        lambda ct: np.where(abs(ct + 850) < 80, 40, ct),
        lambda ct: ct.clip(-1000, 400),
        lambda ct: ct.clip(-1350, 150),
        lambda ct: ct.clip(-160, 240),
        lambda ct: np.full_like(ct, -1000),
        lambda ct: np.where(ct < -980, -1024, ct + 1024),
    ],
)
def test_ct_is_told_from_its_values(change):
    scan = read(change(b.chest()[0].voxels))
    assert scan.modality == "ct"
    assert "Taken as CT" in scan.decisions[0]


@given(gain=st.floats(1e-3, 30), centred=st.booleans())
def test_mr_at_any_gain_or_z_scored_is_mr(gain, centred):
    mr = b.chest("mr")[0].voxels.astype(np.float32)
    voxels = (mr - mr.mean()) / mr.std() if centred else mr * gain
    scan = read(voxels)
    assert scan.modality == "mr"
    np.testing.assert_array_equal(scan.voxels, voxels)


def test_the_option_overrides_the_guess_and_the_header(tmp_path):
    ct, _ = b.chest()
    assert read(ct.voxels, modality="MR").modality == "mr"
    scan = as_scan(b.write_dicom(tmp_path, b.slices_of(ct)), modality="mr")
    assert scan.modality == "mr" and "header says CT" in scan.decisions[-1]


@pytest.mark.parametrize("offset", [1000, 1024])
def test_the_offset_is_recorded(offset):
    assert f"{offset} was subtracted" in read(b.chest()[0].voxels + offset).decisions[-1]


def test_a_soft_tissue_window_gets_its_air_back():
    ct, labels = b.chest()
    scan = read(ct.voxels.clip(-160, 240))
    assert np.median(scan.voxels[labels > 0]) == -1000
    assert "windowed" in scan.decisions[-1]


def test_ct_without_units_is_refused():
    with pytest.raises(ScanError, match="Hounsfield"):
        read((b.chest()[0].voxels.clip(-1000, 400) + 1000) / 1400, modality="ct")


@pytest.mark.parametrize("modality", ["ct", "mr"])
def test_fractions_are_kept_and_nan_becomes_background(modality):
    voxels = b.chest(modality)[0].voxels + np.float32(0.25)
    voxels[0, 0], voxels[1, 0] = np.nan, np.inf
    scan = read(voxels)
    np.testing.assert_array_equal(scan.voxels[2:], voxels[2:])
    assert scan.voxels[:2, 0].max() <= voxels[2:].min()
    assert "NaN" in scan.decisions[-1]


@pytest.mark.parametrize("table", [(0, 1, 2), (0, 255, 255), (0, 0, 0), (0.0, 1.0, 1.0), (0, 10, 117)])
def test_a_label_map_is_refused(table):
    with pytest.raises(ScanError, match="label map"):
        read(np.array(table)[b.chest()[1]])


def test_ct_scaled_to_8_bits_is_no_label_map():
    voxels = ((b.chest()[0].voxels.clip(-950, -200) + 950) * (255 / 750)).astype(np.uint8)
    assert read(voxels).modality == "mr"


def test_pet_is_refused():
    ct, _ = b.chest()
    uptake = (ct.voxels > -500) * np.random.default_rng(0).gamma(8, 0.1, ct.grid.shape)
    uptake[18:23, 14:19, :4] = 60
    with pytest.raises(ScanError, match="PET"):
        read(ndimage.gaussian_filter(uptake, 0.6))
