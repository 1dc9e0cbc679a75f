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


def fine_chest(modality="ct"):
    return b.chest(modality, shape=(80, 80, 6), spacing=(4.8, 4.8, 40), angles=(0, 0, 0))


def outside_circle(shape, radius=0.5):
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    outside = np.hypot(rows - shape[0] / 2 + 0.5, columns - shape[1] / 2 + 0.5) > radius * shape[0]
    return np.broadcast_to(outside[..., None], shape)


def test_ct_in_its_units_is_untouched_and_undoubted():
    voxels = np.where(outside_circle((80, 80, 6)), -1024, fine_chest()[0].voxels)
    scan = read(voxels)
    np.testing.assert_array_equal(scan.voxels, voxels)
    assert (scan.concerns, scan.density_doubt) == ((), None)


@pytest.mark.parametrize("modality", [None, "ct"])
@pytest.mark.parametrize("offset", [-8192, -1024, -1000, 1000, 1024, 2048, 8192, 32768, 5000])
def test_a_lost_or_doubled_intercept_is_undone_and_no_density_is_trusted(offset, modality):
    voxels = np.where(outside_circle((80, 80, 6)), -2048, fine_chest()[0].voxels).astype(np.int32)
    scan = read(voxels + offset, modality=modality)
    np.testing.assert_allclose(scan.voxels, voxels, atol=24 if offset in (-1000, 5000) else 0)
    assert "guess" in scan.density_doubt and not scan.concerns


def test_ct_that_is_clipped_at_the_top_gets_no_offset():
    voxels = fine_chest()[0].voxels.clip(-950, -160)
    np.testing.assert_array_equal(read(voxels).voxels, voxels)


def test_a_windowed_ct_has_no_densities_even_with_padding():
    ct, labels = fine_chest()
    scan = read(np.where(outside_circle(labels.shape), -2048, ct.voxels.clip(-160, 240)))
    assert np.median(scan.voxels[labels > 0]) == -1000 and "windowed" in scan.density_doubt


@pytest.mark.parametrize(
    ("window", "soft"), [((-160, 240), True), ((-125, 225), True), ((-1000, 400), False), ((-1350, 150), False)]
)
def test_an_8_bit_soft_tissue_window_is_flagged_and_a_lung_window_is_not(window, soft):
    ct, labels = fine_chest()
    scan = read(np.interp(ct.voxels, window, (0, 255)).astype(np.uint8))
    assert bool(scan.concerns) == soft
    if soft:
        assert "window" in scan.concerns[0] and scan.density_doubt and np.median(scan.voxels[labels > 0]) == -1000


def test_a_windowed_image_without_aerated_lung_is_not_taken_for_mr_silently():
    ct, labels = fine_chest()
    solid = np.where(ndimage.binary_dilation(labels, iterations=3), 30, ct.voxels)
    shown = np.interp(solid, (-160, 240), (0, 255)).astype(np.uint8)
    assert "window" in read(shown).concerns[0] and not read(shown, modality="mr").concerns


def test_a_ct_in_other_units_is_flagged():
    scan = read(fine_chest()[0].voxels * 7 + 9000, modality="ct")
    assert "not Hounsfield" in scan.concerns[0] and scan.density_doubt


@pytest.mark.parametrize("value", [-1024, -1000, 0, 32767])
@pytest.mark.parametrize("shape", ["circle", "planes"])
def test_a_constant_that_cuts_the_lungs_becomes_padding(value, shape):
    voxels = fine_chest()[0].voxels
    outside = outside_circle(voxels.shape, 0.25)
    if shape == "planes":
        outside = np.pad(np.zeros((40, 80, 6), bool), ((20, 20), (0, 0), (0, 0)), constant_values=True)
    scan = read(np.where(outside, value, voxels))
    np.testing.assert_array_equal(scan.voxels, np.where(outside, -2048, voxels))


@pytest.mark.parametrize(
    ("stored", "tags"),
    [(0, [0]), (40, [0, 50]), (1024, [1024]), (63536, [63536])],
    ids=["air", "range", "water", "high"],
)
def test_declared_padding_is_marked_only_outside_the_patient(stored, tags, tmp_path):
    ct, _ = b.chest()
    voxels = (ct.voxels + 1024).clip(51).astype(np.uint16)
    voxels[:7, :9] = stored
    voxels[20, 16] = min(stored, 1024)
    slices = b.dicom_slices(voxels, ct.grid.affine, RescaleIntercept=-1024)
    for dataset in slices:
        for keyword, value in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), tags):
            dataset.add_new(keyword, "US", value)
    read = as_scan(b.write_dicom(tmp_path, slices)).voxels
    assert (read[:7, :9] == -2048).all()
    np.testing.assert_array_equal(read[7:], voxels[7:].astype(int) - 1024)


def test_a_modality_lookup_table_is_applied(tmp_path):
    ct, _ = b.chest()
    table = b.item(ModalityLUTType="HU")
    table.add_new("LUTDescriptor", "US", [1024, 100, 16])
    table.add_new("LUTData", "OW", (np.arange(1024, dtype="<u2") * 4).tobytes())
    stored = ((ct.voxels + 1024).clip(0) // 4 + 100).astype(np.uint16)
    slices = b.dicom_slices(stored, ct.grid.affine, ModalityLUTSequence=[table])
    for dataset in slices:
        del dataset.RescaleSlope, dataset.RescaleIntercept
    b.assert_same(as_scan(b.write_dicom(tmp_path, slices)), ct, atol=24)


@pytest.mark.parametrize("modality", ["ct", "mr"])
@pytest.mark.parametrize("inverted", [False, True])
def test_monochrome1_has_dark_air(modality, inverted, tmp_path):
    scan, _ = fine_chest(modality)
    voxels = 3071 - scan.voxels if inverted else scan.voxels
    slices = b.dicom_slices(voxels, scan.grid.affine, modality.upper(), PhotometricInterpretation="MONOCHROME1")
    read = as_scan(b.write_dicom(tmp_path, slices))
    b.assert_same(read, scan, atol=24)
    assert bool(read.density_doubt) == (inverted and modality == "ct")


@pytest.mark.parametrize("value", [-30000, -1024, -300, 1e8])
@pytest.mark.parametrize("where", [np.s_[3, 3, 3], np.s_[:, :, 0], np.s_[:4]], ids=["voxel", "slice", "planes"])
def test_outliers_do_not_set_the_scale_of_an_mr(where, value):
    clean = fine_chest("mr")[0].voxels
    voxels = clean.astype(np.float32)
    voxels[where] = value
    scan = read(voxels)
    assert scan.modality == "mr" and -5 < scan.voxels.min() < 5 and scan.voxels.max() <= clean.max()
    np.testing.assert_allclose(scan.voxels[4:, :, 1:], clean[4:, :, 1:], atol=2)


@pytest.mark.parametrize("modality", ["ct", "mr"])
def test_padding_of_a_z_scored_image_is_set_to_air(modality):
    voxels = fine_chest(modality)[0].voxels.astype(np.float32)
    outside = outside_circle(voxels.shape)
    padded = np.where(outside, -3024 if modality == "ct" else voxels.mean() * 2, voxels)
    scan = read((padded - padded.mean()) / padded.std())
    restored = scan.voxels * padded.std() + padded.mean()
    np.testing.assert_allclose(restored[outside], voxels.min(), atol=30)
    np.testing.assert_allclose(restored[~outside], voxels[~outside], atol=30)


def test_an_mr_with_a_masked_background_is_untouched():
    voxels = fine_chest("mr")[0].voxels
    voxels = np.where(voxels > 100, voxels, 0)
    scan = read(voxels)
    assert scan.modality == "mr"
    np.testing.assert_array_equal(scan.voxels, voxels)
